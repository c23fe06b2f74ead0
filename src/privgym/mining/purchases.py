"""What can be bought for one of many questions, and what its release does to the interval.

`privgym mine --questions` and `BudgetWorkload-v0` both run this code, so an allocator meets the same offers
in both. Nothing here sees a cell: only public numbers, and the releases that `releases` makes.

An offer is a method and a size. At size 1, it should just answer the question if few cells are empty.

    method     rows    privacy
    pass       all     least
    thrifty    many    about twice that
    quick      few     about four times that

Mean and share. A purchase releases U, the sum of x − 1/2 over the filled cells, and n, their count, with
twice the noise. For the true mean θ, U − (θ − 1/2)n is then noise and sampling error alone. A pass bounds
that noise. Samples add up as BPMiner's batches do (see `intervals`), with the released n in place of the
number of blocks, for a second toll.

Quantile. A purchase picks one of the `quantile_windows`, and releases its margin. One beyond doubt answers
the question.

A question gets at most three purchases, and so at most three intervals. The first takes nine tenths of the
risk, and each other a twentieth. So all hold at once, whoever chooses the purchases. docs/mining-proofs.md
has the proofs.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from privgym.core.compiling import shared
from privgym.mining.interval_estimators import MOST_ROWS
from privgym.mining.intervals import (
    COUNT_GUARD,
    SUM_SHARE,
    TAIL_GUARD,
    Belief,
    confine,
    learn,
    noise_toll,
    sampling_charge,
    slack,
    squares_weight,
    threshold,
    to_units,
)
from privgym.mining.mechanisms import GRID
from privgym.mining.quantile_windows import (
    MARGIN_PER_PRIVACY,
    RISK_SHARE,
    doubt,
    noise_scales,
    usual_margin,
    window_ends,
)

MEAN, SHARE, QUANTILE = range(3)
"""The kinds of question."""

PASS, THRIFTY, QUICK = range(3)
METHODS = ("pass", "thrifty sample", "quick sample")
SIZES = (0.25, 1.0, 1.12, 1.35, 2.0, 4.5)
OFFER_COUNT = len(METHODS) * len(SIZES)
"""Offer j has the method j // 6 and the size SIZES[j % 6]."""

MOST_PURCHASES = 3
FIRST_RISK = 0.9
LATER_RISK = 0.05
"""The shares of a question's risk that its first interval takes, and each later one."""

NEVER = 2**62
"""The charge of a purchase that cannot be made."""

# These size the offers. They affect cost, never coverage.
_NOISE_WEIGHTS = (0.0, 0.75, 0.55)  # By method: a sample's weight times the scale of its noise.
_HASTES = (0.0, 0.2, 0.8)  # By method: its weight, as a share of the one that needs the fewest rows.
_SAMPLING_SHARES = (0.0, 0.25, 0.6)  # By method: the share of a quantile's margin left to sampling error.
_LEAST_ROWS = 30

FULL = 0.99
FULL_VARIANCE = 0.01**2
"""The share of filled cells in a column that has few empty ones, and its variance."""


class Fill(NamedTuple):
    """A belief about a column's share of filled cells. It is about FULL, or else Gaussian."""

    full: float
    """The chance that it is about FULL."""
    mean: float
    variance: float


UNKNOWN_FILL = Fill(0.85, 0.6, 0.25**2)
FILTERED_FILL = Fill(0.02, 0.35, 0.25**2)
"""The beliefs before any release, without a filter and with one."""

LEAST_FILL = 1e-9

INQUIRY_FIELDS: list[tuple[Any, ...]] = [
    ("table_rows", np.int64),  # This and the next three are the same for all questions.
    ("risk", np.float64),
    ("first_tail", np.float64),  # `two_laplace_tail` of the first interval's risk, and of a later one's.
    ("later_tail", np.float64),
    ("kind", np.int64),
    ("tolerance", np.float64),  # As a share of the range.
    ("level", np.float64),  # Which quantile.
    ("batches", np.int64),  # The purchases so far.
    ("low", np.float64),  # The narrowest interval so far.
    ("high", np.float64),
    ("estimate", np.float64),  # The noisy value that it lies around.
    ("weighted_sum", np.float64),  # The samples' interval is 1/2 + (this ± slack)/mass.
    ("mass", np.float64),
    ("slack", np.float64),  # It is 0 until there is a sample.
    ("centre", np.float64),
    ("square_mean", np.float64),  # With the next, a Belief about the cells' mean square around the centre.
    ("square_variance", np.float64),
    ("fill_full", np.float64),  # With the next two, a Fill from this question's releases alone.
    ("fill_mean", np.float64),
    ("fill_variance", np.float64),
    ("margin_mean", np.float64),  # With the next, a Belief about the log of a quantile's margin per row.
    ("margin_variance", np.float64),
]
Inquiry = Any
"""A record with the INQUIRY_FIELDS: all that is known of one question."""


