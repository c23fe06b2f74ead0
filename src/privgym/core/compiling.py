"""Compiling with Numba, cached on disk. Numba is slow to import, so that waits for a kernel's first call."""

import zlib
from collections.abc import Callable
from functools import cache, cached_property, update_wrapper
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_waiting: list[Callable[..., Any]] = []


def shared(function: F) -> F:
    """A function that stays plain Python, and that kernels may call too."""
    _waiting.append(function)
    return function


def compiled(function: F) -> F:
    """A kernel. It allocates no arrays, so it need not count references, and it checks no index."""
    return cast(F, _Kernel(function))


@cache
def _edition() -> int:
    """Numba checks only a kernel's own file, and would keep a stale copy of what it calls in the others."""
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    @cached_property
    def _dispatcher(self) -> Any:
        import numba.extending

        options: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
        while _waiting:
            numba.extending.register_jitable(**options)(_waiting.pop())
        self._function.__qualname__ += f"_{_edition():08x}"  # The cache's files are named after it.
        try:
            return numba.njit(cache=True, **options)(self._function)
        except RuntimeError:  # Neither the install folder nor the user's cache folder can be written.
            return numba.njit(**options)(self._function)

    @property
    def _numba_type_(self) -> Any:
        """Lets one kernel call another."""
        return self._dispatcher._numba_type_

    __call__ = property(attrgetter("_dispatcher"))  # So that a call passes through no Python frame.
