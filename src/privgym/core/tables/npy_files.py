"""A column of a NumPy .npy file, which is never read whole, and never unpickled."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, find_name
from privgym.core.tables.columns import Column


def open_npy(path: Path, column: str | None, reader: CellReader) -> Column:
    """Open a field of a structured array, a numbered column of a matrix, or a flat array.

    Raises:
        PrivgymError: if the file or the column cannot be read. Its message leaves the path to the caller.
    """
    try:
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError, SyntaxError):
        raise PrivgymError("it is damaged, cut off, holds Python objects, or is no .npy file") from None
    cells = _select(np.asarray(mapped), column)
    if cells.ndim != 1 or cells.dtype.kind not in "biufSU":
        raise PrivgymError("the column must hold one number or text for each row")
    return _NpyColumn(path, cells, mapped.offset + cells.ctypes.data - mapped.ctypes.data, reader)


class _NpyColumn(Column):
    """Runs of rows come from the memory map, and drawn rows from the file itself.

    Touching one cell of a map brings in its neighbouring pages too, so that draws would cost more time and
    memory on a larger table.
    """

    draw_cost = 500

    def __init__(self, path: Path, cells: NDArray[Any], start: int, reader: CellReader) -> None:
        self._path = path
        self._cells = cells
        self._start = start
        self._reader = reader

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        try:
            return self._reader.read_numpy(self._cells[rows] if isinstance(rows, slice) else self._take(rows))
        except BadCell as bad:
            raise PrivgymError(f"cannot read {self._path}: the column holds {bad.holds}") from None

    def _take(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        size = self._cells.itemsize
        taken = []
        with self._path.open("rb", buffering=0) as file:
            for place in (self._start + rows * self._cells.strides[0]).tolist():
                file.seek(place)
                taken.append(file.read(size))
        return np.frombuffer(b"".join(taken), self._cells.dtype)


def _select(whole: NDArray[Any], column: str | None) -> NDArray[Any]:
    if whole.dtype.names:
        if column is None:
            raise PrivgymError(f"give --column, as one of {', '.join(map(repr, whole.dtype.names))}")
        return whole[find_name(list(whole.dtype.names), column)]
    if whole.ndim not in (1, 2):
        raise PrivgymError(f"its array has {whole.ndim} dimensions, and a table has one or two")
    matrix = whole[:, None] if whole.ndim == 1 else whole
    numbers = [str(position + 1) for position in range(matrix.shape[1])]
    if column is None and len(numbers) == 1:
        return matrix[:, 0]
    if column not in numbers:
        raise PrivgymError(f"its columns have no names: give --column as a number from 1 to {len(numbers)}")
    return matrix[:, numbers.index(column)]
