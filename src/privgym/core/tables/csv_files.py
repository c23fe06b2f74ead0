"""Reading columns of a CSV file.

`text_files` decodes the file in chunks, `csv_header` finds the header, and `csv_rows` checks where each row
starts and ends. Arrow's reader then takes the columns out of each block of rows.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain, islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from privgym.core.errors import PrivgymError
from privgym.core.tables.cells import CellReader, fold
from privgym.core.tables.columns import Column
from privgym.core.tables.csv_header import Layout, Lines
from privgym.core.tables.csv_rows import Block, RowFinder, has_match
from privgym.core.tables.dialect import DOUBTFUL
from privgym.core.tables.table import TableFile
from privgym.core.tables.text_files import COMPRESSIONS, read_chunks

_TOP = 2**18  # The characters in which the header and the first row are looked for.
_THREADS = 2  # More would wait for the one thread that decodes and checks.


class CsvTable(TableFile):
    """A CSV file, which may be compressed. The first column that is asked for finds the header."""

    format_name = "CSV"
    _layout: Layout
    _compression: str | None = None

    def connect(self) -> None:
        super().connect()
        self._compression = COMPRESSIONS.get(self.path.suffix.lower())
        self._chunks = partial(read_chunks, self.file, self.dialect, self._compression)
        self._pool = self.enter_context(ThreadPoolExecutor(_THREADS))
        self._map = self._pool.map
        self._cells: dict[int, list[pa.Array]] = {}
        self.names = []

    def load(self, names: Sequence[str] | None, equals: str | None = None) -> None:
        with self.reading():
            if not self.names and names != []:
                top = next(self._chunks(int(self.dialect.skip_rows), _TOP), "")
                suffix = (Path(self.path.stem) if self._compression else self.path).suffix.lower()
                self._layout = Lines(top, self.dialect, suffix).find_layout(
                    names[0] if names else None, equals
                )
                self.names = self._layout.names
            wanted = set(self.names if names is None else fold(*names))
            positions = [at for at, name in enumerate(self.names) if name in wanted and at not in self._cells]
            if positions:
                self._read(positions)

    def _parts(self, position: int) -> list[pa.Array]:
        return self._cells[position]

    def _scan(self, position: int, reader: CellReader) -> Column:
        column = super()._scan(position, reader)
        may_be_european = self._layout.syntax.separator == ";" and self.dialect.decimal_comma is None
        if may_be_european and reader.reads_numbers and _has_only_doubtful_points(self._cells[position]):
            raise PrivgymError(
                f"it has semicolons, and each point in the column {self.names[position]!r} could be a "
                "thousands mark. If 1.234 is over a thousand, use --decimal-comma --thousands. If it is a "
                "little over one, use --decimal-point"
            )
        return column

    def _place(self, row: int) -> str:
        return f"line {next(islice(chain.from_iterable(self._row_lines), row, None))}"

    def _cause(self, error: Exception) -> str:
        """Damage to a compressed file can pass for any other fault, so that is looked for first."""
        try:
            self._check_unchanged()
            deque(self._chunks() if self._compression else (), maxlen=0)
        except OSError:
            return (
                f"its {self._compression} compression is damaged or cut off. Copy the file again, or if it "
                "is not compressed, rename it"
            )
        except PrivgymError as fault:
            return str(fault)
        return super()._cause(error)

    def _read(self, positions: list[int]) -> None:
        """Keep the cells of some columns. Threads parse a few blocks while the next is being checked."""
        layout = self._layout
        chunks = (
            layout.syntax.with_delimiter(chunk).encode(errors="surrogateescape")
            for chunk in self._chunks(layout.lines_above)
        )
        self._row_lines = []
        parsed: list[Future[list[pa.Array]]] = []
        for block in RowFinder(layout, self.dialect).blocks(chunks):
            self._row_lines.append(block.lines)
            parsed.append(self._pool.submit(self._parse, block, positions))
            if len(parsed) > 2 * _THREADS:
                parsed[-2 * _THREADS].result()
        for index, position in enumerate(positions):
            self._cells[position] = [each.result()[index] for each in parsed]
        if not (self.dialect.header or layout.blank_is_row) and sum(map(len, self._row_lines)) == 1:
            # That row alone would have decided whether the blank lines around it are rows.
            raise PrivgymError("with --no-header, a table needs more than one row")

    def _parse(self, block: Block, positions: list[int]) -> list[pa.Array]:
        """Columns of bytes. Arrow is told everything, and guesses nothing."""
        layout, syntax = self._layout, self._layout.syntax
        names = [str(position) for position in range(layout.width)]
        trailing = names[layout.header_width :]  # The cell after a trailing separator, which must be empty.
        wanted = [names[position] for position in positions] + trailing
        stream = pa.BufferOutputStream()
        stream.write(b"\n")  # Arrow treats the very first bytes apart, so no row may be there.
        stream.write(block.text)
        text = stream.getvalue()
        try:
            table = csv.read_csv(
                text,
                csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(text), use_threads=False),
                csv.ParseOptions(
                    delimiter=syntax.delimiter,
                    quote_char=syntax.quote or False,
                    escape_char=syntax.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.binary())),
            )
        except pa.ArrowInvalid:
            table = None  # Its message quotes the row, so no error may be raised from here.
        if table is None or (trailing and pc.any(pc.match_substring_regex(table[-1], r"[^ \t]")).as_py()):
            raise PrivgymError(self._uneven_row(block))
        columns = [column.combine_chunks() for column in table.columns]
        self._check_header_is_not_repeated(block, columns[0])
        if syntax.delimiter == syntax.separator:
            return columns
        return [pc.replace_substring(cells, syntax.delimiter, syntax.separator) for cells in columns]

    def _check_header_is_not_repeated(self, block: Block, column: pa.Array) -> None:
        """Refuse a row that has just the header's names, in any order, as where two files were joined."""
        layout = self._layout
        if not (layout.any_name and has_match(column.buffers()[2].to_pybytes(), layout.any_name)):
            return  # The usual case, at speed.
        gap = f"(?:[ \t]|{layout.syntax.mark}|{layout.syntax.between})*"
        if not has_match(block.text, f"(?m)^{gap}(?:{layout.any_name}{gap})+$"):
            return
        for line, cells in block.rows(layout.syntax):
            if {cell.strip().lower() for cell in cells} | {""} == {*layout.names, ""}:
                raise PrivgymError(
                    f"line {line} repeats the header. Remove it. If the lines above it are a title, use "
                    f"--skip-rows {line - 1}. If it is a row, choose the column by number, with --no-header "
                    f"--skip-rows {layout.lines_above}"
                )

    def _uneven_row(self, block: Block) -> str:
        """The message for a block in which some row has the wrong number of cells."""
        layout = self._layout
        expected = layout.header_width
        advice = (
            "Each row needs the same number of fields: quote any cell that has the separator in it, and "
            "remove any notes below the table. Or name the --separator, --quote, --escape or "
            "--decimal-comma, or pass over a title with --skip-rows"
        )
        for line, cells in block.rows(layout.syntax):
            if len(cells) != layout.width or "".join(cells[expected:]).strip(" \t"):
                found = len(cells)
                if found == expected:  # This row suits the header, so the first row was the odd one.
                    line, found = layout.first_row_line, layout.width
                model = "the header" if self.dialect.header else "the first row"
                return f"{model} has {expected} fields, but line {line} has {found}. {advice}"
        return f"the rows from line {block.lines[0]} on are not well formed. {advice}"


def _has_only_doubtful_points(parts: list[pa.Array]) -> bool:
    """Whether some cells have a point, and all of those are like 1.234."""
    found = False
    for cells in parts:
        with_points = cells.filter(pc.match_substring(cells, "."))
        if pc.any(pc.invert(pc.match_substring_regex(with_points, f"^[ \t]*{DOUBTFUL}[ \t]*$"))).as_py():
            return False
        found = found or len(with_points) > 0
    return found
