"""The least leak of any accurate, deterministic strategy on a small grid, by exhaustive search.

Take the targets that have led to the same queries so far. They form pieces: runs of cells between queries. A
deterministic strategy can go on in two ways. It can ask one point for all of them, which cuts a piece and
costs a query. Or it can treat two groups of pieces differently, which is free, but reveals the target's
group. It is accurate once every piece is one cell. Its leak is then the sum, over the groups that it ends
with, of the most that one window of width δ holds of each.

So the least leak from a state is the least over all cuts and all reveals, which a memoised recursion finds.
A reveal never lowers the sum of the heaviest windows. A state's own heaviest window is thus a lower bound,
which prunes the recursion.

A state is the queries left and two bit masks, in which bit i stands for cell i:

    cell      0 1 2 3 4 5 6 7
    pieces   [=====|===) [===)
    alive     1 1 1 1 1 0 1 1    the cells that are in a piece
    starts    1 0 0 1 0 0 1 0    the first cell of each piece
    uncut     0 1 1 0 1 0 0 1    alive ^ starts: the points that could still be asked

Leaks are whole numbers here: cells, times the denominator of δ in cells.
"""

import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from privgym.auditing.certificate import certify
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, CachedStrategy, Pieces, PublicStrategy
from privgym.search.strategy import Strategy
from privgym.search.units import in_units

MOST_QUERIES = {16: 12, 20: 9, 32: 8}
"""For grids of up to so many cells, the most queries that the search takes, unless they ask every point."""

_SLOTS = 2**23  # Of the hash table. Within those limits, a search meets under three million states.
_KEY, _ENTRY = 0, 1  # Its columns: a state's two masks, and its leak and queries left, or 0 in a free slot.
_QUERY_BITS = 6  # The low bits of an entry, which hold the queries left.
_HASH_FACTOR = -7046029254386353131  # 2^64 over the golden ratio, as a signed integer.
_INFEASIBLE = 2**40  # The leak of a state that the queries left cannot finish.

_Window = tuple[int, int, int]
"""δ in cells, as a whole part, a numerator and a denominator."""


