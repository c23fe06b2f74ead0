"""A benchmark's folder: its suite and algorithms, and a file for each finished job."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from privgym.benchmarking.records import Json, Key, Result
from privgym.benchmarking.suite import STOCK_FUNCTION, Algorithm, Strict, Suite, faults
from privgym.core import files
from privgym.core.errors import StorageError

MANIFEST = "benchmark.json"
_BENCHMARK, _JOB = "privgym benchmark", "privgym job"
_VERSIONS = {_BENCHMARK: 2, _JOB: 1}
M = TypeVar("M", bound=Strict)


class _Manifest(Strict):
    suite: Suite
    algorithms: dict[str, Algorithm]


def _write(file: Path, form: str, record: Strict, indent: int | None = None) -> None:
    content = {"format": form, "version": _VERSIONS[form], "content": record.model_dump(mode="json")}
    file.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomically(file, json.dumps(content, indent=indent).encode())


def _read(file: Path, form: str, kind: type[M]) -> M:
    try:
        return kind.model_validate(files.read_versioned(file, form, _VERSIONS[form]).get("content"))
    except ValidationError as error:
        raise StorageError(f"{file} is damaged: {faults(error)}") from error


def _migrated(algorithm: Algorithm, suite: Suite) -> Algorithm:
    """One of privgym's algorithms from a manifest of version 1, whose hyperparameters had other names."""
    if algorithm.function != "privgym.agents.stock:train":
        return algorithm
    settings = {}
    for env in {entry.env for entry in suite.problems.values()} & set(algorithm.settings or ()):
        old: Json = dict((algorithm.settings or {})[env])
        old.pop("exact_adversary", None)
        rollout_steps = old.pop("train_freq" if "train_freq" in old else "n_steps")
        new = {"algorithm": old.pop("class"), **old.pop("policy", {}), **old}
        settings[env] = new if rollout_steps == "episode" else new | {"rollout_steps": rollout_steps}
    return Algorithm(function=STOCK_FUNCTION, settings=settings)


class BenchmarkFolder:
    """An existing benchmark folder."""

    def __init__(self, path: Path) -> None:
        manifest = _read(path / MANIFEST, _BENCHMARK, _Manifest)
        self.path = path
        self.suite = manifest.suite
        self.algorithms = {name: _migrated(each, self.suite) for name, each in manifest.algorithms.items()}

    def jobs(self) -> list[Key]:
        """Every job, finished or not. The first seed comes first, so that a short run is of use."""
        problems = self.suite.problems
        return [Key(problem=problem) for problem in problems] + [
            Key(problem=problem, algorithm=name, seed=seed)
            for seed in self.suite.seeds
            for problem, entry in problems.items()
            for name, algorithm in self.algorithms.items()
            if algorithm.fits(entry)
        ]

    def _file(self, key: Key) -> Path:
        name = "baselines" if key.algorithm is None else f"{files.slug(key.algorithm)}-{key.seed}"
        return self.path / "jobs" / files.slug(key.problem) / f"{name}.json"

    def save(self, result: Result) -> None:
        _write(self._file(result.key), _JOB, result)

    def results(self) -> dict[Key, Result]:
        found = {}
        for key in self.jobs():
            if (file := self._file(key)).exists():
                try:
                    found[key] = _read(file, _JOB, Result)
                    if found[key].key != key:
                        raise StorageError(f"{file} holds another job, {found[key].key}")
                except StorageError as error:
                    raise StorageError(f"{error}. Delete it to run that job again") from error
        return found

    def outdated(self, algorithms: dict[str, Algorithm]) -> list[Result]:
        """The results of other algorithms under these names."""
        changed = [name for name, each in algorithms.items() if self.algorithms.get(name, each) != each]
        return [result for result in self.results().values() if result.key.algorithm in changed]


@contextmanager
def claim(path: Path, suite: Suite, algorithms: dict[str, Algorithm]) -> Iterator[BenchmarkFolder]:
    """Hold a new folder or one of this suite, and add the algorithms. One that never ran well may change."""

    def check() -> None:
        folder = BenchmarkFolder(path)
        if folder.suite != suite:
            other = f"the suite {folder.suite}" + (
                ", with other problems or seeds" * (str(folder.suite) == str(suite))
            )
            raise StorageError(f"{path} holds {other}, and this is {suite}: choose another folder")
        for result in folder.outdated(algorithms):
            if result.status == "done":
                raise StorageError(
                    f"{path} holds results of {result.key.algorithm}, whose code or settings have changed "
                    "since: choose another folder, or another name with NAME=file.py:function"
                )

    with files.hold(path, MANIFEST, check):
        known: dict[str, Algorithm] = {}
        if (path / MANIFEST).exists():
            folder = BenchmarkFolder(path)
            known = folder.algorithms
            for result in folder.outdated(algorithms):
                folder._file(result.key).unlink()
        _write(path / MANIFEST, _BENCHMARK, _Manifest(suite=suite, algorithms=known | algorithms), indent=2)
        yield BenchmarkFolder(path)
