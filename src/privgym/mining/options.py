"""The statistic that the options of `mine`, or the fields of a question, ask for."""

from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import Dialect
from privgym.mining.statistics import BLOCK_ROWS, BlockFunction, Mean, Quantile, Share, Statistic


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
