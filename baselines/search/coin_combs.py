"""Combs with coins: two ways in which random decoys save queries. docs/theory.md has the proofs.

**Random teeth.** A region has more teeth than are needed. The learner cuts it into blocks of teeth, and drops
a block that does not hold the target, at random. It repeats that with smaller blocks, until just enough teeth
are left. Any of them is equally likely to hold the target. A dropped block has cost one query, whatever its
size:

    [═══ ═══ ═══|═══ ═══|═══ ═══ ═══|═══ ═══)     ten teeth in four blocks, of which seven are to stay
    [═══|═══|═══)       [═══|═══|═══|═══|═══)     a block of two is dropped, and then a single tooth
    [═══|═══|═══)       [═══)   [═══|═══|═══)     eight queries, where all the boundaries would take nine

**Coupled decoys.** The teeth are then halved together, down to single cells. Three cells are cut into one and
two, so only one side needs another query. Replication would send all the teeth the same way, and pay for the
deeper side in all of them. Here each tooth goes to a side with that side's share of its cells, and the number
that go left hardly varies:

    [─|───)   [─|───)   [─|───)     three cells in each
    [─)         [─|─)     [─|─)     one tooth in three goes left, and is done
"""

import math
from collections import Counter
from functools import cache
from itertools import accumulate, chain

from privgym.search.coin_rounds import Draw, Round

Sizes = tuple[int, ...]
"""The size of each piece of a round, in teeth or in cells, in ascending order."""


def coin_comb(teeth: int, kept: int, cells: int, cell: int) -> Round:
    """The first round of a search of one region.

    Args:
        teeth: the region is made of so many equal teeth.
        kept: how many of them stay possible.
        cells: each tooth is made of so many cells, at least two.
        cell: the width of a cell, in units.
    """

    @cache
    def dropping(sizes: Sizes) -> Round:
        if sizes == (1,) * kept:
            return halving((cells,) * kept)
        dropped, most = _drop_rule(frozenset(sizes), sum(sizes) - kept)
        blocks = [_even_split(size, most) for size in sizes]
        cuts = tuple(tuple(cells * cell * end for end in accumulate(each[:-1])) for each in blocks)
        parts = list(chain.from_iterable(blocks))
        ascending = sorted(range(len(parts)), key=parts.__getitem__)
        draws = []
        for first in range(len(parts) if dropped else 1):  # The dropped blocks are neighbours on a circle.
            stay = tuple([part for part in ascending if (part - first) % len(parts) >= dropped])
            draws.append(Draw(stay, stay, dropping(tuple([parts[part] for part in stay]))))
        return Round(cuts, tuple(draws))

    @cache
    def halving(sizes: Sizes) -> Round:
        cuts = tuple((size // 2 * cell,) if size > 1 else () for size in sizes)
        parts = list(chain.from_iterable(_even_split(size, (size + 1) // 2) for size in sizes))
        left_parts = list(accumulate((len(each) + 1 for each in cuts), initial=0))
        # Each piece that goes on, as its size, its place among the pieces of that size, and its left part.
        going_on = [
            (size, index - sizes.index(size), left_parts[index])
            for index, size in enumerate(sizes)
            if size > 2
        ]
        if not going_on:
            return Round(cuts)
        draws = []
        for draw in range(math.lcm(*{size if size % 2 else 2 for size, _, _ in going_on})):
            sides = [left + _goes_right(size, place, draw) for size, place, left in going_on]
            stay = tuple(sorted(sides, key=parts.__getitem__))
            draws.append(Draw(stay, stay, halving(tuple([parts[part] for part in stay]))))
        return Round(cuts, tuple(draws))

    return dropping((teeth,))


def _goes_right(size: int, place: int, draw: int) -> bool:
    """The side that a piece takes in a draw, given its place among the pieces of its size.

    Even pieces all go the same way. Odd ones are sampled systematically: each goes left in size // 2 of any
    `size` draws in a row, and the next one's turn begins where its own ends.
    """
    return bool(draw % 2) if size % 2 == 0 else (draw + place * (size // 2)) % size >= size // 2


def _even_split(size: int, most: int) -> list[int]:
    """The fewest blocks of at most `most` that make up `size`, as equal as they can be, smallest first."""
    count = -(-size // most)
    return [(size + index) // count for index in range(count)]


@cache
def _drop_rule(sizes: frozenset[int], spare: int) -> tuple[int, int]:
    """How many blocks to drop at once, and the most teeth in a block, when `spare` teeth must go.

    Every block has to be larger than what is then left to drop. It is therefore cut again if it stays, which
    shows the draw.
    """
    for dropped in range(1, spare + 1):
        most = spare // dropped
        if (dropped + 1) * min(_even_split(size, most)[0] for size in sizes) > spare:
            return dropped, most
    return 0, 1


@cache
def dropping_queries(sizes: frozenset[int], spare: int) -> int:
    """At most how many blocks are dropped, to get rid of `spare` teeth from pieces of these sizes."""
    if not spare:
        return 0
    dropped, most = _drop_rule(sizes, spare)
    blocks = frozenset(block for size in sizes for block in _even_split(size, most))
    totals = range(dropped * min(blocks), dropped * max(blocks) + 1)
    return dropped + max(dropping_queries(blocks, spare - total) for total in totals)


@cache
def halving_queries(counts: tuple[tuple[int, int], ...]) -> int:
    """The queries that finish some pieces, at worst, given each size in cells with its number of pieces."""
    going_on = [(size, count) for size, count in counts if size > 2]
    asked = sum(count for size, count in counts if size > 1)
    if not going_on:
        return asked
    worst = 0
    for rounded in (math.floor, math.ceil):  # At most one size is odd.
        halves: Counter[int] = Counter()
        for size, count in going_on:
            lefts = rounded(count * (size // 2) / size)
            halves[size // 2] += lefts
            halves[size - size // 2] += count - lefts
        worst = max(worst, halving_queries(tuple(sorted((+halves).items()))))
    return asked + worst
