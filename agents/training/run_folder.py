"""A run folder: versioned JSON and safetensors. docs/formats.md has the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from privgym.agents import tensor_files
from privgym.agents.training.settings import Settings
from privgym.core import files
from privgym.core.errors import StorageError

FORMAT, VERSION = "privgym run", 1
MANIFEST, LOGS = files.RUN_MANIFEST, "tensorboard"
POLICY, CHECKPOINT, ADVERSARY = "policy.safetensors", "checkpoint.safetensors", "adversary.safetensors"


def fingerprint(settings: Settings) -> str:
    return files.digest(asdict(settings))


class RunFolder:
    """An existing run folder, with its settings read and checked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / MANIFEST
        if not file.is_file():
            raise StorageError(f"{path} is not a run folder, or is damaged: it has no {MANIFEST}")
        manifest = files.read_versioned(file, FORMAT, VERSION)
        try:
            self.settings = Settings(**manifest["settings"])
            intact = fingerprint(self.settings) == manifest["fingerprint"]
        except (LookupError, TypeError) as error:
            raise files.damaged(file, error) from error
        if not intact:
            raise StorageError(f"{file} is damaged or was edited: its settings do not match its fingerprint")

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def save(self, name: str, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        tensor_files.save(self.path / name, tensors, record | {"fingerprint": fingerprint(self.settings)})

    def load(self, name: str) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        tensors, record = tensor_files.load(self.path / name)
        if record.get("fingerprint") != fingerprint(self.settings):
            raise StorageError(f"{self.path / name} belongs to another run than its {MANIFEST}")
        return tensors, record


@contextmanager
def claim(path: Path, settings: Settings) -> Iterator[RunFolder]:
    """Hold the folder for this run: a new or empty one, or one that has the same settings."""

    def check() -> None:
        if differences := RunFolder(path).settings.differences(settings):
            raise StorageError(
                f"{path} holds another run ({'; '.join(differences)}): choose another folder, "
                "or repeat its settings to resume it"
            )

    with files.hold(path, MANIFEST, check):
        if not (path / MANIFEST).exists():
            manifest = {
                "format": FORMAT,
                "version": VERSION,
                "settings": asdict(settings),
                "fingerprint": fingerprint(settings),
            }
            files.write_atomically(path / MANIFEST, json.dumps(manifest, indent=2).encode())
        yield RunFolder(path)
