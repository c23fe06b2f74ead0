"""Budget allocation as a Gymnasium environment."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym

from privgym.envs.budget.questions import generated_pools, table_pools
from privgym.envs.budget.rendering import Decisions
from privgym.envs.budget.rules import OBSERVATION_SIZE, OFFERS, Allocations, Market
from privgym.envs.single import ReplayedEnv


class BudgetAllocation(ReplayedEnv[Allocations]):
    """Share a privacy budget and a compute budget among questions that BPMiner answers.

    ## Description
    Questions arrive one by one, each with a value and a tolerance. This is a seeded simulator, which protects
    nothing: give it only generated or public data.

    ## Actions
    Discrete(10): 0 drops the question, and the others buy a batch of 300, 1,200 or 4,800 blocks, each at a
    privacy of 0.1, 0.3 or 0.9. `action_masks()` offers those that both budgets allow. Any other is a drop.

    ## Observations
    Public and released numbers only: the budgets, the question, the demand so far, and a forecast for each
    batch. docs/budget.md lists them.

    ## Rewards
    A question's value, once its interval is within its tolerance. It is lost after three batches.

    ## End
    The episode terminates after the last question, and is never truncated.

    ## Arguments
    `demand`: "steady", "shifting", or "mixed" for either at random. `public_table`: "flights", or a CSV or
    Parquet file, in place of generated questions. `questions`: how many. `privacy`, `compute`: each budget,
    or the range that it is drawn from. `reset(options={"scenario": x})`, with x in [0, 1), fixes the episode.
    """

    name = "budget"
    training = Path(__file__).with_name("budget.toml")
    judge = "privgym.benchmarking.judges:AllocationJudge"
    group = "allocation"

    def __init__(
        self,
        demand: str = "steady",
        public_table: str | os.PathLike[str] | None = None,
        questions: int = 60,
        privacy: float | Sequence[float] = (0.1, 0.5),
        compute: float | Sequence[float] = (20_000, 120_000),
        render_mode: str | None = None,
    ) -> None:
        pools = generated_pools() if public_table is None else table_pools(public_table)
        self.market = Market.of(pools, demand, questions, privacy, compute)
        self.action_space = gym.spaces.Discrete(len(OFFERS) + 1)
        super().__init__(OBSERVATION_SIZE, render_mode)

    def batch(self, count: int) -> Allocations:
        return Allocations(self.market, count)

    @classmethod
    def plan_training(
        cls, arguments: dict[str, Any], adversary: str | None
    ) -> tuple[dict[str, Any], str | None]:
        """An agent trains on mixed demand unless it is told otherwise."""
        return ({} if cls.has_own_arguments() else {"demand": "mixed"}) | arguments, adversary

    def scene(self) -> Decisions:
        actions = iter(self.actions)
        return Decisions.played(self.market, self.episode.scenario, lambda _: next(actions, None))
