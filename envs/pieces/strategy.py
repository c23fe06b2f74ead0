"""A policy for the piece game as a strategy, in its greedy or its sampled mode.

A policy acts on a belief, so the belief is part of the strategy. Each mode runs on its own exact belief: the
posterior of an adversary who knows that very mode. The learner can work it out, by asking the policy what it
would do in every piece. Whatever adversary the policy trained against plays no part.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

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
    Pieces,
    on_offer,
)
from privgym.search import public_strategy
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, CachedStrategy, PublicStrategy

_MOST_CACHED = 20_000
_STATES_A_QUERY = 16  # A certificate that needs more, on average, is not waited for outside an audit.

Note = tuple[int, int] | None
"""A piece's AGE and SIDE, or None if it was given up."""


class _Memory(NamedTuple):
    left: int
    notes: tuple[Note, ...]


class PieceAgent(PublicStrategy):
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
        super().__init__(name, rules.problem, f"greedy, {rules.description}")
        self.planned_queries = rules.queries
        self.first_memory = _Memory(rules.queries, ((0, 0),))
        self._rules = rules
        self._policy = policy
        self._cache: dict[tuple[public_strategy.Pieces, _Memory], list[Branch]] = {}
        # Each cut leaves at most 2/3 of a piece, and only one that is wider than 2δ is cut unevenly.
        uneven_cuts = math.ceil(math.log(1 / rules.problem.window, 1.5))
        denominator = math.lcm(*(cut.denominator for cut in CUTS))
        self.units = denominator**uneven_cuts * 2**rules.problem.bisections

    def forget(self) -> None:
        self._cache.clear()

    def branches(self, pieces: public_strategy.Pieces, memory: Any) -> list[Branch]:
        if (pieces, memory) not in self._cache:
            if len(self._cache) > _MOST_CACHED:
                self.forget()
            self._cache[pieces, memory] = self._branches(pieces, memory)
        return self._cache[pieces, memory]

    def _branches(self, pieces: public_strategy.Pieces, memory: _Memory) -> list[Branch]:
        left, notes = memory
        if not left:
            return [Branch(tuple(range(len(pieces))))]
        in_slots = [index for index, note in enumerate(notes) if note is not None]
        branches = self._in_slots(pieces, memory, in_slots) if in_slots else []
        for index, (low, high) in enumerate(pieces):
            if notes[index] is None:  # It is bisected in the open.
                cuts = ((index, (high - low) // 2),) if high - low > self._finest else ()
                branches.append(Branch((index,), cuts, _Memory(left - 1, (None, None))))
        return branches

    @cached_property
    def _finest(self) -> int:
        """ε in whole units, rounded down."""
        return math.floor(self.problem.epsilon * self.units)

    def _in_slots(self, pieces: public_strategy.Pieces, memory: _Memory, indices: list[int]) -> list[Branch]:
        """A branch for each move that the policy makes from some piece in the slots."""
        state = self._state([pieces[index] for index in indices], memory)
        everyone = state.everyone()
        moves = state.moves(everyone)
        actions = self._policy(state.observe(everyone), on_offer(moves))
        chosen = moves[everyone.owns, actions]
        distinct = np.unique(chosen)
        likelihoods = np.zeros((len(distinct), state.sizes.slots + 1))
        likelihoods[:, : len(chosen)] = chosen == distinct[:, None]
        after = state.take(np.zeros_like(distinct))
        after.advance(distinct, likelihoods)

        branches = []
        for move, rows, count in zip(distinct.tolist(), after.states, after.counts, strict=True):
            slots = np.flatnonzero(chosen == move).tolist()
            own = tuple(indices[slot] for slot in slots)
            if move == NOWHERE:
                branches.append(Branch(own))
                continue
            slot, cut = divmod(move, CUT_COUNT)
            if slot in slots:  # Its right side follows its left, under the SOURCE that stands for it.
                slots.insert(slots.index(slot) + 1, state.sizes.slots)
            sources, ages, sides = rows[[SOURCE, AGE, SIDE], :count].astype(int).tolist()
            kept = dict(zip(sources, zip(ages, sides, strict=True), strict=True))
            low, high = pieces[indices[slot]]
            cuts = ((indices[slot], int((high - low) * CUTS[cut])),)
            branches.append(Branch(own, cuts, _Memory(after.left, tuple(map(kept.get, slots)))))
        return branches

    def _state(self, pieces: list[tuple[int, int]], memory: _Memory) -> Pieces:
        """One search with these pieces in its slots, and a belief that is uniform on them."""
        state = Pieces(self._rules.sizes, memory.left, 1)
        state.counts[0] = len(pieces)
        rows = state.states[0, :, : len(pieces)]
        rows[LOW] = [low / self.units for low, _ in pieces]
        rows[WIDTH] = [(high - low) / self.units for low, high in pieces]
        rows[BITS] = np.log2(rows[WIDTH]) + state.sizes.bits
        rows[BELIEF] = rows[WIDTH] / rows[WIDTH].sum()
        rows[AGE], rows[SIDE] = zip(*(note for note in memory.notes if note is not None), strict=True)
        return state

    def certify(self, states_a_query: int = _STATES_A_QUERY) -> Certificate | None:
        """Its certificate, or None if that takes more states than so many for each query."""
        return certify(CachedStrategy(self), states_a_query * self._rules.queries)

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
