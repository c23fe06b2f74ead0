"""Finding a CSV file's header, and with it the separator.

The header is the first line that has the column's name as a cell. The lines below it never change that
choice, since they are private. They can only show it to be doubtful, and then the file is refused.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

from privgym.core.errors import PrivgymError
from privgym.core.tables.cells import fold
from privgym.core.tables.csv_syntax import Syntax, literal
from privgym.core.tables.dialect import Dialect

_SEPARATORS = (",", ";", "\t", "|")
_MOST_TITLE_LINES = 100
_MOST_WIDE_TITLE_LINES = 3
_MOST_HEADER_LINES = 8  # A quoted name may have line breaks.
_CHECKED_ROWS = 20


@dataclass(frozen=True)
class Layout:
    """Where a file's rows start, and what they must look like."""

    syntax: Syntax
    names: list[str]
    """The header's cells, trimmed and in lower case, or the numbers from 1 if the file has no header."""
    header_width: int
    """The number of its cells, with any empty ones at the end."""
    lines_above: int
    """The lines above the rows, with the title and the header."""
    first_row_line: int
    """The number of the line that `width` was taken from."""
    width: int
    """The number of cells that every row must have."""
    is_spaced: bool = True
    """Whether a separator may have a space after it, as far as the header tells."""
    any_name: str | None = None
    """The pattern of the header's names. It is None if a row may well be just like the header."""

    @property
    def blank_is_row(self) -> bool:
        """In a table of one column, a blank line is a row whose cell is empty."""
        return self.header_width == 1


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that is filled."""
    return max((position + 1 for position, cell in enumerate(cells) if cell.strip()), default=0)


class Lines:
    """The first lines of a file, which can be split by any of the separators that it may have.

    Args:
        text: the lines after those that `dialect` skips, each with its ending.
        dialect: the user's options.
        suffix: the suffix of the file's name. It gives the separator where the header has none.
    """

    def __init__(self, text: str, dialect: Dialect, suffix: str = "") -> None:
        self._lines = [line + "\n" for line in text.split("\n")[:-1]]
        self._dialect = dialect
        if dialect.separator is not None:
            separators = [dialect.separator.replace("\\t", "\t")]
        else:
            usual = "\t" if suffix in (".tsv", ".tab") else ";" if dialect.decimal_comma else ","
            separators = sorted(_SEPARATORS, key=lambda separator: separator != usual)
        self.syntaxes = [Syntax(separator, dialect.quote, dialect.escape) for separator in separators]

    def headers(self, wanted: str) -> Iterator[tuple[int, Syntax]]:
        """The index of each line that has a name as a cell, and the syntax that sets it apart."""
        for start in islice(self.filled_lines(), _MOST_TITLE_LINES):
            yield from ((start, syntax) for syntax in self.syntaxes if self.is_header(start, syntax, wanted))

    def public_rows(self, name: str, others: Collection[str]) -> tuple[str, list[tuple[int, list[str]]]]:
        """The separator of a public file, and its rows from the header on, each with its line's number.

        The header is the line that has the name and most of the others. If there is none, there are no rows.
        """
        headers = sorted(self.headers(name), key=lambda each: -len({*self.names(*each)} & {*others}))
        if not headers:
            return "", []
        start, syntax = headers[0]
        rows = []
        for cells in syntax.rows("".join(self._lines[start:])):
            rows.append((self.number(start), cells))
            start += 1 + "".join(cells).count("\n")
        return syntax.separator, rows

    def find_layout(self, column: str | None, equals: str | None) -> Layout:
        """Find the header of private data.

        Args:
            column: a column's name, or its number if there is no header. If it is None, the header is the
                first line that is not blank.
            equals: what that column is compared with. If it is None, the column must hold numbers.

        Raises:
            PrivgymError: if the column is missing, or the header's place is in doubt.
        """
        if (first := next(self.filled_lines(), None)) is None:
            raise PrivgymError("the table has no rows")
        if not self._dialect.header:
            return self.numbered_layout(column or "1")
        if column is None:
            return self.layout(first, max(self.syntaxes, key=lambda each: len(self.cells(first, each))), None)
        (wanted,) = fold(column)
        for start, syntax in self.headers(wanted):
            if self.may_be_row(start, syntax, equals is None and self._dialect.number(wanted) is None):
                break  # To say more would tell that the name is a cell, and in which line.
            self.check_is_no_title(start, syntax, wanted)
            return self.layout(start, syntax, equals)
        raise PrivgymError(  # If there is no header, the names are cells. So they are not listed.
            f"it has no column {column!r}: check its spelling. Otherwise use --no-header with a number for "
            "--column if no line names the columns, --separator unless that is a comma, semicolon, tab or "
            "pipe, --encoding unless that is UTF-8, --quote or --escape if the names are quoted in another "
            f"way, or --skip-rows for a title that looks like a table, or has over {_MOST_TITLE_LINES} lines"
        )

    def number(self, index: int) -> int:
        """The number that an editor shows for a line."""
        return int(self._dialect.skip_rows) + index + 1

    def filled_lines(self, start: int = 0) -> Iterator[int]:
        return (index for index in range(start, len(self._lines)) if self._lines[index].strip())

    def cells(self, start: int, syntax: Syntax, most_lines: int = _MOST_HEADER_LINES) -> list[str]:
        """The cells of the row that starts at a line."""
        stop = start + (1 if self._dialect.multiline is False else most_lines)
        return next(syntax.rows("".join(self._lines[start:stop])), [])

    def names(self, start: int, syntax: Syntax) -> list[str]:
        return fold(*self.cells(start, syntax))

    def _first_row(self, start: int, syntax: Syntax) -> tuple[int, list[str]]:
        """The number of the first line from `start` on that is not blank, and the cells of its row."""
        for index in range(start, len(self._lines)):
            if not re.fullmatch(syntax.blank + "\n?", self._lines[index]):
                return self.number(index), self.cells(index, syntax, len(self._lines))
        return self.number(start), []

    def _end(self, start: int, syntax: Syntax) -> int:
        """The index of the line after the row that starts at a line."""
        return start + 1 + "".join(self.cells(start, syntax)).count("\n")

    def is_header(self, start: int, syntax: Syntax, wanted: str) -> bool:
        """Whether a row has the name, and is no title whose stray quotation mark swallows the header."""
        if not wanted or wanted not in self.names(start, syntax):
            return False
        end = self._end(start, syntax)
        return not any(
            wanted in self.names(inner, other) and self._end(inner, other) < end
            for inner in range(start + 1, end)
            for other in self.syntaxes
        )

    def layout(self, start: int, syntax: Syntax, equals: str | None) -> Layout:
        """The layout under the header that starts at a line."""
        names = self.names(start, syntax)
        if not any(names):
            raise PrivgymError(f"line {self.number(start)} is no header")
        end = self._end(start, syntax)
        line, first_row = self._first_row(end, syntax)
        # Trailing separators are allowed only on all rows alike. On one row, such a separator looks just
        # like a cell that was split in two before an empty last cell.
        has_trailing_separator = len(first_row) == len(names) + 1 and not first_row[-1]
        width = len(first_row) if has_trailing_separator or len(first_row) == _extent(names) else len(names)
        is_spaced = syntax.separator + " " in self._lines[start]
        # A row may have the same numbers as a header, and the one name may be the value that is counted.
        words = {name for name in names if name and self._dialect.number(name) is None}
        any_name = None
        if words and {*names} - {""} != {*fold(equals or "")}:
            written = (cell.strip().encode(errors="replace") for cell in self.cells(start, syntax))
            any_name = f"(?i:{'|'.join(literal(name.decode('latin-1')) for name in written if name)})"
        above = self.number(end) - 1
        return Layout(syntax, names[: _extent(names)], len(names), above, line, width, is_spaced, any_name)

    def numbered_layout(self, column: str) -> Layout:
        """The layout of a file with no header. Its separator comes from its name or the options."""
        syntax = self.syntaxes[0]
        if not re.fullmatch("[1-9][0-9]{0,8}", column):
            raise PrivgymError(f"with --no-header, --column is a number from 1, not {column!r}")
        line, first_row = self._first_row(0, syntax)
        others = {other.separator for other in self.syntaxes[1:]} - set(
            "," if self._dialect.decimal_comma else ""
        )
        may_be_unsplit = len(first_row) == 1 and not others.isdisjoint(first_row[0])
        if may_be_unsplit or len(first_row) < int(column):
            raise PrivgymError(
                f"split at {syntax.separator!r}, line {line} does not seem to have a column {column}. Name "
                "the --separator, --quote or --escape, or pass over a title with --skip-rows"
            )
        names = [str(position + 1) for position in range(len(first_row))]
        return Layout(syntax, names, len(names), self.number(0) - 1, line, len(names))

    def may_be_row(self, start: int, syntax: Syntax, is_word_above_numbers: bool) -> bool:
        """Whether a header may be a row of a table that starts higher up, and has no such column.

        A title is usually narrower than the header, or is prose, with a space after each comma. Lines that
        are neither are let pass on other evidence: a blank line above the header, a header with no
        number in it, or a column of numbers, in which a word could be no cell.
        """
        is_set_off = start > 0 and not self._lines[start - 1].strip()
        if is_set_off and is_word_above_numbers:
            return False
        header = self.cells(start, syntax)
        has_only_words = all(self._dialect.number(name) is None for name in header)
        allowed = _MOST_WIDE_TITLE_LINES if is_set_off else is_word_above_numbers + has_only_words
        spaced = syntax.separator + " "
        as_wide = [
            index
            for index in range(start)
            if len(cells := self.cells(index, syntax)) <= len(header) + 1
            and _extent(cells) >= _extent(header)
            and (spaced in self._lines[start] or self._lines[index].count(spaced) < max(len(cells) - 1, 1))
        ]
        return len(as_wide) > allowed

    def check_is_no_title(self, start: int, syntax: Syntax, wanted: str) -> None:
        """Refuse a header that may be a title, because a line soon after it has the name too.

        That line must be wider, or else as wide and set apart: by a blank line, or by not being prose.
        """
        header = self.names(start, syntax)
        for index in islice(self.filled_lines(self._end(start, syntax)), _CHECKED_ROWS):
            for other in self.syntaxes if wanted in fold(self._lines[index])[0] else ():
                names = self.names(index, other)
                if wanted not in names or _extent(names) < _extent(header):
                    continue
                spaced = syntax.separator + " "
                only_title_is_prose = spaced in self._lines[start] and spaced not in self._lines[index]
                is_set_apart = len(names) > 1 and (only_title_is_prose or not self._lines[index - 1].strip())
                if _extent(names) == _extent(header) and not (is_set_apart and "" not in names):
                    continue
                has_number = any(self._dialect.number(name) is not None for name in names)
                if names.index(wanted) != header.index(wanted) or not has_number:
                    raise PrivgymError(
                        f"line {self.number(start)} has the column's name, but looks like a title. If the "
                        f"header is line {self.number(index)}, use --skip-rows {self.number(index) - 1}"
                    )
