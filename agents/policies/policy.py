"""One way to call any policy, in its greedy mode or its sampled one."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from privgym.agents.policies import networks
from privgym.core.errors import StrategyError
from privgym.core.numbers import Actions, Floats, Masks
from privgym.search.coins import Coins
from privgym.search.user_code import UserCode

NEAR_TIE = 2e-5
"""Far more than rounding can move a network's output between a batched pass and a single one."""

_MOST_BYTES_REMEMBERED = 2**25
_ROUNDING = 0.02  # Of a sum of probabilities, which may be in half precision.


class _NotProbabilities(StrategyError):
    """A function returned a number for each action, but they are no probabilities."""


def is_stock_method(method: Callable[..., Any]) -> bool:
    """Whether it is Stable-Baselines3's own, and no override of the user's."""
    return str(getattr(method, "__module__", "")).startswith(("stable_baselines3.", "sb3_contrib."))


def _takes_top_score(network: Any) -> bool:
    """Whether a network's greedy action is the one with the top score. An override may choose another."""
    choosers = network.predict, network._predict, getattr(network, "q_net", network)._predict
    return isinstance(network.action_space, gym.spaces.Discrete) and all(map(is_stock_method, choosers))


def _as_array(result: Any) -> NDArray[Any]:
    try:
        return np.asarray(result.detach().cpu() if isinstance(result, torch.Tensor) else result)
    except (TypeError, ValueError):
        return np.asarray(None)


