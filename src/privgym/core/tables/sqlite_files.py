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
_COLLATIONS = (  # Those of the columns, and those that only one of the table's indexes names.
    "SELECT name FROM pragma_collation_list UNION "
    "SELECT coll FROM pragma_index_list(?) AS listed, pragma_index_xinfo(listed.name)"
)
_CAUSES = {  # By a part of the name of SQLite's error. Its own message may quote a cell.
    "BUSY": "another program has locked it",
    "CANTOPEN": "permission denied, for it or for its -wal or -shm file",
    "READONLY": "a write to it was left unfinished. Open it once with the right to write, or mine a copy",
    "CORRUPT": "it is damaged, or needs a later SQLite",
    "NOTADB": "it is damaged, encrypted, or no SQLite database",
    "IOERR": "its disk gave an error",
    "ERROR": "the formula of a generated column fails, or needs a function that this SQLite lacks",
}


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

    @cached_property
    def rows(self) -> int:
        """The exact number of rows, for which SQLite goes through the table's pages."""
        return int(self._database.execute(f"SELECT count(*) FROM {self._table}").fetchone()[0])

    def _count(self) -> int:
        return self.rows if self.rows * _MOST_ROUNDS >= self.size else 0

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
    """A stored table, opened read-only in one transaction, so that it does not change meanwhile.

    `name` is the table, in any letter case. It may be None if there is only one. A view is refused: its
    number of rows may be private, and one cell may change many of its rows.
    """

    def __init__(self, path: Path, dialect: Dialect, name: str | None) -> None:
        super().__init__(path, dialect)
        self._wanted = name
        self._log = path.with_name(f"{path.name}-wal")  # SQLite may keep its latest changes there.
        self._is_locked = True

    def connect(self) -> None:
        self._version = self._current_version()
        try:
            tables = self._begin("")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname not in ("SQLITE_CANTOPEN", "SQLITE_READONLY_DIRECTORY"):
                raise
            # In WAL mode, locking takes a file beside the database, which a read-only folder has no room for.
            self._is_locked = False
            tables = self._begin("&vfs=unix-none" if len(self._version) > 1 else "&immutable=1")
        name = self._choose(tables)
        self._table = f"main.{_quoted(name)}"
        columns = self._database.execute(
            "SELECT name, pk AND lower(type) = 'integer' FROM pragma_table_xinfo(?)", (name,)
        )
        self.names, self._may_be_row_id = map(list, zip(*columns, strict=True))
        # Nothing here sorts text, but SQLite wants every collation that the table's own program had.
        for (collation,) in self._database.execute(_COLLATIONS, (name,)).fetchall():
            if collation.upper() not in ("BINARY", "NOCASE", "RTRIM"):
                self._database.create_collation(collation, lambda a, b: (a > b) - (a < b))
        # All columns must be scanned in one order, so none may come from an index of its own.
        key = self._database.execute("SELECT name FROM pragma_index_list(?) WHERE origin = 'pk'", (name,))
        self._in_order = next((f"INDEXED BY {_quoted(index)}" for (index,) in key), "NOT INDEXED")
        with suppress(sqlite3.OperationalError):  # Unless it is a table WITHOUT ROWID, that is by row id.
            self._database.execute(f"SELECT {self._row_id} FROM {self._table} LIMIT 0")
            self._in_order = "NOT INDEXED"
        self._database.text_factory = bytes

    def _begin(self, options: str) -> dict[str, int]:
        """Connect, and return each table's first page, which is 0 for a view or a virtual table."""
        address = f"{self.path.absolute().as_uri()}?mode=ro{options}"
        self._database = self.enter_context(closing(sqlite3.connect(address, uri=True)))
        self._database.executescript("PRAGMA locking_mode = EXCLUSIVE;" * bool(options) + "BEGIN")
        query = "SELECT name, rootpage FROM sqlite_master WHERE type IN ('table', 'view')"
        return dict(self._database.execute(f"{query} AND substr(name, 1, 7) != 'sqlite_'"))

    def _choose(self, tables: dict[str, int]) -> str:
        names = list(tables)
        stored = [name for name in names if tables[name]]
        if self._wanted is not None:
            name = names[find_name(names, self._wanted, "table")]
        elif len(stored) > 1 or not names:
            raise PrivgymError(
                f"give --table, as one of its tables: {', '.join(map(repr, stored)) or 'none'}"
            )
        else:
            name = (stored or names)[0]
        if name not in stored:
            raise PrivgymError(
                f"{name!r} is a view or a virtual table, for which privacy cannot be guaranteed. Give "
                "--table a stored table with one row for each person, and choose among its rows with --where"
            )
        return name

    def stamp(self, dialect: Dialect, table_name: str | None = None) -> str:
        return super().stamp(dialect, self._table)

    def _current_version(self) -> list[tuple[int, int, int]]:
        return [
            file_version(each) for each in (self.path, self._log) if each.exists() and each.stat().st_size
        ]

    def _check_unchanged(self) -> None:
        if not self._is_locked:
            super()._check_unchanged()

    def _cause(self, error: Exception) -> str:
        if not isinstance(error, sqlite3.Error):
            return super()._cause(error)
        code = getattr(error, "sqlite_errorname", "an error")
        causes = (cause for part, cause in _CAUSES.items() if part in code)
        return f"{next(causes, 'SQLite failed')} ({code})"

    @property
    def _row_id(self) -> str | None:
        """A name for the row id that no column has taken."""
        taken = {name.lower() for name in self.names}
        return next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)

    @cached_property
    def _ids(self) -> _RowIds | None:
        has_ids = self._in_order == "NOT INDEXED"
        return _RowIds(self._database, self._table, self._row_id) if has_ids and self._row_id else None

    def _parts(self, position: int, limit: int = -1) -> Iterator[Cells]:
        query = f"SELECT {_quoted(self.names[position])} FROM {self._table} {self._in_order} LIMIT ?"
        rows = self._database.execute(query, (limit,))
        while some := rows.fetchmany(_FETCH_ROWS):
            yield from_objects([cell for (cell,) in some])

    def _open(self, position: int, reader: CellReader) -> Column | None:
        if self._may_be_row_id[position] or not (self._ids and self._ids.least_rows):
            return None
        return _SampledColumn(self, position, reader, self._ids)


class _SampledColumn(Column):
    """Rows by their positions take a scan. That is made once, and kept in memory."""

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
        with self._table.reading():
            return self._ids.rows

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
