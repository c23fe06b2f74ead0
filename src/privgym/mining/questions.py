"""A list of questions, read from a CSV file as people save it, or from dictionaries."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.core.errors import PrivgymError
from privgym.core.numbers import is_finite
from privgym.core.tables.arrays import as_objects
from privgym.core.tables.columns import Column
from privgym.core.tables.dialect import Dialect
from privgym.mining import estimates, quantile_windows
from privgym.mining.options import read_statistic
from privgym.mining.purchases import MEAN, QUANTILE, SHARE
from privgym.mining.statistics import Mean, Quantile, Share

if TYPE_CHECKING:
    from privgym.core.tables.table import Table

FIELDS = ("name", "column", "statistic", "low", "high", "above", "equals", "quantile", "tolerance", "value")
MOST_QUESTIONS = 10_000

QuestionSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
"""A questions file's path, or a dictionary of FIELDS for each question."""

_NUMBERS = ("low", "high", "above", "quantile", "tolerance", "value")
_CALL_OPTIONS = ("confidence", "estimator", "privacy", "spend", "budget", "rows")
_MOST_BYTES = 2**24
_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"  # It may be a decimal, or have a thousands separator.
_DECIMAL_COMMA = r"[-+]?\d*,\d+(e[-+]?\d+)?"


@dataclass(frozen=True)
class Question:
    """One statistic of one column, with the tolerance that answers it and the value of that answer."""

    name: str
    place: str
    """Where it was asked, such as "line 3 of questions.csv"."""
    column: str | None
    statistic: Mean | Quantile
    equals: str | None
    """What the table's reader compares each cell with, if anything."""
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
        """The tolerance as a share of the range, less a little for rounding."""
        return self.tolerance / (self.statistic.high - self.statistic.low) * (1 - 1e-9)


