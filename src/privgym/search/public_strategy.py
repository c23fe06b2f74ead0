"""Public strategies: those that act only on what the adversary knows too.

The public state is the set of pieces that the transcript has not ruled out, and a memory that follows from
the transcript. In each state, the strategy shares the pieces out among branches. The learner takes the branch
that has the target's piece, and sends all of that branch's queries. The adversary thus learns the branch, but
not which of its pieces holds the target:

    [───────────────|───────────────)   Ask 1/2. One branch takes both halves,
    [───────|───────|───────|───────)   and asks 1/4 and 3/4, whatever the response was.
    [───|───)       [───|───)           Then one branch takes the left quarter of each half,
            [───|───)       [───|───)   and another the right. Either way, both halves stay possible.

A strategy is shown only the shape of the pieces: they are moved to start at 0, and each gap that is longer
than δ is cut down to δ. No window spans such a gap, so that changes no window's mass. States with the same
shape and memory have the same future, which lets `auditing.certificate` visit them only once.

    pieces   ·····[──)············[──)·[──)···
    shape    [──)····[──)·[──)                    where δ is ····

A branch that has a single piece may also hand it over to rounds with coins, which `coin_rounds` explains.

Positions are whole numbers, of which `units` make up [0, 1), so that all of this is exact.
"""

import math
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from privgym.core.errors import PrivgymError, StrategyError
from privgym.search import coin_rounds
from privgym.search.coin_rounds import Round
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, TooLarge, pack
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

STATE_COST = 25
"""The work of visiting one state, in queries of a plain function."""

Pieces = tuple[tuple[int, int], ...]
"""The ends of each piece, from left to right, in whole units."""

State = tuple[Pieces, Hashable]
"""The shape of the pieces, and the strategy's memory."""


class Branch(NamedTuple):
    """What a strategy does next if the target is in one of the `pieces`, which are given by their indices."""

    pieces: tuple[int, ...]
    cuts: tuple[tuple[int, int], ...] = ()
    """Its queries, each as a piece's index and an offset strictly inside it. With none, it stops."""
    memory: Hashable = None
    """The strategy's memory in the state that follows."""
    with_coins: Round | None = None
    """For a branch with one piece and no cuts: the rounds that search that piece, in place of a stop."""

    def points(self, pieces: Pieces) -> list[int]:
        """The positions of its queries, in whole units, given all the pieces of the state."""
        return [pieces[index][0] + offset for index, offset in self.cuts]

    def after(self, pieces: Pieces) -> Pieces:
        """The pieces that are left once this branch has made its cuts."""
        points = [pieces[index][0] + offset for index, offset in self.cuts if index in self.pieces]
        lows = sorted([pieces[index][0] for index in self.pieces] + points)
        return tuple(zip(lows, sorted([pieces[index][1] for index in self.pieces] + points), strict=True))


