"""A table's column, which is read only as far as it is asked for."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.arrays import read_array

Draw = Callable[[int, int], NDArray[np.intp]]
"""Takes a limit and a count, and draws so many whole numbers below the limit, uniformly and independently."""

_CHUNK_ROWS = 2**16  # A chunk and its temporary copies stay in the processor's cache.


class Column(ABC):
    """Rows that read as numbers, with NaN for an empty cell. Reading raises PrivgymError for a bad cell."""

    draw_cost = math.inf
    """About how many rows can be scanned in the time that one is drawn. It is infinite if all were read."""

    @abstractmethod
    def __len__(self) -> int:
        """The exact number of rows. Finding it may take a scan."""

    @abstractmethod
    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        """Some rows, by their positions."""

    @property
    def least_rows(self) -> int:
        """The number of rows, or a little less where that saves a scan."""
        return len(self)

    def first(self, count: int) -> Floats:
        """The first rows, or all if there are fewer."""
        return self[:count]

    def sample(self, draw: Draw, count: int) -> Floats:
        """So many rows, each drawn uniformly and with replacement."""
        return self[draw(len(self), count)]

    def chunks(self) -> Iterator[Floats]:
        """Every row, a few at a time."""
        for first in range(0, len(self), _CHUNK_ROWS):
            yield self[first : first + _CHUNK_ROWS]


class ArrayColumn(Column):
    """An array of numbers, which may be mapped from a file. It is never copied whole."""

    draw_cost: float = 100

    def __init__(self, cells: NDArray[Any]) -> None:
        self._cells = cells

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        return read_array(self._cells[rows])


class ScannedColumn(ArrayColumn):
    """Numbers that have all been read already, so that sampling them would save no work."""

    draw_cost = math.inf


class CodedColumn(Column):
    """A scanned column in which each row is an index into some numbers. Columns may share the indices."""

    def __init__(self, indices: NDArray[np.intp], numbers: Floats) -> None:
        self._indices = indices
        self._numbers = numbers

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        return self._numbers[self._indices[rows]]


def as_column(values: Any) -> Column:
    """A list, a NumPy array or a pandas column as a Column. Only an array of numbers is left unread.

    Raises:
        PrivgymError: if it is a single value, or as `read_array` does.
    """
    if isinstance(values, Column):
        return values
    kind = getattr(values, "dtype", None)
    if isinstance(kind, np.dtype) and kind.kind in "biuf":
        make = ArrayColumn
        cells = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    else:
        make = ScannedColumn
        cells = read_array(values)
    if not cells.ndim:
        raise PrivgymError("the values must be one column, and not a single value")
    return make(cells)
