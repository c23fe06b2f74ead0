"""Turning a table's cells into numbers. A cell's number depends on that cell and the options alone."""

import re
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.dialect import NUMBER, TRUTH_VALUES, Dialect

Cells: TypeAlias = pa.Array | NDArray[Any] | list[Any]
"""Cells as they are stored. A list may mix whole numbers, floats, text, bytes and None."""

_NUMBER = f"^(?:{NUMBER}|[-+]?(?:inf|infinity|nan))$"
_NUMBER_IN_ANY_STYLE = r"^[-+]?[0-9][0-9., ]*$"
_NO_NUMBER = (
    "text that is no number. Decimal commas need --decimal-comma, thousands marks --thousands, and a word "
    "for an empty cell --empty. Remove any units. For a share of text, use --equals"
)
_NO_TEXT = "bytes that are no text in this encoding. Name the file's own with --encoding, such as cp1252"


class BadCell(Exception):
    """A cell that cannot be read: its position among the cells, and what it holds, without quoting it."""

    def __init__(self, position: int, holds: str) -> None:
        super().__init__(f"the column holds {holds}")
        self.position = position
        self.holds = holds


def folded(texts: pa.Array) -> pa.Array:
    """Texts in the form in which they are compared: trimmed, normalised and in lower case."""
    if pc.all(pc.string_is_ascii(texts)).as_py():  # The same result, several times faster.
        return pc.ascii_lower(pc.ascii_trim(texts, " \t"))
    return pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim(texts, " \t\u00a0"), "NFC"))


def fold(*texts: str) -> list[str]:
    """`folded` for Python's strings. Both sides of a comparison use it, as Python folds letters otherwise."""
    encodable = [text.encode(errors="replace") for text in texts]
    result: list[str] = folded(pa.array(encodable, pa.string())).to_pylist()
    return result


def find_name(names: list[str], wanted: str, kind: str = "column") -> int:
    """The position of the name that is spelled just so, or else of the one that differs only in letter case.

    Raises:
        PrivgymError: unless there is just one. `kind` is what the message calls it.
    """
    (key,) = fold(wanted)
    found = [at for at, name in enumerate(names) if name == wanted]
    found = found or [at for at, name in enumerate(fold(*names)) if name == key]
    if not found:
        raise PrivgymError(f"it has no {kind} {wanted!r}: check its spelling")
    if len(found) > 1:
        raise PrivgymError(
            f"it has {len(found)} {kind}s named {wanted!r}. Rename all but one. Or give the letter case of "
            "just one, or in a CSV file its number, with --no-header and --skip-rows"
        )
    return found[0]


def from_objects(cells: list[Any]) -> Cells:
    """Python's values as an Arrow array, if they are of one type. Else one would change how others read."""
    kinds = set(map(type, cells)) - {type(None)}
    return pa.array(cells, None if kinds else pa.float64()) if len(kinds) <= 1 else cells


def decoded(cells: pa.Array) -> pa.Array:
    """The cells themselves, if a categorical column stores indices of them."""
    if not pa.types.is_dictionary(cells.type):
        return cells
    distinct = cells.dictionary
    if pa.types.is_string_view(distinct.type):  # Polars writes these, and Arrow cannot take from them.
        distinct = distinct.cast(pa.large_string())
    return distinct.take(cells.indices)


def _as_text(cells: pa.Array) -> pa.Array:
    """Cells as a database would print them.

    Raises:
        BadCell: for the first cell of bytes that are not UTF-8.
    """
    if isinstance(cells.type, pa.UuidType):
        return pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):
        text = pc.replace_substring_regex(cells.cast(pa.string()), r"(\.\d*[1-9])0*|\.0+", r"\1")
        return pc.replace_substring(text, "Z", "+00")
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.string())
    valid = [cell.decode(errors="ignore").encode() == cell for cell in cells.fill_null(b"").to_pylist()]
    raise BadCell(valid.index(False), _NO_TEXT)


def _spellings(text: str) -> list[str]:
    """The folded cells that a folded text matches. pandas and databases store a date as its midnight."""
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d", text)
    return [text, f"{text} 00:00:00", f"{text}t00:00:00"] if is_date else [text]


