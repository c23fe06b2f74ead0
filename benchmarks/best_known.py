"""Audit every strategy of the best known results again, and rewrite their tables in docs/results.md.

python benchmarks/best_known.py
"""

import time
from functools import cache
from pathlib import Path

from timing import fill, row, table

import privgym
from privgym.baselines import bounds, least_leak
from privgym.baselines.search.models import least_queries
from privgym.baselines.search.optimum import most_queries
from privgym.baselines.search.reference import HELD_OUT, REFERENCE, at_fine_epsilon

NAMES = ("planned-with-coins", "planned", "pretrained", "two-phase", "replicated-bisection")
SMALL = [
    (8, "1/4", 2), (12, "1/4", 2), (12, "1/6", 3), (16, "1/4", 2), (16, "1/4", 3), (16, "1/8", 2),
    (16, "1/8", 3), (16, "1/8", 4), (18, "1/6", 3), (20, "1/5", 2), (20, "1/10", 3), (24, "1/6", 2),
    (24, "1/12", 3), (32, "1/8", 2), (32, "1/16", 3), (7, "1/2", 2),
]  # fmt: skip
HIGH_LEVELS = [(50, 12), (100, 16), (250, 30), (1000, 100), (250, 128)]  # 1/δ and L.


@cache
def queries(name, problem):
    """The queries of a strategy that the audit passes."""
    try:
        found = privgym.audit(name, problem, samples=1)
    except privgym.StrategyError:
        return "fails"
    return found.queries if found.passed else "fails"


def cells(problem, names=NAMES):
    counts = {name: queries(name, problem) for name in names}
    return [
        f"**{count}**" if count != "fails" and count < counts["two-phase"] else count
        for count in counts.values()
    ]


def grid_optimum(problem):
    most = most_queries(int(1 / problem.epsilon))
    for count in range(problem.bisections, most + 1):
        if privgym.audit(least_leak(problem, count).strategy).passed:
            return count
    return f"over {most}"


def best_known():
    table("ε", "δ", "L", "XXY lower", "sharper lower", *NAMES)
    for problem in REFERENCE:
        lower = f"{bounds.xxy_lower(problem):.3g}", bounds.sharper_lower(problem)
        row(
            f"{problem.epsilon}{' †' * (problem in HELD_OUT)}",
            problem.delta,
            problem.level,
            *lower,
            *cells(problem),
        )


def best_known_fine():
    table("δ", "L", "best lower bound", *NAMES)
    for problem in dict.fromkeys(map(at_fine_epsilon, REFERENCE)):
        mark = " †" * (problem in map(at_fine_epsilon, HELD_OUT))
        row(f"{problem.delta}{mark}", problem.level, least_queries(problem), *cells(problem))


def gaps():
    table("queries above the lower bound, summed", *NAMES)
    for title, problems in (
        ("the 24 problems", REFERENCE),
        ("at ε = 2⁻³²", [*map(at_fine_epsilon, REFERENCE)]),
    ):
        least = sum(map(least_queries, problems))
        counts = ([queries(name, problem) for problem in problems] for name in NAMES)
        row(title, *("fails" if "fails" in each else sum(each) - least for each in counts))


def high_levels():
    names = ("planned-with-coins", "planned", "two-phase")
    table("δ", "L", "best lower bound", *names, "seconds to plan with coins")
    for windows, level in HIGH_LEVELS:
        problem = privgym.Problem("2^-32", f"1/{windows}", level)
        started = time.process_time()
        privgym.load_strategy(names[0], problem)
        seconds = f"{time.process_time() - started:.1f}"
        row(problem.delta, level, least_queries(problem), *cells(problem, names), seconds)


def small_grids():
    table("ε", "δ", "L", "best lower bound", "grid optimum", *NAMES[:4])
    for size, delta, level in SMALL:
        problem = privgym.Problem(f"1/{size}", delta, level)
        row(
            problem.epsilon,
            delta,
            level,
            least_queries(problem),
            grid_optimum(problem),
            *cells(problem, NAMES[:4]),
        )


if __name__ == "__main__":
    fill(
        Path(__file__).parent.parent / "docs/results.md",
        [best_known, best_known_fine, gaps, high_levels, small_grids],
    )
