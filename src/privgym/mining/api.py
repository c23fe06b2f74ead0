"""Private estimates from a real table, paid for from a ledger."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import Dialect
from privgym.mining import estimates
from privgym.mining.estimates import Estimate
from privgym.mining.intervals import UNIT, read_privacy
from privgym.mining.ledger import DEFAULT_ACCOUNT, Account
from privgym.mining.mechanisms import LedgerCurator
from privgym.mining.statistics import BLOCK_ROWS, BlockFunction, Mean, Quantile, Share, Statistic

CALL_SHARE = 0.25
"""The share of the budget that one call may spend, unless `spend` says otherwise."""


def mine(
    table: Any,
    column: str | int | None = None,
    statistic: str | Callable[[Any], float] = "mean",
    *,
    tolerance: float,
    bounds: Sequence[float] | None = None,
    above: float | None = None,
    equals: float | str | None = None,
    quantile: float | None = None,
    block_rows: int | None = None,
    confidence: float = 0.95,
    estimator: str = "auto",
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: Dialect | None = None,
    table_name: str | None = None,
) -> Estimate:
    """A differentially private interval from a column of a file, or from an array.

    Args:
        table: the path of a CSV, Parquet, SQLite, Arrow or .npy file. Or a list, a NumPy array or a pandas
            column, with NaN or None for an empty cell.
        column: the name of a file's column, or its number from 1 if the file has no header.
        statistic: "mean", "share", "median", "quantile", or a function from a block of rows to a number.
        tolerance: the interval's half-width.
        bounds: values are clipped to these. Choose them without looking at the data. A share takes none.
        above: a share is of the cells above this number.
        equals: a share is of the cells that equal this number or truth value, or in a file, this text.
        quantile: which quantile, such as 0.9.
        block_rows: the rows in each block that a function gets, 10 by default.
        confidence: the chance that the interval holds the table's own value.
        estimator: "bpminer", "whole-table" or "gupt". "auto" samples where that saves work, and otherwise
            makes one pass.
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that this call may spend, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.
        table_name: which table of a SQLite file, if it has several.

    Returns:
        The interval and its cost. Check its `met`: if the allowance ran out, it is wider than the tolerance.

    Raises:
        PrivgymError: for bad input, a spent budget or a tolerance that is out of reach. Nothing is charged,
            unless a bad cell turns up during sampling, and then the message says how much.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from_file = isinstance(table, str | os.PathLike)
    if not from_file and (column, dialect, table_name) != (None, None, None):
        raise PrivgymError("a file needs the name of a column, and an array takes no column or dialect")
    wanted, equals_text = read_statistic(statistic, bounds, above, equals, quantile, block_rows, from_file)
    estimates.check_request(wanted, tolerance, confidence, estimator)
    ledger_account = Account(ledger, account, budget)
    source = ascii(f"{column or 'the column'} in {os.path.abspath(table)}")[1:-1] if from_file else "an array"
    purpose = f"{getattr(statistic, '__name__', statistic)} of {source}"
    curator = LedgerCurator(allowance_of(ledger_account, spend), ledger_account, purpose)
    with ExitStack() as stack:
        values = table
        if from_file:
            from privgym.core.tables.reading import open_table

            file = stack.enter_context(open_table(table, dialect, table_name))
            values = file.column(None if column is None else str(column), equals_text)
        try:
            found = estimates.estimate(values, wanted, tolerance, confidence, estimator, curator)
        except PrivgymError as error:
            if not curator.spent:
                raise
            raise type(error)(f"{error}. This call had spent {curator.spent * UNIT:.3g} by then") from None
    return replace(found, privacy_left=round(ledger_account.balance.left * UNIT, 9))


def allowance_of(account: Account, spend: float | None, recovered: int = 0) -> int:
    """The most units that a call may spend, by default a quarter of the budget.

    That is less any units that an interrupted run spent on answers which this call has `recovered`.

    Raises:
        PrivgymError: if `spend` is out of range, or there is nothing left and nothing recovered.
    """
    balance = account.balance
    allowance = int(balance.budget * CALL_SHARE) if spend is None else read_privacy("spend", spend)
    if not (balance.left or recovered):
        raise PrivgymError(
            f"the account {account.name!r} in {account.path} has spent "
            f"{balance.spent * UNIT:.6g}, which leaves nothing of a budget of {balance.budget * UNIT:.6g}. "
            "The ledger is unchanged"
        )
    return min(allowance - recovered, balance.left)


def read_statistic(
    name: Any, bounds: Any, above: Any, equals: Any, quantile: Any, block_rows: int | None, from_file: bool
) -> tuple[Statistic, str | None]:
    """The statistic that `mine`'s options ask for, and any text that a file's reader compares cells with.

    Raises:
        PrivgymError: if an option is invalid, or the statistic does not take it.
    """
    equals_text = _as_written(equals) if from_file and equals is not None else None
    if isinstance(equals, str) and not from_file:
        equals = Dialect().number(equals)
        if equals is None:
            raise PrivgymError(
                "for an array, equals must be a number, True or False: compare text beforehand"
            )
    return _make_statistic(name, bounds, above, equals, quantile, block_rows, equals_text), equals_text


def _as_written(equals: float | str) -> str:
    """`equals` as text for the file's reader. A float gets no exponent, or it would be compared as text."""
    if isinstance(equals, float | np.floating):
        return np.format_float_positional(equals, trim="-")
    return str(equals)


def _make_statistic(
    name: Any,
    bounds: Any,
    above: Any,
    equals: Any,
    quantile: Any,
    block_rows: int | None,
    equals_text: str | None,
) -> Statistic:
    """The statistic that `mine`'s options ask for. Options that it does not take are refused.

    With `equals_text`, the file's reader has already compared each cell, and gives 1 for a match and else 0.
    """
    kind = "function" if callable(name) else str(name).lower()
    takes = {"share": ("above", "equals"), "quantile": ("bounds", "quantile")}.get(kind, ("bounds",))
    if kind not in ("mean", "share", "median", "quantile") and not callable(name):
        raise PrivgymError(
            f"unknown statistic {name!r}: choose from mean, share, median and quantile, or give a function"
        )
    for option, value in {"bounds": bounds, "above": above, "equals": equals, "quantile": quantile}.items():
        if value is not None and option not in takes:
            raise PrivgymError(f"the statistic {kind} takes no --{option}, but --{' or --'.join(takes)}")
    if block_rows is not None and not callable(name):
        raise PrivgymError(f"the statistic {kind} takes no block_rows: only a function gets blocks of rows")
    if kind == "share":
        return Share(above, equals) if equals_text is None else Share(above, 1, f"equal {equals_text!r}")
    if bounds is None:
        raise PrivgymError(
            f"the statistic {kind} needs --bounds LOW HIGH, chosen without looking at the data"
        )
    if callable(name):
        return BlockFunction(name, bounds, BLOCK_ROWS if block_rows is None else block_rows)
    return Mean(bounds) if kind == "mean" else Quantile(0.5 if kind == "median" else quantile, bounds)
