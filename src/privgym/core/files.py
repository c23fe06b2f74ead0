"""What run folders and benchmark folders share: atomic files, and one writer at a time."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from privgym.core.errors import StorageError

PARTIAL, LOCK, RUN_MANIFEST = ".privgym-partial", ".lock", "run.json"


def write_atomically(path: Path, content: bytes) -> None:
    """Leave the old file or the new one, whenever the process dies."""
    partial = path.with_name(path.name + PARTIAL)
    with naming(path):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Make an error of the operating system name the file. One from a write, as on a full disk, has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def digest(content: Any) -> str:
    """A fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def slug(name: str) -> str:
    """A safe file name that differs for different names. A plain one stays as it is."""
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-")
    return words if words == name else f"{words}-{digest(name)[:8]}".strip("-")


def read_versioned(file: Path, form: str, version: int) -> dict[str, Any]:
    """A JSON file that must have this format, and this version or an earlier one."""
    try:
        content: dict[str, Any] = json.loads(file.read_bytes())
        found = content["format"], content["version"]
    except (ValueError, LookupError, TypeError) as error:
        raise damaged(file, error) from error
    if found[0] != form or found[1] not in range(1, version + 1):
        raise StorageError(
            f"{file} has format {found[0]!r} version {found[1]!r}, and this privgym reads {form!r} "
            f"version {version}: a later version needs a later privgym"
        )
    return content


def damaged(file: Path, error: Exception) -> StorageError:
    return StorageError(f"{file} is damaged: {type(error).__name__}: {error}")


@contextmanager
def hold(folder: Path, manifest: str, check: Callable[[], None]) -> Iterator[None]:
    """Lock a new or empty folder, or one that has `manifest` and passes `check`. Any other is left alone."""

    def check_free() -> None:
        if (folder / manifest).exists():
            check()
        elif folder.exists() and (
            not folder.is_dir()
            or any(file.name not in (LOCK, manifest + PARTIAL) for file in folder.iterdir())
        ):
            raise StorageError(f"{folder} is not empty and has no {manifest}: choose a new or empty folder")

    check_free()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise StorageError(
            f"another process is training in {folder}: wait for it, or choose another folder"
        ) from None
    with lock:
        check_free()
        yield
