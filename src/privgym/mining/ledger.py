"""The privacy ledger: one SQLite file whose accounts last between calls. docs/formats.md has the format.

An account must never be overspent, nor a charge forgotten. So each charge is one transaction, which locks out
other writers, reads the balance, checks it, and is on disk before anything is released. Processes that run at
once therefore take turns, and one that is killed has paid for all that it released.

A damaged ledger must not pass for a fresh budget. So each account is stored with a seal, a hash of its name
and balance, and what it has spent must equal the sum of its charges. The seal has no secret key: it guards
against mistakes, and not against the ledger's owner.
"""

import hashlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from platformdirs import user_data_path

from privgym.core.errors import PrivgymError, StorageError
from privgym.mining.intervals import UNIT, read_privacy

DEFAULT_BUDGET = 1.0
DEFAULT_ACCOUNT = "default"
VERSION = 1

CALL_SHARE = 0.25
"""The share of the budget that one call may spend, unless it is told otherwise."""

_WAIT_SECONDS = 60  # How long to wait for another process that holds the ledger.
_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")
_APPLICATION_ID = int.from_bytes(b"pgym")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE accounts (
    name TEXT PRIMARY KEY, budget INTEGER NOT NULL, spent INTEGER NOT NULL, seal TEXT NOT NULL
);
CREATE TABLE charges (
    account TEXT NOT NULL, units INTEGER NOT NULL, purpose TEXT NOT NULL,
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP
);
"""
_ANSWERS = """
CREATE TABLE IF NOT EXISTS answers (
    account TEXT NOT NULL, run TEXT NOT NULL, question TEXT NOT NULL, content TEXT NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0, time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    PRIMARY KEY (run, question)
)
"""


class StoredAnswer(NamedTuple):
    """What a run has released on one question so far."""

    run: str
    question: str
    """A fingerprint of the question and its table."""
    content: str
    """The answer, as JSON."""


class Balance(NamedTuple):
    """An account's budget and what it has spent, in units of privacy."""

    budget: int
    spent: int

    @property
    def left(self) -> int:
        return max(self.budget - self.spent, 0)


def _seal(name: str, balance: Balance) -> str:
    return hashlib.sha256(f"{name} {balance.budget} {balance.spent}".encode()).hexdigest()


