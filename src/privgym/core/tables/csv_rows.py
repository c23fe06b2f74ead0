"""Dividing the lines of a CSV file into rows, so that a change to one line changes one row at most.

A quoted cell may hold line breaks. So to an ordinary reader, one stray quotation mark is enough to turn the
rows below it into a part of one cell, down to some innocent mark:

    20,"fine            opens a cell
    20,ok
    20,height 6'2"      closes it

Here, a line *switches* if it opens a quoted cell and leaves it open, or could close one that is open.
Whether a line switches depends on that line and the header alone. A line starts inside a cell if an odd
number of lines above it switch. The file is refused unless every line is well formed for the place that this
gives it, and an even number of lines switch.

Take two files that differ in one line, and are both accepted. Each has an even number of switches, so that
line switches in both or in neither. Then every line has the same place in both, and only one row differs.

A line such as the third above could be a row, or the end of a cell, and must be given one role for good. It
is a row if it is as wide as the header and its mark follows a small number. Otherwise it switches.

Two stray marks can still pair up. That does no harm to privacy, but it would lose rows in silence. So a cell
whose lines look like rows is refused too.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.tables.csv_header import Layout
from privgym.core.tables.csv_syntax import Syntax
from privgym.core.tables.dialect import Dialect

_LONGEST_ROW = 2**23  # In bytes. A cell that is still open after so many is taken to be unclosed.
_SHORT_NOTE = 8  # In lines. A few lines of prose may well have as many commas as rows have.
_NO_QUOTING = "If quotation marks are ordinary text in this file, use --quote none"

Mask = NDArray[np.bool_]


class Block(NamedTuple):
    """Whole rows, in a form that Arrow's reader splits as this module does."""

    text: bytes
    lines: range | NDArray[np.intp]
    """The number of each row's first line."""

    def rows(self, syntax: Syntax) -> Iterator[tuple[Any, list[str]]]:
        """The number of each row's first line, and its cells. This is slow, and serves messages."""
        return zip(self.lines, syntax.rows(self.text.decode(errors="replace")), strict=False)


def _joined(lines: pa.Array) -> bytes:
    """The text of some lines, which have their endings."""
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), b"")
    text: bytes = whole[0].as_py()
    return text


def has_match(text: bytes, pattern: str) -> bool:
    """`re.search`, at the speed of Arrow's regular expressions."""
    return bool(pc.match_substring_regex(pa.array([text]), pattern)[0].as_py())


def _matches(lines: pa.Array, pattern: str, among: Mask) -> Mask:
    """Which lines are among those chosen, and match the pattern from end to end."""
    found = np.zeros(len(lines), bool)
    chosen = lines if among.all() else lines.filter(among)
    found[among] = pc.match_substring_regex(chosen, rf"\A(?:{pattern})\n").to_numpy(zero_copy_only=False)
    return found


