"""Keeping compiled kernels on disk, safely.

Numba's own cache has three faults that matter here. It numbers a kernel's files without a lock, so two
processes that compile different signatures at once can leave one's code under the other's name. It raises
when a file cannot be written or read. And it notices changes to a kernel's own file only, not to what the
kernel calls in other files, nor to the setting for bounds checks.

So the cache here takes a file lock, treats any failure as a cache miss, and puts a fingerprint of the source
files and of those settings into the names of its files.
"""

import zlib
from contextlib import suppress
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from numba.core import caching

_LOCK_SECONDS = 5  # A lock is held only while files are read or written, never during a compilation.
_FunctionCache: Any = caching.FunctionCache


def _files_with_kernels() -> list[Path]:
    """Every source file of the folders that hold kernels, or anything that they call."""
    folders = [
        Path(str(resources.files(f"privgym.{name}")))
        for name in ("baselines", "core", "envs", "search", "mining")
    ]
    return sorted(file for folder in folders for file in folder.rglob("*.py"))


@cache
def _fingerprint() -> int:
    """A number that changes with anything that would change the compiled code."""
    sources = [file.stat() for file in _files_with_kernels()]
    stamps = [(source.st_mtime_ns, source.st_size) for source in sources]
    checks_bounds = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
    return zlib.crc32(repr((stamps, numba.__version__, checks_bounds)).encode())


class _SafeCache(_FunctionCache):  # type: ignore[misc]
    """One process at a time uses the files, and any failure only means that the kernel is compiled again."""

    def _lock(self) -> FileLock:
        return FileLock(Path(self.cache_path, "kernels.lock"), _LOCK_SECONDS)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError), self._lock():
            try:
                return super().load_overload(signature, context)
            except Exception:  # Unpickling a damaged file can raise anything.
                self.flush()
        return None

    def save_overload(self, signature: Any, code: Any) -> None:
        with suppress(Exception), self._lock():
            super().save_overload(signature, code)


def cache_on_disk(dispatcher: Any) -> Any:
    """Give a Numba dispatcher a cache, unless neither the install folder nor the user's can be written."""
    dispatcher.py_func.__qualname__ += f"_{_fingerprint():08x}"  # The cache's files are named after it.
    with suppress(RuntimeError):
        dispatcher._cache = _SafeCache(dispatcher.py_func)
    return dispatcher
