"""A job, and what comes of it."""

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
    """All that a worker needs, so that it needs no shared disk."""

    key: Key
    entry: Entry
    algorithm: Algorithm | None = None
    code: Code | None = None
    env_source: str | Code = "privgym"
    """What registers the entry's environment."""


class Result(Strict):
    """docs/formats.md describes the fields."""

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
        """The steps to the first accurate and private policy. A benchmark's run ends there."""
        first = (point["steps"] for point in self.curve if point.get("passed"))
        return next(first, self.steps if self.passed else None)
