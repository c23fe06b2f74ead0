"""Reading a list, a NumPy array or a pandas column as numbers.

NumPy would choose a list's type from all its cells, so that one cell could change how the others read. Here,
a type that the container declares is used as it is, and otherwise each cell is read by itself.
"""

import math
import sys
from array import array
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.dialect import Dialect

_EXACT_TYPES = {float, int, bool, type(None), np.float64, np.int64, np.bool_}  # NumPy widens these rightly.


def read_array(values: Any) -> Floats:
    """Read one column, or rows of several.

    True and False are 1 and 0. None, NaN, pandas' NA and masked cells are empty. Text is read as in a file.

    Returns:
        The numbers, with NaN for an empty cell. A float32 array stays so, or its 0.1 would be above 0.1.

    Raises:
        PrivgymError: if a cell is no number, or the rows differ in length.
    """
    with suppress(TypeError, ValueError, OverflowError):  # Their messages quote the cell.
        return _read(values)
    raise PrivgymError(
        "the values must be numbers, or True and False, with NaN or None for an empty cell, in one column "
        "or in rows of equal length"
    )


def as_objects(values: Any) -> list[Any]:
    """A column's cells, with None for NaN, pandas' NA and masked ones."""
    pandas = sys.modules.get("pandas")
    empty = [None, np.ma.masked, *([pandas.NA, pandas.NaT] if pandas else [])]
    empty_ids = set(map(id, empty))
    cells = (
        values.to_numpy()
        if pandas and isinstance(values, pandas.Series) and values.dtype == np.float32
        else values
    )
    return [None if id(cell) in empty_ids or cell != cell else cell for cell in cells]


def _read(values: Any) -> Floats:
    if type(values) is np.ndarray and values.dtype in (np.float64, np.float32):
        return values
    if isinstance(values, Sequence) and not isinstance(values, str | bytes | array | memoryview):
        return _read_sequence(values)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(values, pandas.DataFrame):
        return np.column_stack([_read(column) for _, column in values.items()])
    declared = getattr(getattr(values, "dtype", None), "numpy_dtype", None)  # Of a nullable pandas column.
    if declared is not None and declared.kind in "biuf":
        values = values.to_numpy(declared if declared.kind == "f" else np.float64, na_value=math.nan)
    given = np.ma.asarray(values)
    if given.dtype.kind in "OUST" or given.dtype == np.float16:
        filled = ~np.ma.getmaskarray(given)
        numbers = np.full(given.shape, math.nan)
        numbers[filled] = _read_cells(list(given.data[filled]))
        return numbers
    if given.dtype.kind not in "biuf":
        raise TypeError
    kind = np.float32 if given.dtype.type is np.float32 else np.float64
    rows: Floats = np.ma.filled(given.astype(kind, copy=False), math.nan)
    return rows


def _read_sequence(values: Sequence[Any]) -> Floats:
    first: Any = next(iter(values), None)
    if not _is_row(first):
        return _read_cells(values)
    if not all(_is_row(row) and len(row) == len(first) for row in values):
        raise ValueError
    return _read_cells(list(chain.from_iterable(values))).reshape(len(values), len(first))


def _is_row(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0


def _read_cells(cells: Sequence[Any]) -> Floats:
    types = set(map(type, cells))
    if types <= _EXACT_TYPES:
        return np.array(cells, np.float64)
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    numbers = np.full(len(cells), math.nan)
    texts = {}
    for position, cell in enumerate(cells):
        if isinstance(cell, str | bytes):
            texts[position] = cell
        elif cell is not None and cell is not pandas_na and not np.ma.is_masked(cell):
            numbers[position] = _read_number(cell)
    if texts:
        numbers[list(texts)] = _read_texts(list(texts.values()))
    return numbers


def _read_number(cell: Any) -> float:
    if isinstance(cell, np.ndarray):
        cell = cell[()]
    if isinstance(cell, np.float32 | np.float16):
        return float(str(cell))  # The decimal that it was written as.
    if isinstance(cell, np.timedelta64 | np.datetime64 | np.complexfloating) or _is_row(cell):
        raise TypeError
    return float(cell)


def _read_texts(texts: list[str | bytes]) -> Floats:
    import pyarrow as pa

    from privgym.core.tables.cells import BadCell, CellReader

    try:
        return CellReader(Dialect()).read(pa.array(texts, pa.binary()))
    except BadCell:
        raise ValueError from None
