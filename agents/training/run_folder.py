"""A run folder: versioned JSON and safetensors. docs/formats.md has the format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from privgym.agents import tensor_files
from privgym.agents.games.table import ACROSS_PROBLEMS
from privgym.agents.training.settings import Settings
from privgym.core import files
from privgym.core.errors import StorageError
from privgym.envs.registration import env_class
from privgym.search.prior_reading import upgraded

FORMAT = "privgym run"
VERSION = 1

MANIFEST = files.RUN_MANIFEST
POLICY = "policy.safetensors"
CHECKPOINT = "checkpoint.safetensors"
ADVERSARY = "adversary.safetensors"
LOGS = "tensorboard"


def fingerprint(settings: Settings) -> str:
    """The SHA-256 of a run's settings. It ties the manifest, the policy and the checkpoint to one run."""
    return files.digest(asdict(settings))


def name_of(settings: Settings) -> str:
    """The default name of a run's folder, which is the same for equal settings."""
    game = ACROSS_PROBLEMS if settings.variant == ACROSS_PROBLEMS else env_class(settings.env_id).name
    return f"{game}-{fingerprint(settings)[:6]}"


class RunFolder:
    """An existing run folder, with its `settings` read and checked.

    Raises:
        StorageError: if its manifest is missing, damaged, edited, or of a later version.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        file = path / MANIFEST
        if not file.is_file():
            raise StorageError(f"{path} is not a run folder, or is damaged: it has no {MANIFEST}")
        manifest = files.read_versioned(file, FORMAT, VERSION)
        with files.parsing(file):
            stored = Settings(**manifest["settings"])
            self._fingerprint = fingerprint(stored)
            intact = self._fingerprint == manifest["fingerprint"]
        if not intact:
            raise StorageError(f"{file} is damaged or was edited: its settings do not match its fingerprint")
        self.settings = replace(stored, arguments=upgraded(stored.arguments))

    def has(self, name: str) -> bool:
        """Whether it has a file of this name."""
        return (self.path / name).exists()

    def save(self, name: str, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        """Write a tensor file, marked with this run's fingerprint."""
        tensor_files.save(self.path / name, tensors, record | {"fingerprint": self._fingerprint})

    def load(self, name: str) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """Read what `save` wrote. A file that is damaged, or from another run, raises StorageError."""
        tensors, record = tensor_files.load(self.path / name)
        if record.get("fingerprint") != self._fingerprint:
            raise StorageError(f"{self.path / name} belongs to another run than its {MANIFEST}")
        return tensors, record


@contextmanager
def claim(path: Path, settings: Settings) -> Iterator[RunFolder]:
    """Lock a folder for one run, and write its manifest if it is new.

    Args:
        path: a new or empty folder, or one that holds this run.
        settings: the run's.

    Raises:
        StorageError: if it holds another run or other files, or another process has locked it.
    """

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
