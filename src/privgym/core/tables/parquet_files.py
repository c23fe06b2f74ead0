"""Reading columns of a Parquet file."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, check_is_plain, find_name

_BATCH_ROWS = 2**18


def read_parquet(path: Path, column: str | None, reader: CellReader) -> list[Floats]:
    """Read one column, or if `column` is None, all. One that holds more than numbers is then empty.

    Raises:
        PrivgymError: if the file or the column cannot be read. Its message leaves the path to the caller.
    """
    with (
        pa.OSFile(os.fsencode(path)) as stream,
        suppress(pa.ArrowException, OSError, UnicodeError),  # Arrow's messages may quote the file's bytes.
    ):
        file = parquet.ParquetFile(stream, page_checksum_verification=True)
        names = file.schema_arrow.names
        if column is not None:
            return [_read(file, find_name(names, column), reader)]
        columns: list[Floats] = [np.zeros(0)] * len(names)
        for index, name in enumerate(names):
            with suppress(PrivgymError):
                columns[index] = _read(file, find_name(names, name), reader)
        return columns
    raise PrivgymError("it is damaged, cut off, or no Parquet file")


def _read(file: parquet.ParquetFile, name: str, reader: CellReader) -> Floats:
    check_is_plain(file.schema_arrow.field(name))
    parts: list[Floats] = []
    for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
        try:
            parts.append(reader.read(batch.column(name)))
        except BadCell as bad:
            row = sum(map(len, parts)) + bad.position + 1
            raise PrivgymError(f"in row {row}, the column holds {bad.holds}") from None
    return np.concatenate(parts or [np.zeros(0)])
