"""Running the greedy mode of a policy."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from privgym.core.errors import StrategyError
from privgym.core.hidden_state import UserCode
from privgym.core.numbers import Actions, Masks
from privgym.core.streams import stream


def takes_masks(policy: Callable[..., Any]) -> bool:
    return "action_masks" in inspect.signature(policy).parameters


class GreedyPolicy:
    """A function of the observation, or an object with Stable-Baselines3's `predict`, with its faults named.

    `normalizer` stands between the observation and the policy. Actions are checked against `space` if there
    is one. Each call is made inside `guard`, and counted in `user_code`.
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
    ) -> None:
        self.name, self.user_code = name, user_code
        self._is_model = hasattr(policy, "predict")
        self._act = policy.predict if self._is_model else policy
        self.masked = use_masking and takes_masks(self._act)
        self._normalizer, self._space, self._guard = normalizer, space, guard or nullcontext()

    def __call__(self, observations: Any, masks: Masks | None) -> Actions:
        """The action of a policy that has no memory, or one for each of a batch of observations."""
        return self.act(observations, masks)[0]

    def act(self, observations: Any, masks: Masks | None, **memory: Any) -> tuple[Actions, Any]:
        """The action, and a model's next recurrent state. `memory` has `state` and `episode_start`."""
        seen = observations if self._normalizer is None else self._normalizer.normalize_obs(observations)
        arguments: dict[str, Any] = {"action_masks": masks} if self.masked else {}
        if self._is_model:
            arguments |= {"deterministic": True, **memory}
        if self.user_code:
            self.user_code.calls += 1
        with self._guard, torch.no_grad():
            try:
                result = self._act(seen, **arguments)
            except (Exception, SystemExit) as error:
                raise StrategyError(f"{self.name} raised {error!r}") from error
        if not self._is_model:
            return self._read(result), None
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise StrategyError(f"the predict of {self.name} returned {result!r}, and not (action, state)")
        return self._read(result[0]), result[1]

    def _read(self, action: Any) -> Actions:
        space = self._space
        try:
            chosen = np.asarray(action.detach().cpu() if isinstance(action, torch.Tensor) else action)
        except (TypeError, ValueError):
            chosen = np.asarray(None)
        if isinstance(space, gym.spaces.Discrete):
            wanted = f"a whole number from 0 to {space.n - 1}"
            fits = chosen.size == 1 and chosen.dtype.kind in "iu" and 0 <= chosen.item() < space.n
        elif space is not None:
            wanted = "a finite number from -1 to 1"
            fits = chosen.size == 1 and chosen.dtype.kind in "iuf" and bool(np.isfinite(chosen).all())
        else:
            wanted = "a number or an array"
            fits = chosen.dtype.kind in "biuf" or isinstance(action, dict)
        if not fits:
            pair = ". Return the action alone, as in model.predict(...)[0]" * isinstance(action, tuple)
            raise StrategyError(f"{self.name} returned {action!r}, and an action is {wanted}{pair}")
        return chosen


def greedy_endings(policy: Any, batch: Any) -> Any:
    """The last `info` of a batch that the greedy policy plays from a fixed start, and then its returns."""
    batch.restart(np.ones_like(batch.over), stream("validation", 0))
    choose = GreedyPolicy(policy)
    returns = np.zeros(len(batch.over))
    while not batch.over.all():
        playing, actions = ~batch.over, np.zeros(len(returns), np.int64)
        seen, masks = batch.observe()[playing], batch.masks()[playing]
        actions[playing] = choose(seen, masks)
        returns += batch.step(actions)
    return [*batch.info(), returns]
