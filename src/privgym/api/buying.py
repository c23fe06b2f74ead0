"""Letting an allocator decide what to buy for each of many questions.

The allocator plays one episode of `BudgetWorkload-v0`, into which real releases go in place of simulated
ones:

    allocator --offer--> purchase --> rows and noise --release--> episode --interval--> ledger
        ^                                                            |
        +-------------- public and released numbers -----------------+
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from privgym.baselines.allocation.allocators import ALLOCATORS, Allocator, check_is_known
from privgym.core.errors import explaining
from privgym.core.numbers import Actions
from privgym.core.tables.columns import Column
from privgym.envs.batch import read_choices
from privgym.envs.budget.episodes import BudgetEpisodes
from privgym.envs.budget.workload_rules import Field, Workloads
from privgym.envs.budget.workloads import Workload
from privgym.mining.answers import Answer
from privgym.mining.intervals import UNIT
from privgym.mining.mechanisms import Curator
from privgym.mining.purchases import METHODS, OFFER_COUNT, Release
from privgym.mining.questions import Question
from privgym.mining.releases import release_for

DEFAULT_ALLOCATOR = "re-solving"


def find_allocator(source: Any) -> tuple[Allocator, str]:
    """What `mine_questions` takes as `allocator`, as a function of a batch of episodes, and its name.

    Raises:
        PrivgymError: if it is unknown, or is no agent for a workload.
    """

    if isinstance(source, str) and source == "auto":
        return _auto(), source
    if isinstance(source, str) and source in ALLOCATORS:
        return ALLOCATORS[source].allocator(ALLOCATORS[source].for_workloads), source
    check_is_known(source)

    from privgym.agents.policies.allocators import workload_allocator
    from privgym.agents.policies.player import name_of
    from privgym.agents.training.loading import load_budget_policy

    if isinstance(source, str | os.PathLike):
        return workload_allocator(load_budget_policy(os.fspath(source), "workload")), str(source)
    return workload_allocator(source), name_of(source)


def _auto() -> Allocator:
    """The shipped agent, which earns most, while privacy is scarce. Else `re-solving`, which spends least."""
    script, _ = find_allocator("re-solving")
    load_agent = cache(lambda: find_allocator("pretrained")[0])  # It imports torch, which takes seconds.

    def choose(episodes: BudgetEpisodes) -> Actions:
        is_scarce = episodes.observe()[:, Field.PRIVACY_PRICE] > 0
        if not is_scarce.any():
            return script(episodes)
        return np.where(is_scarce, load_agent()(episodes), script(episodes))

    return choose


def buy_answers(
    asked: list[Question],
    columns: list[Column],
    choose: Allocator,
    curator: Curator,
    most_rows: int,
    confidence: float,
    pay: Callable[[Question, int, Answer], bool],
) -> dict[str, Answer]:
    """Let an allocator spend the curator's allowance. Returns, by name, the answers that it bought.

    `pay` takes a purchase's question, its charge and the answer so far. If it refuses, because another
    process has spent the budget, that answer is never shown and the run ends.
    """
    if not asked or curator.left <= 0 or most_rows <= 0:
        return {}
    table_rows = min(column.least_rows for column in columns)
    # A pass needs the exact number, and so does a count.
    if most_rows >= table_rows or any(each.selection.is_count for each in asked):
        table_rows = len(columns[0])
    episode = Workloads(
        Workload.of(asked, table_rows=table_rows, privacy=1, rows=most_rows, confidence=confidence), 1
    )
    episode.start(np.zeros(1))
    now = episode.episodes[0]
    now.privacy = now.first_privacy = curator.left  # In whole units, which a float may not hold.
    answers: dict[str, Answer] = {}
    while not episode.over[0]:
        action = read_choices(np.asarray(choose(episode)), 1, OFFER_COUNT + 1)
        if not (action[0] and episode.masks()[0, action[0]]):
            episode.advance(np.zeros(1, np.int64), np.zeros((1, len(Release._fields))))
            continue
        question = asked[now.question]
        purchase = episode.purchase(action[0] - 1)
        column = columns[now.question]
        with explaining(f"{question.place}: "):
            release = release_for(column, question.statistic, now, purchase, curator)
        answered_before = now.answered
        episode.advance(action, np.array([release]))
        so_far = answers.get(question.name, Answer(question.name, question.value))
        if now.latest_high - now.latest_low < 1:
            scaled = (now.latest_estimate, now.latest_low, now.latest_high)
            estimate, low, high = map(question.statistic.on_table(column).unscaled, scaled)
            so_far = replace(so_far, estimate=estimate, low=low, high=high)
        answer = replace(
            so_far,
            met=bool(now.answered > answered_before),
            privacy_spent=round(so_far.privacy_spent + purchase.charge * UNIT, 9),
            rows_read=so_far.rows_read + purchase.rows,
            bought=(*so_far.bought, METHODS[purchase.method]),
        )
        if not pay(question, purchase.charge, answer):
            break
        answers[question.name] = answer
    return answers
