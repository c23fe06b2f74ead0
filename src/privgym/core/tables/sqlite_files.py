"""A column of a SQLite table, which is sampled by its row ids.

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
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.cells import BadCell, CellReader, find_name
from privgym.core.tables.columns import Column, Draw, ScannedColumn

_MISCOUNT_RISK = 1e-20
_COUNTED_IDS = 2**19  # Up to so many ids, the rows are counted exactly.
_PROBES = 1500  # Ids are probed in rounds of this size, until as many rows are found.
_MOST_ROUNDS = 50  # If that takes more rounds, the ids are too sparse to sample.
_MOST_RANGES = 128
_FETCH_ROWS = 2**16


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@contextmanager
def _refusing_damage(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:  # The message of an error in a view may quote a cell, so it is left out.
        code = getattr(error, "sqlite_errorname", "an error")
        cause = "another program has locked it" if "BUSY" in code else "it is damaged, or no SQLite database"
        raise PrivgymError(f"{prefix}{cause} ({code})") from None


class _RowIds:
    """Ranges that hold every row id of a table.

    Attributes:
        size: the number of ids in the ranges.
        least_rows: a lower bound on the rows, or None if too few of those ids name a row.
    """

    def __init__(self, database: sqlite3.Connection, table: str, row_id: str) -> None:
        self._database = database
        self._table = table
        self._row_id = row_id
        self.least_rows: int | None = None
        self.size = 0
        whole = self._trimmed(-(2**63), 2**63 - 1)
        ranges = self._split(whole) if whole else []
        self.size = sum(last - first + 1 for first, last in ranges)
        if not 0 < self.size < 2**62:
            return
        self._firsts = np.array([first for first, _ in ranges])
        self._starts = np.cumsum([0] + [last - first + 1 for first, last in ranges])
        if self.size > _COUNTED_IDS:
            self.least_rows = self._probe()
        elif (
            rows := database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
        ) * _MOST_ROUNDS >= self.size:
            self.least_rows = rows

    def _trimmed(self, first: int, last: int) -> tuple[int, int] | None:
        """The least and the greatest id in a range, or None if it has none."""
        inside = f"FROM {self._table} WHERE {self._row_id} BETWEEN ?1 AND ?2"
        query = f"SELECT (SELECT min({self._row_id}) {inside}), (SELECT max({self._row_id}) {inside})"
        least, greatest = self._database.execute(query, (first, last)).fetchone()
        return None if least is None else (least, greatest)

    def _split(self, whole: tuple[int, int]) -> list[tuple[int, int]]:
        """Keep halving the widest range, and trim both halves, which cuts out the long gaps."""
        widest_first = [(whole[0] - whole[1], *whole)]
        while len(widest_first) < _MOST_RANGES and widest_first[0][0]:
            _, first, last = heapq.heappop(widest_first)
            middle = (first + last) // 2
            for half in filter(None, (self._trimmed(first, middle), self._trimmed(middle + 1, last))):
                heapq.heappush(widest_first, (half[0] - half[1], *half))
        return [(first, last) for _, first, last in widest_first]

    def _probe(self) -> int | None:
        """A lower bound on the rows, by Clopper and Pearson's bound on the share of ids that name one."""
        from scipy.special import betaincinv

        random = np.random.default_rng()
        found = 0
        for rounds in range(1, _MOST_ROUNDS + 1):
            found += len(self.fetch("1", random.integers(self.size, size=_PROBES)))
            if found >= _PROBES:
                share = betaincinv(found, rounds * _PROBES - found + 1, _MISCOUNT_RISK / _MOST_ROUNDS)
                return math.floor(self.size * share)
        return None

    def fetch(self, expression: str, places: NDArray[np.intp]) -> list[Any]:
        """An expression's value for the ids at these places in the ranges, in order, if they name a row."""
        within = self._starts.searchsorted(places, side="right") - 1
        ids = self._firsts[within] + (places - self._starts[within])
        query = (
            f"SELECT {expression} FROM json_each(?) AS drawn CROSS JOIN {self._table} AS mined "
            f"ON mined.{self._row_id} = drawn.value ORDER BY drawn.key"
        )
        return [value for (value,) in self._database.execute(query, (json.dumps(ids.tolist()),))]


