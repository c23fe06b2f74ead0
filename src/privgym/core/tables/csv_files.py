"""Reading columns of a CSV file.

`text_files` decodes the file in chunks, `csv_header` finds the header, and `csv_rows` checks where each row
starts and ends. Arrow's reader takes the columns out of each block of rows, and `cells` makes them numbers.
"""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import NUMBER, BadCell, CellReader, fold, fold_bytes
from privgym.core.tables.csv_header import Layout, find_layout
from privgym.core.tables.csv_rows import Block, RowFinder
from privgym.core.tables.dialect import Dialect
from privgym.core.tables.text_files import TextFile

_TOP = 2**18  # The characters in which the header and the first row are looked for.
_THREADS = 2  # More would wait for the one thread that decodes and checks.


def read_csv(path: Path, column: str | None, dialect: Dialect, reader: CellReader) -> list[Floats]:
    """Read one column, or if `column` is None, all. One that holds more than numbers is then empty.

    Raises:
        PrivgymError: if the file cannot be read in just one way. Its message leaves the path to the caller.
    """
    file = TextFile(path, dialect)
    try:
        top = next(file.chunks(int(dialect.skip_rows), _TOP), "")
        lines = [line + "\n" for line in top.split("\n")[:-1]]
        layout = find_layout(lines, column, dialect, file.suffix, numeric=reader.equals is None)
        return _Columns(layout, dialect, reader, must_be_read=column is not None).read(file)
    except PrivgymError as error:
        fault = str(error)
    except UnicodeError:
        fault = file.encoding_fault()
    except OSError as error:
        fault = error.strerror or "it is not readable"
    # Damage can pass for any other fault. And raised here, the error keeps no hold on one that quotes bytes.
    raise PrivgymError(file.compression_fault() or fault)


