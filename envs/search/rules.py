"""What a learner sees and may do, on a grid or on the real line.

The transcript is the queries so far, and the bracket [low, high) is the interval that their responses leave.
An observation depends on those two alone. So the audit and the exact adversary can rebuild what the learner
would have seen for any other target, without playing an episode.

Every method takes many searches at once: `transcripts` has a row for each, and `low` and `high` an entry.
The environments in env.py have tables of the observations.
"""

import math
from abc import ABC, abstractmethod
from enum import IntEnum
from fractions import Fraction
from typing import Any

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Actions, Floats, Masks, Number, Observations, read_fraction
from privgym.envs.batch import read_choices, read_reals
from privgym.search.problem import MOST_CELLS, Problem, read_queries
from privgym.search.transcripts import encode_axes

MASKS = ("midpoints", "all")
_CACHED_ROWS = 32  # So many observations stay in the fastest cache while they are written.


@compiled
def _narrow(low: Floats, high: Floats, queries: Floats, responses: Masks, out: Floats) -> None:
    new_low, new_high = out[0], out[1]  # Rows from unpacking `out` would compile to slower code.
    for at in range(len(low)):
        new_low[at] = max(low[at], queries[at] if responses[at] else 0.0)
        new_high[at] = min(high[at], 1.0 if responses[at] else queries[at])


class Rules(ABC):
    """The actions and observations of a search. Its length is fixed, so that stopping reveals nothing.

    Args:
        problem: the problem that is searched, as its `unit` if it has another range.
        queries: the episode's length.

    Raises:
        PrivgymError: if so few queries cannot be accurate, or there are more than 1,024.
    """

    observation_size: int
    description: str

    def __init__(self, problem: Problem, queries: int) -> None:
        if not problem.is_unit:
            raise PrivgymError(
                f"rules are written for [0, 1): make them for `problem.unit`, not for {problem}"
            )
        self.problem = problem
        self.queries = read_queries(problem, queries)

    @abstractmethod
    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        """One observation, with entries in [0, 1], for each transcript and bracket.

        Raises:
            PrivgymError: if the arrays differ in length, or the transcripts are longer than an episode.
        """

    def _check_shapes(self, transcripts: Floats, low: Floats, high: Floats) -> None:
        """Check what the kernels rely on, since they check no index."""
        if not len(transcripts) == len(low) == len(high) or transcripts.shape[1] > self.queries:
            raise PrivgymError(
                f"expected a bracket for each transcript of at most {self.queries} queries, not {len(low)} "
                f"for the shape {transcripts.shape}"
            )

    def describe(self, mask: str | None = None) -> str:
        """A few words on the actions, for a strategy's description. `mask` names the mask, if not its own."""
        return self.description

    def start(self, count: int) -> tuple[Floats, Floats]:
        """The brackets before any query."""
        return np.zeros(count), np.ones(count)

    def locate(self, queries: Floats) -> tuple[Any, Floats]:
        """An index into `low` and `high` for the axis that each query asks about, and the point on it."""
        return slice(None), queries

    def narrow(self, low: Floats, high: Floats, queries: Floats, responses: Masks) -> tuple[Floats, Floats]:
        """The brackets after one more response each."""
        brackets = np.empty((2, len(low)))
        _narrow(low, high, queries, responses, brackets)
        return brackets[0], brackets[1]

    def fork(self, low: Floats, high: Floats, queries: Floats) -> tuple[Any, Floats, Floats]:
        """Follow both responses to each bracket's query, leaving out those that no target would give.

        Returns:
            For each new bracket: the index of the one that it came from, its low end and its high end.
        """
        where, points = self.locate(queries)
        parents, responses = np.nonzero(np.stack([points > low[where], points < high[where]], axis=1))
        return parents, *self.narrow(low[parents], high[parents], queries[parents], responses == 1)

    def masks(self, transcripts: Floats) -> Masks | None:
        """The actions on offer after each transcript, or None if these rules have no masks."""
        return None

    @abstractmethod
    def to_queries(self, actions: Actions, count: int) -> Floats:
        """The query that each action asks.

        Raises:
            PrivgymError: if there are not `count` valid actions.
        """

    @abstractmethod
    def to_actions(self, queries: Floats) -> Actions:
        """The action that comes nearest to asking each query."""

    def overhear(self, transcript: Floats) -> Observations:
        """What the adversary of the two-player game sees: the observation for the bracket [0, 1)."""
        observation: Observations = self.observe(transcript[None], np.zeros(1), np.ones(1))[0]
        return observation

    def window_start(self, action: Actions, transcript: Floats) -> Floats:
        """The left end of the window that this adversary's action names. It is coded like a query."""
        return self.to_queries(action, 1)

    def action_for(self, query: float, axis: int = 0) -> Any:
        """The action that asks `query` on this axis.

        Raises:
            PrivgymError: if no action asks it. A query is never rounded to fit.
        """
        coded = encode_axes(axis, [query]) if self.problem.dimensions > 1 else np.array([query])
        actions = self.to_actions(coded)
        _, points = self.locate(self.to_queries(actions, 1))
        if abs(points[0] - query) > self.problem.stated.slack:
            raise PrivgymError(
                f"the query {self.problem.stated.point_at(query)} does not fit this environment "
                f"({self.description}): choose an ε whose grid holds it or, in the basic model on [0, 1), "
                "ContinuousSearch-v0 with resolution=None"
            )
        return actions[0]


