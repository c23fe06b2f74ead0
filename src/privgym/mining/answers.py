"""The answers to a list of questions, and their record in the ledger.

A purchase's charge and the interval that it gave are stored in one transaction, before anyone sees either. So
a run that is interrupted loses nothing that it paid for.
"""

import json
import os
import re
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

from privgym.core.files import digest
from privgym.core.tables.dialect import Dialect
from privgym.mining.ledger import Account, StoredAnswer
from privgym.mining.questions import Question

if TYPE_CHECKING:
    from privgym.core.tables.table import Table


@dataclass(frozen=True)
class Answer:
    """What became of one question. Its interval is None if nothing was learned beyond its bounds."""

    name: str
    value: float
    estimate: float | None = None
    """The noisy value, clipped to the bounds."""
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


def summary(asked: list[Question], known: dict[str, Answer], confidence: float, allocator: str) -> Answers:
    """An answer for each question, from those that are `known` by name, with the totals."""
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


class RunRecord:
    """One run's entries in the ledger.

    Args:
        account: where they go.
        asked: its questions.
        table: the table that they are asked of.
        source: what the ledger calls that table.
        confidence: that of each interval.

    Attributes:
        earlier: what interrupted runs bought for the same questions on the same table, met or not.
        has_paid: whether this run has been charged.
    """

    def __init__(
        self, account: Account, asked: list[Question], table: "Table", source: str, confidence: float
    ) -> None:
        self._account = account
        self._source = source
        self._run = os.urandom(16).hex()
        stamps = cache(lambda words_matter: table.stamp(_deciding_options(table.dialect, words_matter)))
        self._keys = {
            each.name: digest([stamps(each.selection.counts_words), confidence, each.meaning])
            for each in asked
        }
        values = {self._keys[each.name]: each.value for each in asked}
        self._entries = [each for each in account.answers(only_undelivered=True) if each.question in values]
        self.earlier = [
            replace(Answer.of(each), value=values[each.question], recovered=True) for each in self._entries
        ]
        self.has_paid = False

    def pay(self, question: Question, units: int, answer: Answer) -> bool:
        """Store a charge with the answer so far, if the budget allows it."""
        stored = StoredAnswer(self._run, self._keys[question.name], json.dumps(asdict(answer)))
        if not self._account.charge(units, ascii(f"{question.name} from {self._source}")[1:-1], stored):
            return False
        self._entries.append(stored)
        self.has_paid = True
        return True

    def mark_delivered(self) -> None:
        """Record that this run's answers, and those that it recovered, have reached their owner."""
        self._account.mark_delivered(self._entries)


def _deciding_options(dialect: Dialect, words_matter: bool) -> Dialect:
    """The options without those that only make a refused cell readable, and so leave any answer standing.

    Those are --decimal-point, and among numbers, a word for an empty cell.
    """

    def may_be_number(marker: str) -> bool:
        return bool(re.fullmatch(r"[-+.,e]*\d[-+.,\de]*|[-+]?inf(inity)?|true|false", marker.strip().lower()))

    empty = [marker for marker in dialect.empty if words_matter or may_be_number(marker)]
    return replace(dialect, empty=empty or (), decimal_comma=bool(dialect.decimal_comma))
