"""Estimating a prior from past values, for an adversary who has those values too.

A decoy hides the target only if a target could as well be there. So the estimate must not smooth away
anything that the values show, such as that prices are round:

    past values     |    |    |    |          a histogram     ▃▃▃▃▃▅▅▅▅▅▅▅▅▅▅▃▃▃▃▃
    decoys          x     ?     ?     ?       look alike under the histogram, but no sale was ever at a ?

The range is cut into narrow cells, whose width is the prior's `grain`. The values are smoothed by a Gaussian
kernel, which is narrowed until no test can tell their counts in the cells from a sample of the smooth curve.
If no kernel will do, the values are clustered, and the prior is the counts themselves. Those overstate the
leak on average, since the adversary is then scored on the very values that it learned from.

Values that are rounded to a step of at most ε, such as cents, get cells of whole steps. Each then holds as
many round numbers, so the rounding does not count as clustering. The audit never assumes where in its cell a
target lies (see `prior_windows`), and it allows for the error of sampling (see `Prior.sampling_error`).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.search.priors import MOST_BINS, BinnedPrior

_CELLS_AN_EPSILON = 32
_BINS_A_WINDOW = 4  # The fewest in a smooth estimate.
_FEWEST_SMOOTHED = 50  # Fewer values could cluster, and no test would show it.
_MOST_DECIMALS = 6  # Of a step to which values are rounded.
_MOST_STEPS_A_CELL = 1000  # Finer rounding is ignored.
_NEARLY_WHOLE = 0.01  # Values that were kept as 32-bit floats are off by a little.
_DIGITS = 14  # That a cell's edge keeps, so that it is the same float as a round value or query.
_ROUND = np.outer(10.0 ** np.arange(-9, 16), [1, 2.5, 5]).ravel()  # Steps whose multiples people favour.
_DEVIATIONS = 5  # By which a count of close pairs may exceed its mean.
_SURPRISE = 9  # Minus the logarithm of the chance that smooth values fail one of the other tests.


def estimate_prior(values: Floats, low: float, high: float, epsilon: float, delta: float) -> BinnedPrior:
    """The prior of past values, of which those that are NaN are left out.

    One more value is spread over the whole range. Without it, a strategy could ignore a stretch just because
    no value has fallen there yet.

    Raises:
        PrivgymError: if no value is in the range.
    """
    values = values[~np.isnan(values)]
    inside = np.sort(values[(low <= values) & (values < high)])
    if not len(inside):
        raise PrivgymError(f"the prior has no mass: there is no value from {low:g} to {high:g}")
    count, span = len(inside), high - low
    about: dict[str, Any] = {"cut_off": 1 - count / len(values), "sample_size": count}

    narrow = epsilon / _CELLS_AN_EPSILON
    step = _rounding_step(inside)
    if count >= _FEWEST_SMOOTHED and step <= epsilon:
        width = narrow
        if step > narrow / _MOST_STEPS_A_CELL:  # Each cell gets as many steps, in a number that divides ε's.
            fewest = math.ceil(narrow / step)
            width = step * min(range(fewest, 2 * fewest), key=lambda steps: round(epsilon / step) % steps)
        # Where a step is far below ε, it does not matter on which side of an edge a round number falls.
        cells = _cells(inside + _NEARLY_WHOLE * step * (step < narrow), low, high, width)
        periods = _ROUND[(epsilon <= _ROUND) & (span / 2 > _ROUND)] / width
        if (weights := _smoothed(cells, span / width, delta / width, epsilon / width, periods)) is not None:
            return BinnedPrior(weights, f"{count:,} past values", grain=width / span, **about)

    # A power of ten puts round numbers on the cells' edges, so a query there is not taken to split a cell.
    for width in (10.0 ** math.floor(math.log10(2 * narrow)), epsilon / 4, epsilon):
        cells = _cells(inside, low, high, width)
        ends = np.unique(np.concatenate([[0, _whole(span / width)], cells, cells + 1]))
        if len(ends) <= MOST_BINS + 1:
            break
    edges = np.append(ends[:-1] * width / span, 1)
    weights = np.diff(cells.searchsorted(ends)) + np.diff(edges)
    source = f"{count:,} {'clustered ' * (count >= _FEWEST_SMOOTHED)}past values"
    return BinnedPrior(weights, source, edges, grain=width / span, **about)


def _whole(cells: float) -> int:
    """The cells that cover so many widths, of which the last may be cut short."""
    return math.ceil(cells - 1e-6)


def _rounding_step(values: Floats) -> float:
    """The greatest decimal step between the values, such as 0.01, or 10 for 19.99 and 29.99. Otherwise 0."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = (values - values[0]) * 10**decimals
        whole = scaled.round()
        if 0 < whole[-1] < 2**40 and (abs(scaled - whole) < _NEARLY_WHOLE).all():
            return float(np.gcd.reduce(whole.astype(np.int64)) / 10**decimals)
    return 0.0


