"""The rules of the relative game: compiled kernels for one region, and the searches that run them.

Action j asks about part j. While the gap between earlier queries that holds part j spans several parts, it
asks the boundary nearest that gap's middle. Afterwards it halves the gap of part j that lies at the learner's
own *offset*, which is where its bracket lies within its own part. A part that is already finer than the
bracket, or is down to one cell, has its last query asked again.

    part 0           part 1 (the target's)   part 2
    |.......|...|...|  |.......|###|...|      |.......|.......|
        depth 2            depth 2                depth 1: action 2 halves its right half

So all that the rules need is which boundaries were asked, and each part's *depth*, the number of times that
it was halved. Both are public. The learner's secret is its part, and its offset, on which no observation
depends. A query is named by its *slot*: a boundary's number, or a part and a depth.

`Searches` is the learner's side, which asks and observes with no target and no adversary. Positions are whole
numbers of cells, so everything here is exact. A query becomes a float only when it is sent.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.batch import read_choices
from privgym.envs.relative.layout import MOST_PARTS, Layout, split
from privgym.envs.search.rules import Rules
from privgym.search.adversary import ActionModel
from privgym.search.problem import Problem

Integers = NDArray[np.int64]

# A region's state has a column for each part, and these rows.
GAP_START, GAP_SIZE, DEPTH = range(3)

# The observation has a block of one number for each part, for each of these, and then the last three.
GROUP, FINEST, BEHIND, WIDE = range(4)
PART_FEATURES = 4
SPARE, HAS_LONE_PART, HAS_HALVED = range(3)
SHARED_FEATURES = 3

_MOST_PART_HALVINGS = (MOST_PARTS - 1).bit_length()


def observation_size(parts: int) -> int:
    """The length of an observation. `RelativeSearch` describes its entries."""
    return PART_FEATURES * parts + SHARED_FEATURES


def new_regions(count: int, parts: int) -> Integers:
    """The states of so many regions in which nothing has been asked."""
    regions = np.zeros((count, 3, parts), np.int64)
    regions[:, GAP_SIZE] = parts
    return regions


@compiled
def slot_of(region: Integers, own: int, action: int, layout: Layout) -> int:
    """The query that an action asks of a learner whose target is in the part `own`.

    A boundary is its own slot. The halving of a part at a depth is the part plus MOST_PARTS·(depth + 1).
    """
    size = region[GAP_SIZE, action]
    if size > 1 or not layout.rounds:
        return int(region[GAP_START, action] + split(size, layout.level))
    depth = min(region[DEPTH, action], region[DEPTH, own], layout.rounds - 1)
    return int(action + MOST_PARTS * (depth + 1))


@compiled
def point_of(slot: int, offset: int, rounds: int) -> int:
    """Where in its region a slot asks, in cells, for a learner at this offset."""
    point = slot % MOST_PARTS << rounds
    if slot < MOST_PARTS:
        return point
    gap = 1 << (rounds - (slot // MOST_PARTS - 1))
    return point + (offset & -gap) + gap // 2


@compiled
def ask(region: Integers, slot: int) -> None:
    """Bring a region's state up to date with one query."""
    part, depth = slot % MOST_PARTS, slot // MOST_PARTS - 1
    if depth >= 0:
        region[DEPTH, part] = max(region[DEPTH, part], depth + 1)
        return
    start = region[GAP_START, part]
    end = start + region[GAP_SIZE, part]
    starts, sizes = region[GAP_START], region[GAP_SIZE]
    for each in range(len(starts)):  # A loop of one length is quicker than one over the gap alone.
        is_cut = starts[each] == start
        sizes[each] = (part - start if each < part else end - part) if is_cut else sizes[each]
        starts[each] = part if is_cut & (each >= part) else starts[each]


@cache
def group_table(parts: int, level: int) -> NDArray[np.float32]:
    """For each two parts, L/(L + g), where g is the size of the smallest group that holds both.

    The groups are what halving leaves of the region.
    """
    table = np.full((parts, parts), level / (level + parts), np.float32)
    if parts > 1:
        left = split(parts, level)
        table[:left, :left] = group_table(left, level)
        table[left:, left:] = group_table(parts - left, level)
    return table


