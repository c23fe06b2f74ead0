"""`learned-counts`: an adversary that learns from finished episodes, by counting.

The queries so far cut [0, 1) into pieces. All the targets in a piece got the same responses, so the learner
treats them alike. This adversary keeps a model of the learner's next query, given the piece that holds the
target, and weighs the pieces by Bayes' rule. The model has four layers, each the fallback of the next:

| given                            | it predicts                                                          |
|----------------------------------|----------------------------------------------------------------------|
| nothing                          | that half the queries narrow the piece, mostly by halving it         |
| the step and the piece's size    | the query's kind, which holds for any position, and so learns fast   |
| the step and the piece           | the query                                                            |
| those and all the queries so far | the query                                                            |

The first layer needs no data, and already sees through plain decoys. The others are counts (see counts.py).

Under noise or partial watching, it expects queries near the piece as well as in it. Queries that it missed
cut [0, 1) too, so under partial watching it starts from a grid of pieces. In several dimensions each axis has
its own pieces. The relative environment has a model of its own, in `privgym.envs.relative.counting`.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.baselines.search.counts import (
    BY_HISTORY,
    BY_PLACE,
    BY_SIZE,
    KIND,
    SYMBOL,
    Codes,
    CountTable,
    Evidence,
    mix,
)
from privgym.core.compiling import compiled, shared
from privgym.core.numbers import SLACK, Floats
from privgym.search.adversary import Adversary
from privgym.search.guesses import Guess
from privgym.search.problem import MOST_CELLS, Problem
from privgym.search.transcripts import HIDDEN

_FEWEST_CELLS = 64
_CELLS_A_WINDOW = 4

# Before any counts, these shares of the queries are taken to be uniform, aimed at the piece, and halving it.
_UNIFORM, _AIMED, _HALVING = 0.5, 0.1, 0.3

# The kinds of query, as seen from a piece: at its middle, elsewhere in it, within δ of it, or further away.
_MIDDLE, _INSIDE, _NEAR, _FAR = range(4)


class _Scales(NamedTuple):
    """A problem as the kernels need it."""

    epsilon: float
    window: float
    dimensions: int
    cells: int
    """The pieces before any query."""
    looks_nearby: bool
    """Whether it expects queries on the edges of the target's piece and near it, as well as inside it."""

    @classmethod
    def of(cls, problem: Problem) -> "_Scales":
        cells = 1
        if problem.watched < 1:
            wanted = max(_FEWEST_CELLS, math.ceil(_CELLS_A_WINDOW / problem.delta))
            cells = min(math.ceil(1 / problem.epsilon), wanted, MOST_CELLS)
        return cls(
            float(problem.epsilon),
            problem.window,
            problem.dimensions,
            cells,
            bool(problem.noise) or cells > 1,
        )


@shared
def _symbol(point: float, scales: _Scales) -> int:
    """A point as a whole number, in half cells."""
    return int(point * (2 / scales.epsilon) + 0.5)


@compiled
def _describe(
    scales: _Scales, step: int, axis: int, queries: Floats, histories: Codes, edges: Floats, out: Evidence
) -> None:
    """Fill in one query of each search, as seen from each of its pieces in turn. Short loops compile best."""
    epsilon, window, looks_nearby = scales.epsilon, scales.window, scales.looks_nearby
    codes = out.codes
    turn = mix(step, axis)
    for piece in range(len(edges) - 1):
        lows, highs = edges[piece], edges[piece + 1]
        own = slice(piece * len(queries), (piece + 1) * len(queries))
        sizes = out.shares[own]
        for at in range(len(queries)):  # The factor keeps powers of two clear of where the exponent changes.
            sizes[at] = 1.5 * (highs[at] - lows[at])
        exponents = sizes.view(np.int64)  # A float's top bits are its logarithm, rounded down.
        by_size, by_piece, by_history = codes[BY_SIZE][own], codes[BY_PLACE][own], codes[BY_HISTORY][own]
        for at in range(len(queries)):
            by_size[at] = mix(turn, exponents[at] >> 52)
        for at in range(len(queries)):
            by_piece[at] = mix(mix(by_size[at], _symbol(lows[at], scales)), _symbol(highs[at], scales))
        for at in range(len(queries)):
            by_history[at] = mix(by_piece[at], histories[at])
        symbols = codes[SYMBOL][own]
        for at in range(len(queries)):
            symbols[at] = _symbol(queries[at], scales) & 0xFFFFFFFF
        kinds, chances, shares = codes[KIND][own], out.chances[own], out.shares[own]
        for at in range(len(queries)):
            low, high, point = lows[at], highs[at], queries[at] - axis
            reach = max(epsilon, (high - low) * looks_nearby)
            is_inside = (low < point) & (point < high)
            is_middle = (abs(2 * point - low - high) <= reach + SLACK) & (is_inside | looks_nearby)
            is_near = (max(low - window, 0.0) <= point) & (point <= min(high + window, 1.0))
            kinds[at] = _MIDDLE if is_middle else _INSIDE if is_inside else _NEAR if is_near else _FAR
            size = reach if is_middle else high - low if is_inside else 2 * window if is_near else 1.0
            aimed = _AIMED * (is_inside | (is_near & looks_nearby)) + _HALVING * (
                is_middle & (not looks_nearby)
            )
            chances[at] = _UNIFORM * size + aimed
            shares[at] = min(epsilon / size, 1.0)


