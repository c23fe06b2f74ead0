"""The certificate of a deterministic policy for the relative game, at any ε.

No observation depends on the learner's offset, so a policy's slots depend only on the part that holds the
target. Playing each part once therefore gives everything. Parts whose slots agree to the end share their
transcripts, and form a *class*:

    target in   slots asked
    part 0      boundaries, then parts 0 1 2, 0 1 2   ┐ one class, in which the adversary must guess
    part 1      boundaries, then parts 0 1 2, 0 1 2   ┘
    part 2      boundaries, then parts 2 0 1, 2 0 1   a class of its own: the order gives it away

A transcript also shows the region, and all but the last halving of the offset. What it leaves possible is one
piece in each part of its class, all equally likely. Summing the heaviest window over all transcripts gives
the leak, in exact arithmetic. The work grows with the parts times the queries, and not with 1/ε.

Under a prior the pieces are not equally likely, so `leaves_of` lists them all for the audit to weigh.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from privgym.auditing.certificate import Certificate, rounding_of
from privgym.auditing.cover import cover_of
from privgym.core.numbers import Actions, Observations
from privgym.envs.relative.rules import (
    DEPTH,
    GAP_SIZE,
    GAP_START,
    Integers,
    RelativeRules,
    Searches,
    point_of,
)
from privgym.search.leaves import Leaf, pack
from privgym.search.windows import Density


class PartClass(NamedTuple):
    """The parts on which a policy asks the same slots."""

    parts: list[int]
    region: Integers
    """The state of the region once it has asked them."""

    @property
    def shown(self) -> int:
        """The halvings of the offset that its transcripts give away."""
        return max(int(self.region[DEPTH].max()) - 1, 0)

    def brackets(self, rounds: int) -> Iterator[tuple[int, int]]:
        """The ends, in cells, of the final brackets that share its transcript for the least offset."""
        for part in self.parts:
            start, size, depth = self.region[[GAP_START, GAP_SIZE, DEPTH], part].tolist()
            if part == start:
                first = part << rounds
                width = size << rounds >> depth
                for low in range(first, first + (size << rounds >> self.shown), width):
                    yield low, low + width


def classes_of(
    rules: RelativeRules, choose: Callable[[Observations], Actions]
) -> dict[tuple[int, ...], PartClass]:
    """Play a policy with the target in each part, and group the parts by the slots that it asks.

    Args:
        rules: the game's.
        choose: gives the action for each of a batch of observations.
    """
    layout = rules.layout
    searches = Searches.in_each_part(layout, rules.queries - layout.forced)
    slots = np.empty((layout.parts, searches.left), np.int64)
    for step in range(searches.left):
        points = searches.aim(choose(searches.observe()))
        slots[:, step] = searches.slots
        searches.advance(points <= np.arange(layout.parts) << layout.rounds)
    parts = defaultdict(list)
    for part, row in enumerate(slots.tolist()):
        parts[tuple(row)].append(part)
    return {row: PartClass(members, searches.regions[members[0]]) for row, members in parts.items()}


def leaves_of(rules: RelativeRules, classes: dict[tuple[int, ...], PartClass]) -> Iterator[Leaf]:
    """The leaves of the policy that has these classes."""
    layout = rules.layout
    cells = layout.cells
    part_cells = 1 << layout.rounds
    widths = [cells >> step for step in range(layout.forced)]  # Those that the forced queries halve.
    for region in range(0, cells, layout.parts * part_cells):
        forced = [region - region % width + width // 2 for width in widths]
        for slots, each in classes.items():
            brackets = list(each.brackets(layout.rounds))
            for offset in range(0, part_cells, part_cells >> each.shown):
                points = [region + point_of(slot, offset, layout.rounds) for slot in slots]
                transcript = pack(point / cells for point in forced + points)
                for ends in brackets:
                    low, high = (region + offset + end for end in ends)
                    yield Leaf(transcript, low / cells, high / cells, 1.0, (low + high) / (2 * cells))


def certify(rules: RelativeRules, classes: Iterable[PartClass]) -> Certificate:
    """The accuracy and the leak of the policy that has these classes."""
    layout, problem = rules.layout, rules.problem
    epsilon, delta = problem.epsilon * layout.cells, problem.delta * layout.cells
    found = leaked = Fraction(0)  # The cells of the targets that the learner and the adversary get.
    leaves = 0
    covers = []
    for each in classes:
        transcripts = 1 << (layout.forced + each.shown)
        brackets = list(each.brackets(layout.rounds))
        window_mass, _ = Density((*ends, 1) for ends in brackets).heaviest_window(delta)
        found += transcripts * sum(min(Fraction(high - low), epsilon) for low, high in brackets)
        leaked += transcripts * window_mass
        leaves += transcripts * len(brackets)
        covers.append(cover_of(brackets, delta))
    return Certificate(
        queries=rules.queries,
        accuracy=found / layout.cells,
        leak=leaked / layout.cells,
        passed=found == layout.cells and leaked * problem.level <= layout.cells,
        leaves=leaves,
        states=layout.parts * (rules.queries - layout.forced),
        rounding=rounding_of(leaves, layout.cells),
        cover=min(covers),
    )
