"""The public view of a noisy search, in which the agent sees only what an adversary could infer.

A query is open if later queries may depend on its response, and silent if the response goes into the estimate
alone. The agent sees the posterior from the open responses, the public posterior. An adversary who is told
those responses has the same posterior, and a real one knows no more. So on average its heaviest window of
width δ bounds the leak of any policy.

The plateau runs from the first to the last of the likeliest cells. Open queries narrow it or firm up its
edges, and the agent decides when to stop. It then spends the rest in silence, to tell the plateau's cells
apart.

    public          ________________
    posterior      |                |____
            _______|                     |________
                   ^        ^       ^
              left edge   middle   right edge

Each silent query asks the point of most doubt. The doubt at a point is the lesser weight of the two cells
beside it, relative to the likeliest cell, and it shrinks with each silent query there.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.batch import read_choices
from privgym.envs.noisy.episodes import ACCURACY, NoisyEpisodes
from privgym.search.grid_posterior import Counts, count_against, odds_table, weigh
from privgym.search.problem import MOST_QUERIES, Problem


class Move(IntEnum):
    """The actions. All but the last ask in the open."""

    HALVE_PLATEAU = 0
    LEFT_EDGE = 1
    RIGHT_EDGE = 2
    MEDIAN = 3
    SILENT = 4


MOVES = (
    "halve the plateau",
    "ask its left edge",
    "ask its right edge",
    "ask the median",
    "ask the rest in silence",
)
"""What people call each `Move`."""


class Field(IntEnum):
    """The entries of an observation. `NoisySearch` describes them."""

    PLATEAU = 0
    PLATEAU_IS_WIDE = 1
    MASS_LEFT = 2
    MASS_RIGHT = 3
    LEAK = 4
    IS_PRIVATE = 5
    QUERIES_PER_CELL = 6
    QUERIES_LEFT = 7
    DOUBT = 8
    IS_SILENT = 9


OBSERVATION_SIZE = len(Field)
MARGIN = 0.97
"""The public view's penalty starts at this share of 1/L, which leaves a sampled audit room to decide."""
_SETTLED = 0.001  # An edge with less mass than this beyond it is not asked again.
_SILENT = Move.SILENT.value  # NumPy is slower with a member of an enum than with an int.


class Summary(NamedTuple):
    """What the public posterior shows, with a row for each episode."""

    observations: Observations
    points: NDArray[np.int64]
    """The point of the grid that each move would ask. It is 0, which tells nothing, if there is none."""
    leak: Floats
    """The mass of the heaviest window."""

    def masks(self) -> Masks:
        """The moves on offer: those that have a point to ask, and always the silent one."""
        masks: Masks = (self.points > 0) | (np.arange(len(MOVES)) == _SILENT)
        return masks


@compiled
def _summarize(
    misses: Counts,
    silent: Counts,
    odds: Floats,
    doubts: Floats,
    sizes: tuple[int, int, int, int],
    out: Summary,
) -> None:
    """Fill `out` in one sweep over each posterior, and a shorter one for its median.

    `odds` is a cell's weight by its misses, and `doubts` the factor on a point's doubt by its silent queries.
    """
    window, level, queries_left, queries = sizes
    cells = misses.shape[1]
    for at in range(len(misses)):
        row = misses[at]
        total = 0.0
        start, end = -1, 0  # The plateau's edges.
        weight_to_start = weight_to_end = 0.0  # The weight on the left of each edge.
        in_window = heaviest = 0.0
        most_doubt = previous_weight = 0.0
        most_doubtful = 0
        is_silent = False
        for cell in range(cells):
            weight = odds[np.uint16(row[cell])]
            if not row[cell]:
                if start < 0:
                    start = cell
                    weight_to_start = total
                end = cell + 1
                weight_to_end = total + weight
            total += weight
            in_window += weight - (odds[np.uint16(row[cell - window])] if cell >= window else 0.0)
            heaviest = max(heaviest, in_window)
            doubt = min(previous_weight, weight) * doubts[np.uint16(silent[at, cell])]
            if doubt > most_doubt:
                most_doubt = doubt
                most_doubtful = cell
            previous_weight = weight
            is_silent = is_silent or silent[at, cell] > 0

        median = 1
        below = odds[np.uint16(row[0])]
        while median + 1 < cells and below + odds[np.uint16(row[median])] / 2 < total / 2:
            below += odds[np.uint16(row[median])]
            median += 1
        width = end - start
        leak = heaviest / total
        out.leak[at] = leak

        points = out.points[at]
        points[Move.HALVE_PLATEAU.value] = (start + end) // 2 * (width > 1)
        points[Move.LEFT_EDGE.value] = start * (weight_to_start > _SETTLED * total)
        points[Move.RIGHT_EDGE.value] = end * (total - weight_to_end > _SETTLED * total)
        points[Move.MEDIAN.value] = median
        points[Move.SILENT.value] = most_doubtful
        if is_silent:  # After one silent query, no open move is on offer.
            for move in range(_SILENT):
                points[move] = 0

        seen = out.observations[at]
        seen[Field.PLATEAU.value] = width / (width + level * window)
        seen[Field.PLATEAU_IS_WIDE.value] = width >= 2 * level * window
        seen[Field.MASS_LEFT.value] = math.sqrt(weight_to_start / total)
        seen[Field.MASS_RIGHT.value] = math.sqrt(max(1 - weight_to_end / total, 0.0))
        seen[Field.LEAK.value] = level * leak / (level * leak + 1)
        seen[Field.IS_PRIVATE.value] = level * leak <= MARGIN
        seen[Field.QUERIES_PER_CELL.value] = queries_left / (queries_left + 4 * width)
        seen[Field.QUERIES_LEFT.value] = queries_left / queries
        seen[Field.DOUBT.value] = most_doubt
        seen[Field.IS_SILENT.value] = is_silent