@compiled
def _weigh_and_cut(
    queries: Floats, axis: int, chances: Floats, before: tuple[Floats, Floats], after: tuple[Floats, Floats]
) -> None:
    """Bayes' rule on the edges and densities of each search's pieces, of which its query then cuts one.

    A query that cuts none adds an empty piece. `chances` is overwritten.
    """
    edges, density = before
    new_edges, new_density = after
    pieces, searches = density.shape
    totals = new_edges[0]  # A kernel cannot allocate, so this row is borrowed. It ends as the first edge, 0.
    totals[:] = 0
    for piece in range(pieces):
        weights, lows, highs, old = chances[piece], edges[piece], edges[piece + 1], density[piece]
        for at in range(searches):
            weights[at] = old[at] * (1.0 if queries[at] == HIDDEN else weights[at])
            totals[at] += weights[at] * (highs[at] - lows[at])
    for piece in range(pieces + 1):
        left, right = chances[max(piece - 1, 0)], chances[min(piece, pieces - 1)]
        lows, highs = edges[piece], edges[min(piece + 1, pieces)]
        densities, cuts = new_density[piece], new_edges[piece + 1]
        for at in range(searches):
            densities[at] = (left[at] if queries[at] - axis < lows[at] else right[at]) / totals[at]
        for at in range(searches):
            cuts[at] = min(max(queries[at] - axis, lows[at]), highs[at])
    totals[:] = 0


@compiled
def _extend(histories: Codes, queries: Floats, scales: _Scales) -> None:
    """Add one query to the hash of each search's queries, if it was seen."""
    for at in range(len(queries)):
        if queries[at] != HIDDEN:
            histories[at] = mix(histories[at], _symbol(queries[at], scales))


@compiled
def _narrow(brackets: Floats, queries: Floats, axis: int, targets: Floats) -> None:
    """Cut each bracket at its query, and keep the side that holds the target."""
    for at in range(len(queries)):
        point = queries[at] - axis
        if brackets[0, at] < point < brackets[1, at]:
            brackets[int(targets[at] < point), at] = point


