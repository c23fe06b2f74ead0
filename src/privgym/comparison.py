"""Agents, baselines and bounds on one problem."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from privgym.api import StrategyLike, audit, is_run_folder, load_strategy
from privgym.baselines import STRATEGIES, bounds
from privgym.core.functions import MOST_QUERIES_A_RUN
from privgym.core.problem import Problem
from privgym.core.strategy import Strategy
from privgym.core.verdict import Audit


@dataclass(frozen=True)
class Row:
    """A strategy and its audit, which is None for a baseline with more queries than the audit takes."""

    strategy: Strategy
    audit: Audit | None

    def to_json(self) -> dict[str, Any]:
        names = {"strategy": self.strategy.name, "description": self.strategy.description}
        if self.audit:
            return names | {key: value for key, value in self.audit.to_json().items() if key != "problem"}
        unknown = dict.fromkeys(("accuracy", "leak", "private"))
        rest = {"exact": False, "passed": False, "method": "not audited: too many queries", "adversaries": {}}
        return {**names, "queries": self.strategy.planned_queries, **unknown, **rest}


@dataclass(frozen=True)
class Comparison:
    """The rows of the strategies that were given, then those of the other baselines."""

    problem: Problem
    rows: tuple[Row, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "problem": self.problem.to_json(),
            "bounds": bounds.bounds(self.problem) | {"xu_localized": bounds.xu_localized(self.problem)},
            "rows": [row.to_json() for row in self.rows],
        }


def own_problem(sources: Sequence[StrategyLike]) -> Problem:
    """The problem of the first source that has one of its own, or else the default problem."""
    for source in sources:
        if isinstance(source, Strategy) or is_run_folder(source):
            return load_strategy(source).problem
    return Problem()


def compare(
    *sources: StrategyLike, problem: Problem | None = None, adversaries: Sequence[object] = (), seed: int = 0
) -> Comparison:
    """Audit the given strategies and all the baselines, scoring `adversaries` beside the scripted ones."""
    problem = problem or own_problem(sources)
    given = [load_strategy(source, problem) for source in dict.fromkeys(sources)]
    rows = [Row(each, audit(each, adversaries=adversaries, seed=seed)) for each in given]
    for baseline in (make(problem) for name, make in STRATEGIES.items() if name not in sources):
        fits = (baseline.planned_queries or 0) <= MOST_QUERIES_A_RUN
        rows.append(Row(baseline, audit(baseline, adversaries=adversaries, seed=seed) if fits else None))
    return Comparison(problem, tuple(rows))
