"""The hindsight oracle of budget allocation: the most that any allocator could earn in a scenario.

A scenario fixes every question and every release. What a sequence of purchases does for one question does not
depend on what was bought for the others. So the oracle first tries every such sequence, a path, on each
question, and keeps those that answer it.

What remains is a knapsack with two resources: take at most one path for each question, within both budgets.
Values and compute are small whole numbers, so a dynamic program over the questions solves it exactly. Its
table holds the least privacy that earns each total value with each amount of compute.
"""

from itertools import groupby

import numpy as np

from privgym.core.numbers import Floats
from privgym.envs.budget.rules import OFFERS, PRIVACY, VALUES, Allocations, Market
from privgym.envs.budget.sources import BATCH_BLOCKS
from privgym.mining.purchases import MOST_PURCHASES

_QUESTION, _VALUE, _PRIVACY, _COMPUTE = range(4)  # The columns of a path.


def winning_paths(market: Market, scenario: float) -> tuple[Floats, Floats]:
    """The ways to answer each question of a scenario, without those that another beats on both costs.

    Returns:
        The two budgets, and a row for each path: its question, value, privacy and compute. The rows are in
        the order of the questions. Privacy is in units, and compute in blocks.
    """
    questions = np.arange(market.questions)
    episodes = Allocations.of(market, np.full(market.questions, scenario), questions)
    start = episodes.episodes[0]
    budgets = np.array([start.privacy, start.compute], np.float64)
    values = episodes.episodes["value"].copy()
    cheapest = market.costs[PRIVACY].min()
    # The least privacy that answers each question, by the most compute that it may take, in smallest batches.
    least = np.full((market.questions, MOST_PURCHASES * BATCH_BLOCKS[-1] // BATCH_BLOCKS[0] + 2), np.inf)
    for _ in range(MOST_PURCHASES):
        # Continue each path whose question is still open with every offer.
        parents, offers = np.divmod(np.arange(len(questions) * len(OFFERS)), len(OFFERS))
        episodes = episodes.copies(parents)
        questions = questions[parents]
        won = episodes.step(offers + 1) > 0
        now = episodes.episodes
        privacy = budgets[PRIVACY] - now["privacy"]
        compute = (start.compute - now["compute"]) // BATCH_BLOCKS[0]
        np.minimum.at(least, (questions[won], compute[won]), privacy[won])
        least = np.minimum.accumulate(least, axis=1)
        may_be_best = privacy + cheapest < least[questions, compute + 1]
        still_open = np.flatnonzero((now["batches"] > 0) & ~episodes.over & may_be_best)
        if not len(still_open):
            break
        episodes = episodes.copies(still_open)
        questions = questions[still_open]
    questions, compute = np.nonzero(least[:, 1:] < least[:, :-1])
    compute += 1
    return budgets, np.column_stack(
        [questions, values[questions], least[questions, compute], compute * BATCH_BLOCKS[0]]
    )


def oracle_value(market: Market, scenario: float) -> float:
    """The most that can be earned in a scenario by an allocator that knows every question and release."""
    (privacy_budget, compute_budget), paths = winning_paths(market, scenario)
    paths[:, _COMPUTE] /= BATCH_BLOCKS[0]  # Every batch is a multiple of the smallest.
    columns = int(min(compute_budget / BATCH_BLOCKS[0], paths[:, _COMPUTE].sum())) + 1
    least_privacy = np.zeros((1, columns))  # By the total value, then by the most compute that it may take.
    for _, question_paths in groupby(paths.astype(np.int64).tolist(), key=lambda path: path[_QUESTION]):
        before = least_privacy
        least_privacy = np.vstack([before, np.full((int(max(VALUES)), columns), np.inf)])
        for _, value, privacy, compute in question_paths:
            if compute < columns:
                after = least_privacy[value : value + len(before), compute:]
                np.minimum(after, before[:, : columns - compute] + privacy, out=after)
        best_value = np.flatnonzero(least_privacy[:, -1] <= privacy_budget)[-1]
        least_privacy = least_privacy[: best_value + 1]
    return float(len(least_privacy) - 1)