@compiled
def _nearest_point(query: float, cells: int) -> np.uint32:
    """The nearest point of the grid. Unsigned indices spare the kernels a check for negative ones."""
    return np.uint32(min(max(np.int32(query * cells + 0.5), np.int32(0)), np.int32(cells - 1)))


@compiled
def _observe_grid(
    transcripts: Floats, low: Floats, high: Floats, cells: int, period: int, out: Observations
) -> None:
    """Write the grid's observations. Each row is written whole and without branches, which makes this fast.

    [ the points asked | the bracket's cells | those cells modulo `period` | the step, one-hot ]
    """
    asked = transcripts.shape[1]
    for first_row in range(0, len(low), _CACHED_ROWS):
        rows = range(np.uint64(first_row), np.uint64(min(first_row + _CACHED_ROWS, len(low))))
        for at in rows:
            seen = out[at]
            low_cell = np.int32(low[at] * cells + 0.5)
            high_cell = np.int32(high[at] * cells + 0.5)
            start = np.uint32(cells + low_cell)
            width = np.uint32(high_cell - low_cell)
            for entry in range(len(seen)):  # An entry before `start` wraps around, and so gets a 0 too.
                seen[entry] = np.uint32(np.uint32(entry) - start) < width
            folded = seen[2 * cells :]
            phase = np.uint32(low_cell) % np.uint32(period)
            for cell in range(period):
                folded[phase] = cell < width
                phase = np.uint32((phase + 1) * (phase + 1 < period))
            folded[np.uint64(period + asked)] = 1  # The step follows the folded cells.
        for step in range(asked):
            for at in rows:
                out[at, _nearest_point(transcripts[at, step], cells)] = 1