class SqliteTable:
    """A table or view, opened read-only in one transaction, so that it does not change until `close`.

    Args:
        path: the database.
        name: the table, in any letter case. It may be None if there is only one.

    Raises:
        PrivgymError: if the database or the table cannot be read. Its message leaves the path to the caller.
    """

    def __init__(self, path: Path, name: str | None) -> None:
        self.path = path
        with _refusing_damage():
            self.database = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
            self.database.executescript("PRAGMA trusted_schema = OFF; BEGIN")
            pages = dict(
                self.database.execute(
                    "SELECT name, rootpage FROM sqlite_master "
                    "WHERE type IN ('table', 'view') AND substr(name, 1, 7) != 'sqlite_'"
                )
            )
            if name is None and len(pages) != 1:
                self.close()
                raise PrivgymError(
                    f"give --table, as one of its tables: {', '.join(map(repr, pages)) or 'none'}"
                )
            name = next(iter(pages)) if name is None else find_name(list(pages), name, "table")
            self.name = f"main.{_quoted(name)}"
            self._is_stored = bool(pages[name])  # It is no view or virtual table.
            self._columns = {  # Whether each one may be the row id itself.
                column: bool(is_key) and declared.lower() == "integer"
                for _, column, declared, _, _, is_key, _ in self.database.execute(
                    f"PRAGMA table_xinfo({_quoted(name)})"
                )
            }
            self.database.text_factory = bytes

    def close(self) -> None:
        """End the transaction."""
        self.database.close()

    @cached_property
    def _ids(self) -> _RowIds | None:
        taken = {name.lower() for name in self._columns}
        row_id = next((name for name in ("rowid", "_rowid_", "oid") if name not in taken), None)
        if not (row_id and self._is_stored):
            return None
        try:
            self.database.execute(f"SELECT {row_id} FROM {self.name} LIMIT 0")
        except sqlite3.OperationalError:  # It is a table WITHOUT ROWID.
            return None
        return _RowIds(self.database, self.name, row_id)

    def column(self, name: str, reader: CellReader) -> Column:
        """A column that can be sampled, or else one that has been scanned."""
        name = find_name(list(self._columns), name)
        with _refusing_damage():
            ids = None if self._columns[name] else self._ids
        if ids and ids.least_rows:
            return _SampledColumn(self, name, reader, ids)
        return ScannedColumn(self.scan(name, reader))

    def scan(self, column: str, reader: CellReader, prefix: str = "", limit: int = -1) -> Floats:
        """Read a column, or its first rows up to a `limit`. An error's message starts with `prefix`."""
        parts = [np.zeros(0)]
        with _refusing_damage(prefix):
            rows = self.database.execute(f"SELECT {_quoted(column)} FROM {self.name} LIMIT ?", (limit,))
            while some := rows.fetchmany(_FETCH_ROWS):
                parts.append(_numbers([cell for (cell,) in some], reader, prefix))
        return np.concatenate(parts)


def _numbers(cells: list[Any], reader: CellReader, prefix: str) -> Floats:
    try:
        return reader.read_objects(cells)
    except BadCell as bad:
        raise PrivgymError(f"{prefix}the column holds {bad.holds}") from None


class _SampledColumn(Column):
    """Its length, or rows by their positions, take a scan. That is made once, and kept in memory."""

    def __init__(self, table: SqliteTable, name: str, reader: CellReader, ids: _RowIds) -> None:
        self._table = table
        self._name = name
        self._reader = reader
        self._ids = ids
        self._prefix = f"cannot read {table.path}: "
        self._ids_per_row = ids.size / self.least_rows
        self.draw_cost = 10 * self._ids_per_row

    @property
    def least_rows(self) -> int:
        return self._ids.least_rows or 0

    @cached_property
    def _scanned(self) -> Floats:
        return self._table.scan(self._name, self._reader, self._prefix)

    def __len__(self) -> int:
        return len(self._scanned)

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Floats:
        return self._scanned[rows]

    def first(self, count: int) -> Floats:
        return self._table.scan(self._name, self._reader, self._prefix, limit=count)

    def sample(self, draw: Draw, count: int) -> Floats:
        cells: list[Any] = []
        with _refusing_damage(self._prefix):
            while len(cells) < count:
                draws = min(math.ceil((count - len(cells)) * self._ids_per_row), _FETCH_ROWS)
                cells += self._ids.fetch(f"mined.{_quoted(self._name)}", draw(self._ids.size, draws))
        return _numbers(cells[:count], self._reader, self._prefix)