class Purchase(NamedTuple):
    """One offer's costs and terms, which are fixed before any row is read."""

    method: int
    size: float
    rows: int
    charge: int
    """In units of privacy."""
    scale: float
    """That of the noise on the sum, or on a quantile's margin."""
    second_scale: float
    """That of the noise on a sample's sum of squares, or on the choice of a quantile's window."""
    weight: float
    """With the next two, the `intervals.Terms` of a sample for a mean or a share."""
    psi: float
    toll: float


class Release(NamedTuple):
    """The noisy numbers that a purchase gives. Those that it does not give are 0."""

    total: float
    """The sum of x − 1/2 over the filled cells."""
    filled: float
    squares: float
    window: float
    """The index of a quantile's window."""
    margin: float


@shared
def normal_below(score: float) -> float:
    """The chance that a standard normal number is below this one."""
    return 0.5 * math.erfc(-score / math.sqrt(2))


@shared
def begin(inquiry: Inquiry, kind: int, tolerance: float, level: float) -> None:
    """Start on a question, of which nothing is known yet."""
    inquiry.kind = kind
    inquiry.tolerance = tolerance
    inquiry.level = level
    inquiry.batches = 0
    inquiry.low = 0.0
    inquiry.high = 1.0
    inquiry.estimate = 0.5
    inquiry.weighted_sum = inquiry.mass = inquiry.slack = 0.0
    inquiry.centre = 0.5
    inquiry.square_mean = 0.25 if kind == SHARE else 0.1
    inquiry.square_variance = 0.0 if kind == SHARE else 0.06**2
    inquiry.fill_full, inquiry.fill_mean, inquiry.fill_variance = UNKNOWN_FILL
    inquiry.margin_mean = math.log(usual_margin(level, tolerance)) if kind == QUANTILE else 0.0
    inquiry.margin_variance = 0.9**2


@shared
def expect_filter(inquiry: Inquiry) -> None:
    """Allow for a filter on a question that has just begun. It may leave a quantile very few cells."""
    inquiry.margin_mean += math.log(FILTERED_FILL.mean)
    inquiry.margin_variance = 1.6**2


@shared
def is_answered(inquiry: Inquiry) -> bool:
    """Whether the interval is within the tolerance."""
    return bool(inquiry.high - inquiry.low <= 2 * inquiry.tolerance)


@shared
def _next_risk(inquiry: Inquiry) -> float:
    return float(inquiry.risk * (LATER_RISK if inquiry.batches else FIRST_RISK))


@shared
def pass_tail(inquiry: Inquiry) -> float:
    """The bound on a next pass's noise, in multiples of its scale."""
    return float((inquiry.later_tail if inquiry.batches else inquiry.first_tail) + TAIL_GUARD)


@shared
def pass_need(inquiry: Inquiry) -> float:
    """The count of filled cells with which a next pass answers, in multiples of its noise's scale."""
    return float(pass_tail(inquiry) / max(inquiry.tolerance - 2 / GRID, 1e-12) + COUNT_GUARD)


@shared
def need(inquiry: Inquiry) -> float:
    """The gain, as `intervals` defines it, that the samples still lack."""
    return float((inquiry.slack or threshold(_next_risk(inquiry))) - inquiry.mass * inquiry.tolerance)


@shared
def assumed_fill(inquiry: Inquiry) -> float:
    """The share of filled cells for which an offer of size 1 is enough."""
    doubt = math.sqrt(inquiry.fill_variance)
    fill = (
        0.97 if inquiry.fill_full > 0.5 else max(inquiry.fill_mean - doubt, inquiry.fill_mean / 2, doubt / 2)
    )
    return float(fill * (1 - 1.3 * inquiry.tolerance))