@compiled
def observe_all(
    regions: Integers,
    deepest: Integers,
    which: Any,
    owns: Integers,
    left: int,
    layout: Layout,
    groups: NDArray[np.float32],
    out: Observations,
) -> None:
    """The observation in each chosen region, with the target in the given part and `left` queries."""
    parts, level = layout.parts, layout.level
    for at in range(len(which)):
        search, own, seen = which[at], owns[at], out[at]
        sizes, depths, most_depth = regions[search, GAP_SIZE], regions[search, DEPTH], deepest[search]
        smallest = parts
        for part in range(parts):
            smallest = min(smallest, sizes[part])
        near_size = 1 if most_depth else 2 * smallest + 1
        own_group = np.float32(level) / np.float32(level + sizes[own])
        with_own = groups[own]
        group, finest = seen[GROUP * parts :], seen[FINEST * parts :]
        behind, wide = seen[BEHIND * parts :], seen[WIDE * parts :]
        for part in range(parts):
            size, depth = sizes[part], depths[part]
            is_finest = (size == smallest) & (depth == most_depth)
            group[part] = min(with_own[part], own_group)
            finest[part] = is_finest
            behind[part] = (size <= near_size) & (depth == max(most_depth - 1, 0)) & (not is_finest)
            wide[part] = size > 1
        needed = layout.rounds - depths[own]  # The halvings from its bracket down to one cell.
        for power in range(_MOST_PART_HALVINGS):
            needed += sizes[own] > 1 << power
        rest = seen[PART_FEATURES * parts :]
        rest[SPARE] = 0.5 + min(max(left / level - needed, -3.0), 3.0) / 6
        rest[HAS_LONE_PART] = smallest == 1
        rest[HAS_HALVED] = most_depth > 0


@compiled
def chances_of_slots(
    regions: Integers,
    which: Any,
    owns: Integers,
    slots: Integers,
    layout: Layout,
    probabilities: Floats,
    out: Floats,
) -> None:
    """Add to `out[search, part]` the chance of that search's slot, were its target in that part.

    `which`, `owns` and the actions' `probabilities` have a row for each such pair.
    """
    for at in range(len(which)):
        search, own = which[at], owns[at]
        for action in range(layout.parts):
            if slot_of(regions[search], own, action, layout) == slots[search]:
                out[search, own] += probabilities[at, action]


@compiled
def aim_all(
    regions: Integers,
    brackets: Integers,
    actions: Integers,
    layout: Layout,
    slots: Integers,
    points: Integers,
) -> None:
    """The slot that each action asks, and its point in cells. A bracket of several regions is halved."""
    part_cells = 1 << layout.rounds
    region_cells = layout.parts * part_cells
    for at in range(len(actions)):
        low, high = brackets[0, at], brackets[1, at]
        if high - low > region_cells:
            slots[at] = -1
            points[at] = (low + high) // 2
        else:
            inside = low % region_cells if layout.forced else low
            slots[at] = slot_of(regions[at], inside >> layout.rounds, actions[at], layout)
            points[at] = low - inside + point_of(slots[at], inside & (part_cells - 1), layout.rounds)


@compiled
def advance_all(
    regions: Integers,
    brackets: Integers,
    slots: Integers,
    points: Integers,
    responses: Masks,
    layout: Layout,
    owns: Integers,
    deepest: Integers,
) -> None:
    """Bring each region, bracket, own part and greatest depth up to date with one query and its response."""
    for at in range(len(responses)):
        if slots[at] >= 0:
            ask(regions[at], slots[at])
            deepest[at] = max(deepest[at], slots[at] // MOST_PARTS)
        brackets[0, at] = max(brackets[0, at], points[at] * responses[at])
        brackets[1, at] = brackets[1, at] if responses[at] else min(brackets[1, at], points[at])
        own = brackets[0, at] >> layout.rounds
        owns[at] = own % layout.parts if layout.forced else own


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
        self.observation_size = observation_size(layout.parts)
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
        self.regions = new_regions(count, layout.parts)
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
        seen = np.empty((len(which), observation_size(self.layout.parts)), np.float32)
        groups = group_table(self.layout.parts, self.layout.level)
        observe_all(self.regions, self.deepest, which, owns, self.left, self.layout, groups, seen)
        return seen

    def aim(self, actions: Actions) -> Integers:
        """The point, in cells, that each action asks. Raises PrivgymError if an action is invalid."""
        chosen = read_choices(actions, len(self.owns), self.layout.parts)
        aim_all(self.regions, self.brackets, chosen, self.layout, self.slots, self._points)
        return self._points

    def advance(self, responses: Masks) -> None:
        """Take the responses to the points that were aimed at last."""
        advance_all(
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
        chances_of_slots(self.regions, which, owns, self.slots, self.layout, probabilities, chances)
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
