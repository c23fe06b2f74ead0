"""The sampled mode of a policy for the piece game, as a strategy that runs on its own exact belief."""

from functools import cached_property
from itertools import pairwise

import numpy as np

from privgym.envs.pieces.episodes import PieceRules
from privgym.envs.pieces.rules import CUT_COUNT, LOW, NOWHERE, SHARES, WIDTH, Slots, on_offer
from privgym.search.adversary import ActionModel
from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

_MOST_CACHED = 20_000


class _State:
    """All that follows from one transcript.

    Attributes:
        pieces: those in the slots, as one search.
        possible: every piece that may hold the target, given up or not, with the transcript's likelihood.
    """

    def __init__(self, rules: PieceRules, model: ActionModel, pieces: Slots, possible: list[Piece]) -> None:
        self._rules = rules
        self._model = model
        self.pieces = pieces
        self.possible = possible

    @cached_property
    def _slots(self) -> dict[float, int]:
        """The slot of each piece that has one, by its left end."""
        lows = self.pieces.states[0, LOW, : self.pieces.counts[0]].tolist()
        return {low: slot for slot, low in enumerate(lows)}

    @cached_property
    def _moves(self) -> dict[float, tuple[int, list[float]]]:
        """By its query, each move that can be made in the slots, and its chance from each slot."""
        everyone = self.pieces.everyone()
        moves = self.pieces.moves(everyone)
        probabilities = self._model(self.pieces.observe(everyone), on_offer(moves))
        state = self.pieces.states[0]
        found = {}
        for move in np.unique(moves).tolist():
            slot, cut = divmod(move, CUT_COUNT)
            query = 0.0 if move == NOWHERE else float(state[LOW, slot] + state[WIDTH, slot] * SHARES[cut, 0])
            chances = (probabilities * (moves == move)).sum(axis=1) / probabilities.sum(axis=1)
            found[query] = move, chances.tolist()
        return found

    def options(self, low: float, high: float) -> dict[float, float]:
        """The chance of each query that a learner with this bracket may ask next."""
        if (slot := self._slots.get(low)) is None:
            return {(low + high) / 2 if high - low > self._rules.finest else 0.0: 1.0}
        return {query: chances[slot] for query, (_, chances) in self._moves.items() if chances[slot]}

    def after(self, query: float) -> "_State":
        """The state once this has been asked."""
        possible = []
        for low, high, likelihood in self.possible:
            if chance := self.options(low, high).get(query):
                edges = (low, query, high) if low < query < high else (low, high)
                possible += [Piece(*ends, likelihood * chance) for ends in pairwise(edges)]
        pieces = self.pieces.take(np.zeros(1, np.int64))
        if pieces.counts[0] and any(self._moves.get(query, (NOWHERE, []))[1]):
            move, chances = self._moves[query]
            pieces.advance(np.array([move]), np.array([chances]))
        else:  # Only a learner who was given up asks that.
            pieces.counts[0] = 0
        return _State(self._rules, self._model, pieces, possible)


class SampledPieceAgent(Strategy):
    """The sampled mode of a policy. It caches the state after each transcript.

    Args:
        name: its name in results.
        rules: those of its environment.
        model: gives the policy's probabilities.
    """

    query_cost = 20

    def __init__(self, name: str, rules: PieceRules, model: ActionModel) -> None:
        super().__init__(name, rules.problem, f"sampled, {rules.description}")
        self.planned_queries = rules.queries
        self._rules = rules
        self._model = model
        self._states: dict[tuple[float, ...], _State] = {}

    def forget(self) -> None:
        self._states.clear()

    def _state(self, queries: tuple[float, ...], before: _State | None) -> _State:
        if (state := self._states.get(queries)) is None:
            if len(self._states) > _MOST_CACHED:
                self.forget()
            rules = self._rules
            state = self._states[queries] = (
                before.after(queries[-1])
                if before
                else _State(rules, self._model, Slots(rules.sizes, rules.queries, 1), [Piece(0.0, 1.0, 1.0)])
            )
        return state

    def play(self, ask: Ask, coins: Coins) -> float:
        low, high = 0.0, 1.0
        queries: tuple[float, ...] = ()
        state = None
        while len(queries) < self._rules.queries:
            state = self._state(queries, state)
            options = state.options(low, high)
            query = list(options)[coins.pick(list(options.values()))]
            above = ask(query)
            if low < query < high:
                low, high = (query, high) if above else (low, query)
            queries += (query,)
        return (low + high) / 2

    def posterior(self, queries: tuple[float, ...]) -> list[Piece]:
        state = self._state((), None)
        for asked in range(1, len(queries) + 1):
            state = self._state(queries[:asked], state)
        return state.possible
