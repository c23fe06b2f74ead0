"""A knapsack with two resources, in which at most one path may be taken for each question.

Its linear relaxation gives a price for each resource, and a ceiling on the value. At those prices, each
choice for a question falls short of the best one by some regret, and any solution earns

    ceiling − its regrets − the price of what it leaves unspent.

So only choices whose regrets add up to little can do well. The search tries all of them up to a limit, which
it doubles until it finds a solution within that limit, and that one is the best. If it runs out of steps
first, the ceiling less the last limit that it exhausted is still an upper bound.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.numbers import Floats

_MOST_STEPS = 3_000_000
_FIRST_LIMIT = 2e-4  # As a share of the ceiling.
_REGRET, _FIRST_COST, _SECOND_COST = range(3)


@compiled
def _least_loss(
    choices: Floats,
    starts: NDArray[np.intp],
    prices: Floats,
    limit: float,
    taken: NDArray[np.intp],
    sums: Floats,
) -> float:
    """The least loss below the ceiling, depth first. It is `limit` if there is no less, or −1 if cut short.

    The choices of question q run from `starts[q]`, by rising regret. Their costs are shares of the budgets.
    """
    last = len(starts) - 2
    depth = 0
    taken[0] = starts[0] - 1
    for _ in range(_MOST_STEPS):
        taken[depth] += 1
        choice = taken[depth]
        if choice == starts[depth + 1] or sums[depth, _REGRET] + choices[choice, _REGRET] >= limit:
            if not depth:
                return limit
            depth -= 1
            continue
        for entry in range(3):
            sums[depth + 1, entry] = sums[depth, entry] + choices[choice, entry]
        regret, first, second = sums[depth + 1]
        if max(first, second) > 1 + 1e-12:
            continue
        if depth == last:
            limit = min(limit, max(regret + prices[0] * (1 - first) + prices[1] * (1 - second), 0.0))
        else:
            depth += 1
            taken[depth] = starts[depth] - 1
    return -1.0


def most_value(budgets: Floats, paths: Floats) -> float:
    """The most value within both budgets, or an upper bound close to it.

    Args:
        budgets: the two of them.
        paths: a row for each, with its question, its value and its two costs.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    paths = paths[paths[:, 1] > 0]
    if not len(paths):
        return 0.0
    _, questions = np.unique(paths[:, 0], return_inverse=True)
    count = questions.max() + 1
    values = paths[:, 1]
    costs = paths[:, 2:] / budgets
    one_each = sparse.coo_array((np.ones(len(paths)), (questions, np.arange(len(paths)))))
    limits: Any = sparse.vstack([sparse.coo_array(costs.T), one_each])
    relaxed = linprog(-values / values.max(), limits, np.ones(count + 2))
    prices = np.maximum(-relaxed.ineqlin.marginals[:2], 0) * values.max()

    # Each question may also be dropped, for no cost and no surplus.
    questions = np.concatenate([questions, np.arange(count)])
    surpluses = np.concatenate([values - costs @ prices, np.zeros(count)])
    costs = np.vstack([costs, np.zeros((count, 2))])
    best = np.zeros(count)
    np.maximum.at(best, questions, surpluses)
    ceiling = float(prices.sum() + best.sum())
    regrets = best[questions] - surpluses

    # The questions whose best choice is clearest come first, so that the search branches late.
    by_question = np.lexsort((regrets, questions))
    runners_up = regrets[by_question][questions[by_question].searchsorted(np.arange(count)) + 1]
    places = (-runners_up).argsort().argsort()[questions]
    order = np.lexsort((regrets, places))
    choices = np.column_stack([regrets, costs])[order]
    starts = places[order].searchsorted(np.arange(count + 1))
    exhausted = 0.0
    for doublings in range(2 - math.floor(math.log2(_FIRST_LIMIT))):
        limit = _FIRST_LIMIT * 2**doublings * ceiling
        loss = _least_loss(choices, starts, prices, limit, np.zeros(count, np.intp), np.zeros((count + 1, 3)))
        if loss < limit:
            return ceiling - max(loss, exhausted)
        exhausted = limit
    return ceiling
