"""`learned-counts` in the relative game, where its hypotheses are the parts and its symbols the slots.

It follows `privgym.baselines.search.counting`, with contexts that do not depend on the offset:

| given                                       | it predicts                                     |
|---------------------------------------------|-------------------------------------------------|
| nothing                                     | that half the queries narrow the part's own gap |
| the step, and the gap's size and depth      | whether the query does                          |
| the gap, and the shape of the region        | the slot, relative to the deepest part          |
| the gap, and all the slots so far           | the same                                        |

The shape leaves out how deep the deepest part is, so one round of halvings teaches it about all the others.
"""

from typing import NamedTuple

import numpy as np

from privgym.baselines.search.counting import CountingAdversary
from privgym.baselines.search.counts import Codes, mix
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.envs.relative.kernels import DEPTH, GAP_SIZE, GAP_START, Integers
from privgym.envs.relative.layout import MOST_PARTS, Layout
from privgym.envs.relative.rules import Searches

_MOST_LAG = 2  # In halvings behind the deepest part. A shape does not tell greater lags apart.


class _Evidence(NamedTuple):
    """One slot in each search, as seen from each gap of its region. A gap is a row."""

    by_size: Codes
    by_shape: Codes
    by_history: Codes
    narrows: Codes
    symbols: Codes
    chances: Floats
    """That of narrowing the gap, or else of not doing so, before any counts."""
    shares: Floats
    """The slot's share of that chance."""


@compiled
def _describe(
    layout: Layout,
    left: int,
    regions: Integers,
    deepest: Integers,
    slots: Integers,
    histories: Codes,
    rows: Integers,
    out: _Evidence,
) -> int:
    """Fill in `out`, and in `rows[search, part]` the row of that part's gap. Return the number of rows."""
    row = 0
    for at in range(len(slots)):
        starts, sizes, depths = regions[at, GAP_START], regions[at, GAP_SIZE], regions[at, DEPTH]
        asked, asked_depth = slots[at] % MOST_PARTS, slots[at] // MOST_PARTS - 1
        symbol = asked + MOST_PARTS * (deepest[at] + 1 - asked_depth) * (asked_depth >= 0)
        first_row = row
        for part in range(layout.parts):  # Until it is described, a row keeps its gap's start in `narrows`.
            row += starts[part] == part
            rows[at, part] = row - 1
            out.narrows[row - 1] = starts[part]
        shape = int(deepest[at] > 0)
        for part in range(layout.parts):
            shape ^= mix(part, sizes[part] * 4 + min(deepest[at] - depths[part], _MOST_LAG))
        for gap in range(first_row, row):
            start = out.narrows[gap]
            size, depth = sizes[start], depths[start]
            cuts = (asked_depth < 0) & (start < asked) & (asked < start + size)
            narrows = cuts | ((asked == start) & (asked_depth == depth))
            can_ask = (asked_depth < 0) | (asked_depth == min(depths[asked], depth, layout.rounds - 1))
            out.by_size[gap] = mix(left, depth * 2 * MOST_PARTS + size)
            out.by_shape[gap] = mix(shape, start * 2 * MOST_PARTS + size)
            out.by_history[gap] = mix(histories[at], start * 2 * MOST_PARTS + size)
            out.narrows[gap] = narrows
            out.symbols[gap] = symbol
            out.chances[gap] = 0.5
            out.shares[gap] = can_ask * (1.0 if narrows else 1 / layout.parts)
        histories[at] = mix(histories[at], slots[at])
    return row


@compiled
def _weigh(weights: Floats, rows: Integers, chances: Floats, shares: Floats) -> None:
    """Bayes' rule. A share of 0 means that no action asks the slot from that gap, whatever the counts say."""
    parts = weights.shape[1]
    for at in range(len(weights)):
        total = 0.0
        for part in range(parts):
            row = np.uint64(rows[at, part])
            weights[at, part] *= chances[row] * (shares[row] > 0)
            total += weights[at, part]
        for part in range(parts):  # Only rounding can leave no part any weight.
            weights[at, part] = weights[at, part] * (1 / total) if total > 0 else 1 / parts


class PartFollower:
    """A `CountingAdversary` in relative searches that are under way.

    Args:
        adversary: whose counts it reads, and adds to.
        searches: those that it follows, before their first step.
    """

    def __init__(self, adversary: CountingAdversary, searches: Searches) -> None:
        self._adversary = adversary
        self._searches = searches
        self._histories = np.zeros(len(searches.owns), np.int64)
        self._everyone = np.arange(len(searches.owns))
        self._to_count: list[Codes] = []  # For each step, the contexts and symbols of the targets' own gaps.

    def reweigh(self, weights: Floats) -> None:
        """Update each search's belief in each part, after `Searches.aim` and before `advance`."""
        searches, table = self._searches, self._adversary.table
        codes, floats = np.empty((5, weights.size), np.int64), np.empty((2, weights.size))
        evidence = _Evidence(*codes, *floats)
        rows = np.empty(weights.shape, np.int64)
        state = searches.regions, searches.deepest, searches.slots
        gaps = _describe(searches.layout, searches.left, *state, self._histories, rows, evidence)
        chances = evidence.chances[:gaps]
        table.predict(evidence.by_size, evidence.narrows, chances)
        chances *= evidence.shares[:gaps]
        table.predict(evidence.by_shape, evidence.symbols, chances)
        table.predict(evidence.by_history, evidence.symbols, chances)
        _weigh(weights, rows, chances, evidence.shares)
        self._to_count.append(codes.take(rows[self._everyone, searches.owns], axis=1))

    def teach(self) -> None:
        """Count the episodes, once they are over."""
        first = self._adversary.next_episodes(len(self._everyone), len(self._to_count))
        table = self._adversary.table
        for by_size, by_shape, by_history, narrows, symbols in self._to_count:
            table.count(by_size, narrows, first)
            table.count(by_shape, symbols, first)
            table.count(by_history, symbols, first)
