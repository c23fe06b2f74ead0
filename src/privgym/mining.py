"""Private estimates from a real table, paid for from a ledger."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from privgym.baselines import estimators
from privgym.baselines.estimators import SOUND, Estimate
from privgym.baselines.statistics import BlockFunction, Mean, Quantile, Share, Statistic
from privgym.core.errors import PrivgymError
from privgym.core.intervals import UNIT, read_privacy
from privgym.core.ledger import DEFAULT_ACCOUNT, Account
from privgym.core.releases import Keeper

if TYPE_CHECKING:
    from privgym.core.tables import Dialect

CALL_SHARE = 0.25
"""The share of the budget that one call may spend, unless `spend` says otherwise."""


def mine(
    table: Any,
    column: str | None = None,
    statistic: str | Callable[[Any], float] = "mean",
    *,
    tolerance: float,
    bounds: Sequence[float] | None = None,
    above: float | None = None,
    equals: float | str | None = None,
    quantile: float | None = None,
    block_rows: int = 10,
    confidence: float = 0.95,
    estimator: str = "bpminer",
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: "Dialect | None" = None,
) -> Estimate:
    """A differentially private interval from a column of a CSV or Parquet file, or from an array.

    `statistic` is "mean", "share", "median", "quantile" or a function of a block of `block_rows` rows. Check
    the result's `met`: if the allowance ran out, its interval is wider than the tolerance.
    """
    from privgym.core import tables

    from_file = isinstance(table, str | os.PathLike)
    if not (isinstance(column, str) if from_file else column is None and dialect is None):
        raise PrivgymError("a file needs the name of a column, and an array takes no column or dialect")
    matched = str(equals) if from_file and equals is not None else None
    wanted = _statistic(statistic, bounds, above, equals, quantile, block_rows, matched)
    estimators.check_request(wanted, tolerance, confidence, estimator)
    if estimator not in SOUND:
        raise PrivgymError(f"{estimator} is for simulation only: real releases use {', '.join(SOUND)}")
    books = Account(ledger, account, budget)
    allowance = int(books.balance.budget * CALL_SHARE) if spend is None else read_privacy("spend", spend)
    if not books.balance.left:
        raise PrivgymError(
            f"the account {books.name!r} in {books.path} has spent {books.balance.spent * UNIT:.6g}, which "
            f"leaves nothing of a budget of {books.balance.budget * UNIT:.6g}. The ledger is unchanged"
        )
    values = (
        table if column is None else tables.read_column(table, column, dialect or tables.Dialect(), matched)
    )
    source = ascii(f"{column} in {os.path.abspath(table)}")[1:-1] if from_file else "an array"
    keeper = Keeper(
        min(allowance, books.balance.left), books, f"{getattr(statistic, '__name__', statistic)} of {source}"
    )
    found = estimators.estimate(values, wanted, tolerance, confidence, estimator, keeper)
    return replace(found, privacy_left=round(books.balance.left * UNIT, 9))


def _statistic(
    name: Any, bounds: Any, above: Any, equals: Any, quantile: Any, block_rows: int, matched: str | None
) -> Statistic:
    """`matched` is the value with which the reader compares the cells, giving 1 or 0."""
    kind = "function" if callable(name) else str(name).lower()
    takes = {"share": ("above", "equals"), "quantile": ("bounds", "quantile")}.get(kind, ("bounds",))
    if kind not in ("mean", "share", "median", "quantile") and not callable(name):
        raise PrivgymError(
            f"unknown statistic {name!r}: choose from mean, share, median and quantile, or give a function"
        )
    for option, value in {"bounds": bounds, "above": above, "equals": equals, "quantile": quantile}.items():
        if value is not None and option not in takes:
            raise PrivgymError(f"the statistic {kind} takes no --{option}, but --{' or --'.join(takes)}")
    if kind == "share":
        return Share(above, equals) if matched is None else Share(above, 1, f"equal {matched!r}")
    if bounds is None:
        raise PrivgymError(
            f"the statistic {kind} needs --bounds LOW HIGH, chosen without looking at the data"
        )
    if callable(name):
        return BlockFunction(name, bounds, block_rows)
    return Mean(bounds) if kind == "mean" else Quantile(0.5 if kind == "median" else quantile, bounds)
