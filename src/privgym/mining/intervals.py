"""The formulas of BPMiner's confidence interval and privacy charge. The budget environment uses them too.

Each batch draws k blocks, whose values Z lie in [0, 1]. It releases their sum S₁, and their sum of squares
S₂ = Σ(Z − c)² around a centre c, with Laplace noise of the scales b₁ and b₂. Each batch also has a weight λ
below 1, which is fixed before it is drawn. With sums over the batches so far, the interval is

    Σ λS₁ / Σ mass  ±  (threshold + Σ slack) / Σ mass

    threshold = log(2/risk)
    mass      = λk
    slack     = ψ·max(S₂, 0) + toll                    for the sampling error, with ψ = −log(1 − λ) − λ
    toll      = −log(1 − λ²b₁²) − log(1 − ψ²b₂²)       for the noise

With μ the true mean, the product over batches of exp(λ(S₁ − kμ) − ψS₂ − toll) is a nonnegative
supermartingale. By Ville's inequality, the interval then holds μ after every batch at once, except with the
chance `risk`. So one may stop as soon as it is narrow enough. docs/mining-proofs.md has the proof.

The half-width is within a tolerance once the batches' gains, mass × tolerance − slack, add up to the
threshold. Batches are planned by that measure. Logarithms are natural.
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

_WEIGHT_SHARES = np.linspace(0.01, 0.99, 99)  # The weights that are tried, as shares of an upper limit.


def read_privacy(name: str, value: object) -> int:
    """Convert a budget or an allowance to units, rounded down.

    Raises:
        PrivgymError: calling the value `name`, unless it is a number from 1e-9 to 1e9.
    """
    if not (is_finite(value) and UNIT <= value <= 1e9):
        raise PrivgymError(f"{name} must be a privacy from 1e-9 to 1e9, not {value!r}")
    return math.floor(read_fraction(name, value) * round(1 / UNIT))


@shared
def to_units(privacy: float) -> int:
    """A charge in units, rounded up past any rounding error of its own."""
    return math.floor(privacy / UNIT * (1 + 1e-12)) + 1


@shared
def sampling_charge(draws: int, privacy: float, rows: int) -> int:
    """The units that a batch costs. Drawing few of the rows, in secret, costs less than `privacy`.

    Args:
        draws: the rows that are drawn, with replacement.
        privacy: what the batch's releases lose if one drawn row changes.
        rows: the rows of the table.
    """
    return to_units(draws * math.log1p(math.expm1(privacy) / rows))


@shared
def threshold(risk: float) -> float:
    """The half-width's numerator before any batch, for an interval that may miss with the chance `risk`."""
    return math.log(2 / risk)


def two_laplace_tail(risk: float) -> float:
    """The size t that a sum of two standard Laplace draws passes with this chance: (1 + t/2)·e⁻ᵗ = risk."""
    size = (
        -2 * math.log(risk) + 1
    )  # From above, each of these steps stays above, and at least halves the gap.
    for _ in range(40):
        size = math.log((1 + size / 2) / risk)
    return size


COUNT_GUARD = 4.0
TAIL_GUARD = 1.35
"""What a guarded pass takes off its count of filled cells, and adds to its error, in scales of its noise.

A pass meets its tolerance if its noisy count is large enough. Where that is close, the passes that meet it
are those whose count came out too high, and they would miss more often than their risk. With these guards
they do not, wherever at least one pass in 50 meets it. docs/mining-proofs.md has the calculation.
"""


@shared
def confine(low: float, high: float, tolerance: float) -> tuple[float, float]:
    """Bring an interval inside [0, 1]: by clipping if it is within the tolerance, and else by moving it.

    Clipping a wider one would let noise that pushed it past a bound pass for precision, and those are the
    intervals that miss.
    """
    width = high - low
    if width <= 2 * tolerance:
        return min(max(low, 0.0), 1.0), min(max(high, 0.0), 1.0)
    if not width < 1:
        return 0.0, 1.0
    low = min(max(low, 0.0), 1 - width)
    return low, low + width


class Terms(NamedTuple):
    """A batch's terms in the module's formula. They are fixed before it is drawn, and may be arrays."""

    weight: Any
    """λ, the weight of its sum."""
    mass: Any
    """λk."""
    psi: Any
    """ψ, the weight of its sum of squares."""
    toll: Any
    """What the two Laplace noises add to the slack."""
    sum_scale: Any
    """b₁, the scale of the noise on its sum."""
    squares_scale: Any
    """b₂, the scale of the noise on its sum of squares."""


def best_terms(blocks: Any, privacy: Any, centre: Any, tolerance: Any, variance: Any) -> Terms:
    """Choose a batch's weight, as the one of 99 candidates with the largest expected gain.

    Args:
        blocks: the number of blocks in the batch.
        privacy: what its two releases may lose together.
        centre: the point around which the squares are taken.
        tolerance: the half-width that is aimed at.
        variance: the expected mean square of a block's value around the centre.

    Returns:
        The terms for that weight. The arguments broadcast, and each term has their common shape.
    """
    blocks, privacy, centre, tolerance, variance = (
        each[..., None] for each in np.broadcast_arrays(blocks, privacy, centre, tolerance, variance)
    )
    sum_scale = 1 / (SUM_SHARE * privacy)
    squares_scale = np.maximum(centre, 1 - centre) ** 2 / ((1 - SUM_SHARE) * privacy)
    weight = _WEIGHT_SHARES * np.minimum(np.minimum(1 / sum_scale, 1), 2 * tolerance / variance)
    psi = squares_weight(weight)
    with np.errstate(divide="ignore"):
        toll = noise_toll(weight * sum_scale) + noise_toll(psi * squares_scale)
    options = Terms(weight, weight * blocks, psi, toll, sum_scale, squares_scale)
    best = gain(options.mass, psi, toll, tolerance, blocks * variance).argmax(axis=-1)[..., None]
    return Terms(
        *(np.take_along_axis(np.broadcast_to(each, psi.shape), best, -1)[..., 0] for each in options)
    )


@shared
def noise_toll(product: Any) -> Any:
    """The toll of one Laplace noise, which is the log of its moment generating function.

    `product` is the weight of the release times the scale of its noise. From 1 on, the toll is infinite.
    """
    return -np.log1p(-(np.minimum(product, 1) ** 2))


@shared
def squares_weight(weight: Any) -> Any:
    """ψ, for a batch whose sum has this weight."""
    return -np.log1p(-weight) - weight


@shared
def gain(mass: Any, psi: Any, toll: Any, tolerance: Any, squares: Any) -> Any:
    """A batch's progress towards `tolerance`, given its terms and its released sum of `squares`."""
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
    """Update a belief with one batch, as a Kalman filter does.

    Args:
        belief: the belief so far.
        squares: the batch's released sum of squares.
        blocks: the number of its blocks.
        scale: the scale of that release's noise.

    Returns:
        The new belief, with its mean kept between 1e-4 and 1.
    """
    # The variance of squares / blocks: that of the noise, and roughly that of the sampling.
    error_variance = 2 * (scale / blocks) ** 2 + belief.mean / blocks / 4
    step = belief.variance / (belief.variance + error_variance)
    mean = belief.mean + step * (squares / blocks - belief.mean)
    return Belief(min(max(mean, 1e-4), 1.0), (1 - step) * belief.variance)
