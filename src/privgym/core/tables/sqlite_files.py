"""A SQLite table, which is sampled by its row ids.

Row ids may have gaps. So ids are drawn uniformly from ranges that hold them all, and those that name no row
are passed over, which leaves every row the same chance. Taking the next row instead would favour those that
follow a gap.

Counting the rows takes a scan. But what sampling costs in privacy only falls as they grow, so a lower bound
serves. It comes from probing some ids, and is too high with a chance below _MISCOUNT_RISK. Like the number of
rows, the ids are taken to be public. A column that is itself the id is therefore scanned.
"""

import heapq
import json
import math
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import CellReader, Cells, find_name, from_objects
from privgym.core.tables.columns import Column, Draw
from privgym.core.tables.dialect import Dialect
from privgym.core.tables.table import TableFile, file_version

_MISCOUNT_RISK = 1e-20
_COUNTED_IDS = 2**19  # Up to so many ids, the rows are counted exactly.
_PROBES = 1500  # Ids are probed in rounds of this size, until as many rows are found.
_MOST_ROUNDS = 50  # If that takes more rounds, the ids are too sparse to sample.
_MOST_RANGES = 128
_FETCH_ROWS = 2**16


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class _RowIds:
    """Ranges that hold every row id of a table.

    Attributes:
        size: the number of ids in the ranges.
        least_rows: a lower bound on the rows, or 0 if too few of those ids name a row.
    """

    def __init__(self, database: sqlite3.Connection, table: str, row_id: str) -> None:
        self._database = database
        self._table = table
        self._row_id = row_id
        ranges = self._ranges()
        self.size = sum(last - first + 1 for first, last in ranges)
        self.least_rows = 0
        if 0 < self.size < 2**62:
            self._firsts = np.array([first for first, _ in ranges])
            self._starts = np.cumsum([0] + [last - first + 1 for first, last in ranges])
            self.least_rows = self._probe() if self.size > _COUNTED_IDS else self._count()

    def _trimmed(self, first: int, last: int) -> list[tuple[int, int, int]]:
        """A range's negated width, and its least and greatest id. The list is empty if it has no id."""
        inside = f"FROM {self._table} WHERE {self._row_id} BETWEEN ?1 AND ?2"
        query = f"SELECT (SELECT min({self._row_id}) {inside}), (SELECT max({self._row_id}) {inside})"
        least, greatest = self._database.execute(query, (first, last)).fetchone()
        return [] if least is None else [(least - greatest, least, greatest)]

    def _ranges(self) -> list[tuple[int, int]]:
        """Keep halving the widest range, and trim both halves, which cuts out the long gaps."""
        widest_first = self._trimmed(-(2**63), 2**63 - 1)
        while 0 < len(widest_first) < _MOST_RANGES and widest_first[0][0]:
            _, first, last = heapq.heappop(widest_first)
            middle = (first + last) // 2
            for half in self._trimmed(first, middle) + self._trimmed(middle + 1, last):
                heapq.heappush(widest_first, half)
        return [(first, last) for _, first, last in widest_first]

    def _count(self) -> int:
        rows: int = self._database.execute(f"SELECT count(*) FROM {self._table}").fetchone()[0]
        return rows if rows * _MOST_ROUNDS >= self.size else 0

    def _probe(self) -> int:
        """A lower bound on the rows, by Clopper and Pearson's bound on the share of ids that name one."""
        from scipy.special import betaincinv

        random = np.random.default_rng()
        found = 0
        for rounds in range(1, _MOST_ROUNDS + 1):
            found += len(self.fetch("1", random.integers(self.size, size=_PROBES)))
            if found >= _PROBES:
                share = betaincinv(found, rounds * _PROBES - found + 1, _MISCOUNT_RISK / _MOST_ROUNDS)
                return math.floor(self.size * share)
        return 0

    def fetch(self, expression: str, places: NDArray[np.intp]) -> list[Any]:
        """An expression's value for the ids at these places in the ranges, in order, if they name a row."""
        within = self._starts.searchsorted(places, side="right") - 1
        ids = self._firsts[within] + (places - self._starts[within])
        query = (
            f"SELECT {expression} FROM json_each(?) AS drawn CROSS JOIN {self._table} AS mined "
            f"ON mined.{self._row_id} = drawn.value ORDER BY drawn.key"
        )
        return [value for (value,) in self._database.execute(query, (json.dumps(ids.tolist()),))]


