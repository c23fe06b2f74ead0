"""The fields of each question in a list, read from a CSV file as people save it, or from dictionaries."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from privgym.core.errors import PrivgymError, explaining, reporting
from privgym.core.tables.arrays import as_objects
from privgym.core.tables.dialect import DOUBTFUL, NUMBER, Dialect
from privgym.mining.filters import read_where

NUMBER_FIELDS = ("low", "high", "above", "quantile", "tolerance", "value")
FIELDS = ("name", "column", "statistic", "where", "equals", *NUMBER_FIELDS)

_NOTES = ("note", "notes", "comment", "comments")
_CALL_OPTIONS = ("confidence", "estimator", "privacy", "spend", "budget", "rows")
_MOST_BYTES = 2**24
_BOUND = r"[=<>]\s*([-+]?\d*[.,]\d+)"  # A number with a mark, in a filter.
_DECIMAL_COMMA = r"[-+]?\d*,\d+([eE][-+]?\d+)?"


def from_dictionaries(given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each question's place, and its filled fields."""
    for number, fields in enumerate(given if isinstance(given, Iterable) else [given], 1):
        place = f"question {number}"
        if not isinstance(fields, Mapping):
            raise PrivgymError(f"{place}: give a file's path, or a list with a dictionary for each question")
        with explaining(f"{place}: "):
            names = _field_names(list(fields))
        pairs = zip(names, as_objects(list(fields.values())), strict=True)
        yield place, {name: cell for name, cell in pairs if cell not in (None, "")}


def _field_names(cells: list[Any]) -> list[str]:
    names = [str(cell).strip().lower() for cell in cells]
    for name in filter(None, names):
        if name in _CALL_OPTIONS:
            raise PrivgymError(f"{name!r} cannot be set for each question")
        if name not in FIELDS + _NOTES:
            raise PrivgymError(f"{name!r} is none of {', '.join(FIELDS)}, note and comment")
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
        raise PrivgymError(f"{path} is too large for a file of questions")
    dialect = Dialect(encoding=public_encoding(path))
    with path.open("rb") as file, explaining(f"{path}: "):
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


def from_file(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each question's place, and its filled fields, with numbers read."""
    with reporting(PrivgymError, "cannot read the questions file", OSError):
        separator, rows = _file_cells(path)
    (place, header), *rows = rows
    with explaining(f"{place}: "):
        names = _field_names(header)
    numbers = [
        number
        for _, cells in rows
        for name, cell in zip(names, cells, strict=False)
        for number in (
            [cell] if name in NUMBER_FIELDS else re.findall(_BOUND, cell) if name == "where" else []
        )
    ]
    doubts = [bool(re.fullmatch(DOUBTFUL, number)) for number in numbers if "." in number]
    is_european = separator == ";" and bool(doubts) and all(doubts)
    is_european |= separator != "," and any(re.fullmatch(_DECIMAL_COMMA, number) for number in numbers)
    for place, cells in rows:
        if any(cells):
            with explaining(f"{place}: "):
                fields = _fields(names, cells, is_european)
            yield place, fields


def _fields(names: list[str], cells: list[str], is_european: bool) -> dict[str, Any]:
    """A line's filled cells by name. If the file `is_european`, its numbers may have decimal commas."""

    def with_point(text: str, name: str = "where") -> str:
        text = text.strip().replace("\u2212", "-")
        if is_european and re.fullmatch(DOUBTFUL, text):
            raise PrivgymError(
                f"{name} has {text!r}, which may be thousands or a decimal: add or remove a digit"
            )
        return text.replace(",", ".") if is_european and re.fullmatch(_DECIMAL_COMMA, text) else text

    if any(cell for position, cell in enumerate(cells) if position >= len(names) or not names[position]):
        raise PrivgymError("it has a cell under no heading. Quote any cell that has the separator in it")
    fields: dict[str, Any] = {name: cell for name, cell in zip(names, cells, strict=False) if cell}
    if "value" in names and "value" not in fields and "tolerance" in fields:
        raise PrivgymError("it has no value")
    for name in [name for name in NUMBER_FIELDS if name in fields]:
        if not re.fullmatch(NUMBER, plain := with_point(fields[name], name)):
            raise PrivgymError(f"{name} must be a plain number, not {fields[name]!r}")
        fields[name] = float(plain)
    if is_european and re.fullmatch(_DECIMAL_COMMA, fields.get("equals", "")):
        fields["equals"] = fields["equals"].replace(",", ".")
    if "where" in fields:
        fields["where"] = read_where(fields["where"], with_point)
    return fields