class PublicStrategy(Strategy):
    """A strategy that the audit can certify at any ε.

    Subclasses set `units` and `first_memory`, and implement `branches`. The estimate is the middle of the
    piece on which the run stops.
    """

    units: int
    """The length of [0, 1), in the whole units that positions are given in."""
    first_memory: Hashable
    """Its memory before any query."""

    def __init__(self, name: str, problem: Problem, description: str = "") -> None:
        if not problem.is_unit:
            raise PrivgymError(f"{name} is written for [0, 1): make it for `problem.unit`, not for {problem}")
        super().__init__(name, problem, description)

    @abstractmethod
    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        """Decide what to do in one state.

        Args:
            pieces: the `shape` of the pieces that may still hold the target.
            memory: that of the branch which led here, or `first_memory`.

        Returns:
            Branches that between them have each piece exactly once. No two start with the same query.
        """

    def branches_of_all(self, states: Sequence[State]) -> Sequence[Sequence[Branch]]:
        """The `branches` of each state. A network can work them out faster together than one by one."""
        return [self.branches(*state) for state in states]

    @cached_property
    def _window_units(self) -> int:
        return math.ceil(self.problem.delta * self.units)

    def shape(self, pieces: Pieces) -> Pieces:
        """The pieces, moved to start at 0, and with gaps that no window spans cut down to δ."""
        shaped = []
        longest_gap = self._window_units
        shift = end = pieces[0][0]
        for low, high in pieces:
            if low - end > longest_gap:
                shift += low - end - longest_gap
            shaped.append((low - shift, high - shift))
            end = high
        return tuple(shaped)

    def play(self, ask: Ask, coins: Coins) -> float:
        low, high = 0, self.units  # The piece that holds the target.
        memory = self.first_memory
        pieces: Pieces = ((low, high),)
        while True:
            here = pieces.index((low, high))
            branch = next(each for each in self.branches(self.shape(pieces), memory) if here in each.pieces)
            if branch.with_coins:
                low, high = coin_rounds.play(
                    branch.with_coins, (low, high), lambda point: ask(point / self.units), coins
                )
            if not branch.cuts:
                return (low + high) / (2 * self.units)
            for point in branch.points(pieces):
                above = ask(point / self.units)
                if low < point < high:
                    low, high = (point, high) if above else (low, point)
            pieces = branch.after(pieces)
            memory = branch.memory

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        """Follow the branches that send these queries. The posterior is uniform on pieces that stop."""
        pieces: Pieces = ((0, self.units),)
        memory = self.first_memory
        asked = 0
        while asked < len(queries):
            for branch in self.branches(self.shape(pieces), memory):
                if branch.with_coins and (
                    found := coin_rounds.posterior(
                        branch.with_coins, pieces[branch.pieces[0]], queries[asked:], self.units
                    )
                ):
                    return found
                sent = tuple(point / self.units for point in branch.points(pieces))
                if sent and sent == queries[asked : asked + len(sent)]:
                    pieces = branch.after(pieces)
                    memory = branch.memory
                    asked += len(sent)
                    break
            else:
                return None
        ended = stopped(pieces, self.branches(self.shape(pieces), memory))
        return [Piece(low / self.units, high / self.units, 1.0) for low, high in ended]

    def leaves(self, effort: int) -> list[Leaf] | None:
        """Visit every state, depth first. Each piece that stops is a leaf. Coins are left to the walk."""
        leaves = []
        units = self.units
        stack: list[tuple[bytes, Pieces, Hashable]] = [(b"", ((0, units),), self.first_memory)]
        while stack:
            transcript, pieces, memory = stack.pop()
            branches = self.branches(self.shape(pieces), memory)
            if any(branch.with_coins for branch in branches):
                return None
            for low, high in stopped(pieces, branches):
                if low / units < high / units:  # The ends of a very thin piece may round to one float.
                    estimate = (low + high) / (2 * units)
                    leaves.append(Leaf(transcript, low / units, high / units, 1.0, estimate))
            if (effort := effort - STATE_COST) < 0:
                raise TooLarge
            for branch in branches:
                if branch.cuts:
                    asked = pack(point / units for point in branch.points(pieces))
                    stack.append((transcript + asked, branch.after(pieces), branch.memory))
        return leaves


def stopped(pieces: Pieces, branches: Iterable[Branch]) -> Pieces:
    """The pieces on which no more is asked. They share one transcript, whichever branches they are in."""
    stopping = (branch for branch in branches if not (branch.cuts or branch.with_coins))
    return tuple(sorted(pieces[index] for branch in stopping for index in branch.pieces))


class CachedStrategy(PublicStrategy):
    """Wraps a public strategy, to cache its branches for each state and to check that they are valid."""

    def __init__(self, strategy: PublicStrategy) -> None:
        super().__init__(strategy.name, strategy.problem, strategy.description)
        self.units = strategy.units
        self.first_memory = strategy.first_memory
        self.planned_queries = strategy.planned_queries
        self._strategy = strategy
        self._cache: dict[State, Sequence[Branch]] = {}

    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        return self._cache.get((pieces, memory)) or self.branches_of_all([(pieces, memory)])[0]

    def branches_of_all(self, states: Sequence[State]) -> Sequence[Sequence[Branch]]:
        if new := [state for state in states if state not in self._cache]:
            for state, branches in zip(new, self._strategy.branches_of_all(new), strict=True):
                self._check(state[0], branches)
                self._cache[state] = branches
        return [self._cache[state] for state in states]

    def _check(self, pieces: Pieces, branches: Sequence[Branch]) -> None:
        """Enforce what the certificate's proof rests on: no two branches can start with the same query."""
        assigned = sorted(index for branch in branches for index in branch.pieces)
        if assigned != list(range(len(pieces))) or not all(
            all(0 < offset < pieces[index][1] - pieces[index][0] for index, offset in branch.cuts)
            and all(low < high for low, high in branch.after(pieces))
            for branch in branches
        ):
            raise StrategyError(f"{self.name} must give each piece to one branch, and cut only inside pieces")
        first_queries = [branch.points(pieces)[0] for branch in branches if branch.cuts]
        for branch in branches:
            if rounds := branch.with_coins:
                if branch.cuts or len(branch.pieces) != 1 or not any(rounds.cuts):
                    raise StrategyError(
                        f"{self.name} must start its rounds with coins by cutting a single piece"
                    )
                first_queries.append(pieces[branch.pieces[0]][0] + rounds.cuts[0][0])
        if len(set(first_queries)) < len(first_queries):
            raise StrategyError(f"{self.name} must not start two branches with the same query")


def with_cache(strategy: Strategy) -> Strategy:
    """A public strategy with a new, empty cache of its branches. Any other is returned as it is."""
    return CachedStrategy(strategy) if isinstance(strategy, PublicStrategy) else strategy
