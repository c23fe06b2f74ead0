"""What a learner sees and may do, on a grid or on the real line.

Everything works on batches. An observation depends on the transcript and the learner's bracket alone, so
the exact adversary can rebuild what the learner would have seen for any other target.
"""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import (
    SLACK,
    Actions,
    Floats,
    Masks,
    Number,
    Observations,
    read_fraction,
)
from privgym.envs.batch import read_choices, read_reals
from privgym.search.adversary import on_one_line
from privgym.search.problem import MOST_CELLS, Problem, read_queries

MASKS = ("midpoints", "all")


@compiled
def _narrow(low: Floats, high: Floats, queries: Floats, responses: Masks, out: Floats) -> None:
    for at in range(len(low)):
        out[0, at] = max(low[at], queries[at] if responses[at] else 0.0)
        out[1, at] = min(high[at], 1.0 if responses[at] else queries[at])


class Rules(ABC):
    """A search with a fixed number of queries, so that stopping reveals nothing."""

    observation_size: int
    description: str

    def __init__(self, problem: Problem, queries: int) -> None:
        self.problem = problem
        self.queries = read_queries(problem, queries)

    @abstractmethod
    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        """One observation, with entries in [0, 1], for each transcript and bracket."""

    def _check_shapes(self, transcripts: Floats, low: Floats, high: Floats) -> None:
        """The kernels that observe check no index."""
        if not len(transcripts) == len(low) == len(high) or transcripts.shape[1] > self.queries:
            raise PrivgymError(
                f"expected a bracket for each transcript of at most {self.queries} queries, not {len(low)} "
                f"for the shape {transcripts.shape}"
            )

    def describe(self, mask: str | None = None) -> str:
        """What results should say of a policy's moves. `mask` replaces the name of the rules' own."""
        return self.description

    def start(self, count: int) -> tuple[Floats, Floats]:
        """The brackets before any query."""
        return np.zeros(count), np.ones(count)

    def locate(self, queries: Floats) -> tuple[Any, Floats]:
        """An index to the side of the brackets that each query asks about, and the point that it asks."""
        return slice(None), queries

    def narrow(self, low: Floats, high: Floats, queries: Floats, responses: Masks) -> tuple[Floats, Floats]:
        """The brackets after one more response each."""
        brackets = np.empty((2, len(low)))
        _narrow(low, high, queries, responses, brackets)
        return brackets[0], brackets[1]

    def fork(self, low: Floats, high: Floats, queries: Floats) -> tuple[Any, Floats, Floats]:
        """The brackets that each response can leave, after the index of the bracket that each came from."""
        where, points = self.locate(queries)
        parents, responses = np.nonzero(np.stack([points > low[where], points < high[where]], axis=1))
        return parents, *self.narrow(low[parents], high[parents], queries[parents], responses == 1)

    def masks(self, transcripts: Floats) -> Masks | None:
        """The actions on offer after each transcript, where there are masks."""
        return None

    @abstractmethod
    def to_queries(self, actions: Actions, count: int) -> Floats:
        """The query that each of `count` actions asks. It is an error if they are not so many actions."""

    @abstractmethod
    def to_actions(self, queries: Floats) -> Actions:
        """The action that comes nearest to asking each query."""

    def action_for(self, query: float, axis: int = 0) -> Any:
        """The action that asks `query` on this axis. It is an error if there is none."""
        coded = on_one_line(axis, [query]) if self.problem.dimensions > 1 else np.array([query])
        actions = self.to_actions(coded)
        _, points = self.locate(self.to_queries(actions, 1))
        if abs(points[0] - query) > SLACK:
            raise PrivgymError(
                f"the query {query} does not fit this environment ({self.description}): "
                "choose an ε whose grid holds it or, in one dimension without noise, ContinuousSearch-v0 "
                "with resolution=None"
            )
        return actions[0]


@compiled
def _point(query: float, cells: int) -> np.uint32:
    """The nearest point of the grid. Unsigned indices spare the kernels a check for negative ones."""
    return np.uint32(min(max(np.int32(query * cells + 0.5), np.int32(0)), np.int32(cells - 1)))


@compiled
def _observe_grid(transcripts: Floats, low: Floats, high: Floats, cells: int, period: int, out: Any) -> None:
    """Each row is written whole and without branches, which is what makes this fast."""
    asked = transcripts.shape[1]
    for block in range(
        0, len(low), 32
    ):  # So many rows stay in the fastest cache until their cuts are marked.
        rows = range(np.uint64(block), np.uint64(min(block + 32, len(low))))
        for at in rows:
            seen, first, last = out[at], np.int32(low[at] * cells + 0.5), np.int32(high[at] * cells + 0.5)
            start, width = np.uint32(cells + first), np.uint32(last - first)
            for entry in range(len(seen)):
                seen[entry] = np.uint32(np.uint32(entry) - start) < width
            folded, phase = seen[2 * cells :], np.uint32(first) % np.uint32(period)
            for point in range(period):
                folded[phase] = point < width
                phase = np.uint32((phase + 1) * (phase + 1 < period))
            folded[np.uint64(period + asked)] = 1
        for step in range(asked):
            for at in rows:
                out[at, _point(transcripts[at, step], cells)] = 1


