"""Running the greedy mode of a policy, in which it takes its best action and draws nothing."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from numpy.typing import NDArray

from privgym.core.errors import StrategyError
from privgym.core.numbers import Actions, Floats, Masks
from privgym.core.streams import stream
from privgym.search.user_code import UserCode

_ROUNDING = 0.02  # Of a sum of probabilities, which may be in half precision.


class _NotProbabilities(StrategyError):
    """A function returned a number for each action, but they are no probabilities."""


def _as_array(result: Any) -> NDArray[Any]:
    try:
        return np.asarray(result.detach().cpu() if isinstance(result, torch.Tensor) else result)
    except (TypeError, ValueError):
        return np.asarray(None)


def _takes_masks(policy: Callable[..., Any]) -> bool:
    return "action_masks" in inspect.signature(policy).parameters


class GreedyPolicy:
    """One way to call any policy. If it raises, or returns no action, the result is a StrategyError.

    Args:
        policy: a function from one observation to an action, a function from a batch of observations to their
            action probabilities, or an object with Stable-Baselines3's `predict`.
        name: what errors call it.
        use_masking: whether it gets the masks, if it has a parameter `action_masks`.
        normalizer: the VecNormalize between the observation and the policy, if there is one.
        space: if given, each result must be one action of this kind of space.
        guard: a context in which each call is made.
        user_code: if given, it counts the calls.
        choices: the number of discrete actions. Only if it is given may a function return probabilities.
    """

    def __init__(
        self,
        policy: Any,
        name: str = "the policy",
        *,
        use_masking: bool = True,
        normalizer: Any = None,
        space: gym.Space[Any] | None = None,
        guard: AbstractContextManager[Any] | None = None,
        user_code: UserCode | None = None,
        choices: int | None = None,
    ) -> None:
        self.name = name
        self.user_code = user_code
        self._is_model = hasattr(policy, "predict")
        self._act = policy.predict if self._is_model else policy
        self.masked = use_masking and _takes_masks(self._act)
        self._normalizer = normalizer
        self._space = space
        self._choices = choices
        self._gives_probabilities: bool | None = None if choices and not self._is_model else False
        self._guard = guard or nullcontext()

    def __call__(self, observations: Any, masks: Masks | None) -> Actions:
        """The action of a policy that has no memory, or one for each of a batch of observations."""
        return self.act(observations, masks)[0]

    def act(self, observations: Any, masks: Masks | None, **memory: Any) -> tuple[Actions, Any]:
        """The action, and a model's next recurrent state. `memory` has `state` and `episode_start`."""
        if self._gives_probabilities is None:
            return self._first_action(observations, masks), None
        if self._gives_probabilities:
            batch = np.asarray(observations)[None], None if masks is None else masks[None]
            return np.asarray(self.probabilities(*batch)[0].argmax()), None
        if not self._is_model:
            return self._check_action(self._call(observations, masks)), None
        result = self._call(observations, masks, deterministic=True, **memory)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise StrategyError(f"the predict of {self.name} returned {result!r}, and not (action, state)")
        return self._check_action(result[0]), result[1]

    def _call(self, observations: Any, masks: Masks | None, **arguments: Any) -> Any:
        if self._normalizer is not None:
            observations = self._normalizer.normalize_obs(observations)
        if self.masked:
            arguments["action_masks"] = masks
        if self.user_code:
            self.user_code.calls += 1
        with self._guard, torch.no_grad():
            try:
                return self._act(observations, **arguments)
            except (Exception, SystemExit) as error:
                raise StrategyError(f"{self.name} raised {error!r}") from error

    def _first_action(self, observation: Any, masks: Masks | None) -> Actions:
        """A function's first action, which shows which kind of function it is.

        One that gives an action gets no other call, since a function may count its calls.
        """
        try:
            action = self._check_action(self._call(observation, masks))
            if action.size != self._choices or action.size == 1:
                self._gives_probabilities = False
                return action
            failure = None
        except StrategyError as error:
            failure = error
        self._gives_probabilities = True
        try:
            return self(observation, masks)
        except StrategyError as error:
            self._gives_probabilities = None
            raise (
                error if failure is None or isinstance(error, _NotProbabilities) else failure
            ) from error.__cause__

    def probabilities(self, observations: Any, masks: Masks | None) -> Floats:
        """A function's action probabilities, with a row for each of a batch of observations."""
        rows = _as_array(self._call(observations, masks))
        shape = (len(observations), self._choices)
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
        space = self._space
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


def play_greedily(policy: Any, batch: Any) -> tuple[Floats, Floats]:
    """Play every episode of a batch to its end, from the same secrets on each call.

    Args:
        policy: one with discrete actions and no memory.
        batch: a `Batch` that has masks. It is restarted.

    Returns:
        The batch's last `info`, with a row for each key, and each episode's return.
    """
    batch.restart(np.ones_like(batch.over), stream("validation", 0))
    choose = GreedyPolicy(policy)
    returns = np.zeros(len(batch.over))
    while not batch.over.all():
        playing = ~batch.over
        actions = np.zeros(len(returns), np.int64)
        actions[playing] = choose(batch.observe()[playing], batch.masks()[playing])
        returns += batch.step(actions)
    return batch.info(), returns


def mean_accuracy_and_leak(policy: Any, batch: Any) -> tuple[float, float]:
    """The means of those figures over a public or noisy batch that the greedy policy plays.

    In the noisy environment's own view, the adversary's success stands in the place of the leak.
    """
    _, accuracy, leak, *_ = play_greedily(policy, batch)[0]
    return float(accuracy.mean()), float(leak.mean())
