"""Files that store each column with its type: Parquet, Arrow IPC (or Feather), and NumPy's .npy."""

import math
import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import CellReader, decoded
from privgym.core.tables.columns import Column, Rows
from privgym.core.tables.table import CHANGED, TableFile, file_version

_BATCH_ROWS = 2**18
_DRAW_COST = 500


def _check_is_plain(column: pa.Field) -> None:
    if pa.types.is_nested(column.type) or pa.types.is_duration(column.type):
        raise PrivgymError(
            f"the column {column.name!r} holds lists, records or durations, not numbers or text"
        )


class ParquetTable(TableFile):
    """A Parquet file, whose columns are scanned."""

    format_name = "Parquet"

    def connect(self) -> None:
        super().connect()
        self._parquet = parquet.ParquetFile(self.file, page_checksum_verification=True)
        self.names = self._parquet.schema_arrow.names

    def _parts(self, position: int) -> Iterator[pa.Array]:
        field = self._parquet.schema_arrow.field(position)
        _check_is_plain(field)
        for batch in self._parquet.iter_batches(_BATCH_ROWS, columns=[field.name], use_threads=False):
            yield decoded(batch.column(0))


class ArrowTable(TableFile):
    """An Arrow IPC file or stream, mapped into memory. A compressed column is unpacked when it is opened."""

    format_name = "Arrow IPC"

    def connect(self) -> None:
        super().connect()
        self._content = pa.py_buffer(mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ))
        if self._content[:4].to_pybytes() == b"FEA1":
            raise PrivgymError("it is in the old version 1 of Feather: save it again, as version 2")
        self._unpacked: dict[int, pa.ChunkedArray] = {}
        self._is_stream = self._content[:6].to_pybytes() != b"ARROW1"
        self.names = self._batches().schema.names

    def _batches(self, *positions: int) -> Any:
        """Arrow's reader of some columns, or of all."""
        open_batches = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        return open_batches(self._content, options=pa.ipc.IpcReadOptions(included_fields=list(positions)))

    def _cells(self, position: int) -> pa.ChunkedArray:
        if position in self._unpacked:
            return self._unpacked[position]
        file = self._batches()
        _check_is_plain(file.schema.field(position))
        in_use = pa.total_allocated_bytes()
        first = not self._is_stream and file.num_record_batches and file.get_batch(0)
        # Reading one column of a file copies it, which pays only if all would be unpacked otherwise.
        if self._is_stream or (first and pa.total_allocated_bytes() > in_use):
            cells = self._batches(position).read_all().column(0)
        else:
            cells = file.read_all().column(position)
        cells.validate()
        self._unpacked[position] = cells
        return cells

    def _parts(self, position: int) -> Iterator[pa.Array]:
        return (decoded(_checked(cells)) for cells in self._cells(position).chunks)

    def _open(self, position: int, reader: CellReader) -> Column:
        cells = self._cells(position)
        batches = cells.chunks
        starts = np.cumsum([0, *map(len, batches)])

        def read(rows: Rows) -> Floats:
            with self.reading():
                if isinstance(rows, slice):
                    parts = cells[rows].chunks
                else:  # Arrow's `take` would first join all the batches.
                    within = starts.searchsorted(rows, side="right") - 1
                    places = zip(within.tolist(), (rows - starts[within]).tolist(), strict=True)
                    parts = [batches[batch].slice(offset, 1) for batch, offset in places]
                if not pa.types.is_primitive(cells.type):
                    parts = list(map(_checked, parts))
                return reader.read(pa.concat_arrays(parts)) if parts else np.zeros(0)

        # Feather files are usually compressed, and then sampling saves nothing. The name decides, since
        # whether a writer really shrank the cells may depend on what they hold.
        return Column(len(cells), read, math.inf if self.path.suffix.lower() == ".feather" else _DRAW_COST)


def _checked(cells: pa.Array) -> pa.Array:
    """Offsets into text may be damaged, and Arrow would follow them."""
    cells.validate(full=not pa.types.is_dictionary(cells.type))
    return cells


class NpyTable(TableFile):
    """A structured array, a matrix or a flat array, which is never read whole, and never unpickled.

    Runs of rows come from a memory map, and drawn rows from the file itself. Touching one cell of a map
    brings in its neighbouring pages too, so that draws would cost more time and memory on a larger table.
    """

    format_name = ".npy"

    def connect(self) -> None:
        super().connect()
        try:
            self._mapped = np.lib.format.open_memmap(self.path, mode="r")
        except (ValueError, SyntaxError):
            raise PrivgymError("it is damaged, cut off, holds Python objects, or is no .npy file") from None
        if [file_version(self.path)] != self._version:  # NumPy has opened it afresh.
            raise PrivgymError(CHANGED)
        whole = np.asarray(self._mapped)
        if whole.ndim not in (1, 2):
            raise PrivgymError(f"its array has {whole.ndim} dimensions, and a table has one or two")
        fields = whole.dtype.names or ()
        self._columns = [whole[name] for name in fields] or np.atleast_2d(whole.T)
        self.names = list(fields) or [str(position + 1) for position in range(len(self._columns))]

    def _find(self, name: str | None) -> int:
        if self._mapped.dtype.names or name in self.names:
            return super()._find(name)
        if name is None and len(self.names) == 1:
            return 0
        raise PrivgymError(f"its columns have no names: --column is a number from 1 to {len(self.names)}")

    def _parts(self, position: int) -> list[NDArray[Any]]:
        cells = self._columns[position]
        if cells.ndim != 1 or cells.dtype.kind not in "biufSU":
            raise PrivgymError("the column must hold one number or text for each row")
        return [cells]

    def _open(self, position: int, reader: CellReader) -> Column:
        (cells,) = self._parts(position)
        start = self._mapped.offset + cells.ctypes.data - self._mapped.ctypes.data

        def read(rows: Rows) -> Floats:
            with self.reading():
                if isinstance(rows, slice):
                    return reader.read(cells[rows])
                taken = []
                for place in (start + rows * cells.strides[0]).tolist():
                    self.file.seek(place)
                    taken.append(self.file.read(cells.itemsize))
                return reader.read(np.frombuffer(b"".join(taken), cells.dtype))

        return Column(len(cells), read, _DRAW_COST)