@compiled
def _midpoints(transcripts: Floats, out: Masks) -> None:
    cells = out.shape[1]
    for at in range(len(out)):
        offered, start, finished = out[at], 0, True
        for query in transcripts[at]:  # The row first holds the cuts, which the sweep below clears.
            offered[_point(query, cells)] = True
        for end in range(1, cells + 1):
            if end == cells or offered[end]:
                offered[end % cells] = False
                if end - start > 1:
                    offered[(start + end) // 2] = offered[(start + end + 1) // 2] = True
                    finished = False
                start = end
        offered[0] = finished


class GridRules(Rules):
    """Action a asks a/N, on a grid of N = ⌈1/ε⌉ cells. Action 0 learns nothing, and serves as a pass."""

    def __init__(self, problem: Problem, queries: int, mask: str = "midpoints") -> None:
        self.cells = math.ceil(1 / problem.epsilon)
        if self.cells > MOST_CELLS:
            raise PrivgymError(
                f"epsilon = {problem.epsilon} needs a grid of {self.cells} cells, and the limit is "
                f"{MOST_CELLS}: raise epsilon or use the continuous environment"
            )
        if mask not in MASKS:
            raise PrivgymError(f"unknown mask {mask!r}: choose from {', '.join(MASKS)}")
        super().__init__(problem, queries)
        self.mask, self.choices = mask, self.cells
        self._points = np.arange(self.cells) / self.cells
        self.period = max(1, round(problem.delta * self.cells))
        self.observation_size = 2 * self.cells + self.period + self.queries + 1
        self.description = f"grid of {self.cells} cells"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        observations = np.empty((len(transcripts), self.observation_size), np.float32)
        self.fill(transcripts, low, high, observations)
        return observations

    def describe(self, mask: str | None = None) -> str:
        return f"{self.description}, mask: {mask or self.mask}"

    def fill(self, transcripts: Floats, low: Floats, high: Floats, out: Observations) -> None:
        self._check_shapes(transcripts, low, high)
        _observe_grid(transcripts, low, high, self.cells, self.period, out)

    def masks(self, transcripts: Floats) -> Masks:
        masks = np.full((len(transcripts), self.cells), self.mask == "all")
        if self.mask != "all":
            _midpoints(transcripts, masks)
        return masks

    def to_queries(self, actions: Actions, count: int) -> Floats:
        return self._points.take(read_choices(actions, count, self.choices), mode="clip")

    def to_actions(self, queries: Floats) -> Actions:
        return np.rint(np.minimum(np.maximum(queries * self.cells, 0), self.cells - 1)).astype(np.int64)


@compiled
def _observe_real(
    transcripts: Floats, low: Floats, high: Floats, delta: float, bits: float, out: Observations
) -> None:
    asked, queries = transcripts.shape[1], out.shape[1] - 8
    for at in range(len(low)):
        seen, middle = out[at], (low[at] + high[at]) / 2
        for step in range(asked):
            seen[step] = transcripts[at, step]
        seen[queries] = transcripts[at, asked - 1] if asked else 0.0
        seen[queries + 1], seen[queries + 2], seen[queries + 3] = low[at], high[at], middle
        left, centre = (low[at] + SLACK) / delta, (middle + SLACK) / delta
        seen[queries + 4], seen[queries + 5] = left - np.floor(left), centre - np.floor(centre)
        seen[queries + 6] = min(-math.log2(high[at] - low[at]) / bits, 1.0)
        seen[queries + 7] = asked / queries


@compiled
def _round(actions: Floats, top: float, bottom: float, out: Floats) -> bool:
    """The query of each action, as a multiple of top/bottom if that is not 0. False unless all are finite."""
    finite = True
    for at in range(len(out)):
        finite &= math.isfinite(actions[at])
        query = (min(max(actions[at], -1.0), 1.0) + 1) / 2
        out[at] = min(np.rint(query * bottom / top) * top / bottom, 1.0) if top else query
    return finite


class RealRules(Rules):
    """Action a in [−1, 1] asks (a + 1)/2, rounded to a multiple of a public resolution if there is one."""

    def __init__(self, problem: Problem, queries: int, resolution: Number | None = "auto") -> None:
        super().__init__(problem, queries)
        self.resolution = _read_resolution(problem, resolution)
        self.observation_size = self.queries + 8
        self._top, self._bottom = map(float, (self.resolution or 0).as_integer_ratio())
        self._delta, self._bits = problem.window, -math.log2(problem.epsilon)
        self.description = f"resolution {self.resolution}" if self.resolution else "unrounded queries"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        self._check_shapes(transcripts, low, high)
        observations = np.zeros((len(transcripts), self.observation_size), np.float32)
        _observe_real(transcripts, low, high, self._delta, self._bits, observations)
        return observations

    def to_queries(self, actions: Actions, count: int) -> Floats:
        queries = np.empty(count)
        if not _round(read_reals(actions, count), self._top, self._bottom, queries):
            raise PrivgymError(f"an action is a finite number from -1 to 1, not {actions}")
        return queries

    def to_actions(self, queries: Floats) -> Actions:
        return 2 * queries - 1

    def action_range(self, queries: Floats) -> tuple[Floats, Floats]:
        """The interval of actions that ask each query. It is a point for an unrounded inner query."""
        step = float(self.resolution or 0)
        multiples = np.ceil((queries - SLACK) / step) * step if step else queries
        low, high = self.to_actions(multiples - step / 2), self.to_actions(multiples + step / 2)
        return np.where(low <= -1, -np.inf, low), np.where(high >= 1, np.inf, high)


def _read_resolution(problem: Problem, resolution: Number | None) -> Fraction | None:
    if resolution == "auto":  # The coarsest that fits Replicated Bisection and two-phase.
        return Fraction(1, problem.level * 2**problem.rounds)
    step = None if resolution is None else read_fraction("resolution", resolution)
    if step and not 2**-52 <= step <= problem.epsilon:
        raise PrivgymError(
            f"resolution must be between 2^-52 and epsilon ({problem.epsilon}), or 0 for unrounded "
            f"queries, not {resolution}"
        )
    return step or None
