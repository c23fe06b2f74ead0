"""Private search on public state, as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number
from privgym.envs.audited import AuditedEnv, Policy
from privgym.envs.public.episodes import PublicEpisodes, setting
from privgym.envs.public.rules import MOVES, OBSERVATION_SIZE
from privgym.envs.public.strategy import PublicAgent
from privgym.envs.search.env import default_queries
from privgym.envs.search.episodes import read_penalty
from privgym.envs.search.rendering import Scene
from privgym.envs.single import GENERAL, ReplayedEnv
from privgym.search.adversary import Guess
from privgym.search.problem import Problem
from privgym.search.windows import Piece, best_guess


class PublicSearch(AuditedEnv[PublicEpisodes], ReplayedEnv[PublicEpisodes]):
    """Private search in which the agent sees only what the adversary sees.

    ## Description
    The state is the pieces of [0, 1) that the adversary has not ruled out. A move cuts pieces, reveals on
    which side of a split the target lies, or both. So the heaviest δ-window of the pieces that are left
    bounds the leak of any policy, and no adversary is needed.

    ## Actions
    Discrete(9), the moves that `moves` names and docs/public.md describes. `action_masks()` offers those that
    fit. Any other asks nothing and costs one query of the budget.

    ## Observations
    22 numbers, relative to δ, L and the queries left. They hold no position.

    ## Rewards
    The return is 1 if every piece is finished and the leak is at most 1/L. Otherwise it is minus the halvings
    that a piece still needs on average, minus `penalty` times log(L·leak) if that is positive.

    ## End
    The episode terminates when every piece is at most ε wide or the queries are spent. It is never truncated.

    ## Arguments
    `epsilon`, `delta`, `level`: the problem. `queries`: by default, as many as two-phase needs. `penalty`:
    see Rewards. `watched`: it changes the audit, and not the game. `problems`: a list of dictionaries of the
    first four, from which each episode draws one. `reset(options={"target": x})` fixes the target, and
    `options={"oracle": f}` takes the responses from f.
    """

    name = "public"
    training = Path(__file__).with_name("public.toml")
    moves = MOVES

    def __init__(
        self,
        epsilon: Number = "1/64",
        delta: Number = "1/16",
        level: int = 4,
        queries: int | None = None,
        penalty: float = 2.0,
        watched: Number = 1,
        problems: Sequence[Mapping[str, Any]] | None = None,
        render_mode: str | None = None,
    ) -> None:
        own: dict[str, Any] = {"epsilon": epsilon, "delta": delta, "level": level, "queries": queries}
        chosen = [own] if problems is None else problems
        if not chosen or not all(isinstance(each, Mapping) and each.keys() <= own.keys() for each in chosen):
            raise PrivgymError(f"problems must be a list of dictionaries with keys among {', '.join(own)}")
        rows = [own | dict(each) for each in chosen]
        self.problems = [Problem(row["epsilon"], row["delta"], row["level"], watched=watched) for row in rows]
        self.budgets = [
            default_queries(each, row["queries"]) for each, row in zip(self.problems, rows, strict=True)
        ]
        self._settings = np.array([setting(*each) for each in zip(self.problems, self.budgets, strict=True)])
        self.problem = self.problems[0]
        self.queries = self.budgets[0]
        self.penalty = read_penalty(penalty)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        super().__init__(OBSERVATION_SIZE, render_mode)

    def batch(self, count: int) -> PublicEpisodes:
        return PublicEpisodes(self._settings, self.penalty, count)

    @classmethod
    def training_variant(cls, arguments: dict[str, Any], adversary: str | None) -> str:
        return "one problem" if "epsilon" in arguments or cls.has_own_arguments() else GENERAL

    def check_auditable(self) -> None:
        if len(self.problems) > 1:
            raise PrivgymError("on the public environment, a strategy is the greedy mode on one problem")

    def as_strategy(self, name: str, policy: Policy) -> PublicAgent:
        return PublicAgent(name, self.problem, self.queries, policy)

    def describe(self, mask: str | None) -> str:
        return "public moves"

    def scene(self) -> Scene:
        target, choice = self.episode.latest_secrets[:, 0].tolist()
        index, state = int(choice * len(self.problems)), self.episode.states[0]
        problem, units, queries = self.problems[index], int(state["units"]), []
        point = int(state["target"]) / units
        replay = self.batch(1)
        replay.restart(replay.over, np.random.default_rng(0), {"problem": choice})

        def ask(query: float) -> bool:
            queries.append(query)
            return point >= query

        replay.oracle = ask
        for action in self.actions:
            replay.step(action)
        pieces = [Piece(low / units, high / units, 1.0) for low, high in replay.pieces()]
        return Scene(
            problem=problem,
            length=self.budgets[index],
            queries=tuple(queries),
            responses=tuple(point >= query for query in queries),
            target=None if self.episode.oracle else target,
            adversary="exact",
            guess=Guess.from_start(best_guess(pieces, problem.window).window_start, problem),
        )