@dataclass(eq=False)
class Policy:
    """A policy of any library. If it raises, or returns no action, the result is a StrategyError.

    Calling it gives the greedy mode, which takes the best action and draws nothing. `probabilities` gives the
    sampled mode, for a readable network (see `networks.py`) or a function that returns them.

    Attributes:
        model: a function from one observation to an action, a function from a batch of observations to their
            action probabilities, or an object with Stable-Baselines3's `predict`. It is not copied, and a
            readable network is put in evaluation mode.
        name: what errors call it.
        masked: whether it gets the masks. That turns false if it has no parameter `action_masks`.
        normalizer: the VecNormalize between the observation and the policy, if there is one.
        space: if given, each result must be one action of this kind of space.
        choices: the number of discrete actions. Only if it is given may a function return probabilities.
        exploration: the rate of a DQN's random actions in its sampled mode.
        user_code: if given, it counts the calls, including those that are answered from memory.
        is_frozen: whether the model can no longer change, so that what it returns may be remembered.
        guard: a context in which each call is made.
    """

    model: Any
    name: str = "the policy"
    masked: bool = True
    normalizer: Any = None
    space: gym.Space[Any] | None = None
    choices: int | None = None
    exploration: float = 0.0
    user_code: UserCode | None = None
    is_frozen: bool = False
    guard: AbstractContextManager[Any] = field(default_factory=nullcontext)

    def __post_init__(self) -> None:
        self.is_function = not hasattr(self.model, "predict")
        self.is_network = networks.is_readable(self.model)
        if self.is_network:
            self.model.set_training_mode(False)
        if not isinstance(self.model, MaskableActorCriticPolicy):
            parameters = inspect.signature(getattr(self.model, "predict", self.model)).parameters
            self.masked &= "action_masks" in parameters
        self._remembered: dict[tuple[str, bytes], NDArray[Any]] = {}
        self._gives_probabilities: bool | None = None if self.choices and self.is_function else False

    @property
    def prefers_batches(self) -> bool:
        """Whether to ask it in batches. That is quicker for a network, if no code of the user's is in it."""
        return self.is_network and self.user_code is None

    def __call__(self, observations: Any, masks: Masks | None) -> Actions:
        """The action of a policy that has no memory, or one for each row of a batch of observations.

        A batch gets exactly what each row would on its own, but from a network mostly in one pass. A batch is
        rounded differently from a single row, which can flip a near tie, so those rows are done again alone.
        """
        if observations.ndim == 1:
            return self.act(observations, masks)[0]
        rows = list(zip(observations, repeat(None) if masks is None else masks, strict=False))
        if not (self.is_network and _takes_top_score(self.model)):
            return np.array([self(*row).item() for row in rows])
        top_two = self.call(partial(networks.scores, self.model), observations, masks).topk(2)
        best, second = top_two.values.numpy().T
        actions: Actions = top_two.indices[:, 0].numpy()
        for tied in np.flatnonzero(best - second < NEAR_TIE * (10 + abs(best))):
            actions[tied] = self(*rows[tied])
        return actions

    def act(
        self, observation: Any, masks: Masks | None, coins: Coins | None = None, **memory: Any
    ) -> tuple[Actions, Any]:
        """The action, and a model's next recurrent state. `memory` has `state` and `episode_start`.

        With `coins`, a discrete action is drawn from them, in the sampled mode. Unless `space` or `choices`
        is set, a whole batch may be given in the greedy mode, which the model gets as it is.
        """
        if coins or self._gives_probabilities:
            (row,) = self.probabilities(np.asarray(observation)[None], None if masks is None else masks[None])
            return np.asarray(coins.pick(row) if coins else row.argmax()), None
        if self._gives_probabilities is None:
            return self._first_action(observation, masks), None
        if self.is_function:
            return self._check_action(self.call(self.model, observation, masks)), None
        if self.is_frozen and isinstance(observation, np.ndarray) and observation.ndim == 1:
            return self._recall("greedy", observation, masks, lambda *seen: self._predict(*seen)[0]), None
        return self._predict(observation, masks, **memory)

    def _predict(self, observation: Any, masks: Masks | None, **memory: Any) -> tuple[Actions, Any]:
        result = self.call(self.model.predict, observation, masks, deterministic=True, **memory)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise StrategyError(f"the predict of {self.name} returned {result!r}, and not (action, state)")
        return self._check_action(result[0]), result[1]

    def _recall(
        self, mode: str, seen: NDArray[Any], masks: Masks | None, work_out: Callable[..., NDArray[Any]]
    ) -> NDArray[Any]:
        """`work_out(seen, masks)` for a frozen model. An audit's runs meet the same observations often."""
        content = seen.tobytes() + (b"" if masks is None else np.asarray(masks).tobytes())
        if (mode, content) not in self._remembered:
            if len(self._remembered) * len(content) > _MOST_BYTES_REMEMBERED:
                self._remembered.clear()
            self._remembered[mode, content] = work_out(seen, masks)
        elif self.user_code:  # The user's wrappers have made this step.
            self.user_code.calls += 1
        return self._remembered[mode, content].copy()

    def call(self, function: Callable[..., Any], observations: Any, masks: Masks | None, **more: Any) -> Any:
        """Call the model, or a function that reads it, on the observations and masks as it gets them."""
        if self.normalizer is not None:
            observations = self.normalizer.normalize_obs(observations)
        if self.masked:
            more["action_masks"] = masks
        if self.user_code:
            self.user_code.calls += 1
        with self.guard, torch.no_grad():
            try:
                return function(observations, **more)
            except (Exception, SystemExit) as error:
                raise StrategyError(f"{self.name} raised {error!r}") from error

    def _first_action(self, observation: Any, masks: Masks | None) -> Actions:
        """A function's first action, which shows which kind of function it is.

        One that gives an action gets no other call, since a function may count its calls.
        """
        try:
            action = self._check_action(self.call(self.model, observation, masks))
            if action.size != self.choices or action.size == 1:
                self._gives_probabilities = False
                return action
            failure = None
        except StrategyError as error:
            failure = error
        self._gives_probabilities = True
        try:
            return self.act(observation, masks)[0]
        except StrategyError as error:
            self._gives_probabilities = None
            raise (
                error if failure is None or isinstance(error, _NotProbabilities) else failure
            ) from error.__cause__

    def log_probabilities(self, observations: Any, masks: Masks | None = None) -> Floats:
        """The logs of `probabilities`. A network's are right even where those are too small for a float."""
        if self.is_network:
            read = partial(networks.log_probabilities, self.model, self.exploration)
            return np.asarray(self.call(read, observations, masks))
        with np.errstate(divide="ignore"):
            return np.log(self.probabilities(observations, masks))

    def probabilities(self, observations: Any, masks: Masks | None = None) -> Floats:
        """The sampled mode: each discrete action's probability, with a row for each of a batch."""
        if self.is_frozen and len(observations) == 1:
            return self._recall(
                "sampled", observations, masks, lambda *seen: np.exp(self.log_probabilities(*seen))
            )
        if self.is_network:
            return np.exp(self.log_probabilities(observations, masks))
        rows = _as_array(self.call(self.model, observations, masks))
        shape = (len(observations), self.choices)
        if rows.shape != shape or rows.dtype.kind not in "biuf":
            raise StrategyError(f"{self.name} must return probabilities of shape {shape}, not {rows.shape}")
        totals = rows.sum(axis=1, keepdims=True, dtype=np.float64)
        if not ((rows >= 0).all() and (abs(totals - 1) < _ROUNDING).all()):
            raise _NotProbabilities(
                f"{self.name} must return probabilities, at least 0 and with a sum of 1 in each row, and not "
                f"{rows[abs(totals - 1).argmax()]}: take the softmax of logits"
            )
        probabilities: Floats = rows / totals
        return probabilities

    def _check_action(self, action: Any) -> Actions:
        """What the policy returned, as an array."""
        space = self.space
        array = _as_array(action)
        if isinstance(space, gym.spaces.Discrete):
            wanted = f"a whole number from 0 to {space.n - 1}"
            fits = array.size == 1 and array.dtype.kind in "iu" and 0 <= array.item() < space.n
        elif space is not None:
            wanted = "a finite number from -1 to 1"
            fits = array.size == 1 and array.dtype.kind in "iuf" and bool(np.isfinite(array).all())
        else:
            wanted = "a number or an array"
            fits = array.dtype.kind in "biuf" or isinstance(action, dict)
        if not fits:
            hint = ". Return the action alone, as in model.predict(...)[0]" * isinstance(action, tuple)
            raise StrategyError(f"{self.name} returned {action!r}, and an action is {wanted}{hint}")
        return array