def _cells(values: Floats, low: float, high: float, width: float) -> NDArray[np.int64]:
    """The cell of each value. One on an edge is on the side on which a query of that edge would put it."""
    nearest = np.round((values - low) / width)
    edges = np.round(low + nearest * width, _DIGITS - math.ceil(math.log10(max(-low, high))))
    return np.clip(nearest - (values < edges), 0, _whole((high - low) / width) - 1).astype(np.int64)


def _smoothed(
    cells: NDArray[np.int64], span: float, delta: float, epsilon: float, periods: Floats
) -> Floats | None:
    """The weights of equal bins, by the widest kernel that hides nothing, or None.

    Lengths are in cells. `periods` are the round steps, at whose multiples some of the values may lie.
    """
    from scipy.ndimage import gaussian_filter1d

    counts = np.bincount(cells, minlength=_whole(span))
    edges = np.append(np.arange(len(counts)), span)
    below = np.concatenate([[0], counts.cumsum()])
    # Half of Silverman's rule, since a kernel that flattens a peak understates the leak.
    bandwidth = 0.45 * min(cells.std(), np.ptp(np.percentile(cells, [25, 75])) / 1.34) * len(cells) ** -0.2
    bandwidth = max(bandwidth, epsilon / 2)
    while bandwidth >= epsilon / 2:
        bins = min(math.ceil(span / min(bandwidth / 2, delta / _BINS_A_WINDOW)), MOST_BINS)
        bin_edges = np.linspace(0, span, bins + 1)
        histogram = np.diff(np.interp(bin_edges, edges, below))
        weights: Floats = gaussian_filter1d(histogram, bandwidth * bins / span) + 1 / bins
        expected = np.diff(np.interp(edges, bin_edges, np.concatenate([[0], weights.cumsum()])))
        if not (
            _has_clusters(counts, expected)
            or _has_period(counts, expected)
            or _has_round_values(counts, expected, periods)
        ):
            return weights
        bandwidth /= 2
    return None


def _has_clusters(counts: NDArray[np.int64], expected: Floats) -> bool:
    """Whether at this width of cells, or any doubling of it, one is too full or too many pairs share one."""
    while len(counts) > 1:
        pairs = (expected**2).sum() / 2
        extra_pairs = ((counts - expected) ** 2 - counts).sum() / 2
        if extra_pairs > _DEVIATIONS * (math.sqrt(pairs) + 1) or _has_full_cell(counts, expected):
            return True
        starts = np.arange(0, len(counts), 2)
        counts, expected = np.add.reduceat(counts, starts), np.add.reduceat(expected, starts)
    return False


def _has_full_cell(counts: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Whether a cell holds more values than chance would put in any of them."""
    from scipy.special import kl_div

    fullest = kl_div(counts, expected)[counts > np.maximum(expected, 1)].max(initial=0)
    return bool(fullest > _SURPRISE + math.log(len(counts)))


def _has_round_values(counts: NDArray[np.int64], expected: Floats, periods: Floats) -> bool:
    """Whether too many values end alike, as in .00 or .99. That shows even if they are a small share."""
    middles = np.arange(len(counts)) + 0.5
    endings = ((middles % period).astype(np.int64) for period in periods)
    return any(_has_full_cell(np.bincount(each, counts), np.bincount(each, expected)) for each in endings)


def _has_period(counts: NDArray[np.int64], expected: Floats) -> bool:
    """Whether the values favour evenly spaced places, which shows even if no two of them share one."""
    length = 2 << len(counts).bit_length()  # The padding samples each peak near its top.
    power = abs(np.fft.rfft(counts - expected, length)) ** 2 / counts.sum()
    return bool(power.max() > _SURPRISE + math.log(length))