@compiled
def _midpoints(transcripts: Floats, out: Masks) -> None:
    """In a row of False, offer the middle of each gap between queries, or the pass if there is none."""
    cells = out.shape[1]
    for at in range(len(out)):
        offered = out[at]
        for query in transcripts[at]:  # The row first marks the points asked, which the sweep below clears.
            offered[_nearest_point(query, cells)] = True
        start = 0
        is_finished = True
        for end in range(1, cells + 1):
            if end == cells or offered[end]:
                offered[end % cells] = False
                if end - start > 1:
                    offered[(start + end) // 2] = offered[(start + end + 1) // 2] = True
                    is_finished = False
                start = end
        offered[0] = is_finished


class GridRules(Rules):
    """Action a asks a/N, on a grid of N = ⌈1/ε⌉ cells. Action 0 learns nothing, and serves as a pass.

    Args:
        problem: the problem that is searched.
        queries: the episode's length.
        mask: "midpoints" offers the middles of the gaps between earlier queries, and "all" every point.

    Raises:
        PrivgymError: if the grid has more than 1,024 cells, or `queries` or `mask` is invalid.
    """

    def __init__(self, problem: Problem, queries: int, mask: str = "midpoints") -> None:
        self.cells = math.ceil(1 / problem.epsilon)
        if self.cells > MOST_CELLS:
            raise PrivgymError(
                f"epsilon = {problem.stated.epsilon} needs a grid of {self.cells} cells, and the limit is "
                f"{MOST_CELLS}: raise epsilon or use the relative environment"
            )
        if mask not in MASKS:
            raise PrivgymError(f"unknown mask {mask!r}: choose from {', '.join(MASKS)}")
        super().__init__(problem, queries)
        self.mask = mask
        self.choices = self.cells  # The size of the action space.
        self._points = np.arange(self.cells) / self.cells
        self.period = max(1, round(problem.delta * self.cells))  # δ in cells.
        self.observation_size = 2 * self.cells + self.period + self.queries + 1
        self.description = f"grid of {self.cells} cells"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        observations = np.empty((len(transcripts), self.observation_size), np.float32)
        self.fill(transcripts, low, high, observations)
        return observations

    def describe(self, mask: str | None = None) -> str:
        return f"{self.description}, mask: {mask or self.mask}"

    def fill(self, transcripts: Floats, low: Floats, high: Floats, out: Observations) -> None:
        """`observe`, into an array that the caller gives."""
        self._check_shapes(transcripts, low, high)
        _observe_grid(transcripts, low, high, self.cells, self.period, out)

    def masks(self, transcripts: Floats) -> Masks:
        masks = np.full((len(transcripts), self.cells), self.mask == "all")
        if self.mask != "all":
            _midpoints(transcripts, masks)
        return masks

    def to_queries(self, actions: Actions, count: int) -> Floats:
        return self._points[read_choices(actions, count, self.choices)]

    def to_actions(self, queries: Floats) -> Actions:
        return np.rint(np.minimum(np.maximum(queries * self.cells, 0), self.cells - 1)).astype(np.int64)


class RealField(IntEnum):
    """The entries that follow the queries in an observation. `ContinuousSearch` describes them."""

    LAST_QUERY = 0
    LOW = 1
    HIGH = 2
    MIDDLE = 3
    LOW_PHASE = 4
    MIDDLE_PHASE = 5
    BITS_LEARNED = 6
    QUERIES_SPENT = 7


_REAL_FIELDS = len(RealField)


@compiled
def _observe_real(
    transcripts: Floats, low: Floats, high: Floats, delta: float, bits: float, out: Observations
) -> None:
    """Write the real line's observations into `out`, which must be zeros. `bits` is log(1/ε)."""
    asked = transcripts.shape[1]
    queries = out.shape[1] - _REAL_FIELDS
    for at in range(len(low)):
        seen = out[at]
        for step in range(asked):
            seen[step] = transcripts[at, step]
        middle = (low[at] + high[at]) / 2
        low_in_windows = (low[at] + SLACK) / delta
        middle_in_windows = (middle + SLACK) / delta
        seen[queries + RealField.LAST_QUERY] = transcripts[at, asked - 1] if asked else 0.0
        seen[queries + RealField.LOW] = low[at]
        seen[queries + RealField.HIGH] = high[at]
        seen[queries + RealField.MIDDLE] = middle
        seen[queries + RealField.LOW_PHASE] = low_in_windows - np.floor(low_in_windows)
        seen[queries + RealField.MIDDLE_PHASE] = middle_in_windows - np.floor(middle_in_windows)
        seen[queries + RealField.BITS_LEARNED] = min(-math.log2(high[at] - low[at]) / bits, 1.0)
        seen[queries + RealField.QUERIES_SPENT] = asked / queries


@compiled
def _real_queries(actions: Floats, numerator: float, denominator: float, out: Floats) -> bool:
    """Write the query of each action, and return whether all the actions are finite.

    A query is rounded to a multiple of numerator/denominator, unless that is 0.
    """
    are_finite = True
    for at in range(len(out)):
        are_finite &= math.isfinite(actions[at])
        query = (min(max(actions[at], -1.0), 1.0) + 1) / 2
        if numerator:
            query = min(np.rint(query * denominator / numerator) * numerator / denominator, 1.0)
        out[at] = query
    return are_finite


class RealRules(Rules):
    """Action a in [−1, 1] asks (a + 1)/2, rounded to a multiple of a public resolution if there is one.

    Args:
        problem: the problem that is searched.
        queries: the episode's length.
        resolution: a step of at most ε, or None or 0 for no rounding. "auto" is the coarsest step that fits
            Replicated Bisection and two-phase.

    Raises:
        PrivgymError: if `queries` or `resolution` is invalid.
    """

    def __init__(self, problem: Problem, queries: int, resolution: Number | None = "auto") -> None:
        super().__init__(problem, queries)
        self.resolution = _read_resolution(problem, resolution)
        self.observation_size = self.queries + _REAL_FIELDS
        self._numerator, self._denominator = map(float, (self.resolution or 0).as_integer_ratio())
        self._bits = -math.log2(problem.epsilon)
        self.description = f"resolution {self.resolution}" if self.resolution else "unrounded queries"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        self._check_shapes(transcripts, low, high)
        observations = np.zeros((len(transcripts), self.observation_size), np.float32)
        _observe_real(transcripts, low, high, self.problem.window, self._bits, observations)
        return observations

    def to_queries(self, actions: Actions, count: int) -> Floats:
        queries = np.empty(count)
        if not _real_queries(read_reals(actions, count), self._numerator, self._denominator, queries):
            raise PrivgymError(f"an action is a finite number from -1 to 1, not {actions}")
        return queries

    def to_actions(self, queries: Floats) -> Actions:
        return 2 * queries - 1

    def action_range(self, queries: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest action that asks each query.

        Actions are clipped, so the range of the query 0 or 1 is infinite on one side. Without a resolution,
        that of any other query is a single point.
        """
        step = float(self.resolution or 0)
        multiples = np.ceil((queries - SLACK) / step) * step if step else queries
        low, high = self.to_actions(multiples - step / 2), self.to_actions(multiples + step / 2)
        return np.where(low <= -1, -np.inf, low), np.where(high >= 1, np.inf, high)


def _read_resolution(problem: Problem, resolution: Number | None) -> Fraction | None:
    if resolution == "auto":
        return Fraction(1, problem.level * 2**problem.rounds)
    step = None if resolution is None else read_fraction("resolution", resolution)
    if step and not 2**-52 <= step <= problem.epsilon:
        raise PrivgymError(
            f"resolution must be between 2^-52 and epsilon ({problem.epsilon}), or 0 for unrounded "
            f"queries, not {resolution}"
        )
    return step or None
