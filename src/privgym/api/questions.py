"""Answering many questions on one table, with an allocator that decides what to buy.

The allocator plays one episode of `BudgetWorkload-v0`, into which real releases go in place of simulated
ones:

    allocator --offer--> purchase --> rows and noise --release--> episode --interval--> ledger
        ^                                                            |
        +-------------- public and released numbers -----------------+

A purchase's charge and the interval that it gave are stored in one transaction, before anyone sees either.
"""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.files import digest
from privgym.core.numbers import Actions, read_whole
from privgym.core.tables.columns import Column
from privgym.core.tables.dialect import Dialect
from privgym.envs.batch import read_choices
from privgym.envs.budget.episodes import BudgetEpisodes
from privgym.envs.budget.workload_rules import Field, Workloads
from privgym.envs.budget.workloads import MOST_ROWS, Workload
from privgym.mining.api import allowance_of
from privgym.mining.estimates import check_confidence
from privgym.mining.intervals import UNIT, read_privacy
from privgym.mining.ledger import DEFAULT_ACCOUNT, Account, StoredAnswer
from privgym.mining.mechanisms import Curator, LedgerCurator, SimulatedCurator
from privgym.mining.purchases import METHODS, OFFER_COUNT, Release
from privgym.mining.questions import Question, QuestionSource, columns_for, naming, read_questions
from privgym.mining.releases import release_for

if TYPE_CHECKING:
    from privgym.baselines.allocation.allocators import Allocator

DEFAULT_ALLOCATOR = "auto"


@dataclass(frozen=True)
class Answer:
    """What became of one question. Its interval is None if nothing was learned beyond its bounds."""

    name: str
    value: float
    estimate: float | None = None
    """The interval's middle."""
    low: float | None = None
    high: float | None = None
    met: bool = False
    """Whether the interval is within the tolerance, which earns the value."""
    privacy_spent: float = 0.0
    rows_read: int = 0
    bought: tuple[str, ...] = ()
    """The method of each purchase."""
    recovered: bool = False
    """Whether an interrupted run had paid for it, so that this one did not."""

    @classmethod
    def of(cls, stored: StoredAnswer) -> "Answer":
        """The answer that a ledger holds."""
        fields = json.loads(stored.content)
        return cls(**fields | {"bought": tuple(fields["bought"])})


@dataclass(frozen=True)
class Answers:
    """An answer for each question, in their order, and what this run spent."""

    answers: tuple[Answer, ...]
    value: float
    """The total value of those that were met."""
    privacy_spent: float
    rows_read: int
    confidence: float
    """That of each interval by itself."""
    allocator: str
    privacy_left: float | None = None
    """What the ledger's account has left, or None in a simulation."""

    def to_json(self) -> dict[str, Any]:
        """What `privgym mine --questions --json` prints."""
        return asdict(self)


