"""Putting a distribution that defines only its density into bins.

SciPy would integrate the density anew for each point of its distribution function, which is too slow for the
audit, and too rough. A bin counts as flat, so one in which the density is not is halved until it is. A spike
that falls between all the points that are tried shows as missing mass.
"""

import warnings
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.search.priors import BinnedPrior

_FIRST_BINS = 1024
_MOST_BINS = 16_384
_MOST_HALVINGS = 30
_POINTS = (np.arange(1024) + 0.5) / 1024  # At which the density is averaged in each bin.
_MOST_MOVED = 1e-5  # The mass that flattening one bin may move.
_MOST_MISSING = 0.002


def bin_density(distribution: Any, name: str, low: float, high: float) -> BinnedPrior:
    """The prior of a frozen distribution of SciPy's, from its `pdf`.

    Raises:
        PrivgymError: if the density is negative, NaN or too rough, or some of its mass cannot be found.
    """
    starts, width = np.arange(_FIRST_BINS) / _FIRST_BINS, 1 / _FIRST_BINS
    masses: dict[float, float] = {}  # By the start of each bin.
    for _ in range(_MOST_HALVINGS):
        points = low + (high - low) * (starts[:, None] + width * _POINTS)
        heights = distribution.pdf(points.ravel()).reshape(points.shape) * (high - low) * width
        if not (np.isfinite(heights) & (heights >= 0)).all():
            raise PrivgymError(f"the density of the prior {name} is negative, infinite or NaN in the range")
        means = heights.mean(axis=1)
        masses |= zip(starts.tolist(), means.tolist(), strict=True)
        uneven = starts[abs(heights - means[:, None]).mean(axis=1) > _MOST_MOVED]
        if not len(uneven):
            break
        if len(masses) + len(uneven) > _MOST_BINS:
            raise PrivgymError(
                f"the density of the prior {name} is too rough for bins: define its `_cdf` too"
            )
        width /= 2
        starts = np.concatenate([uneven, uneven + width])

    starts, weights = np.array(sorted(masses.items())).T
    outside = _mass_outside(distribution, low, high)
    total = weights.sum() + outside
    if not weights.any() or total < 1 - _MOST_MISSING:
        raise PrivgymError(
            f"only {total:.3g} of the mass of the prior {name} can be found, and {weights.sum():.3g} from "
            f"{low:g} to {high:g}. The rest may be in a narrow spike: define its `_cdf` too, or check the "
            "range, and that the density integrates to 1"
        )
    return BinnedPrior(weights, name, np.append(starts, 1), cut_off=float(outside / total))


def _mass_outside(distribution: Any, low: float, high: float) -> float:
    from scipy.integrate import IntegrationWarning, quad

    first, last = distribution.support()
    sides = [(first, min(low, last)), (max(high, first), last)]
    with warnings.catch_warnings(action="ignore", category=IntegrationWarning):  # It shows as missing mass.
        return float(sum(quad(distribution.pdf, start, end)[0] for start, end in sides if start < end))