class SqliteTable(TableFile):
    """A table or view, opened read-only in one transaction, so that it does not change meanwhile.

    `name` is the table, in any letter case. It may be None if there is only one.
    """

    def __init__(self, path: Path, dialect: Dialect, name: str | None) -> None:
        super().__init__(path, dialect)
        self._wanted = name

    def connect(self) -> None:
        log = self.path.with_name(f"{self.path.name}-wal")  # SQLite may keep its latest changes there.
        files = [each for each in (self.path, log) if each.exists() and each.stat().st_size]
        self._version = list(map(file_version, files))
        address = f"{self.path.absolute().as_uri()}?mode=ro"
        self._database = self.enter_context(closing(sqlite3.connect(address, uri=True)))
        self._database.executescript("PRAGMA trusted_schema = OFF; BEGIN")
        tables = self._database.execute(
            "SELECT name, rootpage FROM sqlite_master "
            "WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_'"
        ).fetchall()
        names = [name for name, _ in tables]
        if self._wanted is None and len(names) != 1:
            raise PrivgymError(f"give --table, as one of its tables: {', '.join(map(repr, names)) or 'none'}")
        name, self._is_stored = tables[0 if self._wanted is None else find_name(names, self._wanted, "table")]
        self._table = f"main.{_quoted(name)}"
        columns = self._database.execute(
            "SELECT name, pk AND lower(type) = 'integer' FROM pragma_table_xinfo(?)", (name,)
        )
        self.names, self._may_be_row_id = map(list, zip(*columns, strict=True))
        self._database.text_factory = bytes

    def stamp(self, table_name: str | None = None) -> str:
        return super().stamp(self._table)

    def _cause(self, error: Exception) -> str:
        if not isinstance(error, sqlite3.Error):
            return super()._cause(error)
        code = getattr(error, "sqlite_errorname", "an error")
        cause = "another program has locked it" if "BUSY" in code else "it is damaged, or no SQLite database"
        return f"{cause} ({code})"

    @cached_property
    def _ids(self) -> _RowIds | None:
        taken = {name.lower() for name in self.names}
        row_id = next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)
        if row_id and self._is_stored:
            with suppress(sqlite3.OperationalError):  # It is a table WITHOUT ROWID.
                return _RowIds(self._database, self._table, row_id)
        return None

    def _parts(self, position: int, limit: int = -1) -> Iterator[Cells]:
        query = f"SELECT {_quoted(self.names[position])} FROM {self._table} LIMIT ?"
        rows = self._database.execute(query, (limit,))
        while some := rows.fetchmany(_FETCH_ROWS):
            yield from_objects([cell for (cell,) in some])

    def _open(self, position: int, reader: CellReader) -> Column:
        if self._may_be_row_id[position] or not (self._ids and self._ids.least_rows):
            return self._scan(position, reader)
        return _SampledColumn(self, position, reader, self._ids)


class _SampledColumn(Column):
    """Its length, or rows by their positions, take a scan. That is made once, and kept in memory."""

    def __init__(self, table: SqliteTable, position: int, reader: CellReader, ids: _RowIds) -> None:
        self._ids_per_row = ids.size / ids.least_rows
        super().__init__(ids.least_rows, lambda rows: self._scanned[rows], 10 * self._ids_per_row)
        self._table = table
        self._position = position
        self._reader = reader
        self._ids = ids

    @cached_property
    def _scanned(self) -> Column:
        with self._table.reading():
            return self._table._scan(self._position, self._reader)

    def __len__(self) -> int:
        return len(self._scanned)

    def first(self, count: int) -> Floats:
        with self._table.reading():
            return np.concatenate([[], *map(self._reader.read, self._table._parts(self._position, count))])

    def sample(self, draw: Draw, count: int) -> Floats:
        name = _quoted(self._table.names[self._position])
        cells: list[Any] = []
        with self._table.reading():
            while len(cells) < count:
                draws = min(math.ceil((count - len(cells)) * self._ids_per_row), _FETCH_ROWS)
                cells += self._ids.fetch(f"mined.{name}", draw(self._ids.size, draws))
            return self._reader.read(from_objects(cells[:count]))
