"""Strategies and bounds along one axis: ε, L, or the number of queries."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from privgym.api.comparison_rows import standing
from privgym.api.comparisons import own_problem
from privgym.api.saved_models import with_models_loaded
from privgym.api.strategies import StrategyLike, audit, is_run_folder, load_strategy, named_strategies
from privgym.baselines import bounds
from privgym.baselines.search.models import least_queries, model_of, strategies_for, two_phase_queries
from privgym.baselines.search.optimum import least_leak, most_queries
from privgym.core.errors import PrivgymError, StrategyError
from privgym.core.numbers import ceil_log2, share
from privgym.core.printing import Printable, TextTable
from privgym.search.problem import Problem, read_queries
from privgym.search.strategy import Strategy

AXES = ("epsilon", "level", "queries")
MOST_VALUES = 256
_DEFAULTS = ("replicated-bisection", "two-phase", "replicated-quantiles", "planned", "planned-with-coins")
_TWO_LINES = {"replicated-bisection": "replicated-\nbisection", "planned-with-coins": "planned-\nwith-coins"}
_MOST_LEVEL = 16  # Of the default values.
_MOST_TRIED_LEVEL = 64  # Of the levels that a strategy is made for, in search of its least leak.


class Point(NamedTuple):
    """One strategy on one problem. Its figures are None if it is an agent that does not carry over to it.

    An agent that was trained for the sweep has its `seed` and its `run` folder. If that crashed, it has an
    `error` and no figures. It is `cut_short` if its steps ran out while it was still lowering its queries.
    """

    strategy: str
    problem: Problem
    queries: int | None = None
    accuracy: float | None = None
    leak: float | None = None
    passed: bool = False
    exact: bool = False
    cover: int | None = None
    statistical: bool = False
    seed: int | None = None
    run: str | None = None
    error: str | None = None
    cut_short: bool = False

    def to_json(self) -> dict[str, Any]:
        """Its problem and its figures, with how far it is from the lower bound."""
        figures = {name: value for name, value in self._asdict().items() if name != "problem"}
        rest = standing(self.problem, self.queries, self.passed and self.exact)
        return {"strategy": self.strategy} | self.problem.to_json() | figures | rest


@dataclass(frozen=True, repr=False)
class Sweep(Printable):
    """What `sweep` or `train_sweep` measured. It prints as a table.

    Attributes:
        problem: the problem whose other parameters stay fixed.
        vary: one of `AXES`.
        values: of that axis, in order.
        points: by strategy, then by value, and then by seed.
    """

    problem: Problem
    vary: str
    values: tuple[Any, ...]
    points: tuple[Point, ...]

    @property
    def symbol(self) -> str:
        """The axis's name in a table."""
        return {"epsilon": "ε", "level": "L", "queries": "queries"}[self.vary]

    @property
    def seeds(self) -> list[int]:
        """Those that agents were trained on, if any were."""
        return list(dict.fromkeys(point.seed for point in self.points if point.seed is not None))

    @property
    def title(self) -> str:
        """What is shown, and the parameters that stay fixed."""
        if self.vary == "queries" and self.seeds:
            return f"Accuracy and leak at {self.problem}"
        varied = {"epsilon": "ε = ", "level": "L = ", "queries": "L = "}[self.vary]
        fixed = ", ".join(each for each in str(self.problem).split(", ") if not each.startswith(varied))
        return f"{'Least leak' if self.vary == 'queries' else 'Queries'} at {fixed}"

    def strategies(self) -> list[str]:
        """Their names, in the order in which they were given."""
        return list(dict.fromkeys(point.strategy for point in self.points))

    def lines(self) -> dict[str, list[float | None]]:
        """By title, the bounds that a table or a figure shows: the best lower one, and any asymptote."""
        if self.vary == "queries":
            titles = {"leak_lower": "lower bound if accurate" if self.seeds else "lower bound"}
        else:
            known = model_of(self.problem).bounds.items()
            titles = {"best_lower": "best lower bound"}
            titles |= {name: bound.title for name, bound in known if bound.kind == "asymptote"}
        rows = self.bounds()
        return {title: [row[name] for row in rows] for name, title in titles.items()}

    def value_of(self, point: Point) -> Any:
        """Where a point lies on the axis."""
        return point.queries if self.vary == "queries" else getattr(point.problem, self.vary)

    def by_value(self, strategy: str) -> dict[Any, list[Point]]:
        """A strategy's points at each value where it has any: one, or one for each seed."""
        groups: dict[Any, list[Point]] = {}
        for point in self.points:
            if point.strategy == strategy:
                groups.setdefault(self.value_of(point), []).append(point)
        return groups

    def bounds(self) -> list[dict[str, Any]]:
        """For each value, the model's bounds and the best lower one, or else the lower bound on the leak."""
        if self.vary == "queries":
            leak_lower = partial(bounds.leak_lower, self.problem)
            return [self.problem.to_json() | {"queries": n, "leak_lower": leak_lower(n)} for n in self.values]
        return [
            problem.to_json()
            | {"best_lower": least_queries(problem)}
            | {name: bound.value(problem) for name, bound in model_of(problem).bounds.items()}
            for problem in (_varied(self.problem, self.vary, value) for value in self.values)
        ]

    def to_json(self) -> dict[str, Any]:
        """What `privgym sweep --json` prints."""
        return {
            "vary": self.vary,
            "rows": [point.to_json() for point in self.points],
            "bounds": self.bounds(),
        }

    def __rich__(self) -> Any:
        """A row for each value, and a column for each strategy and for the bounds."""
        names = self.strategies()
        columns = [self.by_value(name) for name in names]
        lines = self.lines()
        headings = [_TWO_LINES.get(name, name) for name in names]
        headings += [title.replace(" ", "\n") for title in lines]
        rows = []
        for index, value in enumerate(self.values):
            cells = ["\n".join(map(self._cell, column.get(value, []))) or "–" for column in columns]
            heights = [line[index] for line in lines.values()]
            label = self.problem.show(value) if self.vary == "epsilon" else str(value)
            rows.append([label, *cells, *("–" if each is None else f"{each:.4g}" for each in heights)])
        if self.vary == "queries":
            note = "Each cell is the least leak of a strategy that is accurate with at most so many queries."
        else:
            note = "Each cell has the queries, and in brackets how many that is above the best lower bound."
        if self.seeds:
            note += f" The trained agent has a line for each seed ({', '.join(map(str, self.seeds))})."
        notes = [f"{note} ~ = from samples."]
        if any(point.cut_short for point in self.points):
            notes.append(
                "≤ = the steps ran out while it was still lowering its queries: raise them to go on."
            )
        if failed := [each.run for each in self.points if each.run and not (each.passed or each.error)]:
            notes.append(f"To see why a run does not pass, compare it, as in: privgym compare {failed[0]}")
        return TextTable(self.title, [self.symbol], headings, rows, notes)

    def _cell(self, point: Point) -> str:
        if point.queries is None or point.leak is None:
            return "crashed" if point.error else "fails"
        mark = "" if point.exact else "~"
        if self.vary == "queries" and point.seed is not None:
            verdict = "passes" if point.passed else "does not pass"
            return f"accuracy {mark}{share(point.accuracy)}, leak {mark}{share(point.leak)} ({verdict})"
        if self.vary == "queries":
            return mark + share(point.leak)
        above = point.queries - least_queries(point.problem)
        remark = "optimal" if point.exact and not above else f"{above:+}"
        remark += ", statistical" * point.statistical
        return f"{'≤' * point.cut_short}{mark}{point.queries} ({remark if point.passed else 'does not pass'})"


