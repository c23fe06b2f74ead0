"""The learner's side of the relative game: searches that ask and observe, with no target and no adversary.

Positions are whole numbers of cells, so everything here is exact. A query becomes a float only when it is
sent. kernels.py has the rules inside one region.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.batch import read_choices
from privgym.envs.relative import kernels
from privgym.envs.relative.kernels import GAP_START, Integers
from privgym.envs.relative.layout import MOST_PARTS, Layout
from privgym.envs.search.rules import Rules
from privgym.search.adversary import ActionModel
from privgym.search.problem import Problem


class Overheard(NamedTuple):
    """What a transcript shows to everyone."""

    slots: list[int]
    low: int
    """The target is in [low, low + width), or at the same offset in a later part of that region."""
    width: int


class RelativeRules(Rules):
    """The sizes of the game. What an action asks depends on the episode, so only `Searches` can say."""

    def __init__(self, problem: Problem, queries: int, layout: Layout) -> None:
        super().__init__(problem, queries)
        self.layout = layout
        self.observation_size = kernels.observation_size(layout.parts)
        self.description = f"relative moves on {layout.parts} parts"

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise PrivgymError("relative moves and observations depend on the episode: use reset and step")

    observe = to_queries = to_actions = _refuse

    def decode(self, queries: Sequence[float]) -> Overheard:
        """Read a transcript that has at least one query after the forced ones."""
        layout = self.layout
        part_cells = 1 << layout.rounds
        slots = []
        offset = 0
        width = part_cells
        for query in queries[layout.forced :]:
            region, inside = divmod(round(query * layout.cells), layout.parts * part_cells)
            part, point = divmod(inside, part_cells)
            gap = 2 * (point & -point)  # The width that the query halved, or 0 on a boundary.
            slots.append(part + MOST_PARTS * ((part_cells // gap).bit_length() if gap else 0))
            if 0 < gap < width:
                offset = point - gap // 2
                width = gap
        return Overheard(slots, region * layout.parts * part_cells + offset, width)

    def overhear(self, transcript: Floats) -> Observations:
        """For each part, in the first block, its share of the queries. The rest is 0."""
        seen = np.zeros(self.observation_size, np.float32)
        if len(transcript) > self.layout.forced:
            parts = np.array(self.decode(transcript.tolist()).slots) % MOST_PARTS
            seen[: self.layout.parts] = np.bincount(parts, minlength=self.layout.parts) / self.queries
        return seen

    def window_start(self, action: Actions, transcript: Floats) -> Floats:
        """The action names a part, and the window starts at the offset that the transcript shows."""
        layout = self.layout
        part = read_choices(action, 1, layout.parts)
        starts: Floats = (self.decode(transcript.tolist()).low + (part << layout.rounds)) / layout.cells
        return starts


class Searches:
    """So many searches that move in step. Each step is `aim`, and then `advance`.

    Attributes:
        left: the queries that each has left.
        regions: the state of each one's region.
        brackets: their low ends, and their high ends, in cells.
        owns: the first part of each bracket.
        deepest: the greatest depth of a part in each region.
        slots: those of the latest `aim`. A forced halving has −1.
    """

    def __init__(self, layout: Layout, queries: int, count: int) -> None:
        self.layout = layout
        self.left = queries
        self.regions = kernels.new_regions(count, layout.parts)
        self.brackets = np.repeat(np.array([[0], [layout.cells]], np.int64), count, axis=1)
        self.owns = np.zeros(count, np.int64)
        self.deepest = np.zeros(count, np.int64)
        self.slots = np.empty(count, np.int64)
        self._points = np.empty(count, np.int64)
        self._everyone = np.arange(count)

    @classmethod
    def in_each_part(cls, layout: Layout, queries: int) -> "Searches":
        """One search for each part of the first region, which the forced halvings have just reached."""
        searches = cls(layout, queries, layout.parts)
        searches.brackets[1] = layout.parts << layout.rounds
        return searches

    def observe(self) -> Observations:
        """What each learner sees."""
        return self._observe(self._everyone, self.owns)

    def _observe(self, which: Any, owns: Integers) -> Observations:
        """What the chosen learners would see, were their targets in those parts."""
        seen = np.empty((len(which), kernels.observation_size(self.layout.parts)), np.float32)
        groups = kernels.group_table(self.layout.parts, self.layout.level)
        kernels.observe_all(self.regions, self.deepest, which, owns, self.left, self.layout, groups, seen)
        return seen

    def aim(self, actions: Actions) -> Integers:
        """The point, in cells, that each action asks. Raises PrivgymError if an action is invalid."""
        chosen = read_choices(actions, len(self.owns), self.layout.parts)
        kernels.aim_all(self.regions, self.brackets, chosen, self.layout, self.slots, self._points)
        return self._points

    def advance(self, responses: Masks) -> None:
        """Take the responses to the points that were aimed at last."""
        kernels.advance_all(
            self.regions,
            self.brackets,
            self.slots,
            self._points,
            responses,
            self.layout,
            self.owns,
            self.deepest,
        )
        self.left -= 1

    def reweigh(self, weights: Floats, model: ActionModel) -> Floats:
        """Bayes' rule on the latest `aim`, before `advance`.

        Args:
            weights: for each search, an adversary's belief in each part.
            model: the learner's policy, as that adversary knows it.

        Returns:
            The beliefs once it has seen the slots. One that the policy never asks leaves them as they were.
        """
        firsts = self.regions[:, GAP_START]  # The parts of one gap see the same, so the first stands for all.
        which, owns = map(
            np.ascontiguousarray, np.nonzero((weights > 0) & (firsts == np.arange(self.layout.parts)))
        )
        probabilities = np.ascontiguousarray(model(self._observe(which, owns)), np.float64)
        chances = np.zeros_like(weights)
        kernels.chances_of_slots(self.regions, which, owns, self.slots, self.layout, probabilities, chances)
        joint = weights * np.take_along_axis(chances, firsts, axis=1)
        totals = joint.sum(axis=1, keepdims=True)
        beliefs: Floats = np.divide(joint, totals, out=weights.copy(), where=totals > 0)
        return beliefs

    def at_own_parts(self, values: NDArray[Any]) -> NDArray[Any]:
        """From a row for each part and a column for each search, the value at each search's own part."""
        return values.take(self.owns * len(self.owns) + self._everyone)

    def public_widths(self) -> Floats:
        """For each search, the width in each part of what its queries leave possible."""
        shown = np.maximum(self.deepest - 1, 0)
        widths: Floats = (1 << (self.layout.rounds - shown)) / self.layout.cells
        return widths
