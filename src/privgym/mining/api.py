"""Private estimates from a real table, paid for from a ledger."""

import os
from collections.abc import Callable, Sequence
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
    estimator: str = "bpminer",
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: Dialect | None = None,
) -> Estimate:
    """A differentially private interval from a column of a CSV or Parquet file, or from an array.

    Args:
        table: a file's path, or a list, a NumPy array or a pandas column, with NaN or None for an empty cell.
        column: the name of a file's column, or its number from 1 if the file has no header.
        statistic: "mean", "share", "median", "quantile", or a function from a block of rows to a number.
        tolerance: the interval's half-width.
        bounds: values are clipped to these. Choose them without looking at the data. A share takes none.
        above: a share is of the cells above this number.
        equals: a share is of the cells that equal this number or truth value, or in a file, this text.
        quantile: which quantile, such as 0.9.
        block_rows: the rows in each block that a function gets, 10 by default.
        confidence: the chance that the interval holds the table's own value.
        estimator: "bpminer", "whole-table" or "gupt".
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that this call may spend, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.

    Returns:
        The interval and its cost. Check its `met`: if the allowance ran out, it is wider than the tolerance.

    Raises:
        PrivgymError: for bad input, a spent budget or a tolerance that is out of reach. Nothing is charged.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from_file = isinstance(table, str | os.PathLike)
    if from_file:
        is_numbered = isinstance(column, int) and dialect is not None and not dialect.header
        options_fit = isinstance(column, str) or is_numbered
    else:
        options_fit = column is None and dialect is None
    if not options_fit:
        raise PrivgymError("a file needs the name of a column, and an array takes no column or dialect")
    equals_text = _as_written(equals) if from_file and equals is not None else None
    if isinstance(equals, str) and not from_file:
        equals = Dialect().number(equals)
        if equals is None:
            raise PrivgymError(
                "for an array, equals must be a number, True or False: compare text beforehand"
            )
    wanted = _make_statistic(statistic, bounds, above, equals, quantile, block_rows, equals_text)
    estimates.check_request(wanted, tolerance, confidence, estimator)
    ledger_account = Account(ledger, account, budget)
    balance = ledger_account.balance
    allowance = int(balance.budget * CALL_SHARE) if spend is None else read_privacy("spend", spend)
    if not balance.left:
        raise PrivgymError(
            f"the account {ledger_account.name!r} in {ledger_account.path} has spent "
            f"{balance.spent * UNIT:.6g}, which leaves nothing of a budget of {balance.budget * UNIT:.6g}. "
            "The ledger is unchanged"
        )
    values = table
    if from_file:
        from privgym.core.tables.reading import read_column

        values = read_column(table, str(column), dialect or Dialect(), equals_text)
    source = ascii(f"{column} in {os.path.abspath(table)}")[1:-1] if from_file else "an array"
    purpose = f"{getattr(statistic, '__name__', statistic)} of {source}"
    curator = LedgerCurator(min(allowance, balance.left), ledger_account, purpose)
    found = estimates.estimate(values, wanted, tolerance, confidence, estimator, curator)
    return replace(found, privacy_left=round(ledger_account.balance.left * UNIT, 9))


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