def sweep(
    *sources: StrategyLike,
    problem: Problem | None = None,
    vary: str = "epsilon",
    values: Sequence[Any] | None = None,
    trust: bool = False,
) -> Sweep:
    """Audit strategies at several values of ε or of L, or find their least leak with so many queries.

    Args:
        sources: anything that `load_strategy` takes. By default, Replicated Bisection, two-phase, and the
            planner without coins and with them. One that is for a single problem, as an agent of the grid
            is, appears only there.
        problem: gives the parameters that stay fixed. By default, that of the first run folder.
        vary: "epsilon", "level" or "queries". For "queries", each strategy is made for every L, and the
            version that leaks least within each count is shown. On a small grid, so is the exact optimum.
        values: at most 256. By default ε from 2⁻⁶ to 2⁻³², L from 1 to 16, or the queries from plain
            bisection's to a little over two-phase's.
        trust: whether a source may be a zip file or a run of the Zoo, as `load_model` takes them.

    Returns:
        The figures and the bounds. `privgym.figures.sweep_figure` draws them.

    Raises:
        PrivgymError: if a value is out of range, or a strategy cannot be loaded or fits none of the values.
    """
    sources = with_models_loaded(sources, problem, trust=trust)
    problem = problem or own_problem(sources)
    axis = axis_of(problem, vary, values)
    chosen = [_load_agent(each, problem) for each in dict.fromkeys(sources)]
    chosen = chosen or [name for name in _DEFAULTS if name in strategies_for(problem)]
    if vary == "queries":
        points = [point for source in chosen for point in _least_leaks(source, problem, axis)]
        points += [] if sources else _grid_optima(problem, axis)
    else:
        problems = [_varied(problem, vary, value) for value in axis]
        points = [point for source in chosen for point in _along(source, problems)]
    return Sweep(problem, vary, tuple(axis), tuple(points))


