"""What run folders and benchmark folders share: atomic files, and one writer at a time."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from privgym.core.errors import StorageError, reporting

PARTIAL = ".privgym-partial"  # The suffix of a file that is still being written.
LOCK = ".lock"
RUN_MANIFEST = "run.json"


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file so that a crash at any moment leaves either the old content or the new.

    Args:
        path: the file.
        content: all of its bytes.
        mode: its permissions from the first byte on, less the process's umask.

    Raises:
        OSError: naming `path`, if it cannot be written.
    """
    partial = path.with_name(path.name + PARTIAL)
    with naming(path):
        try:
            partial.unlink(missing_ok=True)  # One that a crash has left would keep its own permissions.
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Add `path` to any OSError from the body. An error from a write, as on a full disk, names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def digest(content: Any) -> str:
    """The SHA-256, in hexadecimal, of anything that JSON can hold. The order of keys does not matter."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def slug(name: str) -> str:
    """A safe file name for `name`. If making it safe changes it, a hash keeps different names apart."""
    words = re.sub(r"[^a-z0-9]+", "-", name.lower())[:80].strip("-")
    return words if words == name else f"{words}-{digest(name)[:8]}".strip("-")


def read_versioned(file: Path, form: str, version: int) -> dict[str, Any]:
    """Read a JSON file that states its own format and version.

    Args:
        file: the file.
        form: what its "format" must be.
        version: the highest "version" that is accepted.

    Returns:
        The whole JSON object.

    Raises:
        StorageError: if the file is damaged, or has another format or a later version.
        OSError: if it cannot be read.
    """
    with parsing(file):
        content: dict[str, Any] = json.loads(file.read_bytes())
        found_form = content["format"]
        found_version = content["version"]
    if found_form != form or found_version not in range(1, version + 1):
        raise StorageError(
            f"{file} has format {found_form!r} version {found_version!r}, and this privgym reads {form!r} "
            f"version {version}: a later version needs a later privgym"
        )
    return content


def parsing(file: Path) -> AbstractContextManager[None]:
    """A context in which a failure to parse `file` raises StorageError, which calls the file damaged."""
    return reporting(StorageError, f"{file} is damaged", ValueError, LookupError, TypeError)


@contextmanager
def hold(folder: Path, manifest: str, check: Callable[[], None]) -> Iterator[None]:
    """Lock a folder against other writers while the body runs, creating it if need be.

    Args:
        folder: it must be new, empty, or have a manifest. Any other folder is left untouched.
        manifest: the name of the file that marks the folder as privgym's.
        check: called if the manifest exists. It raises if the folder belongs to other work.

    Raises:
        StorageError: if the folder has other files and no manifest, or another process holds the lock.
    """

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
        check_free()  # Another process may have written to it before the lock was taken.
        yield


def zoo_settings(folder: Path) -> Path | None:
    """The folder with the settings, if `folder` is a run of the RL Baselines3 Zoo."""
    folders = (file.parent for file in folder.glob("*/args.yml"))
    return next((each for each in folders if (each / "config.yml").is_file()), None)
