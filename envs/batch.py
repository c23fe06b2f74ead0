"""A batch of episodes of any game: what the single, vector and Stable-Baselines3 environments adapt."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.search.oracles import Ask

Options = dict[str, Any] | list[dict[str, Any]] | None


class Batch(ABC):
    """Episodes that are played side by side. Every array that a method returns is a fresh one."""

    over: Masks

    secrets: tuple[str, ...] = ("target",)
    """The names of the uniform numbers in [0, 1) that decide an episode, and that `reset` can fix."""

    info_keys: tuple[str, ...]
    """The keys of `info`."""

    latest_secrets: Floats
    """Those of the episodes that started last, with a row for each name."""

    oracle: Ask | None = None
    """Answers the queries of a lone search, in place of its target."""

    def restart(self, which: Masks, random: np.random.Generator, options: Options = None) -> None:
        """Start the chosen episodes afresh, with secrets from `random` unless the options fix them.

        The options are those of `reset`: one dictionary for all the episodes, or a list with one for each.
        """
        index = which.nonzero()[0]
        secrets = random.random((len(self.secrets), len(index)))
        if isinstance(options, list):
            for at, own in enumerate(options):
                self._fix(secrets[:, at : at + 1], own)
        elif options:
            self._fix(secrets, options)
        self.latest_secrets = secrets
        self._restart(index, secrets)

    def _fix(self, secrets: Floats, options: Mapping[str, Any]) -> None:
        for row, name in enumerate(self.secrets):
            if name in options:
                secrets[row] = _read_secret(name, options[name], secrets.shape[1])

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
        """A row for each of `info_keys`, and a column for each episode."""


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
