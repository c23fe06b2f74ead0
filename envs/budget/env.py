"""Budget allocation as a Gymnasium environment."""

import os
from collections.abc import Sequence

import gymnasium as gym

from privgym.envs.budget.episodes import BudgetEpisodes
from privgym.envs.budget.markets import AnyMarket, batch_of
from privgym.envs.budget.rendering import Decisions
from privgym.envs.budget.rules import OBSERVATION_SIZE, OFFERS, Market
from privgym.envs.budget.sources import generated_pools, table_pools
from privgym.envs.single import ReplayedEnv


class BudgetEnv(ReplayedEnv[BudgetEpisodes]):
    """What the budget environments share. A subclass sets `market` and `action_space`."""

    market: AnyMarket

    def batch(self, count: int) -> BudgetEpisodes:
        return batch_of(self.market, count)

    def scene(self) -> Decisions:
        actions = iter(self.actions)
        return Decisions.played(self.market, self.episode.scenario, lambda _: next(actions, None))


class BudgetAllocation(BudgetEnv):
    """Share a privacy budget and a compute budget among questions that BPMiner answers.

    ## Description
    Questions arrive one by one, each with a value and a tolerance. For the current one, the agent buys a
    batch of sampled blocks or drops it. This is a seeded simulator, which protects nothing: give it only
    generated or public data. `privgym.envs.budget.rules` explains the simulation.

    ## Actions
    Discrete(10). `action_masks()` offers a drop, and the batches that both budgets allow. Any other action is
    a drop too.

    | action  | buys                                              |
    |---------|---------------------------------------------------|
    | 0       | nothing: it drops the question                    |
    | 1, 2, 3 | 300 blocks, at a release privacy of 0.1, 0.3, 0.9 |
    | 4, 5, 6 | 1,200 blocks, at the same three                   |
    | 7, 8, 9 | 4,800 blocks, at the same three                   |

    ## Observations
    Box(0, 1, (37,)), of public and released numbers only. What is left is a privacy p, c blocks and n
    questions. A batch's gain is its progress towards the tolerance, and the need is the gain still lacking.

    | index    | `Field`              | value                                                             |
    |----------|----------------------|-------------------------------------------------------------------|
    | 0        | PRIVACY              | p/(p + 0.1)                                                       |
    | 1        | COMPUTE              | c/(c + 30,000)                                                    |
    | 2        | PRIVACY_PER_QUESTION | p/(p + 0.005(n + 1))                                              |
    | 3        | COMPUTE_PER_QUESTION | c/(c + 1,200(n + 1))                                              |
    | 4        | QUESTIONS_LEFT       | n, as a share of all the questions                                |
    | 5        | IS_SHIFTING          | whether demand shifts in this episode                             |
    | 6        | RECENT_VALUE         | a moving average of the questions' values, over 9                 |
    | 7        | MEAN_VALUE           | their mean so far, over 9                                         |
    | 8 to 10  | VALUE                | the question's value, one-hot: 1, 3 or 9                          |
    | 11 to 13 | TOLERANCE            | its tolerance, one-hot: 0.015, 0.025 or 0.04                      |
    | 14       | HAS_ONE_BATCH        | whether a batch was bought for it                                 |
    | 15       | HAS_TWO_BATCHES      | whether two were                                                  |
    | 16       | NEED                 | the need, over twice that of a new question, up to 1              |
    | 17       | DEVIATION            | 3 times the believed standard deviation of its kind, up to 1      |
    | 18       | UNCERTAINTY          | the spread of that belief, as a share of the prior's              |
    | 19 to 27 | FINISH_SCORES        | for each batch, a score that is above 1/2 if it should finish     |
    | 28 to 36 | PROGRESS             | for each batch, its forecast gain over twice the need, in [0, 1]  |

    ## Rewards
    A question's value, once its 95% confidence interval is within its tolerance. A question that three
    batches leave unanswered is lost.

    ## End
    The episode terminates after the last question, and is never truncated.

    ## Reset options
    "scenario", a number in [0, 1), fixes the budgets, the questions and every release.

    Args:
        demand: "steady" keeps the chances of the values fixed. "shifting" moves once between mostly low and
            mostly high values. "mixed" draws one of the two for each episode.
        public_table: "flights", or a CSV or Parquet file, to take questions from. By default they are
            generated.
        questions: how many an episode has, at most 200.
        privacy: the privacy budget, or the range that each episode draws it from.
        compute: the same for the compute budget, in blocks of 10 rows.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid, or the table cannot be read or has no numbers that vary.
    """

    name = "budget"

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
