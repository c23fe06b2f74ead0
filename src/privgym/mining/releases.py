"""Reading rows for one of the `purchases`, and adding the noise."""

from collections.abc import Iterable, Iterator

import numpy as np

from privgym.core.numbers import Floats
from privgym.core.tables.columns import Column
from privgym.mining.mechanisms import Curator, grid_sum
from privgym.mining.purchases import PASS, Inquiry, Purchase, Release
from privgym.mining.quantile_windows import release_window
from privgym.mining.statistics import Mean, Quantile

_CHUNK_ROWS = 2**18


def release_for(
    column: Column, statistic: Mean | Quantile, inquiry: Inquiry, purchase: Purchase, curator: Curator
) -> Release:
    """Make a purchase's release. Its caller must pay the purchase's charge before it shows the result.

    Raises:
        PrivgymError: if a cell cannot be read.
    """
    chunks: Iterable[Floats]
    chunks = column.chunks() if purchase.method == PASS else _sampled(column, purchase.rows, curator)
    if isinstance(statistic, Quantile):
        margins = statistic.margins(chunks, inquiry.tolerance)
        window, margin = release_window(margins, purchase.scale, purchase.second_scale, curator)
        return Release(0.0, 0.0, 0.0, float(window), margin)

    squares = 0.0
    if purchase.method != PASS:
        chunks = list(chunks)
        largest = max(inquiry.centre, 1 - inquiry.centre) ** 2  # Dividing by it brings a square into [0, 1].
        filled_cells = (statistic.scaled(cells[~np.isnan(cells)]) for cells in chunks)
        exact = grid_sum((cells - inquiry.centre) ** 2 / largest for cells in filled_cells)
        squares = largest * curator.release(exact, purchase.second_scale / largest)
    total, filled = statistic.totals(chunks)
    centred = curator.release(total, purchase.scale) - purchase.rows / 2
    return Release(centred, curator.release(filled, 2 * purchase.scale), squares, 0.0, 0.0)


def _sampled(column: Column, rows: int, curator: Curator) -> Iterator[Floats]:
    for first in range(0, rows, _CHUNK_ROWS):
        yield column.sample(curator.draw, min(_CHUNK_ROWS, rows - first))
