"""Noticing a policy that reads a user's environment.

The audit plays a policy in a copy of its environment, or in none. The user's own then stands idle, so a
policy that looks at it there would act otherwise than it does in use.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from threading import local
from typing import Any

from privgym.core.errors import StrategyError
from privgym.core.hidden_state import is_layer
from privgym.envs.batch import Batch
from privgym.envs.single import SETTINGS

_NORMALIZERS = {"_update_running_mean", "clip_obs", "epsilon", "norm_obs", "norm_obs_keys", "obs_rms"}
_WRAPPERS = {
    "_action_space",
    "_observation_space",
    "_cached_spec",
    "_metadata",
    "class_attributes",
    "num_envs",
}
_FIXED = SETTINGS | _NORMALIZERS | _WRAPPERS


class _Reads(local):
    names: list[str] | None = None
    """What has been read in this thread, while a guard is on."""


_reads = _Reads()


@cache
def _watching(kind: type) -> type:
    """A subclass that notes each read of an attribute that an episode may change."""

    def __getattribute__(self: Any, name: str) -> Any:
        value = object.__getattribute__(self, name)
        is_state = name not in _FIXED and name in object.__getattribute__(self, "__dict__")
        if is_state and _reads.names is not None and (isinstance(value, Batch) or not is_layer(value)):
            _reads.names.append(f"{kind.__name__}.{name}")
        return value

    return type(kind)(kind.__name__, (kind,), {"__getattribute__": __getattribute__, "__slots__": ()})


class IdleGuard:
    """A context that fails if its body reads the state of these environments. Their settings may be read."""

    def __init__(self, name: str, environments: Iterable[Any]) -> None:
        self._name, self._environments = name, list(environments)

    def __enter__(self) -> None:
        self._classes: list[type] = [type(each) for each in self._environments]
        self._outer_reads, _reads.names = _reads.names, []
        for environment, kind in zip(self._environments, self._classes, strict=True):
            environment.__class__ = _watching(kind)

    def __exit__(self, *_: object) -> None:
        names, _reads.names = _reads.names, self._outer_reads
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
    """For an oracle, which may well be the user's environment."""
    names, _reads.names = _reads.names, None
    try:
        yield
    finally:
        _reads.names = names