class _Columns:
    """Reads a layout's columns. One with a bad cell is an error if it `must_be_read`, and else empty."""

    def __init__(self, layout: Layout, dialect: Dialect, reader: CellReader, must_be_read: bool) -> None:
        self._layout = layout
        self._dialect = dialect
        self._reader = reader
        self._must_be_read = must_be_read
        markers = fold(*dialect.markers)
        self._name_may_pass_for_a_cell = reader.equals is not None or any(
            name and (re.fullmatch(NUMBER, name) or dialect.number(name) is not None or name in markers)
            for name in layout.names
        )

    def read(self, file: TextFile) -> list[Floats]:
        no_rows = [np.zeros(0) for _ in self._layout.columns]
        columns = [
            np.concatenate(parts) if all(part is not None for part in parts) else parts[0]
            for parts in zip(no_rows, *self._read_blocks(file), strict=True)
        ]
        if not (self._layout.names or self._layout.blank_is_row) and len(columns[0]) == 1:
            # That row alone would have decided whether the blank lines around it are rows.
            raise PrivgymError("with --no-header, a table needs more than one row")
        return columns

    def _read_blocks(self, file: TextFile) -> Iterator[list[Floats | None]]:
        """Each block's numbers, in order. Threads read a few blocks while the next is being checked."""
        chunks = (
            self._layout.syntax.with_delimiter(chunk).encode(errors="surrogateescape")
            for chunk in file.chunks(self._layout.lines_above)
        )
        pending: deque[Future[list[Floats | None]]] = deque()
        with ThreadPoolExecutor(_THREADS) as pool:
            for block in RowFinder(self._layout, self._dialect).blocks(chunks):
                pending.append(pool.submit(self._read_block, block))
                if len(pending) > 2 * _THREADS:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)

    def _read_block(self, block: Block) -> list[Floats | None]:
        layout = self._layout
        # The cell after a trailing separator is read too, to see that it is empty.
        trailing = list(range(len(layout.names), layout.width)) if layout.names else []
        columns = self._parse(block, layout.columns + trailing)
        if trailing and pc.any(pc.match_substring_regex(columns.pop(), r"[^ \t]")).as_py():
            raise PrivgymError(self._uneven_row(block))
        return [self._numbers(block, cells) for cells in columns]

    def _parse(self, block: Block, positions: list[int]) -> list[pa.Array]:
        """Columns of bytes. Arrow is told everything, and guesses nothing."""
        syntax = self._layout.syntax
        names = [str(position) for position in range(self._layout.width)]
        wanted = [names[position] for position in positions]
        stream = pa.BufferOutputStream()
        stream.write(b"\n")  # Arrow treats the very first bytes apart, so no row may be there.
        stream.write(block.text)
        text = stream.getvalue()
        with suppress(pa.ArrowInvalid):  # Its message quotes the row.
            table = csv.read_csv(
                text,
                csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(text), use_threads=False),
                csv.ParseOptions(
                    delimiter=syntax.delimiter,
                    quote_char=syntax.quote or False,
                    escape_char=syntax.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=not self._layout.blank_is_row,
                ),
                csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
            )
            return [self._as_written(column.combine_chunks()) for column in table.columns]
        raise PrivgymError(self._uneven_row(block))

    def _as_written(self, cells: pa.Array) -> pa.Array:
        syntax = self._layout.syntax
        if syntax.delimiter == syntax.separator:
            return cells
        return pc.replace_substring(cells, syntax.delimiter, syntax.separator)

    def _numbers(self, block: Block, cells: pa.Array) -> Floats | None:
        try:
            numbers = self._reader.read(cells)
        except BadCell as bad:
            self._check_header_is_not_repeated(block, cells)
            if not self._must_be_read:
                return None
            line = self._line(block, bad.position)
            raise PrivgymError(f"in line {line}, the column holds {bad.holds}") from None
        if self._name_may_pass_for_a_cell:
            self._check_header_is_not_repeated(block, cells)
        return numbers

    def _check_header_is_not_repeated(self, block: Block, cells: pa.Array) -> None:
        """Refuse a row that has just the header's names, in any order, as where two files were joined."""
        names = set(self._layout.names) - {""}
        if all(self._dialect.number(name) is not None for name in names):
            return  # A row may well have the same numbers as such a header.
        if [*names] == fold(self._reader.equals or ""):
            return  # The one name is the very value that is being counted.

        def are_names(column: pa.Array) -> pa.Array:
            encoded = column.dictionary_encode()
            return pc.is_in(fold_bytes(encoded.dictionary), pa.array(names)).take(encoded.indices)

        if not pc.any(are_names(cells)).as_py():
            return
        named = [position for position, name in enumerate(self._layout.names) if name]
        columns = self._parse(block, named)
        rows = pa.array(np.arange(len(cells)))
        for column in columns:
            rows = rows.filter(are_names(column.take(rows)))
        for row in rows.to_pylist():
            if set(fold(*(column[row].as_py().decode(errors="replace") for column in columns))) == names:
                line = self._line(block, row)
                raise PrivgymError(
                    f"line {line} repeats the header. Remove it. If the lines above it are a title, use "
                    f"--skip-rows {line - 1}. If it is a row, choose the column by number, with --no-header "
                    f"--skip-rows {self._layout.lines_above}"
                )

    def _line(self, block: Block, row: int) -> int:
        return block.rows(self._layout.blank_is_row)[row][0]

    def _uneven_row(self, block: Block) -> str:
        """The message for a block in which some row has the wrong number of cells."""
        layout = self._layout
        expected = len(layout.names) or layout.width
        advice = (
            "Each row needs the same number of fields: quote any cell that has the separator in it, and "
            "remove any notes below the table. Or name the --separator, --quote, --escape or "
            "--decimal-comma, or pass over a title with --skip-rows"
        )
        for line, text in block.rows(with_blank_lines=False):
            cells = layout.syntax.split(text)
            if len(cells) == layout.width and not "".join(cells[expected:]).strip(" \t"):
                continue
            found = len(cells)
            if found == expected:  # This row suits the header, so the first row was the odd one.
                line = layout.first_row_line
                found = layout.width
            model = "the header" if layout.names else "the first row"
            return f"{model} has {expected} fields, but line {line} has {found}. {advice}"
        return f"the rows from line {block.first_line} on are not well formed. {advice}"
