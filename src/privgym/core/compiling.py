"""Compiling functions with Numba, without importing it until it is needed.

A kernel is a function that Numba compiles. Numba is slow to import, so the decorators here only take note of
a function. The first call of a kernel imports Numba, registers the functions that kernels may call, and then
compiles the kernel or loads it from the cache on disk.
"""

from collections.abc import Callable
from functools import cached_property, update_wrapper
from operator import attrgetter
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_unregistered: list[Callable[..., Any]] = []  # Shared functions that Numba has not been told of yet.


def shared(function: F) -> F:
    """Mark a function as callable from kernels. Called from Python, it stays plain Python."""
    _unregistered.append(function)
    return function


def compiled(function: F) -> F:
    """Make a function a kernel, which is compiled on its first call.

    Args:
        function: code that Numba can compile. It must not allocate arrays, because reference counting is
            turned off for speed. No index is checked, so its caller must validate the input.

    Returns:
        A function with the same signature, which Python and other kernels can call.
    """
    return cast(F, _Kernel(function))


def record_type(fields: list[tuple[Any, ...]]) -> np.dtype[Any]:
    """The structured dtype for a kernel's state, from fields in the form that `np.dtype` takes.

    A record's fields can be read as attributes in plain Python, just as in compiled code.
    """
    return np.dtype((np.record, np.dtype(fields, align=True)))


class _Kernel:
    """Stands in for a function, and makes its Numba dispatcher on first use."""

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
        while _unregistered:
            numba.extending.register_jitable(**options)(_unregistered.pop())
        return cache_on_disk(numba.njit(**options)(self._function))

    __call__ = property(attrgetter("_dispatcher"))  # So that a call passes through no Python frame.


def _numba_type(kernel: _Kernel, context: Any) -> Any:
    """Give a kernel the Numba type of its dispatcher, so that one kernel can call another."""
    import numba

    return numba.typeof(kernel._dispatcher)  # type: ignore[no-untyped-call]
