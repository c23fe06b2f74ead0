"""A policy for the piece game as a strategy, in its greedy or its sampled mode.

A policy acts on a belief, so the belief is part of the strategy. Each mode runs on its own exact belief: the
posterior of an adversary who knows that very mode. The learner can work it out, by asking the policy what it
would do in every piece. Whatever adversary the policy trained against plays no part.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np

from privgym.auditing.certificate import Certificate, certify
from privgym.core.errors import PrivgymError, StrategyError
from privgym.envs.audited import Policy
from privgym.envs.pieces.episodes import PieceRules
from privgym.envs.pieces.rules import (
    AGE,
    BELIEF,
    BITS,
    CUT_COUNT,
    CUTS,
    LOW,
    NOWHERE,
    SIDE,
    SOURCE,
    WIDTH,
    Integers,
    Slots,
    on_offer,
)
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, CachedStrategy, Pieces, PublicStrategy, State

_MOST_CACHED = 20_000
_STATES_AT_ONCE = 64  # In one pass through the policy.
_STATES_A_QUERY = 16  # A certificate that needs more, on average, is not waited for outside an audit.

Note = tuple[int, int] | None
"""A piece's AGE and SIDE, or None if it was given up."""


class _Memory(NamedTuple):
    left: int
    notes: tuple[Note, ...]


_State = tuple[Pieces, _Memory]


def _in_slots(memory: _Memory) -> list[int]:
    """The indices of the pieces that have not been given up."""
    return [index for index, note in enumerate(memory.notes) if note is not None]


