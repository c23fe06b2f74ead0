"""What a learner sees and may do, on a grid or on the real line.

Everything works on batches. An observation depends on the transcript and the learner's bracket alone, so
the exact adversary can rebuild what the learner would have seen for any other target.
"""

import math
from abc import ABC, abstractmethod
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats, Number, read_fraction, read_whole
from privgym.core.problem import Problem

Observations = NDArray[np.float32]
Masks = NDArray[np.bool_]
Actions = NDArray[Any]

MOST_CELLS = 1024
MOST_QUERIES = 1024
MASKS = ("midpoints", "all")


def narrow(low: Floats, high: Floats, queries: Floats, responses: Masks) -> tuple[Floats, Floats]:
    """The brackets after one more response each."""
    return (
        np.where(responses, np.maximum(low, queries), low),
        np.where(responses, high, np.minimum(high, queries)),
    )


class Rules(ABC):
    """A search with a fixed number of queries, so that stopping reveals nothing."""

    observation_size: int
    description: str

    def __init__(self, problem: Problem, queries: int) -> None:
        self.problem = problem
        self.queries = read_whole("queries", queries, least=1)
        if self.queries < problem.bisections:
            raise PrivgymError(
                f"too few queries: {self.queries} cannot reach epsilon = {problem.epsilon} even without "
                f"privacy, which takes {problem.bisections}"
            )
        if self.queries > MOST_QUERIES:
            raise PrivgymError(f"an episode has at most {MOST_QUERIES} queries, not {self.queries}")

    @abstractmethod
    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        """One observation, with entries in [0, 1], for each transcript and bracket."""

    def masks(self, transcripts: Floats) -> Masks | None:
        """The actions on offer after each transcript, where there are masks."""
        return None

    @abstractmethod
    def to_queries(self, actions: Actions) -> Floats:
        """The query that each action asks."""

    @abstractmethod
    def to_actions(self, queries: Floats) -> Actions:
        """The action that comes nearest to asking each query."""

    def action_for(self, query: float) -> Any:
        """The action that asks `query`. It is an error if there is none."""
        actions = self.to_actions(np.array([query]))
        if abs(self.to_queries(actions)[0] - query) > SLACK:
            raise PrivgymError(
                f"the query {query} does not fit this environment ({self.description}): "
                "ContinuousSearch-v0 with resolution=None takes any query in [0, 1]"
            )
        return actions[0]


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
        self.mask = mask
        self.period = max(1, round(problem.delta * self.cells))
        self.observation_size = 2 * self.cells + self.period + self.queries + 1
        self.description = f"grid of {self.cells} cells"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        observations = np.zeros((len(transcripts), self.observation_size), np.float32)
        cells, folded = self.cells, 2 * self.cells + self.period
        first, last = self.to_actions(low)[:, None], np.rint(high * cells).astype(np.int64)[:, None]
        points = np.arange(cells)
        observations[np.arange(len(transcripts))[:, None], self.to_actions(transcripts)] = 1
        observations[:, cells : 2 * cells] = (first <= points) & (points < last)
        observations[:, 2 * cells : folded] = (points[: self.period] - first) % self.period < last - first
        observations[:, folded + transcripts.shape[1]] = 1
        return observations

    def masks(self, transcripts: Floats) -> Masks:
        if self.mask == "all":
            return np.ones((len(transcripts), self.cells), np.bool_)
        edges = np.rint(cut(transcripts) * self.cells).astype(np.int64)
        sums = np.where(np.diff(edges) > 1, edges[:, :-1] + edges[:, 1:], 0)
        masks = np.zeros((len(transcripts), self.cells), np.bool_)
        rows = np.arange(len(transcripts))[:, None]
        masks[rows, sums // 2] = masks[rows, (sums + 1) // 2] = True
        masks[:, 0] = ~sums.any(axis=1)
        return masks

    def to_queries(self, actions: Actions) -> Floats:
        if actions.dtype.kind not in "iu" or ((actions < 0) | (actions >= self.cells)).any():
            raise PrivgymError(f"an action is a whole number from 0 to {self.cells - 1}, not {actions}")
        queries: Floats = actions.astype(np.float64) / self.cells
        return queries

    def to_actions(self, queries: Floats) -> Actions:
        return np.rint(np.minimum(np.maximum(queries * self.cells, 0), self.cells - 1)).astype(np.int64)


class RealRules(Rules):
    """Action a in [−1, 1] asks (a + 1)/2, rounded to a multiple of a public resolution if there is one."""

    def __init__(self, problem: Problem, queries: int, resolution: Number | None = "auto") -> None:
        super().__init__(problem, queries)
        self.resolution = _read_resolution(problem, resolution)
        self.observation_size = self.queries + 8
        self.description = f"resolution {self.resolution}" if self.resolution else "unrounded queries"

    def observe(self, transcripts: Floats, low: Floats, high: Floats) -> Observations:
        observations = np.zeros((len(transcripts), self.observation_size), np.float32)
        asked, delta, middle = transcripts.shape[1], float(self.problem.delta), (low + high) / 2
        observations[:, :asked] = transcripts
        observations[:, self.queries :] = np.stack(
            [
                transcripts[:, -1] if asked else np.zeros_like(low),
                low,
                high,
                middle,
                (low + SLACK) / delta % 1,
                (middle + SLACK) / delta % 1,
                np.minimum(np.log2(high - low) / math.log2(self.problem.epsilon), 1),
                np.full_like(low, asked / self.queries),
            ],
            axis=1,
        )
        return observations

    def to_queries(self, actions: Actions) -> Floats:
        if actions.dtype.kind not in "iuf" or not np.isfinite(actions).all():
            raise PrivgymError(f"an action is a finite number from -1 to 1, not {actions}")
        queries: Floats = (np.clip(actions.astype(np.float64), -1, 1) + 1) / 2
        if self.resolution:
            top, bottom = self.resolution.as_integer_ratio()
            queries = np.minimum(np.rint(queries * bottom / top) * top / bottom, 1.0)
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


def cut(transcripts: Floats) -> Floats:
    """The edges of the pieces into which each transcript cuts [0, 1). Repeats leave empty pieces."""
    edges = np.zeros((len(transcripts), transcripts.shape[1] + 2))
    edges[:, 1:-1] = transcripts
    edges[:, -1] = 1
    edges.sort(axis=1)
    return edges
