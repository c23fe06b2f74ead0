"""What a workload's offers are likely to achieve, from public and released numbers alone."""

import math
from typing import NamedTuple

from privgym.core.compiling import compiled
from privgym.core.numbers import Floats
from privgym.envs.budget.episodes import (
    CHANCE,
    COMPUTE_COST,
    PRIVACY_COST,
    Episode,
    affords,
    rough_normal_below,
)
from privgym.mining import purchases
from privgym.mining.intervals import TAIL_GUARD
from privgym.mining.purchases import FULL, FULL_VARIANCE, MOST_PURCHASES, PASS, QUANTILE, Fill, Purchase


class Forecast(NamedTuple):
    """A purchase's chance of answering the question, and what going on should take if it does not."""

    chance: float
    later_chance: float
    later_privacy: float
    later_rows: float


@compiled
def _reach(episode: Episode, purchase: Purchase, fill: float, fill_variance: float) -> tuple[float, float]:
    """The mean and the deviation of how far a purchase gets past the tolerance, in a measure of its own."""
    if purchase.method == PASS:
        noise = purchase.scale / purchase.rows
        enough = purchases.pass_need(episode) * noise
        return fill - enough, math.sqrt(fill_variance + 8 * noise**2)
    per_fill = purchase.rows * (purchase.weight * episode.tolerance - purchase.psi * episode.square_mean)
    filled = purchase.rows * fill
    of_squares = filled**2 * episode.square_variance + 2 * purchase.second_scale**2
    variance = per_fill**2 * (fill_variance + (1 - fill) / purchase.rows) + purchase.psi**2 * of_squares
    return per_fill * fill - purchase.toll - purchases.need(episode), math.sqrt(variance)


@compiled
def forecast(episode: Episode, purchase: Purchase, fill: Fill) -> Forecast:
    """Forecast a purchase for the current question, given a belief about its column."""
    purchases_left = MOST_PURCHASES - episode.batches - 1
    later_chance = (0.0, 0.9, 0.99)[purchases_left]
    if episode.kind == QUANTILE:
        chance = rough_normal_below(purchases.margin_score(episode, purchase.size)[0])
        growth = 2.5 * max(1 / purchase.size, 1.0)
        rows = purchase.rows * (1.0 if purchase.method == PASS else 1.5 * growth**2)
        return Forecast(chance, 0.7 * later_chance, 1.2 * growth * purchase.charge, rows)

    mean, deviation = _reach(episode, purchase, FULL, FULL_VARIANCE)
    sparse_mean, sparse_deviation = _reach(episode, purchase, fill.mean, fill.variance)
    fails_full = fill.full * rough_normal_below(-mean / deviation)
    fails_sparse = (1 - fill.full) * rough_normal_below(-sparse_mean / sparse_deviation)
    if_sparse = fails_sparse / max(fails_full + fails_sparse, 1e-12)  # Its chance, given a failure.
    spread = math.sqrt(fill.variance) / 2
    sparse_fill = max(fill.mean - spread, spread)
    growth = 1.1 * purchases.assumed_fill(episode) * ((1 - if_sparse) / FULL + if_sparse / sparse_fill)
    chance = 1 - fails_full - fails_sparse
    if purchase.method == PASS:
        growth *= (episode.later_tail + TAIL_GUARD) / purchases.pass_tail(episode) / purchase.size
        return Forecast(chance, later_chance, growth * purchase.charge, float(purchase.rows))
    lacking = (1 - if_sparse) * max(-mean, deviation) + if_sparse * max(-sparse_mean, sparse_deviation)
    square = episode.square_mean * (1.0 if episode.slack else 0.65)  # A first sample moves the centre.
    later = purchases.sample_for(episode, purchase.method, growth, lacking, square)
    return Forecast(chance, later_chance, float(later.charge), float(later.rows))


@compiled
def can_go_on(episode: Episode, purchase: Purchase, expected: Forecast) -> bool:
    """Whether both budgets should allow going on after a purchase."""
    return affords(episode, purchase.charge + expected.later_privacy, purchase.rows + expected.later_rows)


@compiled
def expected_growth(fill: Fill) -> float:
    """What a later question on a column should cost, as a multiple of an offer of size 1."""
    return fill.full + (1 - fill.full) * max(1.15 / max(fill.mean, 0.01) - 0.15, 1.0)


@compiled
def plan_unasked(episode: Episode, growth: float, out: Floats) -> None:
    """Write a plan for each method, for a question that has just been asked, given its `expected_growth`."""
    for method in range(len(out)):
        size = 1.5 if episode.kind == QUANTILE else growth * (1.0 if method == PASS else 1.08)
        purchase = purchases.purchase_for(episode, method, size)
        is_possible = affords(episode, purchase.charge, purchase.rows)
        out[method, CHANCE] = is_possible * (0.77 if episode.kind == QUANTILE else 1.0)
        out[method, PRIVACY_COST] = purchase.charge
        out[method, COMPUTE_COST] = purchase.rows
