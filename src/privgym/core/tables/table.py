"""What every kind of table shares: finding a column, making its cells numbers, and naming a fault."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, Cells, find_name
from privgym.core.tables.columns import Column
from privgym.core.tables.dialect import Dialect

_CHECKED_ROWS = 1000

CHANGED = "it changed while it was being read. Wait until it is written, or mine a copy"


class Table(ExitStack, ABC):
    """A table whose columns can be opened, inside a `with`. All of them come from one version of it.

    Attributes:
        names: those of its columns.

    Raises:
        PrivgymError: from any method, naming the cause, the line, and the option that would help.
    """

    names: list[str]
    _map: Callable[..., Iterator[Floats]] = map  # How a scan goes through the parts of a column.

    def __init__(self, label: str, dialect: Dialect) -> None:
        super().__init__()
        self.label = label
        self.dialect = dialect
        self._opened: dict[tuple[str | None, str | None], Column] = {}
        self._compared: set[int] = set()
        self._encoded: dict[int, tuple[NDArray[np.intp], list[Cells]]] = {}

    @abstractmethod
    def connect(self) -> None:
        """Open the source, and find its `names` if that needs no column's name."""

    @abstractmethod
    def _parts(self, position: int) -> Iterable[Cells]:
        """All the cells of a column as they are stored, in parts."""

    def load(self, names: Sequence[str] | None, equals: str | None = None) -> None:
        """Say which columns will be opened, or None for all, so that one scan can serve them.

        `equals` is what the first will be compared with, if anything.
        """

    def column(self, name: str | None, equals: str | None = None, whole_rows: float = 0) -> Column:
        """Open a column. It is read at once, unless the table can be sampled.

        Args:
            name: its name, in any letter case, or its number from 1 if the columns have no names. Only a
                NumPy file of one column needs none.
            equals: a number or a text to compare each cell with. A match then reads as 1, and others as 0.
            whole_rows: a table of up to so many rows is read at once, even if it can be sampled.
        """
        if (name, equals) in self._opened:
            return self._opened[name, equals]
        reader = CellReader(self.dialect, equals)
        self.load([] if name is None else [name], equals)
        with self.reading():
            position = self._find(name)
            column = self._open(position, reader)
            if column is None or column.least_rows <= whole_rows:
                column = self._scan(position, reader)
        column.first(_CHECKED_ROWS)  # So that a column of text is refused before anything is charged.
        self._opened[name, equals] = column
        return column

    def all_rows(self) -> Column:
        """A column of ones, with one for each row."""
        self.load(None)
        with self.reading():
            ones = np.broadcast_to(1.0, sum(map(len, self._parts(0))) if self.names else 0)
        return Column(len(ones), ones.__getitem__)

    def all_columns(self) -> list[Floats]:
        """Every column. One that holds more than numbers is given as empty."""
        self.load(None)
        columns: list[Floats] = [np.zeros(0)] * len(self.names)
        with self.reading():
            for position in range(len(columns)):
                with suppress(PrivgymError):
                    columns[position] = self._scan(position, CellReader(self.dialect))[:]
        return columns

    def stamp(self, dialect: Dialect) -> str:
        """Text that stays the same only while the table and some options for reading it do."""
        return os.urandom(16).hex()

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Put the table's name before a fault in the body. Other libraries' messages may quote a cell."""
        try:
            self._check_unchanged()
            try:
                yield
            finally:  # A change can pass for any other fault.
                self._check_unchanged()
        except Exception as error:
            raise PrivgymError(f"cannot read {self.label}: {self._cause(error)}") from None

    def _check_unchanged(self) -> None:
        """Raise PrivgymError if what is read now might be of another version than what was read before."""

    def _cause(self, error: Exception) -> str:
        """What to tell the user of an error. One that is no fault of the table is raised again."""
        if isinstance(error, PrivgymError | BadCell):
            return str(error)
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno)
        raise error

    def _find(self, name: str | None) -> int:
        if name is None:
            raise PrivgymError("it needs the name of a column: give --column")
        return find_name(self.names, name)

    def _place(self, row: int) -> str:
        return f"row {row + 1}"

    def _open(self, position: int, reader: CellReader) -> Column | None:
        """A column that is read only as it is needed, or None if it must be scanned."""
        return None

    def _scan(self, position: int, reader: CellReader) -> Column:
        """Read a whole column. However many values it is compared with, they take two scans in all."""
        if reader.equals is not None and position in self._compared:
            if position not in self._encoded:
                self._encoded[position] = _encode(self._parts(position))
            indices, distinct = self._encoded[position]
            with suppress(BadCell):  # The scan below names its row.
                matches = np.concatenate([[], *map(reader.read, distinct)])
                return Column(len(indices), lambda rows: matches[indices[rows]])
        if reader.equals is not None:
            self._compared.add(position)
        parts: list[Floats] = []
        try:
            parts.extend(self._map(reader.read, self._parts(position)))
        except BadCell as bad:
            raise PrivgymError(f"in {self._place(sum(map(len, parts)) + bad.position)}, {bad}") from None
        numbers = np.concatenate(parts or [np.zeros(0)])
        return Column(len(numbers), numbers.__getitem__)


def _encode(parts: Iterable[Any]) -> tuple[NDArray[np.intp], list[Cells]]:
    """The distinct cells of each part, and each row's index among them all."""
    indices: list[NDArray[np.intp]] = [np.zeros(0, np.intp)]
    distinct: list[Cells] = []
    for cells in parts:
        places = np.arange(len(cells))
        with suppress(AttributeError, pa.ArrowNotImplementedError):  # Not every kind of cell can be encoded.
            encoded = cells.dictionary_encode(null_encoding="encode")
            places, cells = encoded.indices.to_numpy().astype(np.intp), encoded.dictionary
        indices.append(places + sum(map(len, distinct)))
        distinct.append(cells)
    return np.concatenate(indices), distinct


class TableFile(Table):
    """A table in a file, which is opened once.

    So a file that takes its place meanwhile does no harm. One that is written to meanwhile is refused.
    """

    format_name: str

    def __init__(self, path: Path, dialect: Dialect) -> None:
        super().__init__(str(path), dialect)
        self.path = path
        self._version: list[tuple[int, int, int]] = []

    def connect(self) -> None:
        self.file = self.enter_context(self.path.open("rb", buffering=0))
        self._version = self._current_version()

    def stamp(self, dialect: Dialect, table_name: str | None = None) -> str:
        return repr((self.path.resolve(), self._version, dialect, table_name))

    def _current_version(self) -> list[tuple[int, int, int]]:
        return [file_version(self.file.fileno())]

    def _check_unchanged(self) -> None:
        if self._version and self._version != self._current_version():
            raise PrivgymError(CHANGED)

    def _cause(self, error: Exception) -> str:
        if isinstance(error, pa.ArrowNotImplementedError):
            return "it has a type or a compression that this PyArrow cannot read"
        is_arrows = isinstance(error, pa.ArrowException | UnicodeError | OSError)
        if is_arrows and not (getattr(error, "errno", None) or isinstance(error, MemoryError)):
            return f"it is damaged, cut off, or no {self.format_name} file"
        return super()._cause(error)


def file_version(file: Path | int) -> tuple[int, int, int]:
    """Numbers that change whenever a file is written to or replaced."""
    state = os.stat(file)
    return state.st_ino, state.st_size, state.st_mtime_ns