def axis_of(problem: Problem, vary: str, values: Sequence[Any] | None) -> list[Any]:
    """The values that `sweep` takes, checked and in order, or else its default ones."""
    if vary not in AXES:
        raise PrivgymError(f"cannot vary {vary!r}: choose from {', '.join(AXES)}")
    if values is not None and not 1 <= len(values) <= MOST_VALUES:
        raise PrivgymError(f"a sweep takes from 1 to {MOST_VALUES} values, not {len(values)}")
    if vary == "queries":
        problem.unit.check_basic("a sweep over the queries")
        most = two_phase_queries(problem) + problem.level
        usual = range(problem.bisections, most + 1, math.ceil((most - problem.bisections) / 40))
        return sorted({read_queries(problem, each) for each in (usual if values is None else values)})
    given = (_varied(problem, vary, each) for each in (() if values is None else values))
    problems = set(given) or _usual_problems(problem, vary)
    return sorted({getattr(each, vary) for each in problems}, reverse=vary == "epsilon")


def _load_agent(source: StrategyLike, problem: Problem) -> StrategyLike:
    """A run folder's agent, so that it is read only once. Any other source is returned as it is."""
    if source == "pretrained":
        return load_strategy(source, problem)
    return load_strategy(source, own_problem([source], problem)) if is_run_folder(source) else source


def _varied(problem: Problem, vary: str, value: Any) -> Problem:
    return replace(problem, **{vary: value})


def _usual_problems(problem: Problem, vary: str) -> Iterator[Problem]:
    """The problem itself, and the default values that its model allows."""
    yield problem
    values: Sequence[Any] = range(1, _MOST_LEVEL + 1)
    if vary == "epsilon" and problem.model == "basic":
        first = max(6, ceil_log2(problem.span / problem.delta))
        values = [problem.span / 2**bits for bits in (first, *range(32, first, -2))]
    elif vary == "epsilon":  # The harder models' audits grow with 1/ε.
        values = [problem.epsilon * 2**doublings for doublings in range(1, 4)]
    for value in values:
        with suppress(PrivgymError):
            yield _varied(problem, vary, value)


def measure(strategy: Strategy) -> Point:
    """The audit's figures. Where a certificate alone gives them, the weaker adversaries are not scored."""
    problem = strategy.problem
    trusted = problem.model == "basic" and strategy.user_code is None
    if trusted and (proof := model_of(problem).auditor(strategy).certificate()):
        proof.check_floats(problem)
        figures = float(proof.accuracy), float(proof.leak)
        return Point(
            strategy.name, problem, proof.queries, *figures, proof.passed, exact=True, cover=proof.cover
        )
    found = audit(strategy)
    figures = found.accuracy, found.leak
    return Point(
        strategy.name,
        problem,
        found.queries,
        *figures,
        found.passed,
        found.exact,
        found.cover,
        found.statistical,
    )


def _along(source: StrategyLike, problems: Sequence[Problem], most: float = math.inf) -> Iterator[Point]:
    """A source on each problem that it can play, until it needs more than `most` queries."""
    refusals = []
    for problem in problems:
        try:
            strategy = load_strategy(source, problem)
        except PrivgymError as error:
            if not isinstance(source, Strategy):
                raise
            if isinstance(error, StrategyError):
                yield Point(source.name, problem)
            else:
                refusals.append(error)
            continue
        if (strategy.planned_queries or 0) > most:
            return
        yield measure(strategy)
    if len(refusals) == len(problems):
        raise refusals[0]


def _least_leaks(source: StrategyLike, problem: Problem, counts: Sequence[int]) -> Iterator[Point]:
    """For each count, the accurate version of a source that leaks least. Repeats pad it to that count."""
    levels = range(1, min(problem.span // problem.delta, max(_MOST_TRIED_LEVEL, problem.level)) + 1)
    problems = [replace(problem, level=level) for level in levels]
    is_made_for_level = isinstance(source, Strategy) or source in named_strategies(problem)
    versions = list(_along(source, problems if is_made_for_level else [problem], max(counts)))
    for count in counts:
        fitting = [each for each in versions if each.accuracy == 1 and (each.queries or 0) <= count]
        if fitting:
            best = min(fitting, key=lambda each: each.leak or 0)
            passed = best.exact and (best.leak or 0) <= 1 / problem.level
            yield best._replace(problem=problem, queries=count, passed=passed)


def _grid_optima(problem: Problem, counts: Sequence[int]) -> list[Point]:
    """The exact optimum on the grid, for the counts that it can be worked out for."""
    cells = problem.span / problem.epsilon
    most = most_queries(int(cells)) if cells.denominator == 1 else -1
    solved = (count for count in counts if count <= most)
    return [measure(least_leak(problem, count).strategy)._replace(queries=count) for count in solved]
