import math

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from privgym import PrivgymError
from privgym.baselines.estimators import SIMULATED, simulate
from privgym.mining import intervals
from privgym.mining.estimates import estimate
from privgym.mining.mechanisms import LedgerCurator, SimulatedCurator, grid_sum
from privgym.mining.statistics import BlockFunction, Mean, Quantile, Share

BOUNDS = (-60, 180)
RANDOM = np.random.default_rng(0)
TABLES = {
    "skewed": RANDOM.lognormal(2, 1.5, 200_000),
    "two-point": np.where(RANDOM.random(200_000) < 0.03, 180.0, -60.0),
    "sparse": np.where(RANDOM.random(400_000) < 0.8, np.nan, RANDOM.normal(140, 40, 400_000)),
    "small": RANDOM.normal(0, 50, 500),
    "small and sparse": np.where(RANDOM.random(4000) < 0.8, np.nan, 180.0),
}


def misses(values, statistic, truth, tolerance, runs, **options):
    found = [simulate(values, statistic, tolerance, seed=seed, **options) for seed in range(runs)]
    assert all(each.met and each.high - each.low <= 2 * tolerance for each in found)
    return sum(not each.low <= truth <= each.high for each in found)


def allowed(runs):
    return binom.ppf(0.999, runs, 0.05)


def test_the_flights_table_reads_as_published(delays):
    assert (len(delays), np.isnan(delays).sum(), np.nanmedian(delays)) == (336_776, 9430, -5)
    assert np.nanmean(delays.clip(*BOUNDS)) == pytest.approx(6.0894, abs=1e-4)


@pytest.mark.parametrize("case", ["flights", *TABLES])
def test_intervals_cover_the_tables_own_value(case, delays):
    values = TABLES.get(case, delays)
    filled = values[~np.isnan(values)].clip(*BOUNDS)
    assert misses(values, Mean(BOUNDS), filled.mean(), 4.8, 200) <= allowed(200)
    assert misses(values, Share(above=15), (filled > 15).mean(), 0.02, 50) <= allowed(50)
    assert misses(values, Quantile(0.9, BOUNDS), np.quantile(filled, 0.9), 4.8, 30) <= allowed(30)


@pytest.mark.parametrize("estimator", ["whole-table", "gupt"])
def test_one_pass_is_tight_where_its_noise_is_worst(estimator):
    missed = misses(np.full(2000, 170.0), Mean(BOUNDS), 170, 4.8, 2000, estimator=estimator)
    assert 40 < missed <= allowed(2000)


def test_the_classic_reading_does_not_cover(delays):
    assert misses(delays, Mean(BOUNDS), 6.0894, 4.8, 100, estimator="bpminer-classic") > 20


@pytest.mark.parametrize("estimator", SIMULATED)
def test_every_estimator_serves_every_statistic(estimator, monkeypatch):
    if "classic" in estimator:  # Their intervals ignore their noise, which would drown a wrong estimate too.
        monkeypatch.setattr("privgym.baselines.estimators.RELEASE_PRIVACY", 8.0)
    values = np.random.default_rng(1).random(100_000)
    cases = [(Mean((0, 1)), 0.5), (Share(above=0.7), 0.3), (Quantile(0.25, (0, 1)), 0.25)]
    cases += [] if estimator == "whole-table" else [(BlockFunction(np.var, (0, 1)), 1 / 12)]
    for statistic, truth in cases:
        found = simulate(values, statistic, 0.03, estimator=estimator, spend=1000, seed=0)
        assert found.met and abs(found.estimate - truth) < 0.06 and found.privacy_spent > 0


def test_on_flights_the_default_costs_far_less_than_gupt(delays):
    ours = [simulate(delays, Mean(BOUNDS), 4.8, seed=seed) for seed in range(20)]
    gupt = math.log(20) / (0.02 * 327_346**0.4)
    assert 40 * max(each.privacy_spent for each in ours) < gupt
    assert 5 * max(each.rows_read for each in ours) < 327_346
    assert simulate(delays, Mean(BOUNDS), 4.8, estimator="gupt", seed=0).privacy_spent > gupt


def test_one_pass_finds_a_quantile_for_less_than_sampling_does(delays):
    def spent(estimator):
        found = [
            simulate(delays, Quantile(0.5, BOUNDS), 4.8, estimator=estimator, seed=seed) for seed in range(10)
        ]
        return np.mean([each.privacy_spent for each in found])

    assert 2.5 * spent("whole-table") < spent("bpminer")
    assert misses(
        delays[:30_000],
        Quantile(0.9, BOUNDS),
        np.nanquantile(delays[:30_000], 0.9),
        4.8,
        200,
        estimator="whole-table",
    ) <= allowed(200)


