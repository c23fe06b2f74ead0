"""A sweep as a CSV file and a PDF figure."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import matplotlib

from privgym.api.sweeps import Sweep
from privgym.figures import sweep_figure
from privgym.reporting.charts import STYLE, as_pdf
from privgym.reporting.replacing import replace_files
from privgym.reporting.sheets import sheet


def write_sweep(swept: Sweep, folder: Path) -> list[Path]:
    """Write both files, in place of those of an earlier sweep along the same axis, and return their paths.

    The CSV file has a row for each strategy and value, with that value's bounds in its last columns.

    Raises:
        StorageError: if a file of the user's is in the way. Nothing is written then.
    """
    bounds = dict(zip(swept.values, swept.bounds(), strict=True))
    named = {"prior": swept.problem.prior_name} if swept.problem.prior else {}  # In place of its weights.
    rows = [_row(point.to_json() | named, bounds[swept.value_of(point)]) for point in swept.points]
    with matplotlib.rc_context(STYLE):
        pdf = as_pdf(sweep_figure(swept))
    stem = f"sweep-{swept.vary}"
    files = {f"{stem}.csv": sheet(rows or [_row({}, each) for each in bounds.values()]), f"{stem}.pdf": pdf}
    replace_files(folder, files, f".{stem}.json")
    return [folder / name for name in files]


def _row(point: dict[str, Any], bounds: dict[str, Any]) -> dict[str, Any]:
    """A point and then its bounds. The fractions become floats, which a spreadsheet can plot."""
    row = point | {name: value for name, value in bounds.items() if name not in point}
    return row | {
        name: float(Fraction(row[name])) for name in ("epsilon", "delta", "low", "high") if name in row
    }
