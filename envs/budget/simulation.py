"""The questions and the releases of a simulated workload, as functions of the episode's scenario."""

import math

from privgym.core.compiling import compiled
from privgym.core.streams import keyed_uniform
from privgym.envs.budget import workloads
from privgym.envs.budget.episodes import (
    OWN_DRAWS,
    Episode,
    episode_draw,
    is_rush,
    laplace_draw,
    question_draw,
)
from privgym.envs.budget.workloads import Workload
from privgym.mining.purchases import MEAN, PASS, QUANTILE, SHARE, Purchase, Release, begin, expect_filter
from privgym.mining.quantile_windows import usual_margin
from privgym.mining.questions import MOST_QUESTIONS

COUNT_DRAW, TABLE_DRAW, LIMIT_DRAW, _SPREAD_DRAW, _FINENESS_DRAW, _QUANTILES_DRAW = range(
    OWN_DRAWS, OWN_DRAWS + 6
)
"""The further draws of an episode."""

# The draws of a question. A normal number takes two, and each purchase has a series of its own.
_TOLERANCE_DRAW, _KIND_DRAW, _LEVEL_DRAW, _COLUMN_DRAW, _SOURCE_DRAW, _VALUE_DRAWS = range(6)
_PURCHASE_DRAWS = 8
_DRAWS_PER_PURCHASE = 12

_LEVELS = (0.5, 0.5, 0.25, 0.9)


@compiled
def log_uniform(least: float, most: float, draw: float) -> float:
    """A number between two, from a uniform draw, spread evenly in the logarithm."""
    return float(least * (most / least) ** draw)


@compiled
def _normal_draw(episode: Episode, draw: int) -> float:
    radius = math.sqrt(-2 * math.log(question_draw(episode, draw)))
    return radius * math.cos(2 * math.pi * question_draw(episode, draw + 1))


@compiled
def ask(episode: Episode, workload: Workload, question: int) -> None:
    """Move on to a question. All that this sets is public, and does not depend on what was done before."""
    episode.question = question
    if len(workload.asked):
        asked = workload.asked[question]
        episode.value = asked[workloads.VALUE]
        episode.column = int(asked[workloads.COLUMN])
        tolerance = asked[workloads.TOLERANCE]
        if asked[workloads.IS_COUNT]:
            tolerance = min(tolerance / episode.table_rows, 0.4999)
        begin(episode, int(asked[workloads.KIND]), tolerance, asked[workloads.LEVEL])
        if asked[workloads.IS_FILTERED]:
            expect_filter(episode)
        return
    log_value = 1.5 * episode_draw(episode, _SPREAD_DRAW) * _normal_draw(episode, _VALUE_DRAWS)
    if episode.is_shifting:
        log_value += 0.7 if is_rush(episode) else -0.7
    episode.value = 2 * math.exp(log_value)
    episode.column = int(question_draw(episode, _COLUMN_DRAW) * workload.columns)
    fineness = 0.6 * episode_draw(episode, _FINENESS_DRAW) + 0.4 * question_draw(episode, _TOLERANCE_DRAW)
    kind_draw = question_draw(episode, _KIND_DRAW)
    kind = MEAN if kind_draw < 0.5 else SHARE
    if abs(kind_draw - 0.5) < 0.15 * episode_draw(episode, _QUANTILES_DRAW):
        kind = QUANTILE
    level = 0.5 if workload.has_table else _LEVELS[int(question_draw(episode, _LEVEL_DRAW) * len(_LEVELS))]
    begin(episode, kind, log_uniform(0.002, 0.1, fineness), level)


@compiled
def _generated_fill(episode: Episode) -> float:
    """The share of filled cells in the question's column. Most columns have few empty cells, or none."""
    draw = keyed_uniform(episode.scenario, MOST_QUESTIONS + 2 + episode.column, 0)
    if draw < 0.15:
        return 0.25 + 0.72 * draw / 0.15
    return min(0.97 + 0.1 * (draw - 0.15), 1.0)


@compiled
def _quantile_release(episode: Episode, purchase: Purchase, margin: float, draws: int) -> Release:
    """Seven windows compete. Their margins fall evenly from that of the best, which is `margin` per row."""
    chosen = 0.0
    highest = -math.inf
    for window in range(7):
        here = purchase.rows * margin * (1 - abs(window - 3) / 2)
        noisy = here + purchase.second_scale * laplace_draw(episode, draws + window)
        if noisy > highest:
            highest = noisy
            chosen = here
    if purchase.method != PASS:
        chosen += math.sqrt(purchase.rows * margin) * _normal_draw(episode, draws + 8)
    return Release(0.0, 0.0, 0.0, 0.0, chosen + purchase.scale * laplace_draw(episode, draws + 7))


@compiled
def simulated_release(episode: Episode, workload: Workload, purchase: Purchase) -> Release:
    """What a purchase would release. A sample's sums are taken to be normal, with the source's moments."""
    index = int(question_draw(episode, _SOURCE_DRAW) * workload.sources.shape[1])
    if workload.has_table:
        index = episode.question if len(workload.asked) else episode.column
    source = workload.sources[episode.kind, index]
    fill = source[workloads.FILL] if workload.has_table else _generated_fill(episode)
    draws = _PURCHASE_DRAWS + _DRAWS_PER_PURCHASE * episode.batches
    if episode.kind == QUANTILE:
        margin = source[workloads.PASS_MARGIN if purchase.method == PASS else workloads.SAMPLE_MARGIN]
        margin *= usual_margin(episode.level, episode.tolerance)
        margin = min(
            margin * fill / max(source[workloads.FILL], 1e-12), min(episode.level, 1 - episode.level)
        )
        return _quantile_release(episode, purchase, margin, draws)

    mean = source[workloads.MEAN_VALUE]
    filled = purchase.rows * fill
    deviations = 0.0  # The sum of the filled cells' distances above their true mean.
    squares = 0.0
    if purchase.method != PASS:
        variance = max(source[workloads.VARIANCE], 1e-12)
        filled += math.sqrt(filled * (1 - fill)) * _normal_draw(episode, draws + 3)
        filled = min(max(filled, 0.0), purchase.rows)
        deviations = math.sqrt(filled * variance) * _normal_draw(episode, draws + 5)
        slope = source[workloads.THIRD_MOMENT] / variance  # Of a cell's squared distance on its distance.
        rest = max(source[workloads.FOURTH_MOMENT] - variance**2 - slope**2 * variance, 0.0)
        offset = mean - episode.centre
        squares = filled * (variance + offset**2) + (slope + 2 * offset) * deviations
        squares += math.sqrt(filled * rest) * _normal_draw(episode, draws + 7)
        squares += purchase.second_scale * laplace_draw(episode, draws + 2)
    total = filled * (mean - 0.5) + deviations + purchase.scale * laplace_draw(episode, draws)
    return Release(total, filled + 2 * purchase.scale * laplace_draw(episode, draws + 1), squares, 0.0, 0.0)