class CellReader:
    """Gives each cell a number, or NaN if it is empty. With `equals`, that is 1 for a match and else 0.

    True and False are 1 and 0, whether they are stored as such or written as words.
    """

    def __init__(self, dialect: Dialect, equals: str | None = None) -> None:
        self.equals = equals
        self._dialect = dialect
        markers = list(map(dialect.sought, dialect.markers))
        self._markers = pa.array(fold(*dialect.markers, *(each for each in markers if isinstance(each, str))))
        self._codes = [each for each in markers if isinstance(each, float)]
        wanted = None if equals is None else dialect.sought(equals)
        self._wanted_number = wanted if isinstance(wanted, float) else None
        self._wanted_text = fold(wanted)[0] if isinstance(wanted, str) else None
        if self._wanted_text in self._markers.to_pylist() or self._wanted_number in self._codes:
            raise PrivgymError(
                f"{equals!r} marks an empty cell. To count a marker as a value, leave it out of --empty, "
                "and turn the usual ones off with --no-default-empty"
            )

    @property
    def reads_numbers(self) -> bool:
        """Whether it reads the cells as numbers, rather than comparing them as text."""
        return self._wanted_text is None

    def read(self, cells: Cells) -> Floats:
        """The numbers of cells of any plain type. Single precision is kept, or a 0.1 would be above 0.1.

        Raises:
            BadCell: for the first cell that is neither empty nor readable.
        """
        if isinstance(cells, list):
            return self._from_mixed(cells)
        if isinstance(cells, np.ndarray):
            cells = pa.array(cells.astype(cells.dtype.newbyteorder("="), copy=False))
        cells = decoded(cells)
        kind = cells.type
        if self.reads_numbers:
            if pa.types.is_floating(kind):
                return self._from_numbers(_to_numpy(cells))
            if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
                return self._from_numbers(_to_numpy(cells.cast(pa.float64(), safe=False)))
            if pa.types.is_decimal(kind):  # By way of text, it is rounded to the nearest float.
                return self._from_numbers(_to_numpy(cells.cast(pa.string()).cast(pa.float64())))
        text = _as_text(cells)
        # A cast that fails is slow, so a few cells are tried first.
        is_plain = self.reads_numbers and self._plain_numbers(text[:100]) is not None
        if is_plain and (numbers := self._plain_numbers(text)) is not None:
            return self._from_numbers(numbers)
        return self._from_any_text(text)

    def _from_mixed(self, cells: list[Any]) -> Floats:
        """Read the cells of each type by themselves."""
        numbers = np.full(len(cells), np.nan)
        for kind in set(map(type, cells)) - {type(None)}:
            positions = [position for position, cell in enumerate(cells) if type(cell) is kind]
            try:
                numbers[positions] = self.read(pa.array([cells[position] for position in positions]))
            except BadCell as bad:
                raise BadCell(positions[bad.position], bad.holds) from None
        return numbers

    def _from_numbers(self, numbers: Floats) -> Floats:
        """The options' numbers are Python floats, which NumPy compares at the precision of the cells."""
        for code in self._codes:
            numbers = np.where(numbers == code, np.nan, numbers)
        if self._wanted_number is None:
            return numbers
        return np.where(np.isnan(numbers), np.nan, numbers == self._wanted_number)

    def _with_decimal_point(self, text: pa.Array) -> pa.Array:
        """Numbers as Arrow reads them. A point that is left beside decimal commas is made unreadable."""
        if self._dialect.thousands:
            mark, pattern = self._dialect.grouped
            text = pc.if_else(
                pc.match_substring_regex(text, pattern), pc.replace_substring(text, mark, ""), text
            )
        if not self._dialect.decimal_comma:
            return text
        return pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")

    def _plain_numbers(self, text: pa.Array) -> Floats | None:
        """The usual case, at speed: what `_from_any_text` would find, if all are finite numbers or empty."""
        text = pc.ascii_lower(pc.ascii_trim(text, " \t"))
        filled = pc.if_else(pc.is_in(text, self._markers), None, text)
        with suppress(pa.ArrowInvalid):
            numbers = self._with_decimal_point(filled).cast(pa.float64())
            if pc.all(pc.is_finite(numbers), min_count=0).as_py():  # Arrow's versions spell NaN differently.
                return _to_numpy(numbers)
        return None

    def _from_any_text(self, text: pa.Array) -> Floats:
        """Read each distinct text once."""
        encoded = text.fill_null("").dictionary_encode()
        distinct = folded(encoded.dictionary)
        positions = _to_numpy(encoded.indices)
        empty = _to_numpy(pc.is_in(distinct, self._markers))
        if self.reads_numbers or self._codes:
            numbers, is_number = self._numbers(distinct)
            values = self._from_numbers(numbers)
            empty = empty | np.isin(numbers, self._codes)
        if self._wanted_text is not None:
            values = _to_numpy(pc.is_in(distinct, pa.array(_spellings(self._wanted_text), distinct.type)))
        else:
            bad = ~is_number & ~empty
            if self.equals is not None:  # A word is unequal, but a number in another style might be equal.
                bad &= _to_numpy(pc.match_substring_regex(distinct, _NUMBER_IN_ANY_STYLE))
            if bad.any():
                raise BadCell(int(bad[positions].argmax()), _NO_NUMBER)
            values = np.where(is_number, values, 0.0)
        result: Floats = np.where(empty, np.nan, values)[positions]
        return result

    def _numbers(self, texts: pa.Array) -> tuple[Floats, NDArray[np.bool_]]:
        """The number that each folded text is, or NaN, and whether it is one."""
        texts = self._with_decimal_point(texts)
        for word, number in TRUTH_VALUES.items():
            texts = pc.if_else(pc.equal(texts, word), str(number), texts)
        is_number = pc.match_substring_regex(texts, _NUMBER)
        return _to_numpy(pc.if_else(is_number, texts, None).cast(pa.float64())), _to_numpy(is_number)


def _to_numpy(array: pa.Array) -> NDArray[Any]:
    result: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return result
