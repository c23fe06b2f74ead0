"""A benchmark's folder: a manifest of its suite and algorithms, and a file for each finished job.

docs/formats.md has the format.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from privgym.benchmarking.records import Json, Key, Result
from privgym.benchmarking.suite import STOCK_FUNCTION, Algorithm, Strict, Suite, describe_errors
from privgym.core import files
from privgym.core.errors import StorageError, explaining

MANIFEST = "benchmark.json"
_MANIFEST_FORMAT = "privgym benchmark"
_JOB_FORMAT = "privgym job"
_VERSIONS = {_MANIFEST_FORMAT: 3, _JOB_FORMAT: 1}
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
        raise StorageError(f"{file} is damaged: {describe_errors(error)}") from error


def _migrated(algorithm: Algorithm, suite: Suite) -> Algorithm:
    """The algorithm in today's format. Manifests of version 1 had other names for the hyperparameters."""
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
    """An existing benchmark folder, with the `suite` and the `algorithms` of its manifest.

    Raises:
        StorageError: if the manifest is damaged, or of a later version.
    """

    def __init__(self, path: Path) -> None:
        manifest = _read(path / MANIFEST, _MANIFEST_FORMAT, _Manifest)
        self.path = path
        self.suite = manifest.suite
        self.algorithms = {name: _migrated(each, self.suite) for name, each in manifest.algorithms.items()}

    def jobs(self) -> list[Key]:
        """Every job, finished or not: the baselines, and then seed by seed, so that a part is of use too."""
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
        """Store a job's result, in place of any earlier one."""
        _write(self._file(result.key), _JOB_FORMAT, result)

    def results(self) -> dict[Key, Result]:
        """The result of each finished job. A damaged or misplaced file raises StorageError."""
        results = {}
        for key in self.jobs():
            if (file := self._file(key)).exists():
                with explaining(after=". Delete it to run that job again"):
                    results[key] = _read(file, _JOB_FORMAT, Result)
                    if results[key].key != key:
                        raise StorageError(f"{file} holds another job, {results[key].key}")
        return results

    def outdated(self, algorithms: dict[str, Algorithm]) -> list[Result]:
        """The stored results of those of `algorithms` whose code or settings have changed since."""
        changed = [name for name, each in algorithms.items() if self.algorithms.get(name, each) != each]
        return [result for result in self.results().values() if result.key.algorithm in changed]


@contextmanager
def claim(path: Path, suite: Suite, algorithms: dict[str, Algorithm]) -> Iterator[BenchmarkFolder]:
    """Lock a folder for a benchmark, and add the algorithms to its manifest.

    An algorithm may have changed if all its stored jobs failed or were skipped. Those are then deleted.

    Args:
        path: a new or empty folder, or one of this suite.
        suite: the suite.
        algorithms: those that are about to run, by name.

    Raises:
        StorageError: if the folder is in use, or holds another suite, other files, or scores of an algorithm
            that has changed.
    """

    def check() -> None:
        folder = BenchmarkFolder(path)
        if folder.suite != suite:
            other = f"the suite {folder.suite}"
            if str(folder.suite) == str(suite):
                other += ", with other problems or seeds, or another format"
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
        _write(
            path / MANIFEST, _MANIFEST_FORMAT, _Manifest(suite=suite, algorithms=known | algorithms), indent=2
        )
        yield BenchmarkFolder(path)
