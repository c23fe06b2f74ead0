"""A batch of episodes, in which each game's rules are written once.

Every kind of environment is a thin adapter over a batch, so they all play the same game:

                +-- BatchEnv          gym.make: a batch of one episode
    Batch <-----+-- NativeVectorEnv   gym.make_vec
                +-- NativeVecEnv      Stable-Baselines3, in privgym.agents

A batch draws random numbers only when an episode starts. Those few numbers, its secrets, decide everything
that is random in it. So `reset` can fix an episode through its options, and equal secrets and actions give
equal episodes in every adapter.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.core.streams import stream
from privgym.search.oracles import Ask, HoldsSecrets

Options = dict[str, Any] | list[dict[str, Any]] | None
"""The options of `reset`: one dictionary for all the episodes, or a list with one for each."""


_WHOLE = np.dtype(np.int64)


class Batch(HoldsSecrets, ABC):
    """Episodes that are played side by side. Every array that a method returns is a fresh one.

    A subclass sets `over` and `info_keys`, and implements `_restart`, `step`, `observe`, `masks` and `info`.
    """

    over: Masks
    """Whether each episode has ended, or has yet to start."""

    secrets: tuple[str, ...] = ("target",)
    """The names of the random numbers in [0, 1) that decide an episode, and that `reset` can fix."""

    info_keys: tuple[str, ...]
    """The keys of `info`."""

    latest_secrets: Floats
    """The secrets of the episodes that started last, with a row for each name."""

    oracle: Ask | None = None
    """In a batch of one search, a user's function that answers the queries in place of the target."""

    def reseed(self, seed: int) -> np.random.Generator:
        """Tell the seed to whatever carries over between episodes, and return the seed's generator.

        That is not `default_rng(seed)`, from which an agent with the same seed could read the targets.
        """
        return stream("targets", seed)

    def restart(self, which: Masks, random: np.random.Generator, options: Options = None) -> None:
        """Start some of the episodes afresh.

        Args:
            which: whether to restart each episode.
            random: the source of their secrets. It is drawn from even for those that the options fix.
            options: a key that names a secret fixes it, with one number or one for each restarted episode.
                Other keys are ignored.

        Raises:
            PrivgymError: if a fixed secret is not in [0, 1), or has the wrong shape.
        """
        index = which.nonzero()[0]
        secrets = self.draw(random, len(index))
        if isinstance(options, list):
            for at, episode_options in enumerate(options):
                self._fix(secrets[:, at : at + 1], episode_options)
        elif options:
            self._fix(secrets, options)
        self.latest_secrets = secrets
        self._restart(index, secrets)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        """The secrets of so many episodes, with a row for each name."""
        return random.random((len(self.secrets), count))

    def _fix(self, secrets: Floats, options: Mapping[str, Any]) -> None:
        """Overwrite the secrets that the options name."""
        for row, name in enumerate(self.secrets):
            if name in options:
                secrets[row] = _read_secret(name, options[name], secrets.shape[1])

    @abstractmethod
    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        """Start the episodes in `index`, each with its column of `secrets`, and clear their `over`."""

    @abstractmethod
    def step(self, actions: Actions) -> Floats:
        """Take one action in each episode that is not over, and update `over`.

        Args:
            actions: one for every episode, even those that are over.

        Returns:
            The reward of each episode, which is 0 for one that was already over.

        Raises:
            PrivgymError: if an action is invalid.
        """

    @abstractmethod
    def observe(self) -> Observations:
        """The observations, with a row for each episode and entries in [0, 1]."""

    @abstractmethod
    def masks(self) -> Masks | None:
        """The actions on offer, with a row for each episode, or None if the game has no masks."""

    @abstractmethod
    def info(self) -> Floats:
        """The values of `info`, with a row for each of `info_keys` and a column for each episode."""


def _read_secret(name: str, value: Any, count: int) -> Floats:
    given = np.asarray(value)
    if given.dtype.kind not in "iuf" or given.shape not in ((), (count,)) or not (given // 1 == 0).all():
        each = "" if count == 1 else f", or {count} of them"
        raise PrivgymError(f"the {name} must be a number in [0, 1){each}, not {value!r}")
    return given


def _one_each(actions: Actions, count: int) -> Actions:
    """The actions as a flat array, once it is checked that there is one for each of `count` episodes."""
    if not actions.size == count == 1 and actions.shape not in ((count,), (count, 1)):
        raise PrivgymError(f"expected one number for each episode ({count}), not the shape {actions.shape}")
    return actions.ravel()


@compiled
def _all_below(actions: NDArray[np.int64], choices: int) -> bool:
    inside = True
    for action in actions:
        inside &= (action >= 0) & (action < choices)
    return inside


def read_choices(actions: Actions, count: int, choices: int) -> NDArray[np.int64]:
    """Check discrete actions, before a kernel indexes with them.

    Args:
        actions: what the user gave.
        count: the number of episodes.
        choices: the size of the action space.

    Returns:
        A flat array with one action for each episode.

    Raises:
        PrivgymError: if there are not `count` whole numbers from 0 to `choices` − 1.
    """
    flat = _one_each(actions, count)
    if flat.dtype is not _WHOLE and flat.dtype.kind in "iu":
        flat = flat.astype(np.int64)
    if flat.dtype.kind == "i" and _all_below(flat, choices):
        return flat
    raise PrivgymError(f"an action is a whole number from 0 to {choices - 1}, not {actions}")


def read_reals(actions: Actions, count: int) -> Floats:
    """A flat array of floats, with one action for each of `count` episodes. NaN is let through.

    Raises:
        PrivgymError: if the actions are not `count` numbers.
    """
    if actions.dtype.kind not in "iuf":
        raise PrivgymError(f"an action is a finite number from -1 to 1, not {actions}")
    return _one_each(actions, count).astype(np.float64)
