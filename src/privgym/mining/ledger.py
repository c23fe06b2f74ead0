"""The privacy ledger: one SQLite file whose accounts last between calls. docs/formats.md has the format."""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_data_path

from privgym.core.errors import PrivgymError, StorageError
from privgym.mining.intervals import UNIT, read_privacy

DEFAULT_BUDGET = 1.0
DEFAULT_ACCOUNT = "default"
VERSION = 1

_WAIT = 60  # The seconds for which another process may hold the ledger.
_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")
_APPLICATION = int.from_bytes(b"pgym")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {VERSION};
CREATE TABLE accounts (
    name TEXT PRIMARY KEY, budget INTEGER NOT NULL, spent INTEGER NOT NULL, seal TEXT NOT NULL
);
CREATE TABLE charges (
    account TEXT NOT NULL, units INTEGER NOT NULL, purpose TEXT NOT NULL,
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
"""


class Balance(NamedTuple):
    """In units."""

    budget: int
    spent: int

    @property
    def left(self) -> int:
        return max(self.budget - self.spent, 0)


def _seal(name: str, balance: Balance) -> str:
    return hashlib.sha256(f"{name} {balance.budget} {balance.spent}".encode()).hexdigest()


class Account:
    """One budget in a ledger. Nothing is written before the first charge.

    `budget` sets that of a new account, and lowers that of an old one. Only `set_budget` raises it.
    """

    def __init__(
        self,
        ledger: str | os.PathLike[str] | None = None,
        name: str = DEFAULT_ACCOUNT,
        budget: float | None = None,
    ) -> None:
        self.path = (
            user_data_path("privgym") / "ledger.sqlite" if ledger is None else Path(ledger).expanduser()
        )
        self.name = name.strip().casefold() if isinstance(name, str) else ""
        if not self.name:
            raise PrivgymError("an account needs a name")
        self._asked = None if budget is None else read_privacy("budget", budget)
        self._checked = False
        self.balance = self._settle(None)
        if os.path.lexists(self.path):
            with self._transaction() as database:
                self.balance = self._settle(self._stored(database))

    def _settle(self, stored: Balance | None) -> Balance:
        """The balance that holds for this call."""
        if stored is None:
            return Balance(self._asked or read_privacy("budget", DEFAULT_BUDGET), 0)
        if (self._asked or 0) > stored.budget:
            raise PrivgymError(
                f"the account {self.name!r} in {self.path} has a budget of {stored.budget * UNIT:.9g}, which "
                "--budget cannot raise. To raise it on purpose, use `privgym ledger --set-budget`"
            )
        return Balance(self._asked or stored.budget, stored.spent)

    def charge(self, units: int, purpose: str) -> bool:
        """Store a charge for good, or return False if it does not fit in what is left."""
        with self._transaction() as database:
            stored = self._stored(database)
            if stored and self.balance.budget > stored.budget:  # Another process has lowered it meanwhile.
                self._asked = None
            self.balance = self._settle(stored)
            if not 0 < units <= self.balance.left:
                return False
            database.execute(
                "INSERT INTO charges (account, units, purpose) VALUES (?, ?, ?)", (self.name, units, purpose)
            )
            self._store(database, Balance(self.balance.budget, self.balance.spent + units))
        return True

    def set_budget(self, budget: float) -> None:
        """Raise or lower the budget. The change is recorded among the charges."""
        units, self._asked = read_privacy("budget", budget), None
        with self._transaction() as database:
            self._store(database, Balance(units, self._settle(self._stored(database)).spent))
            note = f"budget set to {units * UNIT:.9g}"
            database.execute(
                "INSERT INTO charges (account, units, purpose) VALUES (?, 0, ?)", (self.name, note)
            )

    def history(self) -> list[tuple[str, int, str]]:
        """The time, the units and the purpose of each run of charges with one purpose."""
        if not os.path.lexists(self.path):
            return []
        with self._transaction() as database:
            rows = database.execute(
                "SELECT time, units, purpose FROM charges WHERE account = ? ORDER BY rowid", (self.name,)
            )
            runs = [list(run) for _, run in groupby(rows, key=lambda row: row[2])]
        return [(run[0][0], sum(row[1] for row in run), run[0][2]) for run in runs]

    def others(self) -> list[str]:
        """The names of the ledger's other accounts."""
        if not os.path.lexists(self.path):
            return []
        with self._transaction() as database:
            return [
                name
                for (name,) in database.execute("SELECT name FROM accounts WHERE name != ?", (self.name,))
            ]

    def _store(self, database: sqlite3.Connection, balance: Balance) -> None:
        database.execute(
            "REPLACE INTO accounts VALUES (?, ?, ?, ?)", (self.name, *balance, _seal(self.name, balance))
        )
        self.balance = balance

    def _stored(self, database: sqlite3.Connection) -> Balance | None:
        row = database.execute("SELECT budget, spent FROM accounts WHERE name = ?", (self.name,)).fetchone()
        return row and Balance(*row)

    def _create(self) -> None:
        """The file appears whole or not at all, so an empty one is damaged, and gives no fresh budget.

        A rename would replace a ledger that another process has just made, so creators take turns.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = self.path.with_name(f".{self.path.name}.creating")
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            fresh = Path(folder, "ledger")
            with closing(sqlite3.connect(fresh)) as database:
                database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            with FileLock(lock, timeout=_WAIT):
                if not os.path.lexists(self.path):
                    fresh.rename(self.path)
        with suppress(OSError):  # Now that the ledger exists, no creator renames, with or without the lock.
            lock.unlink()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Sole use of the ledger. What the body writes is on disk when this ends."""
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            if not self._checked and not os.path.lexists(self.path):
                self._create()
            with closing(sqlite3.connect(address, timeout=_WAIT, isolation_level=None, uri=True)) as database:
                database.execute("PRAGMA synchronous = EXTRA")
                database.execute("BEGIN IMMEDIATE")
                if not self._checked:
                    self._check(database)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
            if isinstance(error, OSError) or getattr(error, "sqlite_errorname", "").startswith(_DISK_ERRORS):
                raise StorageError(
                    f"the ledger {self.path} cannot be written: {getattr(error, 'strerror', None) or error}. "
                    "Check that its disk has room, and that you may write there"
                ) from error
            raise StorageError(f"the ledger {self.path} is damaged or cannot be used: {error}") from error

    def _check(self, database: sqlite3.Connection) -> None:
        application, version, state = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "integrity_check")
        )
        if application != _APPLICATION:
            raise StorageError(
                f"the ledger {self.path} is damaged, empty or no ledger: restore it, or name a file that "
                "does not exist yet"
            )
        if version != VERSION:
            raise StorageError(
                f"the ledger {self.path} has format version {version}, which needs a later privgym"
            )
        charged = dict(database.execute("SELECT account, sum(units) FROM charges GROUP BY account"))
        accounts = database.execute("SELECT name, budget, spent, seal FROM accounts").fetchall()
        sealed = {
            name: spent
            for name, budget, spent, seal in accounts
            if seal == _seal(name, Balance(budget, spent))
        }
        if state != "ok" or len(sealed) != len(accounts) or sealed != charged:
            raise StorageError(
                f"the ledger {self.path} is damaged or was edited: its accounts do not match its charges"
            )
        self._checked = True
