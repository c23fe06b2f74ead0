"""Finding a quantile in one look at the rows, as a window that is twice the tolerance wide.

With n filled cells and the quantile p, a window's margin is the lesser of pn minus the cells up to its start,
and the cells up to its end minus pn. So it is positive only if the window holds the quantile, and one row
changes it by at most 1. Noise picks a window with a large margin, and that margin is then released afresh.
If it is beyond doubt, the window is the interval. docs/mining-proofs.md has the proof.

Where no window has much margin, as in a column that is mostly empty, nearly every one that passes is wrong,
and may be far off. So a wrong one is allowed only a small share of the risk.
"""

import math
from collections.abc import Iterable

import numpy as np

from privgym.core.compiling import shared
from privgym.core.numbers import Floats
from privgym.mining.mechanisms import GRID, Curator

FINEST_TOLERANCE = 1e-4
"""As a share of the range. Each window takes a draw of noise, so there must not be too many."""

RISK_SHARE = 1 / 500
"""The share of its risk with which a wrong window may pass."""

MARGIN_PER_PRIVACY = 24.0
"""The margin, in rows, that usually suffices at a privacy of 1."""

CHOICE_SHARE = 0.4
"""The share of the privacy that picks the window. The rest releases its margin."""

_WINDOW_BINS = 4


@shared
def _bins(tolerance: float) -> int:
    """The equal bins into which [0, 1] is cut, so that a window is a little under twice the tolerance."""
    return math.ceil(_WINDOW_BINS / (2 * tolerance) * (1 + 1e-6))


@shared
def window_ends(window: float, tolerance: float) -> tuple[float, float]:
    """The ends of the window with this index, widened so that a value on a bin's edge is inside."""
    return window / _bins(tolerance) - 1e-11, (window + _WINDOW_BINS) / _bins(tolerance) + 1e-11


@shared
def usual_margin(level: float, tolerance: float) -> float:
    """A guess at the best window's margin per row, before any release."""
    return min(10 * level * (1 - level) * tolerance, 0.8 * min(level, 1 - level))


@shared
def noise_scales(privacy: float) -> tuple[float, float]:
    """The scale of the noise on the released margin, and that on the margins from which one is picked."""
    return 1 / ((1 - CHOICE_SHARE) * privacy), 2 / (CHOICE_SHARE * privacy)


@shared
def doubt(risk: float, scale: float, rows: int, is_sample: bool) -> float:
    """The released margin that a window without the quantile passes only with its share of `risk`."""
    risk *= RISK_SHARE
    rounding = rows / GRID
    if is_sample:
        return math.sqrt(rows * math.log(4 / risk) / 2) + scale * math.log(1 / risk) + rounding
    return scale * math.log(1 / (2 * risk)) + rounding


def window_margins(chunks: Iterable[Floats], level: float, tolerance: float) -> list[int]:
    """Each window's exact margin in steps of 1/GRID, from cells in [0, 1] that are NaN if empty."""
    bins = _bins(tolerance)
    counts = np.zeros(bins + 1, np.int64)
    for cells in chunks:
        counts += np.bincount(np.ceil(cells[~np.isnan(cells)] * bins).astype(np.intp), minlength=bins + 1)
    up_to = counts.cumsum() * GRID
    rank = round(level * GRID) * int(counts.sum())
    up_to[0] = 0  # The first window includes its start.
    margins: list[int] = np.minimum(rank - up_to[:-_WINDOW_BINS], up_to[_WINDOW_BINS:] - rank).tolist()
    return margins


def release_window(
    margins: list[int], scale: float, choice_scale: float, curator: Curator
) -> tuple[int, float]:
    """The index of the window that "report noisy max" picks, and its margin with fresh noise."""
    window = int(np.argmax([curator.release(margin, choice_scale) for margin in margins]))
    return window, curator.release(margins[window], scale)