def mine_questions(
    table: Any,
    questions: QuestionSource,
    *,
    allocator: Any = DEFAULT_ALLOCATOR,
    rows: int | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: Dialect | None = None,
    table_name: str | None = None,
) -> Answers:
    """Answer as much value as one allowance buys, with differential privacy.

    If an earlier run on the same unchanged file was interrupted, the answers that it met are returned again,
    and what they cost counts against the allowance and the rows.

    Args:
        table: a file that `privgym.mine` takes, a pandas DataFrame, or a dictionary of columns.
        questions: a questions file, or a list with a dictionary of its fields for each question.
        allocator: "auto", a script's name, "pretrained", a run folder, or a Stable-Baselines3 model or a
            function of
            a
            batch of observations, for `BudgetWorkload-v0`.
        rows: the most rows that may go into releases, once for each use. By default there is no limit.
        confidence: the chance that each interval holds the table's own value.
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that all the questions may cost, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.
        table_name: which table of a SQLite file, if it has several.

    Returns:
        The answers, and what each cost.

    Raises:
        PrivgymError: for bad input, a spent budget, or if the allocator buys nothing. Nothing is charged,
            unless
            the message says that there are answers in the ledger.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from privgym.core.tables.reading import open_table

    asked = read_questions(questions)
    most_rows = _read_limits(rows, confidence)
    books = Account(ledger, account, budget)
    choose, name = find_allocator(allocator)
    with open_table(table, dialect, table_name) as opened:
        source = os.path.abspath(table) if isinstance(table, str | os.PathLike) else "a table in memory"
        record = _Record(books, asked, source, [opened.stamp(), confidence])
        recovered = record.recover()
        already = sum(round(each.privacy_spent / UNIT) for each in recovered.values())
        allowance = allowance_of(books, spend, already)
        most_rows -= sum(each.rows_read for each in recovered.values())
        waiting = [question for question in asked if question.name not in recovered]
        curator = LedgerCurator(allowance, books, "")
        try:
            bought = _play(
                waiting, columns_for(waiting, opened), choose, curator, most_rows, confidence, record.pay
            )
        except PrivgymError as error:
            if not record.has_paid:
                raise
            raise type(error)(f"{error}. `privgym ledger` shows the answers that were paid for") from None
    if not (bought or recovered):
        raise PrivgymError(
            f"the allocator {name} found nothing to buy for a privacy of {allowance * UNIT:.3g}"
            f"{'' if rows is None else f' and {rows:,} rows'}. Widen the tolerances, narrow the bounds, or "
            "raise --spend or --rows. Nothing was charged"
        )
    record.mark_delivered()
    found = _summary(asked, bought | recovered, confidence, name)
    return replace(found, privacy_left=round(books.balance.left * UNIT, 9))


def simulate_questions(
    table: Any,
    questions: QuestionSource,
    *,
    spend: float,
    allocator: Any = DEFAULT_ALLOCATOR,
    rows: int | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
) -> Answers:
    """What `mine_questions` would give, with rows and noise from a seed, and no ledger. It protects nobody.

    Raises:
        PrivgymError: for bad input.
    """
    from privgym.core.tables.reading import open_table

    asked = read_questions(questions)
    most_rows = _read_limits(rows, confidence)
    choose, name = find_allocator(allocator)
    curator = SimulatedCurator(read_privacy("spend", spend), seed)
    with open_table(table) as opened:
        bought = _play(
            asked, columns_for(asked, opened), choose, curator, most_rows, confidence, lambda *_: True
        )
    return _summary(asked, bought, confidence, name)


def _read_limits(rows: int | None, confidence: float) -> int:
    """Check both, and return the most rows."""
    check_confidence(confidence)
    return int(MOST_ROWS) if rows is None else min(read_whole("rows", rows, least=1), int(MOST_ROWS))


def find_allocator(source: Any) -> tuple["Allocator", str]:
    """What `mine_questions` takes as `allocator`, as a function of a batch of episodes, and its name.

    Raises:
        PrivgymError: if it is unknown, or is no agent for a workload.
    """
    from privgym.baselines.allocation.allocators import ALLOCATORS, check_is_known

    if isinstance(source, str) and source == "auto":
        return _auto(), source
    if isinstance(source, str) and source in ALLOCATORS:
        return ALLOCATORS[source].allocator(ALLOCATORS[source].for_workloads), source
    check_is_known(source)

    from privgym.agents.policies.allocators import workload_allocator
    from privgym.agents.policies.strategies import name_of
    from privgym.agents.training.loading import load_budget_policy

    if isinstance(source, str | os.PathLike):
        return workload_allocator(load_budget_policy(os.fspath(source), "workload")), str(source)
    return workload_allocator(source), name_of(source)


def _auto() -> "Allocator":
    """The shipped agent, which earns most, while privacy is scarce. Else `re-solving`, which spends least."""
    script, _ = find_allocator("re-solving")
    load_agent = cache(lambda: find_allocator("pretrained")[0])  # It imports torch, which takes seconds.

    def choose(episodes: BudgetEpisodes) -> Actions:
        is_scarce = episodes.observe()[:, Field.PRIVACY_PRICE] > 0
        if not is_scarce.any():
            return script(episodes)
        return np.where(is_scarce, load_agent()(episodes), script(episodes))

    return choose


def _play(
    asked: list[Question],
    columns: list[Column],
    choose: "Allocator",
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
    if most_rows >= table_rows:  # A pass may be bought, and needs the exact number.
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
        with naming(question.place):
            release = release_for(columns[now.question], question.statistic, now, purchase, curator)
        answered_before = now.answered
        episode.advance(action, np.array([release]))
        so_far = answers.get(question.name, Answer(question.name, question.value))
        if now.latest_high - now.latest_low < 1:
            low, high = (question.statistic.unscaled(end) for end in (now.latest_low, now.latest_high))
            so_far = replace(so_far, estimate=(low + high) / 2, low=low, high=high)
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


def _summary(asked: list[Question], known: dict[str, Answer], confidence: float, allocator: str) -> Answers:
    answers = tuple(known.get(each.name, Answer(each.name, each.value)) for each in asked)
    fresh = [answer for answer in answers if not answer.recovered]
    return Answers(
        answers,
        value=sum(answer.value for answer in answers if answer.met),
        privacy_spent=round(sum(answer.privacy_spent for answer in fresh), 9),
        rows_read=sum(answer.rows_read for answer in fresh),
        confidence=confidence,
        allocator=allocator,
    )


class _Record:
    """One run's entries in the ledger.

    Args:
        account: where they go.
        asked: its questions.
        source: what the ledger calls the table.
        setting: whatever else must be the same for an earlier run's answer to stand.
    """

    def __init__(self, account: Account, asked: list[Question], source: str, setting: list[Any]) -> None:
        self._account = account
        self._asked = asked
        self._source = source
        self._run = os.urandom(16).hex()
        self._keys = {each.name: digest([*setting, each.meaning]) for each in asked}
        self._entries: list[StoredAnswer] = []
        self.has_paid = False

    def recover(self) -> dict[str, Answer]:
        """By name, the answers that interrupted runs met."""
        lost = {
            each.question: each
            for each in self._account.answers(only_undelivered=True)
            if Answer.of(each).met
        }
        recovered = {}
        for question in self._asked:
            if stored := lost.get(self._keys[question.name]):
                self._entries.append(stored)
                recovered[question.name] = replace(Answer.of(stored), value=question.value, recovered=True)
        return recovered

    def pay(self, question: Question, units: int, answer: Answer) -> bool:
        """Store a charge with the answer so far, if the budget allows it."""
        stored = StoredAnswer(self._run, self._keys[question.name], json.dumps(asdict(answer)))
        if not self._account.charge(units, ascii(f"{question.name} from {self._source}")[1:-1], stored):
            return False
        self._entries.append(stored)
        self.has_paid = True
        return True

    def mark_delivered(self) -> None:
        """Record that this run's answers, and those that it recovered, reach their owner."""
        self._account.mark_delivered(self._entries)
