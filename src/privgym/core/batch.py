"""A batch of episodes of any game: what the single, vector and Stable-Baselines3 environments adapt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats

Observations = NDArray[np.float32]
Masks = NDArray[np.bool_]
Actions = NDArray[Any]


class Batch(ABC):
    """Episodes that are played side by side. Every array that a method returns is a fresh one."""

    over: Masks

    secrets: tuple[str, ...] = ("target",)
    """The names of the uniform numbers in [0, 1) that decide an episode, and that `reset` can fix."""

    figures: tuple[str, ...]
    """The keys of `info`."""

    def restart(
        self, which: Masks, random: np.random.Generator, fixed: Mapping[str, Any] | None = None
    ) -> None:
        """Start the chosen episodes afresh, with secrets from `random` unless they are `fixed`."""
        index = which.nonzero()[0]
        secrets = random.random((len(self.secrets), len(index)))
        for row, name in enumerate(self.secrets):
            if fixed and name in fixed:
                secrets[row] = _read_secret(name, fixed[name], len(index))
        self._restart(index, secrets)

    @abstractmethod
    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None: ...

    @abstractmethod
    def step(self, actions: Actions) -> Floats:
        """Take one action in each episode that is not over, and return the rewards."""

    @abstractmethod
    def observe(self) -> Observations:
        """What each agent sees, with entries in [0, 1]."""

    @abstractmethod
    def masks(self) -> Masks | None:
        """The actions on offer, where there are masks."""

    @abstractmethod
    def info(self) -> Floats:
        """A row for each of `figures`, and a column for each episode."""


def _read_secret(name: str, value: Any, count: int) -> Floats:
    given = np.asarray(value)
    if given.dtype.kind not in "iuf" or given.shape not in ((), (count,)) or not (given // 1 == 0).all():
        each = "" if count == 1 else f", or {count} of them"
        raise PrivgymError(f"the {name} must be a number in [0, 1){each}, not {value!r}")
    return given


def _one_each(actions: Actions, count: int) -> Actions:
    if actions.shape not in ((count,), (count, 1)) and not actions.size == count == 1:
        raise PrivgymError(f"expected one number for each episode ({count}), not the shape {actions.shape}")
    return actions.ravel()


@compiled
def _all_below(actions: NDArray[np.int64], choices: int) -> bool:
    inside = True
    for action in actions:
        inside &= (action >= 0) & (action < choices)
    return inside


def read_choices(actions: Actions, count: int, choices: int) -> NDArray[np.int64]:
    """Check one discrete action for each episode, before a kernel indexes with it."""
    flat = _one_each(actions, count)
    if flat.dtype.kind in "iu" and _all_below(whole := flat.astype(np.int64, copy=False), choices):
        return whole
    raise PrivgymError(f"an action is a whole number from 0 to {choices - 1}, not {actions}")


def read_reals(actions: Actions, count: int) -> Floats:
    """One real action for each episode."""
    if actions.dtype.kind not in "iuf":
        raise PrivgymError(f"an action is a finite number from -1 to 1, not {actions}")
    return _one_each(actions, count).astype(np.float64)
