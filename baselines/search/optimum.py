"""The exact optimum over deterministic strategies on a small grid, by a memoised search over public states.

A state is two bit masks over the cells, those that are alive and those that start a piece, and the queries
left.
"""

import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple, cast

import numpy as np

from privgym.auditing.certificate import certify
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, Pieces, PublicStrategy, Remembered

MOST_QUERIES = {16: 12, 20: 9, 32: 8}
"""For grids of up to so many cells, the most queries that the search takes, unless they ask every point."""

_SLOTS = 2**23  # Within those limits, a search meets under three million states.
_NEVER = 2**40


@compiled
def _count(bits: int) -> int:
    count = 0
    while bits:
        bits &= bits - 1
        count += 1
    return count


@compiled
def _window(alive: int, whole: int, part: int, scale: int) -> int:
    """The most that a window of whole + part/scale cells holds, in cells times `scale`."""
    best, rest = 0, alive
    while rest:
        first = rest & -rest
        rest ^= first
        end = first << whole
        best = max(best, scale * _count(alive & (end - first)) + (part if alive & end else 0))
    return best


@compiled
def _least(alive: int, starts: int, left: int, sizes: tuple[int, int, int], table: Any) -> int:
    """The least leak from a state, in cells times the scale. `table` remembers it by open addressing."""
    while not alive & 1:
        alive, starts = alive >> 1, starts >> 1
    inner = alive ^ starts
    if _count(inner) <= left:
        return _window(alive, *sizes)
    long = inner  # What is left of it marks pieces of more than 2^left cells.
    for doubling in range(min(left, 5)):
        long &= long >> (1 << doubling)
    if long:
        return _NEVER
    key = (alive >> 1) << 31 | starts >> 1
    slot = ((key + left) * -7046029254386353131 >> 32) & (len(table) - 1)
    while table[slot, 1]:
        if table[slot, 0] == key and table[slot, 1] & 63 == left:
            return int(table[slot, 1] >> 6)
        slot = (slot + 1) & (len(table) - 1)

    best, floor, rest = _NEVER, _window(alive, *sizes), inner
    while rest and best > floor:
        point = rest & -rest
        rest ^= point
        best = min(best, _least(alive, starts | point, left - 1, sizes, table))
    others = group = starts ^ 1
    while group and best > floor:
        cells = group | ((inner + (group << 1 & inner)) ^ inner) & inner  # A carry runs through each piece.
        other = alive ^ cells
        if _window(cells, *sizes) + _window(other, *sizes) < best:
            first = _least(cells, group, left, sizes, table)
            if first + _window(other, *sizes) < best:
                best = min(best, first + _least(other, starts ^ group, left, sizes, table))
        group = (group - 1) & others

    while table[slot, 1]:
        slot = (slot + 1) & (len(table) - 1)
    table[slot, 0], table[slot, 1] = key, best << 6 | left
    return best


class _Optimal(PublicStrategy):
    """Takes any move that keeps the least leak. Its memory is the queries left."""

    def __init__(self, problem: Problem, cells: int, queries: int) -> None:
        super().__init__("least-leak", problem, f"the optimum on the grid with {queries} queries")
        self.units, self.first_memory = cells, queries
        top, scale = (problem.delta * cells).as_integer_ratio()
        self._sizes, self._table = (top // scale, top % scale, scale), np.zeros((_SLOTS, 2), np.int64)

    def _value(self, pieces: list[tuple[int, int]], left: int, cut: int = 0) -> int:
        alive, starts = (
            sum((1 << high) - (1 << low) for low, high in pieces),
            sum(1 << low for low, _ in pieces),
        )
        return _least(alive, starts | cut, left, self._sizes, self._table)

    def _moves(self, pieces: Pieces, group: tuple[int, ...], left: int) -> Iterator[Branch]:
        chosen = [pieces[index] for index in group]
        if all(high - low == 1 for low, high in chosen):
            yield Branch(group)
            return
        value = self._value(chosen, left)
        for index, (low, high) in zip(group, chosen, strict=True):
            for point in range(low + 1, high):
                if self._value(chosen, left - 1, 1 << point) == value:
                    yield Branch(group, ((index, point - low),), left - 1)
                    return
        for bits in range(2, 1 << len(group), 2):
            sides = [
                tuple(index for at, index in enumerate(group) if bits >> at & 1 == side) for side in (0, 1)
            ]
            if sum(self._value([pieces[index] for index in side], left) for side in sides) == value:
                for side in sides:
                    yield from self._moves(pieces, side, left)
                return

    def branches(self, pieces: Pieces, memory: Hashable) -> list[Branch]:
        return list(self._moves(pieces, tuple(range(len(pieces))), cast(int, memory)))


class Optimum(NamedTuple):
    leak: Fraction
    strategy: PublicStrategy


def most_queries(cells: int) -> int:
    """The search's limit on a grid, or −1 if the grid is too large."""
    return next((most for size, most in MOST_QUERIES.items() if cells <= size), -1)


def least_leak(problem: Problem, queries: int) -> Optimum:
    """The least leak of an accurate, deterministic strategy that asks at most so many multiples of ε."""
    cells, queries = math.ceil(1 / problem.epsilon), read_whole("queries", queries, least=0)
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
    search = _Optimal(problem, cells, min(queries, cells - 1))
    strategy = Remembered(search)
    proof = certify(strategy, _SLOTS)
    assert proof is not None
    del search._table  # The certificate has visited every state, and the strategy remembers its moves.
    strategy.planned_queries = proof.queries
    return Optimum(proof.leak, strategy)