def test_a_quantile_that_no_window_holds_firmly_still_gets_an_interval():
    found = simulate(
        np.tile([0.4, 0.6], 5000),
        Quantile(0.5, (0, 1)),
        0.01,
        estimator="whole-table",
        confidence=0.9999,
        spend=1,
        seed=0,
    )
    assert not found.met and 0 < found.low <= 0.4 and found.high >= 0.6


def test_a_small_table_gets_one_pass():
    found = simulate(TABLES["small"], Mean(BOUNDS), 4.8, seed=0)
    assert (found.estimator, found.rows_read) == ("whole-table", 500) and found.privacy_spent < 0.5


def test_a_median_is_the_tables_and_a_function_says_that_it_is_not():
    values = TABLES["skewed"]
    median = simulate(values, Quantile(0.5, (0, 100)), 0.5, seed=0)
    blocks = simulate(values, BlockFunction(np.median, (0, 100), 3), 1, seed=0)
    truth = np.median(np.random.default_rng(1).choice(values, (200_000, 3)), axis=1).clip(0, 100).mean()
    assert median.low <= np.median(values) <= median.high < blocks.low <= truth <= blocks.high
    assert (
        "median" in blocks.covers and "blocks of 3 rows" in blocks.covers and "not its value" in blocks.covers
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "function",
    [
        lambda block: int(block[0]),
        np.nanmean,
        lambda block: "text" if np.isnan(block[0]) else 1,
        lambda block: exit() if np.isnan(block[0]) else 1,
    ],
)
def test_a_block_on_which_the_function_fails_gives_the_public_default(function):
    found = simulate(np.full(50_000, np.nan), BlockFunction(function, (0, 10)), 0.5, seed=0)
    assert found.met and found.low <= 5 <= found.high


@pytest.mark.parametrize(
    ("function", "cell"),
    [
        (lambda block: {42.0: 1}[block[0]], 42),
        (lambda block: 1 if (block == block.round()).all() else None, 3),
        (lambda block: np.sign(block[block > 10**6].max()), 10**7),
        (lambda block: math.sqrt(-block.max()), -1),
    ],
)
def test_a_function_that_suits_only_some_blocks_is_used(function, cell):
    found = simulate(np.full(50_000, cell), BlockFunction(function, (0, 10)), 0.5, seed=0)
    assert found.met and found.low <= 1 <= found.high


@pytest.mark.parametrize(("estimator", "rows"), [("bpminer", 10), ("gupt", 256)])
def test_made_up_blocks_are_shaped_as_real_ones_and_tell_nothing_of_them(estimator, rows):
    def blocks_tried(cell):
        seen = []
        with pytest.raises(PrivgymError, match="made-up"):
            table = np.full((10_000, 3), cell, np.float32)
            simulate(table, BlockFunction(seen.append, (0, 1)), 0.1, estimator=estimator)
        return np.array(seen)

    tried = blocks_tried(0.25)
    assert tried.shape[1:] == (rows, 3) and tried.dtype == np.float32
    np.testing.assert_equal(tried, blocks_tried(np.nan))


@pytest.mark.parametrize("rows", [2000, 400_000])
def test_an_empty_column_gives_the_bounds(rows):
    for seed in range(20):
        found = simulate(np.full(rows, np.nan), Mean(BOUNDS), 4.8, spend=0.25, seed=seed)
        assert (found.low, found.high, found.met) == (*BOUNDS, False) and found.privacy_spent <= 0.25


class Recorder(SimulatedCurator):
    """Keeps its charges and releases, and can be planted with too little noise."""

    def __init__(self, allowance, seed, noise=1.0):
        super().__init__(allowance, seed)
        self.charges, self.releases, self.noise = [], [], noise

    def _store(self, units):
        self.charges.append(units)
        return True

    def release(self, total, scale):
        assert self.charges
        self.releases.append(super().release(total, scale * self.noise))
        return self.releases[-1]