class RowFinder:
    """Checks a file's lines as this module describes, and gathers them into blocks of whole rows."""

    def __init__(self, layout: Layout, dialect: Dialect) -> None:
        self._layout = layout
        self._dialect = dialect
        self._syntax = syntax = layout.syntax
        cell = syntax.simple_cell
        self._simple_line = cell if layout.blank_is_row else f"{cell}(?:{syntax.between}{cell})+"

    def blocks(self, chunks: Iterable[bytes]) -> Iterator[Block]:
        """Check the text below the header, which comes in chunks that each end in a line feed.

        Raises:
            PrivgymError: naming a line where a quotation mark is out of place.
        """
        first_line = self._layout.lines_above + 1
        open_row = b""
        for chunk in chunks:
            text = open_row + chunk
            count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
            if self._is_simple(text):
                block = Block(text, range(first_line, first_line + count))
            else:
                block, open_row = self._check_each_line(text, first_line)
            if block.text:
                yield block
            first_line += count - open_row.count(b"\n")
            if len(open_row) > _LONGEST_ROW:
                break
        if open_row:
            raise PrivgymError(f"a quotation mark in line {first_line} is not closed. {_NO_QUOTING}")

    def _is_simple(self, text: bytes) -> bool:
        """The usual case, at speed: no line switches, and Arrow can be given each as it is."""
        return has_match(text, rf"\A(?:{self._simple_line}\n)*\z")

    def _check_each_line(self, text: bytes, first_line: int) -> tuple[Block, bytes]:
        """The whole rows of a text, and the lines of a last row that is still open."""
        syntax = self._syntax
        ends = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
        buffers = [None, pa.py_buffer(np.append(0, ends).astype(np.int32)), pa.py_buffer(text)]
        lines = pa.Array.from_buffers(pa.binary(), len(ends), buffers)
        simple = _matches(lines, self._simple_line, np.ones(len(lines), bool))
        opens = _matches(lines, syntax.opens, ~simple)
        closes = _matches(lines, syntax.closes, ~simple)
        switches = self._switches(lines, opens, closes)
        ends_inside = np.logical_xor.accumulate(switches)
        inside = ends_inside ^ switches
        blank = _matches(lines, syntax.blank, ~inside & ~simple)
        well_formed = (
            ((simple | blank) & ~inside)
            | _matches(lines, syntax.whole, ~inside & ~switches & ~simple)
            | (opens & ~inside & switches)
            | _matches(lines, syntax.continues, inside & ~switches)
            | (closes & inside & switches)
        )
        if not well_formed.all():
            raise PrivgymError(self._fault(lines, int(well_formed.argmin()), inside, first_line))
        finished = int(np.flatnonzero(~inside)[-1]) if ends_inside[-1] else len(lines)
        if self._dialect.multiline is None:
            self._check_no_row_is_swallowed(lines, inside[:finished], ends_inside[:finished], first_line)
        kept = (np.arange(len(lines)) < finished) & (self._layout.blank_is_row | ~blank)
        tidy = self._tidy(lines, ~simple).filter(kept)
        return Block(_joined(tidy), first_line + np.flatnonzero(kept & ~inside)), _joined(lines[finished:])

    def _switches(self, lines: pa.Array, opens: Mask, closes: Mask) -> Mask:
        """Which lines switch. Privacy rests on this looking at no line but the one that it judges."""
        syntax = self._syntax
        if self._dialect.multiline is False or syntax.quote is None:
            return np.zeros(len(lines), bool)
        if self._dialect.multiline:
            return opens | closes
        return (opens | closes) & ~self._are_rows_with_inches(lines, closes)

    def _are_rows_with_inches(self, lines: pa.Array, among: Mask) -> Mask:
        """Which of the chosen lines are rows by themselves, whose first mark follows a small number."""
        syntax = self._syntax
        no_mark = f"[^{syntax.mark}]*"
        number = rf"(?:{no_mark}[^\d{syntax.mark}])?(?:\d\d?|\d\.\d+)"
        found = _matches(lines, f"{number}{syntax.mark}.*", among)
        # The end of a note in the first column is always as wide as a row, so more is asked there.
        first_column = rf"{no_mark}\d' ?[\d.]*"
        cell_start = no_mark if self._layout.is_spaced else f"(?:[^ {syntax.mark}]{no_mark})?"
        later_column = no_mark + syntax.between + cell_start
        found = _matches(lines, f"(?:{first_column}|{later_column}){syntax.mark}.*", found)
        found = _matches(lines, syntax.whole, found)
        if not self._dialect.header:  # With no header, the width comes from a row, and so may not be used.
            return found
        return self._have_width(lines, self._layout.header_width, found)

    def _have_width(self, lines: pa.Array, width: int, among: Mask) -> Mask:
        """Which of the chosen lines have so many cells, each line being taken by itself.

        A comma with a space after it is prose, and is not counted, unless the header is written so too.
        """
        syntax = self._syntax

        def widths(chosen: pa.Array) -> NDArray[np.int32]:
            counts: NDArray[np.int32] = pc.count_substring(chosen, syntax.delimiter).to_numpy() + 1
            if self._layout.is_spaced:
                return counts
            return counts - np.asarray(pc.count_substring(chosen, syntax.delimiter + " "), np.int32)

        found = among.copy()
        found[among] = widths(lines.filter(among)) >= width  # The rest is slow, and can only lower a width.
        unquoted = pc.replace_substring_regex(
            lines.filter(found), f"(^|{syntax.between}){syntax.quoted}", r"\1"
        )
        found[found.copy()] = widths(unquoted) == width
        return found

    def _check_no_row_is_swallowed(
        self, lines: pa.Array, inside: Mask, ends_inside: Mask, first_line: int
    ) -> None:
        """Refuse a row of several lines if they look like rows themselves: all of a few, or most of many."""
        firsts = np.flatnonzero(~inside & ends_inside)
        lasts = np.flatnonzero(inside & ~ends_inside)
        if not len(firsts):
            return
        lines = lines[: len(inside)]
        filled = (inside | ends_inside) & ~_matches(lines, self._syntax.blank, inside & ends_inside)
        sizes = np.add.reduceat(filled, firsts)
        is_long = sizes > _SHORT_NOTE
        if not (is_long.any() or self._have_width(lines, self._layout.width, inside & ~ends_inside).any()):
            return  # The usual case, at speed.
        like_rows = np.add.reduceat(self._have_width(lines, self._layout.width, filled), firsts)
        suspect = np.where(is_long, 2 * like_rows > sizes, like_rows == sizes)
        for first, last, size in zip(firsts[suspect], lasts[suspect], sizes[suspect], strict=True):
            if size > _SHORT_NOTE or self._have_like_cells(lines[first].as_py(), lines[last].as_py()):
                raise PrivgymError(
                    f"a quotation mark in line {first_line + first} opens a cell that runs to line "
                    f"{first_line + last}, but those lines look like rows. {_NO_QUOTING}. If the lines "
                    "really are one cell, use --multiline"
                )

    def _have_like_cells(self, first: bytes, last: bytes) -> bool:
        """Whether a row's first and last lines could be rows of one table, to judge by their cells."""
        quote = self._syntax.quote or ""
        markers = {marker.lower() for marker in self._dialect.markers}
        above = first.decode(errors="replace").split(self._syntax.delimiter)
        below = last.decode(errors="replace").split(self._syntax.delimiter)
        if below[-1].strip() and not above[-1].strip():
            return False  # As in a letter that starts "Dear Ann,".
        for pair in zip(above, below, strict=False):
            texts = [cell.strip().strip(quote).lower() for cell in pair]
            if markers.isdisjoint(texts) and not any(cell.count(quote) % 2 for cell in pair):
                are_numbers = {self._dialect.number(text) is not None for text in texts}
                if len(are_numbers) > 1:
                    return False
        return True

    def _tidy(self, lines: pa.Array, among: Mask) -> pa.Array:
        """Remove spaces before a mark, which Arrow would misread."""
        syntax = self._syntax
        before_mark = f"(^|{syntax.between}) +({syntax.mark})"
        untidy = _matches(lines, f".*{before_mark}.*", among)
        if syntax.delimiter == " " or not untidy.any():
            return lines
        tidied = pc.replace_substring_regex(lines.filter(untidy), before_mark, r"\1\2")
        return pc.replace_with_mask(lines, untidy, tidied)

    def _fault(self, lines: pa.Array, index: int, inside: Mask, first_line: int) -> str:
        """What is wrong with a line that is not well formed, and what would help."""
        number = first_line + index
        line = lines[index].as_py().decode("latin-1")[:-1]
        escapes = "If a backslash escapes the marks inside cells, use --escape '\\'"
        if inside[index]:
            opened = first_line + int(np.flatnonzero(~inside[:index])[-1])
            is_inch_mark = re.fullmatch(self._syntax.closes, line)
            return (
                f"a quotation mark in line {opened} opens a cell that runs on to line {number}, which does "
                f"not look like the end of one. {_NO_QUOTING}. "
                + ("If the lines really are one cell, use --multiline" if is_inch_mark else escapes)
            )
        if re.fullmatch(self._syntax.whole, line):
            return (
                f"line {number} has a quotation mark at the end of a cell that is not quoted, so it could "
                "close a cell from a line above. If no cell has a line break, use --no-multiline"
            )
        if re.fullmatch(self._syntax.opens, line):
            return f"a quotation mark in line {number} is not closed on that line. {_NO_QUOTING}"
        if self._syntax.escape:
            return f"line {number} has a quotation mark or an escape out of place: check --quote and --escape"
        return f"line {number} has a quotation mark out of place. {escapes}. {_NO_QUOTING}"