class PublicView:
    """Summarises public posteriors, for episodes of one problem that ask so many queries."""

    def __init__(self, problem: Problem, queries: int) -> None:
        self.queries = queries
        self.cells = math.ceil(1 / problem.epsilon)
        self._level = problem.level
        self._window = math.ceil(problem.delta * self.cells)
        self._odds = odds_table(problem.noise)
        # By Bhattacharyya's bound, each query shrinks the doubt between two cells by this factor.
        self._doubts = (2 * math.sqrt(problem.noise * (1 - problem.noise))) ** np.arange(MOST_QUERIES + 1.0)

    def summarize(self, misses: Counts, silent: Counts, asked: int) -> Summary:
        """The observation, the moves and the leak of each episode.

        Args:
            misses: the public posteriors, with a row for each episode and a column for each cell.
            silent: the silent queries at each point, in the same shape.
            asked: the number of queries so far, open or silent.
        """
        count = len(misses)
        summary = Summary(
            np.empty((count, OBSERVATION_SIZE), np.float32),
            np.empty((count, len(MOVES)), np.int64),
            np.empty(count),
        )
        sizes = self._window, self._level, self.queries - asked, self.queries
        _summarize(misses, silent, self._odds, self._doubts, sizes, summary)
        return summary


class PublicNoisyEpisodes(NoisyEpisodes):
    """Episodes of the public view. Their `success` is the heaviest window of the public posterior."""

    info_keys = ("estimate", "accuracy", "leak", "cost")

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        self._view = PublicView(self._problem, self.game.rules.queries)
        self._public_misses = np.zeros_like(self._misses)
        self._silent = self._times_asked  # This view counts only the silent queries.
        self._refresh(0)

    def _refresh(self, asked: int) -> None:
        self._summary = self._view.summarize(self._public_misses, self._silent, asked)
        self.success = self._summary.leak

    def queries_for(self, actions: Actions) -> Floats:
        moves = read_choices(actions, len(self.over), len(MOVES))
        moves = np.where(self._summary.observations[:, Field.IS_SILENT], _SILENT, moves)
        self._points = self._summary.points[np.arange(len(moves)), moves]
        self._is_open = moves != _SILENT
        return self._points / self._cells

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        asked = shown.shape[1]
        self._silent[np.arange(len(responses)), self._points] += ~self._is_open
        count_against(self._misses, self._points, responses, self._all)
        count_against(self._public_misses, self._points, responses, self._is_open)
        self._refresh(asked)
        if asked == self._view.queries:  # Any sooner, rewards and `info` would give silent responses away.
            weigh(self._misses, self._odds, self._belief)

    def _earned(self) -> Floats:
        excess = np.maximum(self._problem.level * self.success - MARGIN, 0)
        earned: Floats = self._belief[ACCURACY] - self._penalty * excess
        return earned

    def observe(self) -> Observations:
        return self._summary.observations.copy()

    def masks(self) -> Masks:
        return self._summary.masks()
