"""The statistic that the options of `mine`, or the fields of a question, ask for."""

from typing import Any

from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import Dialect, as_written
from privgym.mining.statistics import BLOCK_ROWS, BlockFunction, Count, Mean, Quantile, Share, Statistic

_OPTIONS = {  # Those that each statistic takes.
    "mean": ("bounds",),
    "share": ("above", "equals"),
    "median": ("bounds",),
    "quantile": ("bounds", "quantile"),
    "count": ("where", "column"),
}


def read_statistic(
    name: Any, bounds: Any, above: Any, equals: Any, quantile: Any, block_rows: int | None, from_table: bool
) -> tuple[Statistic, str | None]:
    """The statistic that `mine`'s options ask for, and any text that a table's reader compares cells with.

    The reader then gives 1 for a match and else 0. An array has no reader, so `from_table` is False for one.

    Raises:
        PrivgymError: if an option is invalid, or the statistic does not take it.
    """
    kind = "function" if callable(name) else str(name).lower()
    if kind not in _OPTIONS and not callable(name):
        raise PrivgymError(
            f"unknown statistic {name!r}: choose from {', '.join(_OPTIONS)}, or give a function"
        )
    takes = _OPTIONS.get(kind, ("bounds",))
    for option, value in {"bounds": bounds, "above": above, "equals": equals, "quantile": quantile}.items():
        if value is not None and option not in takes:
            raise PrivgymError(f"the statistic {kind} takes no --{option}, but --{' or --'.join(takes)}")
    if block_rows is not None and not callable(name):
        raise PrivgymError(f"the statistic {kind} takes no block_rows: only a function gets blocks of rows")
    if kind == "count":
        return Count(), None
    if kind == "share":
        return _share(above, equals, from_table)
    if bounds is None:
        raise PrivgymError(
            f"the statistic {kind} needs --bounds LOW HIGH, chosen without looking at the data"
        )
    if callable(name):
        return BlockFunction(name, bounds, BLOCK_ROWS if block_rows is None else block_rows), None
    return Mean(bounds) if kind == "mean" else Quantile(0.5 if kind == "median" else quantile, bounds), None


def _share(above: Any, equals: Any, from_table: bool) -> tuple[Share, str | None]:
    if from_table and equals is not None:
        return Share(above, 1, f"equal {as_written(equals)!r}"), as_written(equals)
    if isinstance(equals, str) and isinstance(equals := Dialect().sought(equals), str):
        raise PrivgymError("for an array, equals must be a number, True or False: compare text beforehand")
    return Share(above, equals), None
