"""Summing up a benchmark's results: the runs that pass, their queries, and interquartile means of the scores.

A search is of use only if it passes, and one that just fails can score 0.99. So the passes come first, and
the score only tells how near the others came.

Scores of reinforcement learning vary widely between seeds. A mean follows the outliers, and a median ignores
most of the runs. So, after Agarwal et al., "Deep Reinforcement Learning at the Edge of the Statistical
Precipice" (2021), the runs of all the problems in a group are pooled, and the middle half of them is
averaged. The confidence interval comes from a stratified bootstrap, which resamples the seeds within each
problem and keeps the problems as they are.

An algorithm gets a figure for a group only if it ran on all of it, so skipping a hard problem earns nothing.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import mean, median
from typing import Any, NamedTuple

import numpy as np
import scipy

from privgym.agents.games.table import HELP, game_of
from privgym.api.allocation import in_words
from privgym.auditing.verdict import is_statistical
from privgym.baselines.search.models import least_queries
from privgym.benchmarking.folder import BenchmarkFolder
from privgym.benchmarking.records import Key, Result
from privgym.benchmarking.suite import RANDOM_SEARCH
from privgym.core.numbers import share
from privgym.core.streams import stream
from privgym.envs.registration import env_class
from privgym.search.problem import Problem

RESAMPLES = 10_000
GRADES = {
    "trivial": "random search passes with most of its seeds",
    "easy": "most of the other algorithms' runs pass",
    "medium": "some algorithm passes with every seed",
    "hard": "some run passes",
    "unsolved": "no run passes",
}
"""A search problem has the first of these grades that its results fit."""


def _interquartile_mean(*problems: Any, axis: int = -1) -> Any:
    return scipy.stats.trim_mean(np.concatenate(problems, axis), 0.25, axis)


class MeanScore(NamedTuple):
    """An interquartile mean, and the ends of its 95% confidence interval, which are None with one seed."""

    iqm: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, scores: Sequence[Sequence[float]]) -> "MeanScore":
        """Sum up scores that have a row for each problem, and a column for each seed."""
        if len(scores) == len(scores[0]) == 1:  # The report of one run need not wait for SciPy's import.
            return cls(float(scores[0][0]), None, None)
        iqm = float(_interquartile_mean(*scores))
        if len(scores[0]) == 1:
            return cls(iqm, None, None)
        resampled = scipy.stats.bootstrap(
            scores,
            _interquartile_mean,
            n_resamples=RESAMPLES,
            batch=100,
            method="percentile",
            rng=stream("bootstrap", 0),
        )
        return cls(iqm, *map(float, resampled.confidence_interval))

    def __str__(self) -> str:
        interval = "" if self.low is None else f" ({share(self.low)} to {share(self.high)})"
        return share(self.iqm) + interval


@dataclass(frozen=True)
class Summary:
    """An algorithm over all the seeds of one problem, or of a group of problems.

    Attributes:
        scope: the name of the problem or the group.
        algorithm: the algorithm's name.
        score: the interquartile mean of its runs.
        runs: how many there are.
        failed: how many of them failed with an error.
        passed: how many end accurate and private. None for allocation.
        steps_to_pass: the median over the runs that pass, or None if none does.
        above_bound: by how many queries those runs exceed the best lower bound, on average, or None likewise.
        passed_exactly: how many of those runs have an exact verdict.
        passed_statistically: how many have one from samples. The rest pass on a proven upper bound.
    """

    scope: str
    algorithm: str
    score: MeanScore
    runs: int
    failed: int
    passed: int | None
    steps_to_pass: float | None
    above_bound: float | None
    passed_exactly: int = 0
    passed_statistically: int = 0

    def to_json(self) -> dict[str, Any]:
        """A flat row, with the score as `iqm`, `low` and `high`, and with `share_passed`."""
        row = asdict(self)
        del row["score"]
        share_passed = None if self.passed is None else self.passed / self.runs
        return row | self.score._asdict() | {"share_passed": share_passed}

    @property
    def headline(self) -> str:
        """The figure that counts: such as "2/3 pass" in a search, and the score in allocation."""
        return share(self.score.iqm) if self.passed is None else f"{self.passed}/{self.runs} pass"

    @property
    def remark(self) -> str:
        """What goes with the headline, such as "2 above the bound, 1 crashed"."""
        parts = []
        if self.above_bound is not None:
            is_optimal = not self.above_bound and self.passed_exactly == self.passed
            parts.append("optimal" if is_optimal else f"{round(self.above_bound, 1):g} above the bound")
        elif self.passed is not None:
            parts.append(f"score {share(self.score.iqm)}")
        if self.passed_statistically:
            parts.append(f"{self.passed_statistically} statistical")
        if self.failed:
            parts.append(f"{self.failed} crashed")
        return ", ".join(parts)


def _grade(summaries: dict[str, Summary]) -> str:
    """The first of `GRADES` that fits the summaries of one problem."""
    shares = {name: (each.passed or 0) / each.runs for name, each in summaries.items()}
    control = shares.pop(RANDOM_SEARCH, 0)
    if control > 1 / 2:
        return "trivial"
    if sum(shares.values()) > len(shares) / 2:
        return "easy"
    if 1 in shares.values():
        return "medium"
    return "hard" if control or any(shares.values()) else "unsolved"


@dataclass(frozen=True)
class Heading:
    """What a report says about one problem. `problem` and `queries` are None for allocation.

    `help` is the key in `HELP` of its game, if that is ranked.
    """

    group: str
    problem: Problem | None
    queries: int | None
    description: str
    help: str | None = None


@dataclass(frozen=True)
class Results:
    """All that a report shows, of a benchmark or of one run.

    Attributes:
        title: the report's title.
        problems: each problem, by name. A benchmark's go from the least help to the most.
        jobs: every job, finished or not.
        finished: the result of each that is.
        curve_label: what the learning curves measure.
    """

    title: str
    problems: dict[str, Heading]
    jobs: list[Key]
    finished: dict[Key, Result]
    curve_label: str = "score"

    @classmethod
    def of(cls, folder: BenchmarkFolder) -> "Results":
        """Read the results that a benchmark's folder has so far."""
        problems = {}
        for name, entry in folder.suite.problems.items():
            problem, queries = entry.search() or (None, None)
            about = f"{problem}; {queries} queries" if problem else in_words(entry.arguments)
            game = game_of(env_class(entry.env))
            about += f"; {entry.steps:,} steps"
            problems[name] = Heading(game.group, problem, queries, about, game.help(entry.arguments))
        problems = dict(sorted(problems.items(), key=lambda each: [*HELP, None].index(each[1].help)))
        return cls(f"Benchmark: {folder.suite}", problems, folder.jobs(), folder.results())

    @cached_property
    def algorithms(self) -> list[str]:
        """Their names, in the order of the jobs."""
        return list(dict.fromkeys(key.algorithm for key in self.jobs if key.algorithm is not None))

    @cached_property
    def _keys(self) -> dict[tuple[str, str | None], list[Key]]:
        keys: dict[tuple[str, str | None], list[Key]] = {}
        for key in self.jobs:
            keys.setdefault((key.problem, key.algorithm), []).append(key)
        return keys

    def runs(self, problem: str, algorithm: str | None) -> list[Result]:
        """The finished jobs of an algorithm on a problem. With None, the job of the problem's baselines."""
        return [
            self.finished[key] for key in self._keys.get((problem, algorithm), []) if key in self.finished
        ]

    def missing(self, problem: str, algorithm: str) -> int:
        """How many of an algorithm's jobs on a problem are unfinished."""
        return sum(key not in self.finished for key in self._keys.get((problem, algorithm), []))

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.finished.values() if result.status == "failed"]

    def _summary(self, scope: str, problems: list[str], algorithm: str) -> Summary | None:
        """None if a job is unfinished, or a whole problem was skipped. A single skipped seed scores 0."""
        rows = [self.runs(problem, algorithm) for problem in problems]
        for name, row in zip(problems, rows, strict=True):
            if self.missing(name, algorithm) or all(result.status == "skipped" for result in row):
                return None
        runs = [result for row in rows for result in row]
        steps = [result.steps_to_pass for result in runs if result.steps_to_pass is not None]
        above = [
            result.findings["queries"] - least_queries(problem)
            for result in runs
            if result.passed and (problem := self.problems[result.key.problem].problem)
        ]
        passes = [result.findings for result in runs if result.passed]
        is_search = self.problems[problems[0]].problem is not None
        return Summary(
            scope,
            algorithm,
            score=MeanScore.of([[result.score for result in row] for row in rows]),
            runs=len(runs),
            failed=sum(result.status == "failed" for result in runs),
            passed=sum(bool(result.passed) for result in runs) if is_search else None,
            steps_to_pass=median(steps) if steps else None,
            above_bound=mean(above) if above else None,
            passed_exactly=sum(each["exact"] for each in passes),
            passed_statistically=sum(is_statistical(each["method"]) for each in passes),
        )

    def summaries(self, scope: str, problems: list[str]) -> dict[str, Summary]:
        """The summary of each algorithm that has finished all of these problems, which `scope` names."""
        return {name: each for name in self.algorithms if (each := self._summary(scope, problems, name))}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names of each group's problems."""
        groups: dict[str, list[str]] = {}
        for name, heading in self.problems.items():
            groups.setdefault(heading.group, []).append(name)
        return groups

    @cached_property
    def by_problem(self) -> dict[str, dict[str, Summary]]:
        """For each problem, the summary of each algorithm that has finished it."""
        return {name: self.summaries(name, [name]) for name in self.problems}

    @cached_property
    def by_group(self) -> dict[str, dict[str, Summary]]:
        """For each group, the summary of each algorithm that has finished all its problems."""
        return {name: self.summaries(name, problems) for name, problems in self.groups.items()}

    @cached_property
    def grades(self) -> dict[str, str]:
        """One of `GRADES` for each finished search problem, from the easiest to the hardest."""
        unfinished = {key.problem for key in self.jobs if key.algorithm and key not in self.finished}
        grades = {
            name: _grade(row)
            for name, row in self.by_problem.items()
            if row and self.problems[name].problem and name not in unfinished
        }
        return dict(sorted(grades.items(), key=lambda each: list(GRADES).index(each[1])))

    @property
    def help(self) -> dict[str, str]:
        """How much help each ranked problem's game gives, as a key of `HELP`."""
        return {name: heading.help for name, heading in self.problems.items() if heading.help}

    def run_rows(self) -> list[dict[str, Any]]:
        """A flat row for each job of an algorithm, finished or not, by problem and then by algorithm."""
        keys = [
            key
            for problem in self.problems
            for algorithm in self.algorithms
            for key in self._keys.get((problem, algorithm), [])
        ]
        rows = []
        for key in keys:
            result = self.finished.get(key)
            findings = result.findings if result else {}
            rows.append(
                key.model_dump()
                | {
                    "status": result.status if result else "missing",
                    "score": result.score if result and result.status != "skipped" else None,
                    "passed": result and result.passed,
                    "steps": result and result.steps,
                    "steps_to_pass": result and result.steps_to_pass,
                    **{
                        name: findings.get(name)
                        for name in ("queries", "accuracy", "leak", "cover", "private", "exact")
                    },
                    "verdict": findings.get("verdict"),
                    "error": result and result.error,
                }
            )
        return rows

    def to_json(self) -> dict[str, Any]:
        """The rows of `groups`, `problems` and `runs`, and each problem's `help` and `grades`."""

        def flat(summaries: dict[str, dict[str, Summary]]) -> list[dict[str, Any]]:
            return [each.to_json() for row in summaries.values() for each in row.values()]

        return {
            "groups": flat(self.by_group),
            "problems": flat(self.by_problem),
            "runs": self.run_rows(),
            "help": self.help,
            "grades": self.grades,
        }
