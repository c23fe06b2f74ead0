"""Strategies that act on public state alone: the pieces that the transcript has not ruled out."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from privgym.core.errors import StrategyError
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, TooLarge, pack
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

STATE_COST = 25
"""The work of visiting one state, in queries of a plain function."""

Pieces = tuple[tuple[int, int], ...]
"""The ends of each piece, from left to right, in whole units."""


class Branch(NamedTuple):
    """What a strategy does next if the target is in one of the `pieces`, which are given by their indices."""

    pieces: tuple[int, ...]
    cuts: tuple[tuple[int, int], ...] = ()
    """Its queries, each as a piece's index and an offset strictly inside it. With none, it stops."""
    memory: Hashable = None

    def points(self, pieces: Pieces) -> list[int]:
        return [pieces[index][0] + offset for index, offset in self.cuts]

    def after(self, pieces: Pieces) -> Pieces:
        """The pieces that are left once this branch has made its cuts."""
        points = self.points(pieces)
        lows = sorted([pieces[index][0] for index in self.pieces] + points)
        return tuple(zip(lows, sorted([pieces[index][1] for index in self.pieces] + points), strict=True))


class PublicStrategy(Strategy):
    """A deterministic strategy that the audit can certify at any ε. Subclasses implement `branches`.

    It is shown only the `shape` of the pieces, so it must treat alike all states that have the same shape.
    """

    units: int
    """The length of [0, 1)."""
    first_memory: Hashable

    @abstractmethod
    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        """Share out the pieces, each to one branch."""

    @cached_property
    def _reach(self) -> int:
        return math.ceil(self.problem.delta * self.units)

    def shape(self, pieces: Pieces) -> Pieces:
        """The pieces, moved to start at 0, and with gaps that no window spans cut down to δ."""
        shaped, reach = [], self._reach
        shift = end = pieces[0][0]
        for low, high in pieces:
            if low - end > reach:
                shift += low - end - reach
            shaped.append((low - shift, high - shift))
            end = high
        return tuple(shaped)

    def play(self, ask: Ask, coins: Coins) -> float:
        low, high, memory = 0, self.units, self.first_memory
        pieces: Pieces = ((low, high),)
        while True:
            here = pieces.index((low, high))
            branch = next(each for each in self.branches(self.shape(pieces), memory) if here in each.pieces)
            if not branch.cuts:
                return (low + high) / (2 * self.units)
            for point in branch.points(pieces):
                above = ask(point / self.units)
                if low < point < high:
                    low, high = (point, high) if above else (low, point)
            pieces, memory = branch.after(pieces), branch.memory

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        pieces: Pieces = ((0, self.units),)
        memory, asked = self.first_memory, 0
        while asked < len(queries):
            for branch in self.branches(self.shape(pieces), memory):
                wanted = tuple(point / self.units for point in branch.points(pieces))
                if wanted and wanted == queries[asked : asked + len(wanted)]:
                    pieces, memory, asked = branch.after(pieces), branch.memory, asked + len(wanted)
                    break
            else:
                return None
        ended = stopped(pieces, self.branches(self.shape(pieces), memory))
        return [Piece(low / self.units, high / self.units, 1.0) for low, high in ended]

    def leaves(self, effort: int) -> list[Leaf]:
        leaves, units = [], self.units
        stack: list[tuple[bytes, Pieces, Hashable]] = [(b"", ((0, units),), self.first_memory)]
        while stack:
            transcript, pieces, memory = stack.pop()
            branches = self.branches(self.shape(pieces), memory)
            for low, high in stopped(pieces, branches):
                if low / units < high / units:  # A sliver may hold no float.
                    leaves.append(
                        Leaf(transcript, low / units, high / units, 1.0, (low + high) / (2 * units))
                    )
            if (effort := effort - STATE_COST) < 0:
                raise TooLarge
            for branch in branches:
                if branch.cuts:
                    asked = pack(point / units for point in branch.points(pieces))
                    stack.append((transcript + asked, branch.after(pieces), branch.memory))
        return leaves


def stopped(pieces: Pieces, branches: Iterable[Branch]) -> Pieces:
    """The pieces on which no more is asked. They share one transcript, whichever branches they are in."""
    return tuple(sorted(pieces[index] for branch in branches if not branch.cuts for index in branch.pieces))


class Remembered(PublicStrategy):
    """Another public strategy, which is asked about each state only once."""

    def __init__(self, strategy: PublicStrategy) -> None:
        super().__init__(strategy.name, strategy.problem, strategy.description)
        self.units, self.first_memory = strategy.units, strategy.first_memory
        self.planned_queries, self._strategy = strategy.planned_queries, strategy
        self.known: dict[tuple[Pieces, Hashable], Sequence[Branch]] = {}

    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        if (found := self.known.get((pieces, memory))) is None:
            found = self.known[pieces, memory] = self._strategy.branches(pieces, memory)
            self._check(pieces, found)
        return found

    def _check(self, pieces: Pieces, branches: Sequence[Branch]) -> None:
        """The certificate's proof rests on this: no two branches can start with the same query."""
        shared = sorted(index for branch in branches for index in branch.pieces) == list(range(len(pieces)))
        if not shared or not all(
            {index for index, _ in branch.cuts} <= set(branch.pieces)
            and all(low < high for low, high in branch.after(pieces))
            and all(0 < offset < pieces[index][1] - pieces[index][0] for index, offset in branch.cuts)
            for branch in branches
        ):
            raise StrategyError(
                f"{self.name} must give each piece to one branch, and cut only inside its own"
            )
