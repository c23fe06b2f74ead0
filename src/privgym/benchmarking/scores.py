"""Results, and what they add up to: scores, shares of seeds that pass, and interquartile means."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import bootstrap, trim_mean

from privgym.allocation import in_words
from privgym.benchmarking.folder import BenchmarkFolder
from privgym.benchmarking.records import Key, Result
from privgym.core.numbers import share
from privgym.core.streams import stream
from privgym.envs.registration import env_class
from privgym.search.problem import Problem

RESAMPLES = 10_000


def _interquartile_mean(*problems: Any, axis: int = -1) -> Any:
    return trim_mean(np.concatenate(problems, axis), 0.25, axis)


class MeanScore(NamedTuple):
    """An interquartile mean and its 95% interval, which one seed cannot give."""

    iqm: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, scores: Sequence[Sequence[float]]) -> "MeanScore":
        """From a row of scores for each problem. Seeds are resampled within each (Agarwal et al., 2021)."""
        iqm = float(_interquartile_mean(*scores))
        if len(scores[0]) == 1:
            return cls(iqm, None, None)
        found = bootstrap(
            scores,
            _interquartile_mean,
            n_resamples=RESAMPLES,
            batch=100,
            method="percentile",
            rng=stream("bootstrap", 0),
        )
        return cls(iqm, *map(float, found.confidence_interval))

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({share(self.low)} to {share(self.high)})"
        return share(self.iqm) + interval


@dataclass(frozen=True)
class Summary:
    """An algorithm over all the seeds of one problem, or of a group of problems."""

    scope: str
    algorithm: str
    score: MeanScore
    runs: int
    failed: int
    passed: int | None
    """The runs that end accurate and private. None for allocation."""
    steps_to_pass: float | None
    """The median over those runs."""

    def to_json(self) -> dict[str, Any]:
        row = asdict(self)
        del row["score"]
        share_passed = None if self.passed is None else self.passed / self.runs
        return row | self.score._asdict() | {"share_passed": share_passed}

    @property
    def remark(self) -> str:
        passed = [] if self.passed is None else [f"{self.passed}/{self.runs} pass"]
        return ", ".join(passed + [f"{self.failed} failed"] * bool(self.failed))


@dataclass(frozen=True)
class Heading:
    """A problem, as a report names it. `problem` and `queries` are None for allocation."""

    group: str
    problem: Problem | None
    queries: int | None
    description: str


@dataclass(frozen=True)
class Results:
    """A benchmark's results, or those of one run. `jobs` also has those that are not finished."""

    title: str
    problems: dict[str, Heading]
    jobs: list[Key]
    finished: dict[Key, Result]
    curve_label: str = "score"

    @classmethod
    def of(cls, folder: BenchmarkFolder) -> "Results":
        problems = {}
        for name, entry in folder.suite.problems.items():
            problem, queries = entry.search() or (None, None)
            about = f"{problem}; {queries} queries" if problem else in_words(entry.arguments)
            problems[name] = Heading(
                env_class(entry.env).group, problem, queries, f"{about}; {entry.steps:,} steps"
            )
        return cls(f"Benchmark: {folder.suite}", problems, folder.jobs(), folder.results())

    @cached_property
    def algorithms(self) -> list[str]:
        return list(dict.fromkeys(key.algorithm for key in self.jobs if key.algorithm is not None))

    @cached_property
    def _keys(self) -> dict[tuple[str, str | None], list[Key]]:
        keys: dict[tuple[str, str | None], list[Key]] = {}
        for key in self.jobs:
            keys.setdefault((key.problem, key.algorithm), []).append(key)
        return keys

    def runs(self, problem: str, algorithm: str | None) -> list[Result]:
        """Its finished jobs. With no algorithm, that of the baselines."""
        return [
            self.finished[key] for key in self._keys.get((problem, algorithm), []) if key in self.finished
        ]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.finished.values() if result.status == "failed"]

    def _summary(self, scope: str, problems: list[str], algorithm: str) -> Summary | None:
        """None unless every seed of every problem is in. A seed that was skipped beside others scores 0."""
        rows = [self.runs(problem, algorithm) for problem in problems]
        for problem, row in zip(problems, rows, strict=True):
            unfinished = len(row) < len(self._keys.get((problem, algorithm), []))
            if unfinished or all(result.status == "skipped" for result in row):
                return None
        runs = [result for row in rows for result in row]
        steps = [result.steps_to_pass for result in runs if result.steps_to_pass is not None]
        return Summary(
            scope,
            algorithm,
            MeanScore.of([[result.score for result in row] for row in rows]),
            len(runs),
            sum(result.status == "failed" for result in runs),
            sum(bool(result.passed) for result in runs) if self.problems[problems[0]].problem else None,
            median(steps) if steps else None,
        )

    def _summaries(self, scopes: dict[str, list[str]]) -> dict[str, dict[str, Summary]]:
        return {
            scope: {
                name: found for name in self.algorithms if (found := self._summary(scope, problems, name))
            }
            for scope, problems in scopes.items()
        }

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name, heading in self.problems.items():
            groups.setdefault(heading.group, []).append(name)
        return groups

    @cached_property
    def by_problem(self) -> dict[str, dict[str, Summary]]:
        return self._summaries({name: [name] for name in self.problems})

    @cached_property
    def by_group(self) -> dict[str, dict[str, Summary]]:
        return self._summaries(self.groups)

    def run_rows(self) -> list[dict[str, Any]]:
        """A flat row for each job of an algorithm."""
        rows = []
        for key in sorted(
            (key for key in self.jobs if key.algorithm is not None),
            key=lambda key: (
                list(self.problems).index(key.problem),
                self.algorithms.index(str(key.algorithm)),
            ),
        ):
            result = self.finished.get(key)
            found = result.findings if result else {}
            rows.append(
                key.model_dump()
                | {
                    "status": result.status if result else "missing",
                    "score": result.score if result and result.status != "skipped" else None,
                    "passed": result and result.passed,
                    "steps": result and result.steps,
                    "steps_to_pass": result and result.steps_to_pass,
                    **{name: found.get(name) for name in ("queries", "accuracy", "leak", "private", "exact")},
                    "verdict": found.get("verdict"),
                    "error": result and result.error,
                }
            )
        return rows

    def to_json(self) -> dict[str, Any]:
        def flat(summaries: dict[str, dict[str, Summary]]) -> list[dict[str, Any]]:
            return [each.to_json() for row in summaries.values() for each in row.values()]

        return {"groups": flat(self.by_group), "problems": flat(self.by_problem), "runs": self.run_rows()}
