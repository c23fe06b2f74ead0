"""Private search with noisy responses, as a Gymnasium environment."""

import math
from pathlib import Path
from typing import Any

import gymnasium as gym

from privgym.baselines.search.adversaries import STRONGEST
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number
from privgym.envs.audited import Policy
from privgym.envs.noisy.episodes import NoisyEpisodes, NoisyRules
from privgym.envs.noisy.public_view import MOVES, PUBLIC_SIZE, PublicNoisyEpisodes
from privgym.envs.noisy.strategy import NoisyAgent
from privgym.envs.search.env import SearchEnv, default_queries
from privgym.envs.search.episodes import Episodes
from privgym.envs.single import MaskedEnv
from privgym.search.problem import Problem

_PENALTIES = {"own": 1.0, "public": 0.25}


class NoisySearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search on a grid of N = ⌈1/ε⌉ cells, where each response is wrong with probability `noise`.

    ## Description
    The estimate is the middle of the likeliest cell. With `view="own"` the agent sees its own posterior, and
    plays against an adversary. With `view="public"` it sees only the posterior from the responses that it
    gave away, which bounds the leak of any policy, so there is no adversary.

    ## Actions
    Own view: Discrete(N), where action a asks a/N. Public view: Discrete(5), the moves that `moves` names.

    ## Observations
    Own view: the posterior mass of each cell, how often each point was asked, and the share of the queries
    spent. Public view: 10 numbers, which docs/noisy.md lists.

    ## Rewards
    The return is the chance that the estimate is right, minus `penalty` times the adversary's success, or in
    the public view times the amount by which L times the bound on the leak passes 0.97.

    ## End
    The episode terminates after `queries` steps, and is never truncated.

    ## Arguments
    SearchEnv's, with a default `penalty` of 1, or 0.25 in the public view, and `noise`, `accuracy` and
    `view`. By default `queries` is as many as two-phase needs with majority votes. `options={"noise": x}`,
    with x in [0, 1), fixes the errors.
    """

    name = "noisy"
    training = Path(__file__).with_name("noisy.toml")
    observes_bracket = False
    moves = MOVES

    def __init__(
        self,
        epsilon: Number = "1/64",
        delta: Number = "1/16",
        level: int = 4,
        noise: Number = 0.1,
        accuracy: Number | None = None,
        queries: int | None = None,
        view: str = "own",
        adversary: object = STRONGEST,
        penalty: float | None = None,
        shaped: bool = True,
        watched: Number = 1,
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level, noise, watched, accuracy=accuracy)
        if view not in _PENALTIES:
            raise PrivgymError(f"unknown view {view!r}: choose own or public")
        if problem.watched < 1 or (view == "public" and adversary != STRONGEST):
            raise PrivgymError("the noisy environment is fully watched, and its public view has no adversary")
        self.view = view
        self.actions_are_queries = view == "own"
        observation_size = 2 * math.ceil(1 / problem.epsilon) + 1 if view == "own" else PUBLIC_SIZE
        rules = NoisyRules(problem, default_queries(problem, queries), observation_size)
        self.action_space = gym.spaces.Discrete(rules.cells if view == "own" else len(MOVES))
        super().__init__(
            rules, adversary, _PENALTIES[view] if penalty is None else penalty, shaped, render_mode
        )

    def batch(self, count: int) -> Episodes:
        return (NoisyEpisodes if self.view == "own" else PublicNoisyEpisodes)(self.game, count)

    @classmethod
    def plan_training(
        cls, arguments: dict[str, Any], adversary: str | None
    ) -> tuple[dict[str, Any], str | None]:
        """The public view needs no adversary, and a scripted one means the learner's own view."""
        if adversary in ("exact", "learned-policy", "learned-sequence"):
            raise PrivgymError("the noisy environment takes only a scripted adversary")
        return {"view": "own" if adversary else "public"} | arguments, adversary

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"noise": str(self.problem.noise)}

    def as_strategy(self, name: str, policy: Policy) -> NoisyAgent | None:
        return NoisyAgent(name, self.problem, self.queries, policy) if self.view == "public" else None