class CountingAdversary(Adversary):
    """Learns a model of the learner from the episodes that end in its environments, and applies Bayes' rule.

    The name "learned-counts" gives an environment one of its own, which `reset(seed=...)` tells of each seed.
    An object of this class never goes back, and several environments in one process may share it.

    Attributes:
        episodes: how many it has learned from.
        table: its counts.
    """

    name = "learned-counts"
    sharpness = None

    def __init__(self) -> None:
        self.episodes = 0
        self.table = CountTable()
        self._known_at: dict[int, tuple[int, CountTable]] = {}  # By seed: the first, and then the latest.

    def reseed(self, seed: int) -> None:
        """Keep learning under a new seed. Under the first or the latest, go back to what it knew then.

        So a run repeats from its seed, and a learner that seeds every episode meets one that has learned.
        """
        if seed in self._known_at:
            self.episodes, self.table = copy.deepcopy(self._known_at[seed])
        known = self._known_at.get(seed) or (self.episodes, copy.deepcopy(self.table))
        self._known_at = dict([*self._known_at.items()][:1]) | {seed: known}

    def state(self) -> tuple[dict[str, NDArray[Any]], dict[str, Any] | None]:
        """What a checkpoint holds: its table's arrays, and a JSON record."""
        arrays: dict[str, NDArray[Any]] = {
            "checks": self.table.checks.view(np.int16),
            "rows": self.table.rows,
        }
        return arrays, {"episodes": self.episodes}

    def restore(self, arrays: Mapping[str, NDArray[Any]], record: Mapping[str, Any]) -> None:
        """Load what `state` gave."""
        self.episodes = record["episodes"]
        self.table = CountTable.of(arrays["checks"].view(np.uint16), arrays["rows"])

    def next_episodes(self, episodes: int, steps: int) -> int:
        """Make room for counting so many more episodes of so many steps, and return the first's number."""
        if not self.episodes:
            self.table = CountTable(steps)
        self.episodes += episodes
        return self.episodes - episodes

    def learn(self, problem: Problem, asked: Floats, shown: Floats, targets: Floats) -> None:
        """Count finished episodes.

        Args:
            problem: the one that was searched.
            asked: their transcripts, with a row for each.
            shown: the same as they were seen at the time, with HIDDEN for a query that was missed.
            targets: one for each, or in several dimensions a row.
        """
        first = self.next_episodes(len(asked), asked.shape[1] * problem.dimensions)
        scales, evidence = _Scales.of(problem), Evidence.empty(len(asked))
        asked_by_step = np.ascontiguousarray(asked.T)
        shown_by_step = np.ascontiguousarray(shown.T)
        for axis, points in enumerate(targets.reshape(len(asked), -1).T.copy()):
            brackets = (np.floor(points * scales.cells) + np.arange(2)[:, None]) / scales.cells
            histories = np.zeros(len(asked), np.uint32)
            for step, (queries, seen) in enumerate(zip(asked_by_step, shown_by_step, strict=True)):
                _describe(scales, step, axis, queries, histories, brackets, evidence)
                self.table.count(evidence.codes, first)
                _extend(histories, seen, scales)
                _narrow(brackets, seen, axis, points)

    def for_episodes(self, rules: Any, count: int) -> "Follower":
        return Follower(self, rules.problem, count)

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Follower(self, problem, len(transcripts)).guess(transcripts, problem)

    def box_success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        return Follower(self, problem, len(transcripts)).box_success(transcripts, low, high, problem)


class Follower(Adversary):
    """A `CountingAdversary` in searches that are under way. It keeps their posteriors from step to step.

    So each call must be about the same searches, with at least the queries of the call before.
    """

    name = CountingAdversary.name

    def __init__(self, adversary: CountingAdversary, problem: Problem, searches: int) -> None:
        self._adversary = adversary
        self._scales = _Scales.of(problem)
        self.steps = 0
        self._histories = np.zeros(searches, np.uint32)
        cells = self._scales.cells
        edges = np.repeat(np.arange(cells + 1)[:, None] / cells, searches, axis=1)
        self._posteriors: list[tuple[Floats, Floats]] = [
            (edges, np.ones((cells, searches)))
        ] * problem.dimensions

    def _catch_up(self, transcripts: Floats) -> None:
        for step in range(self.steps, transcripts.shape[1]):
            queries = np.ascontiguousarray(transcripts[:, step])
            for axis, (edges, density) in enumerate(self._posteriors):
                evidence = Evidence.empty(density.size)
                _describe(self._scales, step, axis, queries, self._histories, edges, evidence)
                chances = self._adversary.table.likelihoods(evidence, density.size)
                after = np.empty((len(edges) + 1, len(queries))), np.empty(edges.shape)
                _weigh_and_cut(queries, axis, chances.reshape(density.shape), (edges, density), after)
                self._posteriors[axis] = after
            _extend(self._histories, queries, self._scales)
        self.steps = transcripts.shape[1]

    def _guess_on(self, axis: int, problem: Problem) -> Guess:
        edges, density = self._posteriors[axis]
        return Guess.against(edges.T, density.T, problem, self._adversary.sharpness)

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        self._catch_up(transcripts)
        return self._guess_on(0, problem)

    def box_success(self, transcripts: Floats, low: Floats, high: Floats, problem: Problem) -> Floats:
        self._catch_up(transcripts)
        axes = range(problem.dimensions)
        chances: Floats = np.prod(
            [self._guess_on(axis, problem).success(low[:, axis], high[:, axis]) for axis in axes], axis=0
        )
        return chances
