"""The fields of a job's `Result` for a strategy or an allocator: its figures, and episodes to view.

The episodes are read by `reporting/page/viewer.js`, and stored in benchmark folders, so their keys are fixed.
Their points are on [0, 1), and the viewer shows them in the problem's units.
"""

import math
from itertools import groupby

import numpy as np

from privgym.api.allocation import AllocatorComparison
from privgym.api.comparisons import Comparison
from privgym.auditing.beliefs import observe
from privgym.auditing.tally import weigh
from privgym.auditing.verdict import Audit
from privgym.benchmarking.records import Json
from privgym.envs.budget.rendering import Decisions
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece, overlap

_EPISODES = 2  # Of each search strategy.
_BINS = 128  # A posterior is stored as a histogram with so many bins on each axis.
_UNITS = 10_000  # A bin's mass is a whole number of these parts.


def of_strategy(strategy: Strategy, audit: Audit) -> Json:
    """The fields for a search strategy that has been audited."""
    figures = audit.to_json() | {"verdict": audit.verdict}
    if not audit.passed:
        figures["explanation"] = audit.explain()
    return {
        "score": audit.score,
        "passed": audit.passed,
        "findings": figures,
        "episodes": _episodes(strategy),
    }


def of_baselines(comparison: Comparison) -> Json:
    """The fields for a problem's baselines, with episodes of the one that passes with the fewest queries."""
    passing = [(row.audit.queries, row.strategy) for row in comparison.rows if row.audit and row.audit.passed]
    if not passing:
        return {"findings": comparison.to_json()}
    best = min(passing, key=lambda each: each[0])[1]
    return {"findings": comparison.to_json() | {"shown": best.name}, "episodes": _episodes(best)}


def of_scripted_allocators(comparison: AllocatorComparison) -> Json:
    """The fields for an allocation problem's baselines, with an episode of the one that earns most."""
    return {
        "findings": comparison.to_json() | {"shown": comparison.best_scripted},
        "episodes": [_decisions(comparison.scripted_example)],
    }


def of_allocator(value: float, share: float, interval: tuple[float, float], example: Decisions) -> Json:
    """The fields for an allocator, from its mean value, its share of the oracle's, and one episode."""
    figures = {"value": value, "share_of_oracle": share, "interval": interval}
    return {"score": share, "findings": figures, "episodes": [_decisions(example)]}


def _episodes(strategy: Strategy) -> list[Json]:
    """Runs on the same targets for every strategy, with the best adversary's posterior after each query."""
    episodes = []
    for index in range(_EPISODES):
        target, run, seen, posteriors = observe(strategy, 0, index)
        beliefs: list[Json] = []
        for pieces, repeats in groupby(posteriors):  # Most queries of a replicated search tell nothing.
            beliefs += [_belief(pieces, strategy.problem.unit)] * len(list(repeats))
        episodes.append(
            {
                "kind": "search",
                "target": list(target),
                "estimate": np.ravel(run.estimate).tolist(),
                "queries": list(run.queries),
                "axes": list(run.axes or [0] * len(seen)),
                "responses": list(run.responses),
                "seen": list(seen),
                "delta": strategy.problem.window,
                "beliefs": beliefs,
            }
        )
    return episodes


def _belief(pieces: list[Piece], problem: Problem) -> Json:
    """A posterior for the viewer: its histogram on each axis, and the best window's start and mass.

    In several dimensions the window is None.
    """
    best = weigh(pieces, problem)
    low, high, density = (np.reshape(column, (len(pieces), -1)) for column in zip(*pieces, strict=True))
    starts = np.arange(_BINS)[:, None] / _BINS
    if problem.prior:
        inside = problem.prior.mass(np.maximum(starts, low.T), np.minimum(starts + 1 / _BINS, high.T))
        bins = [inside @ density[:, 0] / best.total]
    else:
        masses = density[:, 0] * (high - low).prod(axis=1)
        bins = [
            overlap(starts, 1 / _BINS, first, last) / (last - first) @ masses / masses.sum()
            for first, last in zip(low.T, high.T, strict=True)
        ]
    start = min(max(best.window_start, 0.0), 1 - problem.window)
    return {
        "bins": np.rint(_UNITS * np.array(bins)).astype(int).tolist(),
        "window": None if math.isnan(best.window_start) else start,
        "chance": round(best.window_mass / best.total, 6),
    }


def _decisions(played: Decisions) -> Json:
    """An episode of allocation, for the viewer."""
    decisions = [
        {
            "value": float(f"{each.value:.4g}"),
            "bought": [list(offer) for offer in each.bought],
            "outcome": each.outcome,
            "left": [float(each.privacy), float(each.compute)],
        }
        for each in played.decisions
    ]
    budgets = [float(each) for each in played.budgets]
    return {"kind": "allocation", "budgets": budgets, "unit": played.unit, "decisions": decisions}