class _GreedyMoves(PublicStrategy):
    """Works out a `PieceAgent`'s branches, by asking its policy."""

    def __init__(self, name: str, rules: PieceRules, policy: Policy) -> None:
        super().__init__(name, rules.problem, f"greedy, {rules.description}")
        self.planned_queries = rules.queries
        self.first_memory = _Memory(rules.queries, ((0, 0),))
        self._sizes = rules.sizes
        self._policy = policy
        # Each cut leaves at most 2/3 of a piece, and only one that is wider than 2δ is cut unevenly.
        uneven_cuts = math.ceil(math.log(1 / rules.problem.window, 1.5))
        denominator = math.lcm(*(cut.denominator for cut in CUTS))
        self.units = denominator**uneven_cuts * 2**rules.problem.bisections

    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        return self.branches_of_all([(pieces, memory)])[0]

    def branches_of_all(self, states: Sequence[State]) -> Sequence[Sequence[Branch]]:
        found: list[list[Branch]] = []
        for _, group in groupby(cast(Sequence[_State], states), lambda state: state[1].left):
            in_step = list(group)
            for first in range(0, len(in_step), _STATES_AT_ONCE):
                found += self._in_step(in_step[first : first + _STATES_AT_ONCE])
        return found

    def _in_step(self, states: list[_State]) -> Iterator[list[Branch]]:
        """The branches of states that all have as many queries left."""
        if not states[0][1].left:
            yield from ([Branch(tuple(range(len(pieces))))] for pieces, _ in states)
            return
        slots = self._slots(states)
        for at, (state, moves) in enumerate(zip(states, self._moves(slots), strict=True)):
            by_policy = self._by_policy(state, slots, at, moves) if len(moves) else []
            yield [*by_policy, *self._in_the_open(*state)]

    def _slots(self, states: list[_State]) -> Slots:
        """A search for each state, with a belief that is uniform on the pieces in its slots."""
        slots = Slots(self._sizes, states[0][1].left, len(states))
        slots.states[:, BELIEF] = 0
        for at, (pieces, memory) in enumerate(states):
            kept = [pieces[index] for index in _in_slots(memory)]
            slots.counts[at] = len(kept)
            if kept:
                rows = slots.states[at, :, : len(kept)]
                rows[LOW] = [low / self.units for low, _ in kept]
                rows[WIDTH] = [(high - low) / self.units for low, high in kept]
                rows[BITS] = np.log2(rows[WIDTH]) + self._sizes.bits
                rows[BELIEF] = rows[WIDTH] / rows[WIDTH].sum()
                rows[AGE], rows[SIDE] = zip(*(note for note in memory.notes if note is not None), strict=True)
        return slots

    def _moves(self, slots: Slots) -> list[Integers]:
        """For each search, the move that the policy makes from each of its slots."""
        everyone = slots.everyone()
        chosen = np.zeros_like(everyone.owns)
        if len(chosen):
            moves = slots.moves(everyone)
            chosen = moves[np.arange(len(moves)), self._policy(slots.observe(everyone), on_offer(moves))]
        return np.split(chosen, slots.counts.cumsum()[:-1])

    def _by_policy(self, state: _State, slots: Slots, at: int, moves: Integers) -> Iterator[Branch]:
        """A branch for each distinct move that is made from the slots of the search at that index."""
        pieces, memory = state
        indices = _in_slots(memory)
        distinct = np.unique(moves)
        likelihoods = np.zeros((len(distinct), self._sizes.slots + 1))
        likelihoods[:, : len(moves)] = moves == distinct[:, None]
        after = slots.take(np.full_like(distinct, at))
        after.advance(distinct, likelihoods)

        for move, rows, count in zip(distinct.tolist(), after.states, after.counts, strict=True):
            movers = np.flatnonzero(moves == move).tolist()
            own = tuple(indices[slot] for slot in movers)
            if move == NOWHERE:
                yield Branch(own)
                continue
            slot, cut = divmod(move, CUT_COUNT)
            if slot in movers:  # Its right side follows its left, under the SOURCE that stands for it.
                movers.insert(movers.index(slot) + 1, self._sizes.slots)
            sources, ages, sides = rows[[SOURCE, AGE, SIDE], :count].astype(int).tolist()
            kept = dict(zip(sources, zip(ages, sides, strict=True), strict=True))
            low, high = pieces[indices[slot]]
            cuts = ((indices[slot], int((high - low) * CUTS[cut])),)
            yield Branch(own, cuts, _Memory(after.left, tuple(map(kept.get, movers))))

    def _in_the_open(self, pieces: Pieces, memory: _Memory) -> Iterator[Branch]:
        """A branch for each piece that was given up, and so is bisected."""
        for index, (low, high) in enumerate(pieces):
            if memory.notes[index] is None:
                cuts = ((index, (high - low) // 2),) if high - low > self._finest else ()
                yield Branch((index,), cuts, _Memory(memory.left - 1, (None, None)))

    @cached_property
    def _finest(self) -> int:
        """ε in whole units, rounded down."""
        return math.floor(self.problem.epsilon * self.units)


class PieceAgent(CachedStrategy):
    """The greedy mode of a policy that has no memory. It caches the moves of each state.

    Its exact belief is uniform on the pieces whose learners would have sent the same queries. So it acts on
    public state alone, and the certificate covers it at any ε. It stops once there is nothing left to cut.

    Args:
        name: its name in results.
        rules: those of its environment.
        policy: takes a batch of observations and their masks, and returns an action for each.
    """

    query_cost = 20

    def __init__(self, name: str, rules: PieceRules, policy: Policy) -> None:
        super().__init__(_GreedyMoves(name, rules, policy))
        self._rules = rules
        self._policy = policy

    def forget(self) -> None:
        self._cache.clear()

    def branches_of_all(self, states: Sequence[State]) -> Sequence[Sequence[Branch]]:
        if len(self._cache) > _MOST_CACHED:
            self.forget()
        return super().branches_of_all(states)

    def certify(self, states_a_query: int = _STATES_A_QUERY) -> Certificate | None:
        """Its certificate, or None if that takes more states than so many for each query."""
        return certify(self, states_a_query * self._rules.queries)

    def on(self, problem: Problem) -> "PieceAgent":
        """The same policy on a problem with another ε, and as many queries to spare as it has here."""
        agent = PieceAgent(self.name, self._rules.on(problem), self._policy)
        agent.user_code = self.user_code
        return agent

    def transfer(self, problem: Problem) -> "PieceAgent":
        own = self.problem
        if problem.model != "basic" or (problem.delta, problem.level) != (own.delta, own.level):
            raise PrivgymError(
                f"{self.name} is for the basic model with δ = {own.delta} of the range and L = {own.level}, "
                f"at any ε, so it cannot play {problem}"
            )
        agent = self.on(problem)
        if not ((certificate := agent.certify()) and certificate.passed):
            raise StrategyError(f"{self.name} is not certified on {problem}: train an agent there")
        return agent
