"""The options that say how a table is written."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole

EMPTY = ("NA", "N/A", "#N/A", "NaN", "NULL")
"""The usual markers of an empty cell."""

TRUTH_VALUES = {"false": 0.0, "true": 1.0}

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
"""A finite number, with a decimal point."""

DOUBTFUL = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
"""A number whose one mark may be a decimal mark or a thousands mark."""

QUOTED = "'[^']*'|\"[^\"]*\"|‘[^’]*’|“[^”]*”"
"""Text in quotation marks, which a spreadsheet or a word processor may have curled."""

_PLAIN_DECIMAL = re.compile(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)", re.ASCII)


@dataclass(frozen=True)
class Dialect:
    """How a table is written. Each field is an option of `privgym mine`, and none is guessed from the rows.

    Raises:
        PrivgymError: if a field has a value that no file could be read with.
    """

    empty: Sequence[str] = ()
    """What marks an empty cell, in any letter case, besides a blank and the usual markers."""
    separator: str | None = None
    """If None, it is the comma, semicolon, tab or pipe that sets the column's name apart in the header."""
    skip_rows: int = 0
    """The lines at the top that are passed over before the header is looked for."""
    decimal_comma: bool | None = None
    """Whether numbers are written 1,5. If None they are not, but a doubtful 1.234 may be refused."""
    encoding: str = "utf-8"
    """Any text encoding that Python knows."""
    default_empty: bool = True
    """Whether the usual markers, `EMPTY`, mark an empty cell."""
    header: bool = True
    """If False, the columns are called 1, 2, 3 and so on."""
    quote: str | None = '"'
    """The mark around a quoted cell, or None if no cell is quoted."""
    escape: str | None = None
    """A character that makes the next one plain text, as a backslash does in some exports."""
    multiline: bool | None = None
    """Whether quoted cells hold line breaks. If None they may, unless their lines look like rows."""
    thousands: bool = field(default=False, repr=False)
    """Whether numbers may have thousands marks: commas, or points beside decimal commas."""

    def __post_init__(self) -> None:
        if isinstance(self.empty, str) or not all(isinstance(each, str) for each in self.empty):
            raise PrivgymError(f"empty must be a list of texts, such as ['NA', '-999'], not {self.empty!r}")
        read_whole("skip_rows", self.skip_rows, least=0)
        try:
            "text".encode(self.encoding)
        except (LookupError, TypeError, ValueError):
            raise PrivgymError(
                f"encoding must be one that Python knows, such as cp1252 or utf-16, not {self.encoding!r}"
            ) from None
        for name, mark in (("quote", self.quote), ("escape", self.escape)):
            if mark is not None and not (isinstance(mark, str) and re.fullmatch("[!-~]", mark)):
                raise PrivgymError(f"{name} must be one visible ASCII character, or none, not {mark!r}")
        if self.separator is not None and not (
            isinstance(self.separator, str)
            and self.separator
            and set(self.separator).isdisjoint({"\r", "\n", "\0", self.quote})
            and self.separator != self.escape
        ):
            raise PrivgymError(
                "separator must be text such as ';', other than a line break, the quote and the escape, "
                f"not {self.separator!r}"
            )

    @property
    def markers(self) -> tuple[str, ...]:
        """Everything that marks an empty cell."""
        return ("", *(EMPTY if self.default_empty else ()), *self.empty)

    @property
    def grouped(self) -> tuple[str, str]:
        """The thousands mark, and the pattern of a number that has it."""
        mark, decimal = ".," if self.decimal_comma else ",."
        return mark, f"^[-+]?[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+(?:[{decimal}][0-9]*)?$"

    def sought(self, text: str) -> float | str:
        """The number or the text that an option's value matches.

        A value in quotation marks is text, and so is a code with a leading zero, such as 007.
        """
        text = text.strip()
        if len(text) > 1 and text[0] + text[-1] in ("''", '""', "‘’", "“”"):
            return text[1:-1]
        number = None if re.match(r"[-+]?0[0-9]", text) else self.number(text)
        return text if number is None else number

    def number(self, text: str) -> float | None:
        """The number that an option's text stands for: True, False, or a plain decimal that a float holds.

        Any other text gives None, so that codes such as 1E5 and long identifiers are compared as text.
        """
        plain = text.strip().lower()
        mark, pattern = self.grouped
        if self.thousands and re.match(pattern, plain):
            plain = plain.replace(mark, "")
        if self.decimal_comma:
            plain = plain.replace(",", ".")
        return float(plain) if _PLAIN_DECIMAL.fullmatch(plain) else TRUTH_VALUES.get(plain)


def as_written(value: Any) -> str:
    """A value as an option's text. A float gets no exponent, or it would be compared as text."""
    return (
        np.format_float_positional(value, trim="-") if isinstance(value, float | np.floating) else str(value)
    )