def read_questions(source: QuestionSource) -> list[Question]:
    """Read and check a list of questions.

    Raises:
        PrivgymError: naming the first bad line, or if there are no questions or too many.
    """
    is_file = isinstance(source, str | os.PathLike)
    rows = _file_rows(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else _rows(source)
    questions: dict[str, Question] = {}
    for place, fields in rows:
        if len(questions) == MOST_QUESTIONS:
            raise PrivgymError(f"{place}: there may be at most {MOST_QUESTIONS:,} questions")
        with naming(place):
            question = _question(place, fields, len(questions) + 1)
            if question.name in questions:
                raise PrivgymError(f"the name {question.name!r} is taken by {questions[question.name].place}")
        questions[question.name] = question
    if not questions:
        raise PrivgymError(f"{source if is_file else 'the list'} has no questions")
    return list(questions.values())


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Put a question's place before any PrivgymError from the body."""
    try:
        yield
    except PrivgymError as error:
        raise type(error)(f"{place}: {error}") from None


def columns_for(questions: list[Question], table: "Table") -> list[Column]:
    """Open the column of each question.

    Raises:
        PrivgymError: naming the first question whose column is missing or unreadable, or has no rows.
    """
    for first in questions[:1]:
        with naming(first.place):
            table.load([each.column for each in questions if each.column], first.equals)
    opened: dict[tuple[str | None, str | None], Column] = {}
    for question in questions:
        if (key := (question.column, question.equals)) not in opened:
            with naming(question.place):
                opened[key] = table.column(*key)
                if not opened[key].least_rows:
                    raise PrivgymError("the table has no rows")
    return [opened[question.column, question.equals] for question in questions]


def _question(place: str, fields: dict[str, Any], number: int) -> Question:
    """A question from those of its FIELDS that are filled."""
    for name in _NUMBERS:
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
            from_file=True,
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
    meaning = repr([name, *(fields.get(field) for field in FIELDS if field != "value")])
    return Question(name, place, column, statistic, equals, tolerance, float(value), meaning)


def _rows(given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, fields in enumerate(given if isinstance(given, Iterable) else [given], 1):
        place = f"question {number}"
        if not isinstance(fields, Mapping):
            raise PrivgymError(f"{place}: give a file's path, or a list with a dictionary for each question")
        with naming(place):
            names = _field_names(list(fields))
        pairs = zip(names, as_objects(list(fields.values())), strict=True)
        yield place, {name: cell for name, cell in pairs if cell not in (None, "")}


def _field_names(cells: list[Any]) -> list[str]:
    names = [str(cell).strip().lower() for cell in cells]
    may_be_notes = {"statistic", "value"} <= set(names)  # Or a misspelt one of these would take its default.
    for name in filter(None, names):
        if name in _CALL_OPTIONS:
            raise PrivgymError(f"{name!r} cannot be set for each question")
        if name not in FIELDS and not may_be_notes:
            raise PrivgymError(
                f"{name!r} is none of {', '.join(FIELDS)}. Other columns are passed over only beside both "
                "statistic and value"
            )
        if names.count(name) > 1:
            raise PrivgymError(f"{name!r} is there twice")
    return names


def _file_cells(path: Path) -> tuple[str, list[tuple[str, list[str]]]]:
    """A file's separator, and the place and the cells of each row from its header on."""
    from privgym.core.tables.csv_header import Lines
    from privgym.core.tables.text_files import public_encoding, read_chunks

    if not path.is_file():
        raise PrivgymError(f"the questions file {path} is not a file")
    if path.stat().st_size > _MOST_BYTES:
        raise PrivgymError(f"{path} is too large for a file of at most {MOST_QUESTIONS:,} questions")
    dialect = Dialect(encoding=public_encoding(path))
    with path.open("rb") as file, naming(str(path)):
        separator, rows = Lines("".join(read_chunks(file, dialect)), dialect).public_rows("tolerance", FIELDS)
    if not rows:
        raise PrivgymError(
            f"{path} has no header: a line that names tolerance, and any of {', '.join(FIELDS)}. If it is a "
            "workbook, save it as CSV"
        )
    for line, cells in rows:
        if not cells or any("\n" in cell and cell.count(separator) > 2 for cell in cells):
            raise PrivgymError(f"line {line} of {path}: a quotation mark is not closed, or is out of place")
    return separator, [(f"line {line} of {path}", [cell.strip() for cell in cells]) for line, cells in rows]


def _file_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    separator, rows = _file_cells(path)
    (place, header), *rows = rows
    with naming(place):
        names = _field_names(header)
    has_commas = separator != "," and any(
        name in _NUMBERS and re.fullmatch(_DECIMAL_COMMA, cell, re.IGNORECASE)
        for _, cells in rows
        for name, cell in zip(names, cells, strict=False)
    )
    for place, cells in rows:
        if any(cells):
            with naming(place):
                fields = _fields(names, cells, has_commas)
            yield place, fields


def _fields(names: list[str], cells: list[str], has_commas: bool) -> dict[str, Any]:
    """A line's filled cells by name, with numbers read. `has_commas` means decimal commas."""
    if any(cell for position, cell in enumerate(cells) if position >= len(names) or not names[position]):
        raise PrivgymError("it has a cell under no heading. Quote any cell that has the separator in it")
    fields: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    if "value" in names and "value" not in fields and "tolerance" in fields:
        raise PrivgymError("it has no value")
    for name in _NUMBERS:
        if name in fields:
            fields[name] = _number(name, fields[name], has_commas)
    if has_commas and re.fullmatch(_DECIMAL_COMMA, fields.get("equals", "")):
        fields["equals"] = fields["equals"].replace(",", ".")
    return fields


def _number(name: str, text: str, has_commas: bool) -> float:
    if has_commas and re.fullmatch(_GROUPED % "[.,]", text):
        raise PrivgymError(f"{name} is {text!r}, which may be thousands or a decimal: add or remove a digit")
    plain = text.replace("\u2212", "-").replace(",", "." if has_commas else ",")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", plain, re.IGNORECASE | re.ASCII):
        raise PrivgymError(f"{name} must be a plain number, not {text!r}")
    return float(plain)
