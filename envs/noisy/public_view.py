"""The public view of a noisy search: its episodes, and a policy for it as a strategy."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.batch import read_choices
from privgym.envs.noisy.episodes import NoisyEpisodes
from privgym.search.grid_posterior import Counts, count_against, odds_table, weigh
from privgym.search.problem import MOST_QUERIES, Problem

MOVES = (
    "halve the plateau",
    "ask its left edge",
    "ask its right edge",
    "ask the median",
    "ask the rest in silence",
)
SILENT = len(MOVES) - 1
PUBLIC_SIZE = 10
HUSHED = 9
"""Where a public observation says that a query was silent, after which every query is."""
MARGIN = 0.97
"""The public view's penalty starts at this share of 1/L, which leaves a sampled audit room to decide."""
_SETTLED = 0.001  # An edge with less mass than this beyond it is not asked again.


class Sight(NamedTuple):
    observations: Observations
    points: NDArray[np.int64]
    """Where each move would ask, or 0 where it has no meaning."""
    leak: Floats


@compiled
def _look(
    misses: Counts,
    silent: Counts,
    odds: Floats,
    doubts: Floats,
    sizes: tuple[int, int, int, int],
    out: Sight,
) -> None:
    """What the public posterior shows. Its plateau runs from the first to the last of its likeliest cells."""
    (window, level, left, queries), cells = sizes, misses.shape[1]
    for at in range(len(misses)):
        row, seen, points = misses[at], out.observations[at], out.points[at]
        total = inside = heaviest = before = through = need = previous = 0.0
        first, last, neediest, hushed = -1, 0, 0, False
        for cell in range(cells):
            weight = odds[np.uint16(row[cell])]
            if not row[cell]:
                before, first = (total, cell) if first < 0 else (before, first)
                through, last = total + weight, cell + 1
            total += weight
            inside += weight - (odds[np.uint16(row[cell - window])] if cell >= window else 0.0)
            heaviest = max(heaviest, inside)
            doubt = min(previous, weight) * doubts[np.uint16(silent[at, cell])]
            if doubt > need:
                need, neediest = doubt, cell
            previous, hushed = weight, hushed or silent[at, cell] > 0
        median, below = 1, odds[np.uint16(row[0])]
        while median + 1 < cells and below + odds[np.uint16(row[median])] / 2 < total / 2:
            median, below = median + 1, below + odds[np.uint16(row[median])]
        width, leak = last - first, heaviest / total
        points[0] = (first + last) // 2 * (width > 1)
        points[1], points[2] = (
            first * (before > _SETTLED * total),
            last * (total - through > _SETTLED * total),
        )
        points[3], points[SILENT], out.leak[at] = median, neediest, leak
        for move in range(SILENT * hushed):
            points[move] = 0
        seen[HUSHED] = hushed
        seen[0], seen[1] = width / (width + level * window), width >= 2 * level * window
        seen[2], seen[3] = math.sqrt(before / total), math.sqrt(max(1 - through / total, 0.0))
        seen[4], seen[5] = level * leak / (level * leak + 1), level * leak <= MARGIN
        seen[6], seen[7], seen[8] = left / (left + 4 * width), left / queries, need


class PublicView:
    """The posterior of one who is told every open response. A silent one goes into the estimate alone."""

    def __init__(self, problem: Problem, queries: int) -> None:
        self.problem, self.queries, self.cells = problem, queries, math.ceil(1 / problem.epsilon)
        self._window, self.odds = math.ceil(problem.delta * self.cells), odds_table(problem.noise)
        # By Bhattacharyya's bound, each vote shrinks the doubt between two cells by this factor.
        self._doubts = (2 * math.sqrt(problem.noise * (1 - problem.noise))) ** np.arange(MOST_QUERIES + 1.0)

    def look(self, misses: Counts, silent: Counts, asked: int) -> Sight:
        count = len(misses)
        sight = Sight(
            np.empty((count, PUBLIC_SIZE), np.float32),
            np.empty((count, len(MOVES)), np.int64),
            np.empty(count),
        )
        sizes = self._window, self.problem.level, self.queries - asked, self.queries
        _look(misses, silent, self.odds, self._doubts, sizes, sight)
        return sight


def offered(sight: Sight) -> Masks:
    masks: Masks = (sight.points > 0) | (np.arange(len(MOVES)) == SILENT)
    return masks


class PublicNoisyEpisodes(NoisyEpisodes):
    """The learner sees only the public view, whose heaviest window thus bounds the leak of any policy."""

    info_keys = ("estimate", "accuracy", "leak")

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        self._view, self._public = (
            PublicView(self._problem, self.game.rules.queries),
            np.zeros_like(self._misses),
        )
        self._refresh(0)

    def _refresh(self, asked: int) -> None:
        self._sight = self._view.look(self._public, self._asks, asked)
        self.success = self._sight.leak

    def _read(self, actions: Actions) -> Floats:
        moves = read_choices(actions, len(self.over), len(MOVES))
        moves = np.where(self._sight.observations[:, HUSHED], SILENT, moves)
        self._points, self._open = self._sight.points[np.arange(len(moves)), moves], moves != SILENT
        return self._points / self._cells

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        self._asks[np.arange(len(responses)), self._points] += ~self._open
        count_against(self._misses, self._points, responses, self._everyone)
        count_against(self._public, self._points, responses, self._open)
        self._refresh(shown.shape[1])
        if shown.shape[1] == self._view.queries:  # Until then, nothing that the learner alone knows is shown.
            weigh(self._misses, self._odds, self._belief)

    def _earned(self) -> Floats:
        excess = np.maximum(self._problem.level * self.success - MARGIN, 0)
        earned: Floats = self._belief[1] - self._penalty * excess
        return earned

    def observe(self) -> Observations:
        return self._sight.observations.copy()

    def masks(self) -> Masks:
        return offered(self._sight)