@shared
def _priced(inquiry: Inquiry, method: int, rows: float, privacy: float) -> tuple[int, int]:
    """The rows and the charge of a pass, or of a sample of about so many rows."""
    if method == PASS:
        return inquiry.table_rows, to_units(privacy) if privacy <= 1e9 else NEVER
    if rows + 1 >= min(inquiry.table_rows, MOST_ROWS):
        return inquiry.table_rows, NEVER
    return math.ceil(rows), sampling_charge(math.ceil(rows), privacy, inquiry.table_rows)


@shared
def sample_for(inquiry: Inquiry, method: int, size: float, lacking: float, square: float) -> Purchase:
    """The sample whose gain at size 1 should be `lacking`, given the mean `square` around the centre."""
    largest = max(inquiry.centre, 1 - inquiry.centre) ** 2
    noise_weight = _NOISE_WEIGHTS[method]
    # The last limit keeps the toll on the sum of squares finite.
    weight = _HASTES[method] * min(inquiry.tolerance / square, 0.5, 0.125 / (noise_weight * largest))
    privacy = weight / (SUM_SHARE * noise_weight)
    squares_scale = largest / ((1 - SUM_SHARE) * privacy)
    psi = squares_weight(weight)
    toll = 2 * noise_toll(noise_weight) + noise_toll(psi * squares_scale)
    gain_per_row = assumed_fill(inquiry) * (weight * inquiry.tolerance - psi * square)
    enough = (max(lacking, 0.0) + toll + psi * squares_scale) / gain_per_row
    rows, charge = _priced(inquiry, method, max(size * enough, _LEAST_ROWS), privacy)
    return Purchase(method, size, rows, charge, noise_weight / weight, squares_scale, weight, psi, toll)


@shared
def _for_quantile(inquiry: Inquiry, method: int, size: float) -> Purchase:
    margin = min(math.exp(inquiry.margin_mean) / size, 0.5)
    share = _SAMPLING_SHARES[method]
    wanted_rows = float(inquiry.table_rows)
    if method != PASS:
        wanted_rows = max(math.log(4 / (RISK_SHARE * _next_risk(inquiry))) / 2 / (share * margin) ** 2, 100.0)
    for_noise = MARGIN_PER_PRIVACY * (1.2 if inquiry.batches else 1.0)
    privacy = for_noise / ((1 - share) * margin * wanted_rows)
    rows, charge = _priced(inquiry, method, wanted_rows, privacy)
    scale, choice_scale = noise_scales(privacy)
    return Purchase(method, size, rows, charge, scale, choice_scale, 0.0, 0.0, 0.0)


@shared
def purchase_for(inquiry: Inquiry, method: int, size: float) -> Purchase:
    """What a method at a size would buy next. It depends on this question's releases alone."""
    if inquiry.kind == QUANTILE:
        return _for_quantile(inquiry, method, size)
    if method != PASS:
        square = inquiry.square_mean + math.sqrt(inquiry.square_variance) / 2
        return sample_for(inquiry, method, size, need(inquiry), square)
    privacy = size * pass_need(inquiry) / (assumed_fill(inquiry) * inquiry.table_rows)
    rows, charge = _priced(inquiry, PASS, 0.0, privacy)
    return Purchase(PASS, size, rows, charge, 1 / privacy, 0.0, 0.0, 0.0, 0.0)


