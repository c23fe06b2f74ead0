"""Compiling with Numba. Numba is slow to import, so that waits for a kernel's first call."""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_waiting: list[Callable[..., Any]] = []


def shared(function: F) -> F:
    """A function that stays plain Python, and that kernels may call too."""
    _waiting.append(function)
    return function


def compiled(function: F) -> F:
    """A kernel. It allocates no arrays, so it need not count references, and it checks no index."""
    return cast(F, _Kernel(function))


def record_type(fields: list[tuple[Any, ...]]) -> np.dtype[Any]:
    """The type of a kernel's state. Its fields are attributes in plain Python, as they are when compiled."""
    return np.dtype((np.record, np.dtype(fields, align=True)))


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    @cached_property
    def _dispatcher(self) -> Any:
        import numba.extending

        from privgym.core.kernel_cache import cache_on_disk

        if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            return np.errstate(all="ignore")(self._function)  # Compiled integers wrap around in silence.
        options: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
        numba.extending.typeof_impl.register(_Kernel, _numba_type)
        while _waiting:
            numba.extending.register_jitable(**options)(_waiting.pop())
        return cache_on_disk(numba.njit(**options)(self._function))

    __call__ = property(attrgetter("_dispatcher"))  # So that a call passes through no Python frame.


def _numba_type(kernel: _Kernel, context: Any) -> Any:
    """Lets one kernel call another."""
    import numba

    return numba.typeof(kernel._dispatcher)  # type: ignore[no-untyped-call]
