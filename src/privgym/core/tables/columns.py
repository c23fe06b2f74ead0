"""A table's column, which is read only as far as it is asked for."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.arrays import read_array

Draw = Callable[[int, int], NDArray[np.intp]]
"""Takes a limit and a count, and draws so many whole numbers below the limit, uniformly and independently."""

Rows = slice | NDArray[np.intp]

_CHUNK_ROWS = 2**16  # A chunk and its temporary copies stay in the processor's cache.


class Column:
    """Rows that read as numbers, with NaN for an empty cell. Reading raises PrivgymError for a bad cell.

    Args:
        least_rows: the number of rows. A subclass may give a little less, where that saves a scan.
        read: gives some rows, by their positions.
        draw_cost: about how many rows can be scanned in the time that one is drawn. It is infinite if all
            were read already, so that sampling would save no work.
    """

    is_filtered = False
    """Whether a filter empties some of its cells. That is public, though which cells is not."""

    def __init__(self, least_rows: int, read: Callable[[Rows], Floats], draw_cost: float = math.inf) -> None:
        self.least_rows = least_rows
        self._read = read
        self.draw_cost = draw_cost

    def __len__(self) -> int:
        """The exact number of rows. Finding it may take a scan."""
        return self.least_rows

    def __getitem__(self, rows: Rows) -> Floats:
        return self._read(rows)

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


def as_column(values: Any) -> Column:
    """A list, a NumPy array or a pandas column as a Column.

    An array of numbers, which may be mapped from a file, is left unread and never copied whole.

    Raises:
        PrivgymError: if it is a single value, or as `read_array` does.
    """
    if isinstance(values, Column):
        return values
    kind = getattr(values, "dtype", None)
    is_unread = isinstance(kind, np.dtype) and kind.kind in "biuf"
    if is_unread:
        cells = values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)
    else:
        cells = read_array(values)
    if not cells.ndim:
        raise PrivgymError("the values must be one column, and not a single value")
    return Column(len(cells), lambda rows: read_array(cells[rows]), 100 if is_unread else math.inf)
