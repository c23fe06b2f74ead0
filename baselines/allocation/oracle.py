"""The hindsight oracle of budget allocation, which no allocator can beat in any scenario."""

from itertools import groupby

import numpy as np

from privgym.core.numbers import Floats
from privgym.envs.budget.questions import BATCH_BLOCKS
from privgym.envs.budget.rules import MOST_BATCHES, OFFERS, VALUES, Allocations, Market


def winning_paths(market: Market, scenario: float) -> tuple[Floats, Floats]:
    """The budgets, and the question, value, privacy and compute of each way to answer that none betters."""
    questions, paths = np.arange(market.questions), []
    batch = Allocations.of(market, np.full(market.questions, scenario), questions)
    start = batch.situation()
    budgets = np.array([start.privacy[0], start.compute[0]])
    for _ in range(MOST_BATCHES):
        parents, offers = np.divmod(np.arange(len(questions) * len(OFFERS)), len(OFFERS))
        batch, questions = batch.copies(parents), questions[parents]
        values = batch.step(offers + 1)
        now = batch.situation()
        spent = budgets[:, None] - [now.privacy, now.compute]
        paths += np.vstack([questions, spent, values]).T[values > 0].tolist()
        unsettled = np.flatnonzero((now.batches > 0) & ~batch.over)
        if not len(unsettled):
            break
        batch, questions = batch.copies(unsettled), questions[unsettled]
    kept: list[list[float]] = []
    for question, privacy, compute, value in sorted(paths):
        if not kept or kept[-1][0] != question or compute < kept[-1][3]:
            kept.append([question, value, privacy, compute])
    return budgets, np.array(kept).reshape(-1, 4)


def oracle_value(market: Market, scenario: float) -> float:
    """The most that can be earned by one who knows every question and every release.

    It is a knapsack with two resources, solved in whole numbers: `least` holds the least privacy that earns
    each total value with each amount of compute.
    """
    (privacy, compute), paths = winning_paths(market, scenario)
    paths[:, 3] /= BATCH_BLOCKS[0]
    room = int(min(compute / BATCH_BLOCKS[0], paths[:, 3].sum())) + 1
    least = np.zeros((1, room))
    for _, group in groupby(paths.astype(np.int64).tolist(), key=lambda path: path[0]):
        ways = [path for path in group if path[3] < room]
        before, least = least, np.vstack([least, np.full((int(max(VALUES)), room), np.inf)])
        for _, value, cost, blocks in ways:
            after = least[value : value + len(before), blocks:]
            np.minimum(after, before[:, : room - blocks] + cost, out=after)
        least = least[: np.flatnonzero(least[:, -1] <= privacy)[-1] + 1]
    return float(len(least) - 1)
