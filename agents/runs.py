"""A run folder: versioned JSON and safetensors. docs/training.md has the format."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from privgym.agents import storage
from privgym.agents.settings import Settings
from privgym.core.errors import StorageError

FORMAT, VERSION = "privgym run", 1
MANIFEST, LOCK = "run.json", ".lock"
POLICY, CHECKPOINT, ADVERSARY = "policy.safetensors", "checkpoint.safetensors", "adversary.safetensors"


def fingerprint(settings: Settings) -> str:
    return hashlib.sha256(json.dumps(asdict(settings), sort_keys=True).encode()).hexdigest()


class RunFolder:
    """An existing run folder, with its settings read and checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / MANIFEST
        if not file.is_file():
            raise StorageError(f"{path} is not a run folder, or is damaged: it has no {MANIFEST}")
        try:
            manifest = json.loads(file.read_bytes())
            form = manifest["format"], manifest["version"]
            if form == (FORMAT, VERSION):
                self.settings = Settings(**manifest["settings"])
                intact = fingerprint(self.settings) == manifest["fingerprint"]
        except (ValueError, LookupError, TypeError) as error:
            raise StorageError(f"{file} is damaged: {type(error).__name__}: {error}") from error
        if form != (FORMAT, VERSION):
            raise StorageError(
                f"{file} has format {form[0]!r} version {form[1]!r}, and this privgym reads {FORMAT!r} "
                f"version {VERSION}: a later version needs a later privgym"
            )
        if not intact:
            raise StorageError(f"{file} is damaged or was edited: its settings do not match its fingerprint")

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def save(self, name: str, tensors: storage.Tensors, record: dict[str, Any]) -> None:
        storage.save(self.path / name, tensors, record | {"fingerprint": fingerprint(self.settings)})

    def load(self, name: str) -> tuple[storage.Tensors, dict[str, Any]]:
        tensors, record = storage.load(self.path / name)
        if record.get("fingerprint") != fingerprint(self.settings):
            raise StorageError(f"{self.path / name} belongs to another run than its {MANIFEST}")
        return tensors, record


@contextmanager
def claim(path: Path, settings: Settings) -> Iterator[RunFolder]:
    """Hold the folder for this run: a new or empty one, or one that has the same settings."""
    _check_free(path, settings)
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / LOCK).acquire(blocking=False)
    except Timeout:
        raise StorageError(
            f"another process is training in {path}: wait for it, or choose another folder"
        ) from None
    with lock:
        _check_free(path, settings)
        if not (path / MANIFEST).exists():
            manifest = {
                "format": FORMAT,
                "version": VERSION,
                "settings": asdict(settings),
                "fingerprint": fingerprint(settings),
            }
            storage.write_atomically(path / MANIFEST, json.dumps(manifest, indent=2).encode())
        yield RunFolder(path)


def _check_free(path: Path, settings: Settings) -> None:
    if (path / MANIFEST).exists():
        if differences := RunFolder(path).settings.differences(settings):
            raise StorageError(
                f"{path} holds another run ({'; '.join(differences)}): choose another folder, "
                "or repeat its settings to resume it"
            )
    elif path.exists() and (
        not path.is_dir()
        or any(file.name not in (LOCK, MANIFEST + storage.PARTIAL) for file in path.iterdir())
    ):
        raise StorageError(f"{path} is not empty and has no {MANIFEST}: choose a new or empty folder")
