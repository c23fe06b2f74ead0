"""The hindsight oracle of a workload: the most that any allocator could earn in a scenario.

As in `oracle`, every path of purchases is tried on each question. What remains is a `knapsack`, whose values
and costs are here any numbers.
"""

import numpy as np

from privgym.baselines.allocation.knapsack import most_value
from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.envs.budget.episodes import Episodes, affords
from privgym.envs.budget.markets import started
from privgym.envs.budget.simulation import ask, simulated_release
from privgym.envs.budget.workloads import Workload
from privgym.mining.purchases import MOST_PURCHASES, OFFER_COUNT, is_answered, offered, settle

_PRIVACY, _ROWS = range(2)


@compiled
def _is_beaten(costs: Floats, count: int, privacy: float, rows: float) -> bool:
    """Whether one of the first `count` paths costs no more of either budget."""
    beaten = False
    for path in range(count):
        beaten |= costs[path, _PRIVACY] <= privacy and costs[path, _ROWS] <= rows
    return beaten


@compiled
def _try_paths(stack: Episodes, next_offers: Floats, workload: Workload, question: int, costs: Floats) -> int:
    """Search a question's paths depth first. Write the costs of some that answer it, and count them.

    Any path that answers it costs at least as much as one of those. `stack[0]` is the episode at its start.
    """
    start = stack[0]
    ask(start, workload, question)
    count = 0
    depth = 0
    next_offers[0] = 0
    while depth >= 0:
        offer = int(next_offers[depth])
        if offer == OFFER_COUNT:
            depth -= 1
            continue
        next_offers[depth] += 1
        stack[depth + 1] = stack[depth]
        episode = stack[depth + 1]
        purchase = offered(episode, offer)
        if not affords(episode, purchase.charge, purchase.rows):
            continue
        episode.privacy -= purchase.charge
        episode.compute -= purchase.rows
        privacy = start.privacy - episode.privacy
        rows = start.compute - episode.compute
        if _is_beaten(costs, count, privacy, rows):
            continue
        settle(episode, purchase, simulated_release(episode, workload, purchase))
        if is_answered(episode):
            costs[count, _PRIVACY] = privacy
            costs[count, _ROWS] = rows
            count += 1
        elif depth + 1 < MOST_PURCHASES:
            depth += 1
            next_offers[depth] = 0
    return count


def winning_paths(workload: Workload, scenario: float) -> tuple[Floats, Floats]:
    """The ways to answer each question, as `oracle.winning_paths` gives them, with rows for compute."""
    stack = started(workload, np.array([scenario])).episodes.repeat(MOST_PURCHASES + 1)
    costs = np.empty((OFFER_COUNT**MOST_PURCHASES, 2))
    paths: list[tuple[float, ...]] = []
    for question in range(stack["questions"][0]):
        count = _try_paths(stack, np.zeros(MOST_PURCHASES), workload, question, costs)
        fewest_rows = np.inf
        for privacy, rows in sorted(costs[:count].tolist()):  # More privacy must buy fewer rows.
            if rows < fewest_rows:
                fewest_rows = rows
                paths.append((question, stack["value"][0], privacy, rows))
    budgets = np.array([stack["privacy"][0], stack["compute"][0]], np.float64)
    return budgets, np.array(paths).reshape(-1, 4)


def workload_oracle_value(workload: Workload, scenario: float) -> float:
    """The most that can be earned in a scenario with hindsight, or an upper bound close to it."""
    return most_value(*winning_paths(workload, scenario))