class Account:
    """One budget in a ledger. Opening it writes nothing.

    Args:
        ledger: the ledger's file, by default the one in the user's data folder.
        name: the account's name, in any letter case.
        budget: sets the budget of a new account, or lowers that of an old one, with the first charge. Only
            `set_budget` raises a budget.

    Attributes:
        balance: the balance when this object last read or wrote it.

    Raises:
        PrivgymError: if the name is empty, or the budget is out of range or above the stored one.
        StorageError: here or from any method, if the ledger is damaged or cannot be written.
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
        self._requested_budget = None if budget is None else read_privacy("budget", budget)
        self._checked = False
        self.balance = self._effective_balance(None)
        if os.path.lexists(self.path):
            with self._transaction() as database:
                self.balance = self._effective_balance(self._stored(database))

    def _effective_balance(self, stored: Balance | None) -> Balance:
        """The stored balance, or a new account's, with the requested budget in place of its own."""
        if stored is None:
            return Balance(self._requested_budget or read_privacy("budget", DEFAULT_BUDGET), 0)
        if (self._requested_budget or 0) > stored.budget:
            raise PrivgymError(
                f"the account {self.name!r} in {self.path} has a budget of {stored.budget * UNIT:.9g}, which "
                "--budget cannot raise. To raise it on purpose, use `privgym ledger --set-budget`"
            )
        return Balance(self._requested_budget or stored.budget, stored.spent)

    def allowance(self, spend: float | None, recovered: int = 0) -> int:
        """The most units that a call may spend, by default a quarter of the budget.

        That is less any units that an interrupted run spent, whose answers this call has `recovered`.

        Raises:
            PrivgymError: if `spend` is out of range, or there is nothing left and nothing recovered.
        """
        balance = self.balance
        allowance = int(balance.budget * CALL_SHARE) if spend is None else read_privacy("spend", spend)
        if not (balance.left or recovered):
            raise PrivgymError(
                f"the account {self.name!r} in {self.path} has spent {balance.spent * UNIT:.6g}, which "
                f"leaves nothing of a budget of {balance.budget * UNIT:.6g}. The ledger is unchanged"
            )
        return min(allowance - recovered, balance.left)

    def charge(self, units: int, purpose: str, answer: StoredAnswer | None = None) -> bool:
        """Store a charge durably, if it fits in what is left.

        Args:
            units: the privacy to charge.
            purpose: what it pays for, as `history` will show it.
            answer: what it bought. Both are stored or neither, so no answer that was paid for is lost.

        Returns:
            Whether it was charged. A charge of 0 or less never is.
        """
        with self._transaction() as database:
            stored = self._stored(database)
            if stored and self.balance.budget > stored.budget:  # Another process has lowered it meanwhile.
                self._requested_budget = None
            self.balance = self._effective_balance(stored)
            if not 0 < units <= self.balance.left:
                return False
            database.execute(
                "INSERT INTO charges (account, units, purpose) VALUES (?, ?, ?)", (self.name, units, purpose)
            )
            self._store(database, Balance(self.balance.budget, self.balance.spent + units))
            if answer:
                database.execute(_ANSWERS)
                database.execute(
                    "REPLACE INTO answers (account, run, question, content) VALUES (?, ?, ?, ?)",
                    (self.name, *answer),
                )
        return True

    def answers(self, only_undelivered: bool = False) -> list[StoredAnswer]:
        """The account's answers, oldest first, or only those whose run never returned them."""
        if not self._select("SELECT 1 FROM sqlite_master WHERE name = 'answers'"):
            return []
        query = "SELECT run, question, content FROM answers WHERE account = ? AND NOT (delivered AND ?)"
        rows = self._select(f"{query} ORDER BY rowid", self.name, only_undelivered)
        return [StoredAnswer(*row) for row in rows]

    def mark_delivered(self, answers: list[StoredAnswer]) -> None:
        """Record that a run has returned these answers."""
        with self._transaction() as database:
            database.executemany(
                "UPDATE answers SET delivered = 1 WHERE run = ? AND question = ?",
                [(answer.run, answer.question) for answer in answers],
            )

    def set_budget(self, budget: float) -> None:
        """Raise or lower the budget, to a privacy such as 2.0. The change is recorded among the charges.

        Raises:
            PrivgymError: if the budget is out of range.
        """
        units = read_privacy("budget", budget)
        self._requested_budget = None
        with self._transaction() as database:
            self._store(database, Balance(units, self._effective_balance(self._stored(database)).spent))
            note = f"budget set to {units * UNIT:.9g}"
            database.execute(
                "INSERT INTO charges (account, units, purpose) VALUES (?, 0, ?)", (self.name, note)
            )

    def history(self) -> list[tuple[str, int, str]]:
        """The account's charges, oldest first, each as its time, its units and its purpose.

        Consecutive charges with one purpose are added up, under the time of the first.
        """
        rows = self._select(
            "SELECT time, units, purpose FROM charges WHERE account = ? ORDER BY rowid", self.name
        )
        history: list[tuple[str, int, str]] = []
        for _, charges in groupby(rows, key=itemgetter(2)):  # By purpose.
            times, units, purposes = zip(*charges, strict=True)
            history.append((times[0], sum(units), purposes[0]))
        return history

    def others(self) -> list[str]:
        """The names of the ledger's other accounts."""
        return [name for (name,) in self._select("SELECT name FROM accounts WHERE name != ?", self.name)]

    def _select(self, query: str, *values: object) -> list[Any]:
        """A query's rows. There are none if the ledger does not exist yet."""
        if not os.path.lexists(self.path):
            return []
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    def _store(self, database: sqlite3.Connection, balance: Balance) -> None:
        database.execute(
            "REPLACE INTO accounts VALUES (?, ?, ?, ?)", (self.name, *balance, _seal(self.name, balance))
        )
        self.balance = balance

    def _stored(self, database: sqlite3.Connection) -> Balance | None:
        row = database.execute("SELECT budget, spent FROM accounts WHERE name = ?", (self.name,)).fetchone()
        return row and Balance(*row)

    def _create(self) -> None:
        """Create the ledger under another name and then rename it, so that it appears whole or not at all.

        An empty file is therefore a damaged ledger, and gives no fresh budget. A rename would replace a
        ledger that another process has just made, so creators take turns.
        """
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = self.path.with_name(f".{self.path.name}.creating")
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            fresh = Path(folder, "ledger")
            with closing(sqlite3.connect(fresh)) as database:
                database.executescript(f"BEGIN; {_SCHEMA} COMMIT;")
            with FileLock(lock, timeout=_WAIT_SECONDS):
                if not os.path.lexists(self.path):
                    fresh.rename(self.path)
        with suppress(OSError):  # Now that the ledger exists, no creator renames, with or without the lock.
            lock.unlink()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """A transaction that locks out other writers. What the body writes is on disk when it ends.

        The first one also creates the ledger if need be, and checks it.
        """
        address = f"{self.path.absolute().as_uri()}?mode=rw"
        try:
            if not self._checked and not os.path.lexists(self.path):
                self._create()
            with closing(
                sqlite3.connect(address, timeout=_WAIT_SECONDS, isolation_level=None, uri=True)
            ) as database:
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
        """Raise StorageError unless the file is an intact ledger, whose accounts match their charges."""
        application, version, integrity = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("application_id", "user_version", "integrity_check")
        )
        if application != _APPLICATION_ID:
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
        if integrity != "ok" or len(sealed) != len(accounts) or sealed != charged:
            raise StorageError(
                f"the ledger {self.path} is damaged or was edited: its accounts do not match its charges"
            )
        self._checked = True
