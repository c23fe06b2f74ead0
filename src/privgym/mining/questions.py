"""A list of questions, each checked and turned into a statistic of some cells."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.core.errors import PrivgymError, explaining
from privgym.core.numbers import is_finite
from privgym.core.tables.columns import Column
from privgym.mining import estimates, filters, quantile_windows, question_fields
from privgym.mining.filters import Selection, read_where
from privgym.mining.options import read_statistic
from privgym.mining.purchases import MEAN, QUANTILE, SHARE
from privgym.mining.question_fields import NUMBER_FIELDS
from privgym.mining.statistics import Count, Mean, Quantile, Share

if TYPE_CHECKING:
    from privgym.core.tables.table import Table

MOST_QUESTIONS = 10_000

QuestionSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
"""A questions file's path, or a dictionary of fields for each question."""

# Ledgers hold a fingerprint of these, in this order.
_MEANING = ("name", "column", "statistic", "low", "high", "above", "equals", "quantile", "tolerance")


@dataclass(frozen=True)
class Question:
    """One statistic of one column, with the tolerance that answers it and the value of that answer."""

    name: str
    place: str
    """Where it was asked, such as "line 3 of questions.csv"."""
    selection: Selection
    statistic: Mean | Quantile
    tolerance: float
    value: float
    meaning: str
    """Text that differs between questions whose answers may not stand for each other."""

    @property
    def kind(self) -> int:
        """MEAN, SHARE or QUANTILE."""
        if isinstance(self.statistic, Quantile):
            return QUANTILE
        return SHARE if isinstance(self.statistic, Share) else MEAN

    @property
    def scaled_tolerance(self) -> float:
        """The tolerance as a share of the range, less a little for rounding. That of a count is in rows."""
        return self.tolerance / (self.statistic.high - self.statistic.low) * (1 - 1e-9)


def read_questions(source: QuestionSource) -> list[Question]:
    """Read and check a list of questions.

    Raises:
        PrivgymError: naming the first bad line, or if there are no questions or too many.
    """
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        rows = question_fields.from_file(Path(source).expanduser())
    else:
        rows = question_fields.from_dictionaries(source)
    questions: dict[str, Question] = {}
    for place, fields in rows:
        if len(questions) == MOST_QUESTIONS:
            raise PrivgymError(f"{place}: there may be at most {MOST_QUESTIONS:,} questions")
        with explaining(f"{place}: "):
            question = _question(place, fields, len(questions) + 1)
            if question.name in questions:
                raise PrivgymError(f"the name {question.name!r} is taken by {questions[question.name].place}")
        questions[question.name] = question
    if not questions:
        raise PrivgymError(f"{source if is_file else 'the list'} has no questions")
    return list(questions.values())


def columns_for(questions: list[Question], table: "Table", whole_rows: float = 0) -> list[Column]:
    """Open the cells of each question. A table of up to `whole_rows` is read and checked at once.

    Raises:
        PrivgymError: naming the first question whose column is missing or unreadable, or has no rows.
    """
    columns: list[Column] = []
    for question in questions:
        with explaining(f"{question.place}: "):
            if not columns:
                filters.load(table, [each.selection for each in questions])
            columns.append(question.selection.open(table, whole_rows))
            if not columns[-1].least_rows:
                raise PrivgymError("the table has no rows")
            estimates.check_tolerance(question.statistic.on_table(columns[-1]), question.tolerance)
    return columns


def _question(place: str, fields: dict[str, Any], number: int) -> Question:
    """A question from those of its fields that are filled."""
    for name in NUMBER_FIELDS:
        if name in fields and not is_finite(fields[name]):
            raise PrivgymError(f"{name} must be a finite number, not {fields[name]!r}")
    if "tolerance" not in fields:
        raise PrivgymError("it has no tolerance")
    if ("low" in fields) != ("high" in fields):
        raise PrivgymError("it needs both low and high, or neither")
    value = fields.get("value", 1)
    if not (value == 0 or 1e-12 <= value <= 1e12):
        raise PrivgymError(f"value must be 0, or from 1e-12 to 1e12, not {value!r}")
    bounds = (fields["low"], fields["high"]) if "low" in fields else None
    above, equals, quantile = map(fields.get, ("above", "equals", "quantile"))
    try:
        statistic, equals = read_statistic(
            str(fields.get("statistic", "mean")),
            bounds,
            above,
            equals,
            quantile,
            block_rows=None,
            from_table=True,
        )
    except PrivgymError as error:  # Its message names the options of the command line.
        message = re.sub("--bounds( LOW HIGH)?", "low and high", str(error)).replace(
            ", or give a function", ""
        )
        raise PrivgymError(message.replace("--", "")) from None
    assert isinstance(statistic, Mean | Quantile)
    tolerance = float(fields["tolerance"])
    estimates.check_tolerance(statistic, tolerance)
    finest = quantile_windows.FINEST_TOLERANCE * (statistic.high - statistic.low)
    if isinstance(statistic, Quantile) and tolerance < finest * (1 - 1e-9):
        raise PrivgymError(f"a quantile's tolerance must be at least {finest:.3g} here: narrow its bounds")
    column = str(fields["column"]) if "column" in fields else None
    name = str(fields.get("name", f"question {number}"))
    where = read_where(fields.get("where"))
    meaning = repr([name, *map(fields.get, _MEANING), *map(str, where)])
    selection = Selection(column, equals, where, isinstance(statistic, Count))
    return Question(name, place, selection, statistic, tolerance, float(value), meaning)