@shared
def offered(inquiry: Inquiry, offer: int) -> Purchase:
    """The purchase of one of the OFFER_COUNT offers."""
    return purchase_for(inquiry, offer // len(SIZES), SIZES[offer % len(SIZES)])


@shared
def margin_score(inquiry: Inquiry, size: float) -> tuple[float, float]:
    """For a quantile's offer, a score whose `normal_below` is its chance, and the variance behind it."""
    variance = inquiry.margin_variance + 0.35**2
    return (math.log(size) + 0.25) / math.sqrt(variance), variance


@shared
def learn_fill(belief: Fill, purchase: Purchase, filled: float) -> Fill:
    """Update a belief by Bayes' rule, with the released count of a purchase's filled cells."""
    share = filled / purchase.rows
    error = 2 * (2 * purchase.scale / purchase.rows) ** 2
    if purchase.method != PASS:
        error += max(share * (1 - share), 0.02) / purchase.rows
    if_full = FULL_VARIANCE + error
    if_not = belief.variance + error
    log_odds = math.log(belief.full / (1 - belief.full)) + 0.5 * (
        math.log(if_not / if_full) + (share - belief.mean) ** 2 / if_not - (share - FULL) ** 2 / if_full
    )
    full = 1 / (1 + math.exp(-min(max(log_odds, -12.0), 12.0)))
    step = belief.variance / if_not
    mean = min(max(belief.mean + step * (share - belief.mean), LEAST_FILL), 1.0)
    return Fill(full, mean, max((1 - step) * belief.variance, LEAST_FILL**2))


@shared
def _narrow(inquiry: Inquiry, low: float, high: float, estimate: float) -> None:
    low, high = confine(low, high, inquiry.tolerance)
    if high - low < inquiry.high - inquiry.low:
        inquiry.low = low
        inquiry.high = high
        inquiry.estimate = min(max(estimate, low), high)


@shared
def _settle_ratio(inquiry: Inquiry, total: float, error: float, mass: float, guard: float) -> None:
    """Take in the estimate 1/2 + total/mass, and the interval 1/2 + (total ± error)/(mass − guard)."""
    least = mass - guard
    if least > 2 * error:  # Otherwise it is as wide as the bounds, and there may be no filled cell at all.
        _narrow(inquiry, 0.5 + (total - error) / least, 0.5 + (total + error) / least, 0.5 + total / mass)


@shared
def _settle_sample(inquiry: Inquiry, purchase: Purchase, release: Release) -> None:
    if not inquiry.slack:
        inquiry.slack = threshold(_next_risk(inquiry))
    inquiry.weighted_sum += purchase.weight * release.total
    inquiry.mass += purchase.weight * release.filled
    inquiry.slack += slack(purchase.psi, purchase.toll, release.squares)
    inquiry.slack += purchase.weight * purchase.rows / GRID  # For the rounding of the cells.
    _settle_ratio(inquiry, inquiry.weighted_sum, inquiry.slack, inquiry.mass, 0.0)

    # The rest only plans the next sample.
    filled = max(release.filled, 1.0)
    estimate = min(max(0.5 + release.total / filled, 0.0), 1.0)
    error = min(4 * (purchase.scale / filled) ** 2 + inquiry.square_mean / filled, 0.1)  # Its variance.
    if inquiry.kind == SHARE:
        belief = Belief(estimate * (1 - estimate) + error, (1 - 2 * estimate) ** 2 * error)
    else:
        moved = abs(estimate - inquiry.centre)
        scale = purchase.second_scale + filled * moved * math.sqrt(2 * error)
        belief = Belief(inquiry.square_mean, inquiry.square_variance)
        belief = learn(belief, release.squares - filled * moved**2, filled, scale)
    inquiry.centre = estimate
    inquiry.square_mean = min(belief.mean + error, 0.25)
    inquiry.square_variance = belief.variance


@shared
def _settle_quantile(inquiry: Inquiry, purchase: Purchase, release: Release) -> None:
    if release.margin > doubt(_next_risk(inquiry), purchase.scale, purchase.rows, purchase.method != PASS):
        low, high = window_ends(release.window, inquiry.tolerance)
        _narrow(inquiry, low, high, (low + high) / 2)
        return
    # The margin was too small for this size, which cuts off the belief's upper tail.
    score, variance = margin_score(inquiry, purchase.size)
    hazard = math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi) / normal_below(-score)
    explained = inquiry.margin_variance / variance
    inquiry.margin_mean -= explained * math.sqrt(variance) * hazard
    inquiry.margin_variance *= 1 - explained * hazard * (hazard - score)


@shared
def settle(inquiry: Inquiry, purchase: Purchase, release: Release) -> None:
    """Take a purchase's release into the question's interval and beliefs."""
    if inquiry.kind == QUANTILE:
        _settle_quantile(inquiry, purchase, release)
    else:
        if purchase.method == PASS:
            error = pass_tail(inquiry) * purchase.scale + purchase.rows / GRID
            _settle_ratio(inquiry, release.total, error, release.filled, COUNT_GUARD * purchase.scale)
        else:
            _settle_sample(inquiry, purchase, release)
        belief = Fill(inquiry.fill_full, inquiry.fill_mean, inquiry.fill_variance)
        inquiry.fill_full, inquiry.fill_mean, inquiry.fill_variance = learn_fill(
            belief, purchase, release.filled
        )
    inquiry.batches += 1
