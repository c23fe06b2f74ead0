"""The grammar of a CSV file, as regular expressions that Python and Arrow both understand."""

import re
from collections.abc import Iterator

_STAND_IN = "\x1f"  # ASCII's unit separator. Arrow's separator must be one ASCII character.


def literal(characters: str) -> str:
    """The pattern of just these characters, which must each be one byte."""
    return "".join(f"\\x{ord(character):02x}" for character in characters)


class Syntax:
    """The patterns of cells and lines for one separator, quotation mark and escape character.

    A quoted cell has a mark at each end, and may have spaces around those. A mark inside it is doubled or
    escaped. A *bare* mark is one in a cell that is not quoted, such as the inch mark in 6'2".

    Attributes:
        delimiter: the separator, or the one character that stands in for a longer one.
        blank: a line of nothing but spaces.
        whole: a line that is a row by itself. It alone may have bare marks.
        opens: a line that starts a row, and ends inside a quoted cell.
        continues: a line that starts and ends inside a quoted cell.
        closes: a line that starts inside a quoted cell, and ends the row.
    """

    def __init__(self, separator: str, quote: str | None, escape: str | None) -> None:
        self.separator = separator
        self.delimiter = separator if len(separator) == 1 and separator.isascii() else _STAND_IN
        self.quote = quote
        self.escape = None if escape == quote else escape  # A doubled mark is always understood.

        never = r"[^\s\S]"
        special = literal((quote or "") + (self.escape or ""))
        self.between = between = literal(self.delimiter)
        self.mark = mark = literal(quote) if quote else never
        escaping = literal(self.escape) if self.escape else never
        padding = "" if self.delimiter == " " else " *"

        plain = rf"(?:[^{between}{special}\n]|{escaping}[^\n])"
        visible = rf"(?:[^ {between}{special}\n]|{escaping}[^\n])"
        unquoted = f"(?:{padding}{visible}(?:{plain}|{mark})*|{padding})"
        inside = rf"(?:[^{special}\n]|{mark}{mark}|{escaping}[^\n])*"
        self.quoted = f"{padding}{mark}{inside}{mark}{padding}"
        strict = f"(?:{self.quoted}|{plain}*)"
        loose = f"(?:{self.quoted}|{unquoted})"
        left_open = f"{padding}{mark}{inside}{escaping}?"
        closing = f"{inside}{mark}{padding}(?:{between}{strict})*"

        self.blank = "[" + literal(" \t".replace(self.delimiter, "")) + "]*"
        self.whole = f"{loose}(?:{between}{loose})*"
        self.opens = f"(?:{strict}{between})*{left_open}"
        self.continues = f"{inside}{escaping}?|{closing}{between}{left_open}"
        self.closes = closing
        self.simple_cell = f"(?:{mark}{inside}{mark}|{plain}*)"
        """A cell on one line, with no bare mark and no space around its marks."""

        over_lines = rf"(?:[^{special}]|{mark}{mark}|{escaping}[\s\S])*" if quote else ""
        self._cell = re.compile(
            rf"(?:{padding}{mark}({over_lines}){mark}{padding}|({unquoted}))({between}|\n|\Z)"
        )
        self._doubled_or_escaped = re.compile(rf"{mark}({mark})|{escaping}([\s\S])")

    def with_delimiter(self, text: str) -> str:
        """The text that the patterns apply to."""
        return text if self.delimiter == self.separator else text.replace(self.separator, self.delimiter)

    def rows(self, text: str) -> Iterator[list[str]]:
        """The cells of each row of a text. One whose quotation marks are out of order is empty, and last."""
        text = self.with_delimiter(text)
        cells: list[str] = []
        end = 0
        while (cells or end < len(text)) and (match := self._cell.match(text, end)):
            written = match[2] if match[1] is None else match[1]
            cell = self._doubled_or_escaped.sub(lambda pair: pair[1] or pair[2], written)
            cells.append(cell.replace(self.delimiter, self.separator))
            end = match.end()
            if match[3] != self.delimiter:
                yield cells
                cells = []
        if end < len(text):
            yield []
