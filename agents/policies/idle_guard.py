"""Noticing a policy that reads the state of the user's environment.

The audit plays a policy in a copy of its environment, or in none. The user's own then stands idle. A policy
that peeks at it, say through a closure, would see a stale episode, and so act otherwise than it does in use.

Python has no hook for reads of one object's attributes. So while the policy runs, the guard swaps the class
of each environment for a subclass that logs such reads, and afterwards it swaps the class back. Attributes
that no episode changes may be read, and so may the links from a wrapper to the layer beneath it.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import local
from typing import Any

from privgym.auditing.hidden_state import is_layer
from privgym.core.errors import StrategyError
from privgym.envs.batch import Batch
from privgym.envs.single import SETTINGS

_NORMALIZER_SETTINGS = {"clip_obs", "epsilon", "norm_obs", "norm_obs_keys", "obs_rms", "update_running_mean"}
_MAY_BE_READ = SETTINGS | _NORMALIZER_SETTINGS | {"class_attributes", "num_envs"}


class _Reads(local):
    names: list[str] | None = None
    """What has been read in this thread, while a guard is on."""


_reads = _Reads()


@cache
def _logging_subclass(kind: type) -> type:
    """A subclass that notes each read of an attribute that an episode may change."""

    def __getattribute__(self: Any, name: str) -> Any:
        if name.removeprefix("_") in _MAY_BE_READ:
            with unguarded():  # A property may read whatever it keeps the setting in.
                return object.__getattribute__(self, name)
        value = object.__getattribute__(self, name)
        is_state = name in object.__getattribute__(self, "__dict__")
        if is_state and _reads.names is not None and (isinstance(value, Batch) or not is_layer(value)):
            _reads.names.append(f"{kind.__name__}.{name}")
        return value

    return type(kind)(kind.__name__, (kind,), {"__getattribute__": __getattribute__, "__slots__": ()})


class IdleGuard:
    """A context that raises StrategyError on exit, if its body has read the state of some environments.

    Args:
        name: what the error calls the policy.
        environments: the user's environments, wrappers and batches.
    """

    def __init__(self, name: str, environments: Iterable[Any]) -> None:
        self._name = name
        self._environments = list({id(each): each for each in environments}.values())

    def __enter__(self) -> None:
        self._classes: list[type] = [type(each) for each in self._environments]
        self._outer_reads = _reads.names
        _reads.names = []
        for environment, kind in zip(self._environments, self._classes, strict=True):
            environment.__class__ = _logging_subclass(kind)

    def __exit__(self, *_: object) -> None:
        names = _reads.names
        _reads.names = self._outer_reads
        for environment, kind in zip(self._environments, self._classes, strict=True):
            environment.__class__ = kind
        if names:
            raise StrategyError(
                f"{self._name}, or a function in its wrappers, reads its own environment ({names[0]}), which "
                "stands idle during an audit. Give the policy an `action_masks` parameter, and put whatever "
                "else it needs into the observation, with a wrapper that reads `self.env`"
            )


@contextmanager
def unguarded() -> Iterator[None]:
    """Suspend the guard, as for a call of the oracle, which is free to read the user's environment."""
    names = _reads.names
    _reads.names = None
    try:
        yield
    finally:
        _reads.names = names
