"""A column of an Arrow IPC file, also known as Feather, which is mapped into memory."""

import math
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, check_is_plain, find_name
from privgym.core.tables.columns import Column

# Positions of fields in the FlatBuffers tables of Arrow's File.fbs and Message.fbs.
_FOOTER_BATCHES = 3
_MESSAGE_HEADER = 2
_BATCH_COMPRESSION = 3


class ArrowColumn(Column):
    """Opening it reads only the index of the file's batches, unless they are compressed.

    Raises:
        PrivgymError: if the file or the column cannot be read. Its message leaves the path to the caller.
    """

    def __init__(self, path: Path, column: str, reader: CellReader) -> None:
        self._path = path
        self._reader = reader
        with _refusing_damage(""), pa.memory_map(os.fsencode(path)) as mapped:
            content = mapped.read_buffer()
            file = pa.ipc.open_file(content)
            name = find_name(file.schema.names, column)
            check_is_plain(file.schema.field(name))
            self.draw_cost = 500
            if file.num_record_batches and _is_compressed(content):
                self.draw_cost = math.inf
                only_this = pa.ipc.IpcReadOptions(included_fields=[file.schema.get_field_index(name)])
                file = pa.ipc.open_file(content, options=only_this)
            self._cells = file.read_all().column(name)
            self._cells.validate()

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        with _refusing_damage(f"cannot read {self._path}: "):
            if isinstance(rows, slice):
                parts = self._cells[rows].chunks
            else:  # Arrow's `take` would first join all the batches.
                batches = self._cells.chunks
                starts = np.cumsum([0, *map(len, batches)])
                within = starts.searchsorted(rows, side="right") - 1
                places = zip(within.tolist(), (rows - starts[within]).tolist(), strict=True)
                parts = [batches[batch].slice(offset, 1) for batch, offset in places]
            if not parts:
                return np.zeros(0)
            if not pa.types.is_primitive(self._cells.type):
                for part in parts:  # Offsets into text may be damaged, and Arrow would follow them.
                    part.validate(full=not pa.types.is_dictionary(part.type))
            return self._reader.read(pa.concat_arrays(parts))


@contextmanager
def _refusing_damage(prefix: str) -> Iterator[None]:
    """Replace Arrow's errors, whose messages may quote the file's bytes."""
    try:
        yield
    except BadCell as bad:
        raise PrivgymError(f"{prefix}the column holds {bad.holds}") from None
    except (pa.ArrowException, OSError, UnicodeError, struct.error):
        raise PrivgymError(f"{prefix}it is damaged, cut off, or no Arrow IPC file") from None


def _is_compressed(content: pa.Buffer) -> bool:
    """Whether the first batch's header names a compression. PyArrow has no call for this.

    Whether its cells were really shrunk must play no part, since that depends on what they hold.
    """
    (footer_size,) = struct.unpack_from("<i", content, len(content) - 10)
    footer = len(content) - 10 - footer_size
    blocks = _follow(content, _field(content, _follow(content, footer), _FOOTER_BATCHES))
    (start,) = struct.unpack_from("<q", content, blocks + 4)  # The list starts with its length.
    message = pa.ipc.read_message(content.slice(start)).metadata
    batch = _follow(message, _field(message, _follow(message, 0), _MESSAGE_HEADER))
    return bool(_field(message, batch, _BATCH_COMPRESSION))


def _follow(content: pa.Buffer, at: int) -> int:
    """Where the FlatBuffers offset at a position leads."""
    return at + int(struct.unpack_from("<I", content, at)[0])


def _field(content: pa.Buffer, table: int, field: int) -> int:
    """The position of a field of a FlatBuffers table, or 0 if it is left out."""
    index = table - struct.unpack_from("<i", content, table)[0]
    entry = 4 + 2 * field
    if entry >= struct.unpack_from("<H", content, index)[0]:
        return 0
    (offset,) = struct.unpack_from("<H", content, index + entry)
    return int(offset and table + offset)
