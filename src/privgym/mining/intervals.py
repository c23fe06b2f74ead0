"""BPMiner's interval and privacy charge, for the estimator and the budget environment alike.

Block values lie in [0, 1], and logarithms are natural. docs/bpminer.md has the proof.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from privgym.core.compiling import shared
from privgym.core.errors import PrivgymError
from privgym.core.numbers import is_finite, read_fraction

UNIT = 1e-9
"""Privacy is counted in whole units of this size, since sums of floats drift past a limit."""

SUM_SHARE = 0.9
"""The share of a batch's privacy that goes to its sum. The rest goes to its sum of squares."""

_WEIGHTS = np.linspace(0.01, 0.99, 99)


def read_privacy(name: str, value: object) -> int:
    """A budget or an allowance in units, rounded down."""
    if not (is_finite(value) and UNIT <= value <= 1e9):
        raise PrivgymError(f"{name} must be a privacy from 1e-9 to 1e9, not {value!r}")
    return math.floor(read_fraction(name, value) * round(1 / UNIT))


def to_units(privacy: float) -> int:
    """A charge in units, rounded up past any rounding error of its own."""
    return math.floor(privacy / UNIT * (1 + 1e-12)) + 1


def sampling_charge(draws: int, privacy: float, rows: int) -> int:
    """The units that a release at `privacy` costs, on rows that are drawn in secret and with replacement."""
    return to_units(draws * math.log1p(math.expm1(privacy) / rows))


def threshold(risk: float) -> float:
    """The slack that an interval starts with, if it may ever miss with probability `risk`."""
    return math.log(2 / risk)


class Terms(NamedTuple):
    """What a batch adds to an interval. They are fixed before it is drawn, and may be arrays."""

    weight: Any
    """λ, by which its sum counts."""
    mass: Any
    """λk."""
    psi: Any
    toll: Any
    """The slack that the two Laplace noises cost."""
    sum_scale: Any
    squares_scale: Any


def best_terms(blocks: Any, privacy: Any, centre: Any, tolerance: Any, variance: Any) -> Terms:
    """The terms with the weight that does most towards `tolerance`. The arguments broadcast."""
    blocks, privacy, centre, tolerance, variance = (
        each[..., None] for each in np.broadcast_arrays(blocks, privacy, centre, tolerance, variance)
    )
    sum_scale = 1 / (SUM_SHARE * privacy)
    squares_scale = np.maximum(centre, 1 - centre) ** 2 / ((1 - SUM_SHARE) * privacy)
    weight = _WEIGHTS * np.minimum(np.minimum(1 / sum_scale, 1), 2 * tolerance / variance)
    psi = -np.log1p(-weight) - weight
    toll = noise_toll(weight * sum_scale) + noise_toll(psi * squares_scale)
    options = Terms(weight, weight * blocks, psi, toll, sum_scale, squares_scale)
    best = gain(options.mass, psi, toll, tolerance, blocks * variance).argmax(axis=-1)[..., None]
    return Terms(
        *(np.take_along_axis(np.broadcast_to(each, psi.shape), best, -1)[..., 0] for each in options)
    )


def noise_toll(product: Any) -> Any:
    """The log of Laplace noise's moment generating function, given its argument times its scale."""
    with np.errstate(divide="ignore"):
        return -np.log1p(-(np.minimum(product, 1) ** 2))


@shared
def gain(mass: Any, psi: Any, toll: Any, tolerance: Any, squares: Any) -> Any:
    """A batch's progress. The half-width is within `tolerance` once the gains add up to the threshold."""
    return mass * tolerance - slack(psi, toll, squares)


@shared
def slack(psi: Any, toll: Any, squares: Any) -> Any:
    """What a batch adds to the half-width's numerator, given its released sum of squares."""
    return psi * np.maximum(squares, 0.0) + toll


class Belief(NamedTuple):
    """A Gaussian belief about the blocks' mean square around the centre. It affects cost, never coverage."""

    mean: float
    variance: float


@shared
def learn(belief: Belief, squares: float, blocks: float, scale: float) -> Belief:
    """The belief after one more released sum of squares, whose noise has this scale."""
    noise = 2 * (scale / blocks) ** 2 + belief.mean / blocks / 4
    share = belief.variance / (belief.variance + noise)
    mean = belief.mean + share * (squares / blocks - belief.mean)
    return Belief(min(max(mean, 1e-4), 1.0), (1 - share) * belief.variance)
