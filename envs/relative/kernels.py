"""The rules of the relative game, as compiled kernels.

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
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.numbers import Floats, Masks, Observations
from privgym.envs.relative.layout import MOST_PARTS, Layout, split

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
