"""A policy for the public environment as a strategy that the audit can certify.

The certificate asks a strategy what it would do next with some pieces, for every target in them. To answer,
the pieces are loaded into an episode, and the policy moves until it cuts or the episode ends. Where a move
reveals, the environment would follow the target's group. Here both groups are followed, and each becomes a
branch.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import cast

import numpy as np

from privgym.auditing.certificate import Certificate, certify
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.core.errors import StrategyError
from privgym.envs.audited import Policy
from privgym.envs.batch import read_choices
from privgym.envs.public import rules as kernels
from privgym.envs.public.episodes import PublicEpisodes, setting_for
from privgym.envs.public.rules import MOVES
from privgym.search.coins import Coins
from privgym.search.oracles import Ask
from privgym.search.problem import Problem
from privgym.search.public_strategy import Branch, Pieces, PublicStrategy

_MOST_STATES = 3000  # More public states than a good policy reaches. The certificate gives up there.


class PublicAgent(PublicStrategy):
    """A policy for the public game, as a strategy.

    Its memory is the queries left, and the `sides` of the reveal that its last move has yet to make.

    Args:
        name: its name in results.
        problem: the problem that it plays.
        queries: the most that it may ask.
        policy: takes one observation and its mask, and returns a move. It must be deterministic.

    Raises:
        PrivgymError: if the public environment does not serve this problem, or so many queries.
    """

    query_cost = 40

    def __init__(self, name: str, problem: Problem, queries: int, policy: Policy) -> None:
        super().__init__(name, problem, "greedy, public moves")
        setting = setting_for(problem, queries)
        self.units = setting.units
        self.first_memory = (queries, 0)
        self.planned_queries = queries
        self._policy = policy
        self._settings = np.array([setting])
        self._random = np.random.default_rng(0)  # It draws targets that are never used.
        self._scratch = self._new_episode()

    def _new_episode(self) -> PublicEpisodes:
        episode = PublicEpisodes(self._settings, 0, 1)
        episode.restart(episode.over, self._random)
        return episode

    def play(self, ask: Ask, coins: Coins) -> float:
        """Play an episode, in which the policy sees what the environment would show it, and nothing more."""
        episode = self._new_episode()
        episode.oracle = ask
        while not episode.over[0]:
            episode.step(np.asarray(self._policy(episode.observe()[0], episode.masks()[0])))
        return episode.estimate()

    def certify(self) -> Certificate | None:
        """Its certificate, or None if it has too many states."""
        certificate = certify(self, _MOST_STATES)
        if certificate and certificate.passed:
            certificate.check_floats(self.problem)
        return certificate

    def transfer(self, problem: Problem) -> "PublicAgent":
        agent = fewest_queries(self._policy, problem, self.name)
        agent.user_code = self.user_code
        return agent

    def branches(self, pieces: Pieces, memory: Hashable) -> Sequence[Branch]:
        queries_left, sides = cast(tuple[int, int], memory)
        return list(self._reveal(pieces, tuple(range(len(pieces))), queries_left, sides))

    def _reveal(
        self, pieces: Pieces, group: tuple[int, ...], queries_left: int, sides: int
    ) -> Iterator[Branch]:
        """The branches of both sides of a reveal. `group` has the indices of the pieces that it is among."""
        for side in (0, 1):
            if kept := tuple(index for at, index in enumerate(group) if sides >> at & 1 == side):
                yield from self._act(pieces, kept, queries_left)

    def _act(self, pieces: Pieces, group: tuple[int, ...], queries_left: int) -> Iterator[Branch]:
        """The branches that the policy makes when only the pieces in `group` are left."""
        episode = self._scratch
        state = episode.states[0]
        kernels.load(episode.states, np.array([pieces[index] for index in group]), queries_left)
        sides = 0
        has_cut = False
        while not (sides or has_cut):  # A move that is not on offer does neither, and only costs a query.
            if kernels.is_over(state):
                yield Branch(group)
                return
            action = np.asarray(self._policy(episode.observe()[0], episode.masks()[0]))
            kernels.cut_all(episode.states, read_choices(action, 1, len(MOVES)), episode.over)
            queries_left = int(state["queries_left"])
            sides = int(state["sides"])
            has_cut = state["count"] > len(group)
        if has_cut:
            points = [low for low, _ in episode.pieces()]
            ends = [(index, *pieces[index]) for index in group]
            cuts = tuple(
                (index, point - low) for index, low, high in ends for point in points if low < point < high
            )
            yield Branch(group, cuts, memory=(queries_left, sides))
        else:
            yield from self._reveal(pieces, group, queries_left, sides)


def fewest_queries(policy: Policy, problem: Problem, name: str) -> PublicAgent:
    """A policy as a strategy, with the smallest budget of queries that the certificate passes.

    Every budget is tried from two-phase's down to L + 2 fewer, or to the lower bound if that is higher.

    Args:
        policy: a deterministic policy for the public environment.
        problem: the problem to play.
        name: the strategy's name.

    Raises:
        StrategyError: if none of those budgets passes.
        PrivgymError: if the public environment does not serve the problem.
    """
    published = two_phase_queries(problem.basic)
    least = max(published - problem.level - 2, least_queries(problem))
    for queries in range(min(least, published), published + 1):
        agent = PublicAgent(name, problem, queries, policy)
        if (certificate := agent.certify()) and certificate.passed:
            agent.planned_queries = certificate.queries
            return agent
    raise StrategyError(
        f"{name} fails the audit on {problem} with two-phase's {published} queries or fewer: use the "
        "strategy 'planned', or train an agent with `privgym train --env public`"
    )
