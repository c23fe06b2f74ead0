"""A job and its result, as they pass between processes and are stored."""

from typing import Any, Literal

from privgym.benchmarking.suite import Algorithm, Code, Entry, Strict

Json = dict[str, Any]


class Key(Strict):
    """Which job it is. The job with no algorithm and no seed measures the problem's baselines."""

    problem: str
    algorithm: str | None = None
    seed: int | None = None

    def __str__(self) -> str:
        who = "baselines" if self.algorithm is None else f"{self.algorithm}, seed {self.seed}"
        return f"{self.problem}: {who}"


class Job(Strict):
    """All that a worker needs to run a job, so that it needs no shared disk.

    Attributes:
        key: which job it is.
        entry: the suite's problem.
        algorithm: None for the job that measures the baselines.
        code: the file that holds the algorithm, if it was given as one.
        env_source: the module or the file that registers the entry's environment.
        scripted: whether a scripted adversary takes the default's place, as in a suite of format 1.
        run_files: for a job of a sweep, the files of the run folder that it trains, as `training_jobs` packs
            them. Its result's `findings` are those files afterwards.
    """

    key: Key
    entry: Entry
    algorithm: Algorithm | None = None
    code: Code | None = None
    env_source: str | Code = "privgym"
    scripted: bool = False
    run_files: dict[str, str] = {}


class Result(Strict):
    """What a job found. docs/formats.md describes the fields."""

    key: Key
    status: Literal["done", "failed", "skipped"]
    error: str = ""
    score: float = 0.0
    passed: bool | None = None
    steps: int | None = None
    curve: list[Json] = []
    findings: Json = {}
    episodes: list[Json] = []
    seconds: float = 0.0
    processor_seconds: float = 0.0
    versions: dict[str, str] = {}

    @property
    def steps_to_pass(self) -> int | None:
        """The steps to the first accurate and private policy, or None if there was none.

        A training run's curve marks the points that passed. A benchmark's job simply ends at the first.
        """
        first = (point["steps"] for point in self.curve if point.get("passed"))
        return next(first, self.steps if self.passed else None)