@compiled
def _count_bits(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@compiled
def _heaviest(alive: int, window: _Window) -> int:
    """The most of these cells that one window holds. It tries the window that starts at each of them."""
    whole, numerator, denominator = window
    best = 0
    untried = alive
    while untried:
        first = untried & -untried
        untried ^= first
        end = first << whole  # The cell that the window covers only in part.
        best = max(best, denominator * _count_bits(alive & (end - first)) + (numerator if alive & end else 0))
    return best


@compiled
def _search(alive: int, starts: int, queries_left: int, window: _Window, table: NDArray[np.int64]) -> int:
    """The least leak from a state. `table` is a hash table of the results so far, with linear probing."""
    while not alive & 1:  # Shifting a state does not change its leak.
        alive >>= 1
        starts >>= 1
    uncut = alive ^ starts
    if _count_bits(uncut) <= queries_left:  # Ask every point, and reveal nothing.
        return _heaviest(alive, window)
    too_long = uncut  # The bits that survive mark pieces of more than 2^queries_left cells.
    for doubling in range(min(queries_left, 5)):
        too_long &= too_long >> (1 << doubling)
    if too_long:
        return _INFEASIBLE

    key = (alive >> 1) << 31 | starts >> 1  # Bit 0 is always set in both.
    slot = ((key + queries_left) * _HASH_FACTOR >> 32) & (len(table) - 1)
    while table[slot, _ENTRY]:
        if table[slot, _KEY] == key and table[slot, _ENTRY] & ((1 << _QUERY_BITS) - 1) == queries_left:
            return int(table[slot, _ENTRY] >> _QUERY_BITS)
        slot = (slot + 1) & (len(table) - 1)

    best = _INFEASIBLE
    lower_bound = _heaviest(alive, window)

    # Try each cut.
    untried = uncut
    while untried and best > lower_bound:
        point = untried & -untried
        untried ^= point
        best = min(best, _search(alive, starts | point, queries_left - 1, window, table))

    # Try each reveal. `group` runs through the sets of starts that leave out the first piece.
    later_starts = starts ^ 1
    group = later_starts
    while group and best > lower_bound:
        # The addition sends a carry through each of the group's pieces, which picks out their cells.
        inside = group | ((uncut + (group << 1 & uncut)) ^ uncut) & uncut
        outside = alive ^ inside
        outside_bound = _heaviest(outside, window)
        if _heaviest(inside, window) + outside_bound < best:
            inside_leak = _search(inside, group, queries_left, window, table)
            if inside_leak + outside_bound < best:
                best = min(best, inside_leak + _search(outside, starts ^ group, queries_left, window, table))
        group = (group - 1) & later_starts

    while table[slot, _ENTRY]:  # The recursion may have filled the slot that was free.
        slot = (slot + 1) & (len(table) - 1)
    table[slot, _KEY] = key
    table[slot, _ENTRY] = best << _QUERY_BITS | queries_left
    return best


class _Optimal(PublicStrategy):
    """Takes the first cut, or else reveal, that keeps the least leak. Its memory is the queries left."""

    def __init__(self, problem: Problem, cells: int, queries: int) -> None:
        super().__init__("least-leak", problem, f"the optimum on the grid with {queries} queries")
        self.units = cells
        self.first_memory = queries
        numerator, denominator = (problem.delta * cells).as_integer_ratio()
        self._window = (numerator // denominator, numerator % denominator, denominator)
        self._table = np.zeros((_SLOTS, 2), np.int64)

    def _leak(self, pieces: list[tuple[int, int]], queries_left: int, cuts: int = 0) -> int:
        """The least leak from these pieces, once they are also cut at the bits of `cuts`."""
        alive = sum((1 << high) - (1 << low) for low, high in pieces)
        starts = sum(1 << low for low, _ in pieces)
        return _search(alive, starts | cuts, queries_left, self._window, self._table)

    def _moves(self, pieces: Pieces, group: tuple[int, ...], queries_left: int) -> Iterator[Branch]:
        """The branches for the pieces whose indices are in `group`."""
        chosen = [pieces[index] for index in group]
        if all(high - low == 1 for low, high in chosen):
            yield Branch(group)
            return
        least = self._leak(chosen, queries_left)
        for index, (low, high) in zip(group, chosen, strict=True):
            for point in range(low + 1, high):
                if self._leak(chosen, queries_left - 1, 1 << point) == least:
                    yield Branch(group, cuts=((index, point - low),), memory=queries_left - 1)
                    return
        for bits in range(2, 1 << len(group), 2):
            sides = [
                tuple(index for at, index in enumerate(group) if bits >> at & 1 == side) for side in (0, 1)
            ]
            if sum(self._leak([pieces[index] for index in side], queries_left) for side in sides) == least:
                for side in sides:
                    yield from self._moves(pieces, side, queries_left)
                return

    def branches(self, pieces: Pieces, memory: Hashable) -> list[Branch]:
        return list(self._moves(pieces, tuple(range(len(pieces))), cast(int, memory)))


class Optimum(NamedTuple):
    """The least leak, and a strategy that attains it."""

    leak: Fraction
    strategy: Strategy


def most_queries(cells: int) -> int:
    """The most queries that the search takes on a grid of so many cells, or −1 if the grid is too large."""
    return next((most for size, most in MOST_QUERIES.items() if cells <= size), -1)


def least_leak(problem: Problem, queries: int) -> Optimum:
    """The least leak of an accurate, deterministic strategy that asks only multiples of ε.

    It is no lower bound for all strategies, since queries off the grid can do better.

    Args:
        problem: a problem of the basic model, in which 1/ε is whole.
        queries: the most queries that the strategy may ask.

    Returns:
        The exact `leak`, and a `strategy` that attains it.

    Raises:
        PrivgymError: if the problem is not of that kind, if so few queries cannot be accurate, or if the
            search would pass the limits in `MOST_QUERIES`.
    """
    if not problem.is_unit:
        leak, unit_strategy = least_leak(problem.unit, queries)
        return Optimum(leak, in_units(unit_strategy, problem))
    cells = math.ceil(1 / problem.epsilon)
    queries = read_whole("queries", queries, least=0)
    problem.check_basic("least_leak")
    if cells * problem.epsilon != 1:
        raise PrivgymError(f"least_leak needs a grid: 1/epsilon must be whole, not {1 / problem.epsilon}")
    problem.check_queries(queries)
    most = most_queries(cells)
    if most < 0 or most < queries < cells - 1 or (problem.delta * cells).denominator > 2**30:
        limits = ", ".join(f"{most} queries on {size} cells" for size, most in MOST_QUERIES.items())
        raise PrivgymError(
            f"{queries} queries on {cells} cells is too large for least_leak, which takes {limits}"
        )
    optimal = _Optimal(problem, cells, min(queries, cells - 1))
    strategy = CachedStrategy(optimal)
    proof = certify(strategy, _SLOTS)
    assert proof is not None
    del optimal._table  # The certificate has visited every state, and the strategy remembers its moves.
    strategy.planned_queries = proof.queries
    return Optimum(proof.leak, strategy)
