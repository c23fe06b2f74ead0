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

import numpy as np

from privgym.baselines.search.counting import CountingAdversary
from privgym.baselines.search.counts import BY_HISTORY, BY_PLACE, BY_SIZE, KIND, SYMBOL, Codes, Evidence, mix
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.envs.relative.layout import MOST_PARTS, Layout
from privgym.envs.relative.rules import DEPTH, GAP_SIZE, GAP_START, Integers, Searches

_MOST_LAG = 2  # In halvings behind the deepest part. A shape does not tell greater lags apart.


@compiled
def _describe(
    layout: Layout,
    left: int,
    regions: Integers,
    deepest: Integers,
    slots: Integers,
    histories: Codes,
    rows: Codes,
    out: Evidence,
) -> int:
    """Fill in `out`, and in `rows[part, search]` the row of that part's gap. Return the number of rows."""
    row = 0
    codes = out.codes
    for at in range(len(slots)):
        starts, sizes, depths = regions[at, GAP_START], regions[at, GAP_SIZE], regions[at, DEPTH]
        asked, asked_depth = slots[at] % MOST_PARTS, slots[at] // MOST_PARTS - 1
        symbol = asked + MOST_PARTS * (deepest[at] + 1 - asked_depth) * (asked_depth >= 0)
        first_row = row
        for part in range(layout.parts):  # Until it is described, a row keeps its gap's start as its KIND.
            row += starts[part] == part
            rows[part, at] = row - 1
            codes[KIND, row - 1] = starts[part]
        shape = int(deepest[at] > 0)
        for part in range(layout.parts):
            shape ^= mix(part, sizes[part] * 4 + min(deepest[at] - depths[part], _MOST_LAG))
        for gap in range(first_row, row):
            start = np.int64(codes[KIND, gap])
            size, depth = sizes[start], depths[start]
            cuts = (asked_depth < 0) & (start < asked) & (asked < start + size)
            narrows = cuts | ((asked == start) & (asked_depth == depth))
            can_ask = (asked_depth < 0) | (asked_depth == min(depths[asked], depth, layout.rounds - 1))
            codes[BY_SIZE, gap] = mix(left, depth * 2 * MOST_PARTS + size)
            codes[BY_PLACE, gap] = mix(shape, start * 2 * MOST_PARTS + size)
            codes[BY_HISTORY, gap] = mix(histories[at], start * 2 * MOST_PARTS + size)
            codes[KIND, gap] = narrows
            codes[SYMBOL, gap] = symbol
            out.chances[gap] = 0.5
            out.shares[gap] = can_ask * (1.0 if narrows else 1 / layout.parts)
        histories[at] = mix(histories[at], slots[at])
    return row


@compiled
def _weigh(weights: Floats, rows: Codes, chances: Floats, totals: Floats) -> None:
    """Bayes' rule, with the chance of each search's slot from each of its gaps. `totals` starts as zeros."""
    parts, searches = weights.shape
    for part in range(parts):
        for at in range(searches):
            weights[part, at] *= chances[rows[part, at]]
            totals[at] += weights[part, at]
    for part in range(parts):
        for at in range(searches):  # Only rounding can leave no part any weight.
            weights[part, at] = weights[part, at] / totals[at] if totals[at] > 0 else 1 / parts


class PartFollower:
    """A `CountingAdversary` in relative searches that are under way.

    Args:
        adversary: whose counts it reads, and adds to.
        searches: those that it follows, before their first step.
    """

    def __init__(self, adversary: CountingAdversary, searches: Searches) -> None:
        self._adversary = adversary
        self._searches = searches
        self._histories = np.zeros(len(searches.owns), np.uint32)
        self._rows = np.empty((searches.layout.parts, len(searches.owns)), np.uint32)
        self._evidence = Evidence.empty(self._rows.size)
        self._to_count: list[Codes] = []  # For each step, the contexts and symbols of the targets' own gaps.

    def reweigh(self, weights: Floats) -> None:
        """Update the belief in each part, a column for each search, between `Searches.aim` and `advance`."""
        searches, rows, evidence = self._searches, self._rows, self._evidence
        state = searches.regions, searches.deepest, searches.slots
        gaps = _describe(searches.layout, searches.left, *state, self._histories, rows, evidence)
        _weigh(weights, rows, self._adversary.table.likelihoods(evidence, gaps), np.zeros(len(searches.owns)))
        self._to_count.append(evidence.codes.take(searches.at_own_parts(rows), axis=1))

    def teach(self) -> None:
        """Count the episodes, once they are over."""
        first = self._adversary.next_episodes(len(self._histories), len(self._to_count))
        for codes in self._to_count:
            self._adversary.table.count(codes, first)
