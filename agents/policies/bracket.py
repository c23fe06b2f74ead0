"""A policy as a strategy, in a game whose observation follows from the transcript and the bracket.

The exact adversary and the audit ask what a policy would do in states that no environment is in. Where the
rules give the observation from the transcript and the learner's bracket alone, `BracketAgent` builds the
observations itself, and puts a whole batch through the network. So its tree is walked in batches, and its
sampled mode has an exact posterior. Its methods take `transcripts`, shaped (rows, queries so far), and the
brackets' ends `low` and `high`, with a row each.
"""

from functools import partial
from typing import Any

import numpy as np

from privgym.agents.adversaries.posterior import Posterior
from privgym.agents.policies import networks
from privgym.agents.policies.policy import NEAR_TIE, Policy
from privgym.core.numbers import Floats, Masks, Observations
from privgym.envs import SearchEnv
from privgym.envs.search.rules import RealRules, Rules
from privgym.envs.single import BatchEnv
from privgym.search.coins import Coins
from privgym.search.leaves import Leaf, Point, TooLarge
from privgym.search.oracles import Ask
from privgym.search.strategy import Strategy
from privgym.search.windows import Piece

_BATCH_ROWS = 4096  # Observations in one pass through the network.
_BATCH_NODES = 2048  # The nodes of the tree in one batch of a walk.
_NODE_COST = 10  # The work of one node, in queries of a plain function.


def _points(rows: Floats) -> list[Point]:
    """Each row as a float, or in several dimensions as a tuple."""
    return list(map(tuple, rows.tolist())) if rows.ndim > 1 else rows.tolist()


def bracket_rules(env: BatchEnv[Any]) -> Rules | None:
    """The environment's rules, if they give its observation from the transcript and the bracket alone."""
    return (
        env.rules
        if isinstance(env, SearchEnv) and env.observes_bracket and env.has_valid_shortcuts()
        else None
    )


class BracketAgent(Strategy):
    """A policy that is run straight from the rules. Its estimate is the middle of its bracket.

    Args:
        policy: a readable network or, for the sampled mode on a grid, a function that returns probabilities.
        rules: what gives its observations and masks, and turns its actions into queries.
        sample: whether it plays the sampled mode, drawing from the strategy's coins, or the greedy one.
    """

    query_cost = 100

    def __init__(self, policy: Policy, rules: Rules, sample: bool = False) -> None:
        moves = rules.describe(None if policy.masked else "all")
        super().__init__(policy.name, rules.problem, f"{'sampled' if sample else 'greedy'}, {moves}")
        self.policy = policy
        self.rules = rules
        self.sample = sample
        self.planned_queries = rules.queries
        self._posterior = Posterior(self)

    def _observe(self, transcripts: Floats, low: Floats, high: Floats) -> tuple[Observations, Masks | None]:
        """The observations, and the masks if the policy gets any."""
        masks = self.rules.masks(transcripts) if self.policy.masked else None
        return self.rules.observe(transcripts, low, high), masks

    def _greedy(self, transcripts: Floats, low: Floats, high: Floats) -> Floats:
        """The next queries of the greedy mode: for each row, exactly the one that it would get on its own."""
        rules, policy, count = self.rules, self.policy, len(low)
        observations, masks = self._observe(transcripts, low, high)
        if count == 1:
            return rules.to_queries(policy.act(observations, masks)[0], 1)
        if not isinstance(rules, RealRules):
            return rules.to_queries(policy(observations, masks), count)
        actions = policy.call(policy.model.predict, observations, None, deterministic=True)[0].astype(float)
        queries = rules.to_queries(actions - NEAR_TIE / 10, count)
        for row in np.flatnonzero(queries != rules.to_queries(actions + NEAR_TIE / 10, count)):
            queries[row] = rules.to_queries(policy(observations[row], None), 1)[0]
        return queries

    def _draw(self, coins: Coins, transcript: Floats, low: Floats, high: Floats) -> Floats:
        """The next query of the sampled mode, for one row."""
        seen = self._observe(transcript, low, high)
        if not isinstance(self.rules, RealRules):
            return self.rules.to_queries(np.array([coins.pick(self.policy.probabilities(*seen)[0])]), 1)
        share = (coins.randrange(2**52) + 0.5) / 2**52
        read = partial(networks.real_quantiles, self.policy.model)
        return self.rules.to_queries(self.policy.call(read, *seen, share=share), 1)

    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> Floats:
        """The log of the chance that the sampled mode asks each query, or of its density if unrounded."""
        logs = np.empty(len(queries))
        for first in range(0, len(queries), _BATCH_ROWS):
            at = slice(first, first + _BATCH_ROWS)
            seen = self._observe(transcripts[at], low[at], high[at])
            if isinstance(self.rules, RealRules):
                read = partial(networks.log_real_mass, self.policy.model)
                logs[at] = self.policy.call(read, *seen, ranges=self.rules.action_range(queries[at]))
            else:
                actions = self.rules.to_actions(queries[at])
                logs[at] = self.policy.log_probabilities(*seen)[np.arange(len(actions)), actions]
        return logs

    def play(self, ask: Ask, coins: Coins) -> Point:
        choose = partial(self._draw, coins) if self.sample else self._greedy
        transcript = np.zeros((1, 0))
        low, high = self.rules.start(1)
        for _ in range(self.rules.queries):
            query = choose(transcript, low, high)
            axis = int(query[0]) if self.problem.dimensions > 1 else 0  # The rules code it as axis + query.
            response = ask(float(query[0]) - axis, axis)
            low, high = self.rules.narrow(low, high, query, np.array([response]))
            transcript = np.hstack([transcript, query[:, None]])
        return _points((low + high) / 2)[0]

    def leaves(self, effort: int) -> list[Leaf] | None:
        """Walk the greedy mode's tree depth first, with a batch of nodes in each pass through the network."""
        if self.sample:
            return None
        rules = self.rules
        leaves: list[Leaf] = []
        interned: dict[bytes, bytes] = {}  # Leaves with equal transcripts share one object, to save memory.
        stack: list[tuple[Floats, ...]] = [(np.zeros((1, 0)), *rules.start(1))]
        while stack:
            transcripts, low, high = stack.pop()
            if transcripts.shape[1] == rules.queries:
                if self.problem.dimensions > 1:  # A leaf's transcript has the axis before each query.
                    transcripts = np.stack(divmod(transcripts, 1), axis=-1).reshape(len(low), -1)
                packed = map(np.ndarray.tobytes, transcripts)
                estimates = _points((low + high) / 2)
                for row, start, end, estimate in zip(
                    packed, _points(low), _points(high), estimates, strict=True
                ):
                    leaves.append(Leaf(interned.setdefault(row, row), start, end, 1.0, estimate))
                continue
            effort -= _NODE_COST * len(low)
            if effort < 0:
                raise TooLarge
            queries = self._greedy(transcripts, low, high)
            parents, low, high = rules.fork(low, high, queries)
            transcripts = np.hstack([transcripts, queries[:, None]])[parents]
            for first in range(0, len(parents), _BATCH_NODES):
                batch = slice(first, first + _BATCH_NODES)
                stack.append((transcripts[batch], low[batch], high[batch]))
        return leaves

    def posterior(self, queries: tuple[float, ...]) -> list[Piece] | None:
        if not self.sample or self.problem.dimensions > 1:
            return None
        edges, density = (row[0].tolist() for row in self._posterior(np.array([queries])))
        pieces = map(Piece, edges[:-1], edges[1:], density)
        return [piece for piece in pieces if piece.density]
