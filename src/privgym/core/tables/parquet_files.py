"""Reading columns of a Parquet file."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, fold

_BATCH_ROWS = 2**18


def read_parquet(path: Path, column: str | None, reader: CellReader) -> list[Floats]:
    """Read one column, or if `column` is None, every column that holds only numbers and empty cells.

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
            return [_read(file, _find(names, column), reader)]
        columns = []
        for name in names:
            with suppress(PrivgymError):
                columns.append(_read(file, _find(names, name), reader))
        return columns
    raise PrivgymError("it is damaged, cut off, or no Parquet file")


def _find(names: list[str], column: str) -> str:
    """The name that is spelled just so, or else the one that differs only in letter case."""
    (wanted,) = fold(column)
    found = [name for name in names if name == column]
    found = found or [name for name, folded in zip(names, fold(*names), strict=True) if folded == wanted]
    if not found:
        raise PrivgymError(f"it has no column {column!r}: check its spelling")
    if len(found) > 1:
        raise PrivgymError(
            f"it has {len(found)} columns named {column!r}. Give --column in the letter case of just one of "
            "them, or rename all but one"
        )
    return found[0]


def _read(file: parquet.ParquetFile, name: str, reader: CellReader) -> Floats:
    kind = file.schema_arrow.field(name).type
    if pa.types.is_nested(kind) or pa.types.is_duration(kind):
        raise PrivgymError(f"the column {name!r} holds lists, records or durations, not numbers or text")
    parts: list[Floats] = []
    for batch in file.iter_batches(_BATCH_ROWS, columns=[name], use_threads=False):
        try:
            parts.append(reader.read(batch.column(name)))
        except BadCell as bad:
            row = sum(map(len, parts)) + bad.position + 1
            raise PrivgymError(f"in row {row}, the column holds {bad.holds}") from None
    return np.concatenate(parts or [np.zeros(0)])
