"""A workload of questions as a Gymnasium environment."""

import os
from collections.abc import Sequence

import gymnasium as gym

from privgym.envs.budget.env import BudgetEnv
from privgym.envs.budget.workload_rules import OBSERVATION_SIZE
from privgym.envs.budget.workloads import read_workload
from privgym.mining.purchases import OFFER_COUNT
from privgym.mining.questions import QuestionSource

Range = float | Sequence[float] | None


class BudgetWorkload(BudgetEnv):
    """Spend privacy and rows on a list of questions, just as `privgym mine --questions` does.

    ## Description
    The questions are all public, each with a value and a tolerance, and are taken in order. For the current
    one, the agent makes a purchase or drops it. This is a seeded simulator, which protects nothing: give it
    only generated or public data.

    ## Actions
    Discrete(19). `action_masks()` offers a drop, and the purchases that both budgets allow. Any other action
    is a drop too. The sizes are 0.25, 1, 1.12, 1.35, 2 and 4.5 times what should just be enough.

    | action   | buys                                                              |
    |----------|-------------------------------------------------------------------|
    | 0        | nothing: it drops the question                                    |
    | 1 to 6   | a pass over the table, which takes the least privacy              |
    | 7 to 12  | a thrifty sample, with about twice the privacy                    |
    | 13 to 18 | a quick sample, with about four times the privacy and fewest rows |

    ## Observations
    Box(0, 1, (56,)), of public and released numbers only. "a : b" is a/(a + b). The worth is what the budgets
    should earn on the later questions, and an offer's surplus is its expected value less the worth that it
    uses up. Those are the figures by which the script `re-solving` chooses.

    | index    | `Field`         | value                                                                    |
    |----------|-----------------|--------------------------------------------------------------------------|
    | 0        | TABLE_ROWS      | log₁₀ of the table's rows, over 12                                       |
    | 1        | QUESTIONS_LEFT  | the later questions : 10                                                 |
    | 2, 3     | PRIVACY, ROWS   | what is left : what five passes would cost                               |
    | 4, 5     | *_PRICE         | the share of the worth that would go with half of that budget            |
    | 6        | VALUE           | the question's value : a fifth of the worth                              |
    | 7        | TOLERANCE       | its tolerance, as a share of its range : 0.02                            |
    | 8 to 10  | KIND            | mean, share or quantile, one-hot                                         |
    | 11 to 13 | HAS_*           | whether it has had one purchase, two, and a sample                       |
    | 14       | IS_FULL         | the chance that its column has few empty cells                           |
    | 15, 16   | FILL, *_DOUBT   | otherwise, the believed share of filled cells, and that belief's spread  |
    | 17       | SQUARE          | 4 times the cells' believed mean square around the centre                |
    | 18       | BEST_SURPLUS    | the best surplus, from minus the value to the value                      |
    | 19 to 36 | CHANCES         | for each offer, its forecast chance of answering the question at once    |
    | 37 to 55 | MERITS          | for each action, 1 if its surplus is the best, and less if it is lower   |

    ## Rewards
    A question's value, once its interval is within its tolerance. A question that three purchases leave
    unanswered is lost.

    ## End
    The episode terminates after the last question, and is never truncated.

    ## Reset options
    "scenario", a number in [0, 1), fixes the table, the questions, the budgets and every release.

    Args:
        public_table: "flights", or a file that `privgym mine` can read. By default it is generated.
        workload: a questions file, or a list of dictionaries. By default the questions are generated.
        privacy: the allowance, or the range that each episode draws it from. By default it is drawn as a
            share of what the questions would cost.
        rows: the same for the rows. By default there is no limit if `privacy` is given, and else it is drawn.
        questions: how many are generated, at most 10,000, or a range. By default, 20 to 100.
        table_rows: the rows of a generated table, or a range. By default, 10⁴ to 10⁹.
        demand: for generated questions, "steady", "shifting" between low and high values, or "mixed".
        confidence: that of each interval.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid, or a file cannot be read.
    """

    name = "workload"

    def __init__(
        self,
        public_table: str | os.PathLike[str] | None = None,
        workload: QuestionSource | None = None,
        privacy: Range = None,
        rows: Range = None,
        questions: Range = None,
        table_rows: Range = None,
        demand: str = "steady",
        confidence: float = 0.95,
        render_mode: str | None = None,
    ) -> None:
        self.market = read_workload(
            public_table, workload, privacy=privacy, rows=rows, questions=questions, table_rows=table_rows,
            demand=demand, confidence=confidence,
        )  # fmt: skip
        self.action_space = gym.spaces.Discrete(OFFER_COUNT + 1)
        super().__init__(OBSERVATION_SIZE, render_mode)