@pytest.mark.parametrize("rows", [300, 300_000])
@pytest.mark.parametrize("statistic", [Mean((0, 1)), Share(above=0.5), Quantile(0.5, (0, 1))])
def test_an_empty_cell_does_not_change_the_first_charge(rows, statistic):
    firsts = set()
    for empty in (0, 1, rows // 2):
        curator = Recorder(10**10, empty)
        estimate(np.where(np.arange(rows) < empty, np.nan, 0.3), statistic, 0.05, 0.95, "bpminer", curator)
        firsts.add(curator.charges[0])
    assert len(firsts) == 1


def proven_loss(first, second):
    """A lower confidence bound on the privacy loss, from tail events of two samples of outputs."""
    best = 0.0
    for ours, theirs in ((first, second), (second, first), (-first, -second), (-second, -first)):
        for cut in np.quantile(ours, [0.5, 0.7, 0.9]):
            often, rarely = (
                binomtest(int((each >= cut).sum()), len(each)).proportion_ci(1 - 1e-4)
                for each in (ours, theirs)
            )
            best = max(best, math.log(often.low / rarely.high))
    return best


@pytest.mark.parametrize("noise", [1, 0.25])
@pytest.mark.parametrize("changed", [1.0, np.nan])
def test_one_pass_loses_no_more_privacy_than_it_charges(changed, noise):
    outputs, charged = [], 0
    for side, cell in enumerate((0.0, changed)):
        curators = [Recorder(10**9, 2 * seed + side, noise) for seed in range(1500)]
        for curator in curators:
            estimate(np.array([cell] + [0.0] * 79), Mean((0, 1)), 0.09, 0.95, "whole-table", curator)
        outputs.append(
            np.array([each.releases[0] - each.releases[1] / 2 * np.isnan(changed) for each in curators])
        )
        charged = max(charged, *(each.spent * intervals.UNIT for each in curators))
    loss = proven_loss(*outputs)
    assert 0.2 < loss <= charged if noise == 1 else loss > charged


@pytest.mark.parametrize("noise", [1, 0.2])
def test_sampled_batches_lose_no_more_privacy_than_they_charge(noise):
    outputs, charged = [], 0
    for side in (0, 1):
        curators = [Recorder(10**9, 2 * seed + side, noise) for seed in range(1200)]
        for curator in curators:
            row = BlockFunction(lambda block: block[0], (0, 1), block_rows=1)
            estimate(np.array([side] + [0.0] * 11), row, 0.45, 0.5, "bpminer", curator)
        outputs.append(np.array([each.releases[0] for each in curators]))
        charged = max(charged, *(each.charges[0] * intervals.UNIT for each in curators))
    loss = proven_loss(*outputs)
    assert 0.1 < loss <= charged if noise == 1 else loss > charged


def test_the_sampling_charge_is_the_mean_of_the_group_loss():
    times = np.arange(61)
    exact = math.log(binom.pmf(times, 60, 1 / 25) @ np.exp(0.7 * times))
    assert 0 <= intervals.sampling_charge(60, 0.7, 25) * intervals.UNIT - exact < 2e-9


def test_real_noise_has_the_stated_scale_and_real_rows_are_uniform():
    keeper = LedgerCurator(0, None, "")
    np.random.seed(0)
    noise = np.array([keeper.release(grid_sum([np.full(7, 0.5)]), 3.0) for _ in range(1500)]) - 3.5
    assert abs(noise.mean()) < 0.7 and 2.5 < abs(noise).mean() < 3.5
    np.random.seed(0)
    assert keeper.release(grid_sum([np.full(7, 0.5)]), 3.0) - 3.5 != noise[0]
    assert abs(np.bincount(keeper.draw(5, 50_000)) - 10_000).max() < 600


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Mean((1, 0)), "reversed"),
        (lambda: Mean((0, math.inf)), "two finite numbers"),
        (lambda: Quantile(50, (0, 1)), "above 0 and below 1"),
        (lambda: Share(), "either above or equals"),
        (lambda: simulate(["secret"], Mean((0, 1)), 0.1), "must be numbers"),
        (lambda: simulate([], Mean((0, 1)), 0.1), "no rows"),
        (lambda: simulate([1], Mean((0, 1)), 0), "tolerance must be"),
        (lambda: simulate([1], Mean((0, 1)), 0.1, confidence=95), "such as 0.95"),
        (lambda: simulate([1], Mean((0, 1)), 0.1, estimator="best"), "unknown estimator"),
        (lambda: simulate([1], Mean((0, 1)), 0.1, spend=1), "out of reach"),
    ],
)
def test_bad_requests_are_named(call, cause):
    with pytest.raises(PrivgymError, match=cause):
        call()
