import itertools
import math
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from scipy import stats

import privgym
from privgym import PrivgymError, Problem, bin_weights
from privgym.baselines import bounds, least_leak
from privgym.figures import episode_figure
from privgym.search.prior_windows import best_guess_under
from privgym.search.windows import Piece

PRICE = Problem(2, 20, 4, low=20, high=500, prior=stats.lognorm(0.5, scale=100))
FIGURES = ("queries", "accuracy", "leak", "private", "cell_leak", "cell_queries", "cell_queries_bound")


def bisection_on(low, high, rounds):
    def search(ask):
        start, end = low, high
        for _ in range(rounds):
            middle = (start + end) / 2
            start, end = (middle, end) if ask(middle) else (start, middle)
        return (start + end) / 2

    return search


@pytest.mark.parametrize(("low", "high"), [(20, 500), (-3, 1), (10**6, 10**6 + 7), (0, "1/1000")])
@pytest.mark.parametrize("name", ["two-phase", "opportunistic", "planned"])
def test_a_uniform_prior_on_any_range_gives_the_basic_results(low, high, name):
    basic = privgym.audit(name, Problem("1/60", "1/15", 3))
    problem = Problem("1/60 of the range", "1/15 of the range", 3, low=low, high=high, prior="weights:2,2,2")
    found = privgym.audit(name, problem)
    assert found.problem == problem and problem.prior is None
    assert [getattr(found, each) for each in FIGURES] == [getattr(basic, each) for each in FIGURES]
    assert found.adversaries == basic.adversaries
    assert bounds.sharper_lower(problem) == bounds.sharper_lower(basic.problem)
    assert bounds.leak_lower(problem, 9) == bounds.leak_lower(basic.problem, 9)
    target = problem.from_unit(0.377)
    run = privgym.load_strategy(name, problem).run(lambda query: target >= query)
    assert abs(run.estimate - target) <= problem.epsilon / 2 and run.bracket[0] <= target < run.bracket[1]


@cache
def audit_of_bisection_on(low, high, rounds):
    def last(queries):
        return queries[-1]

    return privgym.audit(bisection_on(low, high, rounds), Problem(low=low, high=high), adversaries=[last])


@pytest.mark.parametrize(("low", "high"), [(20, 500), (-3.3, 1.1), (1e6, 1e6 + 0.7)])
@pytest.mark.parametrize("rounds", [2, 6])
def test_a_function_is_audited_in_its_own_units(low, high, rounds):
    basic, found = audit_of_bisection_on(0, 1, rounds), audit_of_bisection_on(low, high, rounds)
    assert (found.accurate, found.private) == (basic.accurate, basic.private)
    assert (found.accuracy, found.leak) == pytest.approx((basic.accuracy, basic.leak), abs=1e-6)
    assert found.adversaries["last"] == pytest.approx(basic.adversaries["last"], abs=1e-6)


def test_a_leak_in_bits_that_the_unit_interval_lacks_is_seen():
    def search(ask):
        above = ask(0.0)
        ask(1e-300 if above else 0.0)
        return 25 if above else -25

    assert privgym.audit(search, Problem(50, 50, 2, low=-50, high=50)).leak == 1


def test_the_certificate_and_the_optimum_serve_any_range():
    found = privgym.audit("two-phase", Problem(480 * 2.0**-32, 30, 4, low=20, high=500))
    assert (found.queries, found.leak, found.passed) == (117, 0.25, True) and "certificate" in found.method
    small = Problem(1, 2, 2, low=10, high=18)
    optimum = least_leak(small, 5)
    assert optimum.leak == least_leak(small.unit, 5).leak == privgym.audit(optimum.strategy).leak
    assert optimum.strategy.problem == small
    with pytest.raises(PrivgymError, match="floats are too coarse"):
        privgym.audit("two-phase", Problem("2^-24", "1/16", 4, low=10**6, high=10**6 + 1))


@pytest.mark.parametrize(("low", "prior"), [(10**12, None), (3 * 10**10, None), (-(10**11), "weights:2,3,2")])
def test_every_method_judges_the_floats_of_a_range_far_from_zero(low, prior):
    strategy = privgym.load_strategy(
        "two-phase", Problem("1/192", "1/12", 3, low=low, high=low + 1, prior=prior)
    )
    sent = privgym.audit(lambda ask: strategy.run(ask).estimate, strategy.problem)
    walked = privgym.audit(strategy)
    assert walked.accurate is sent.accurate is False
    assert (walked.accuracy, walked.leak) == pytest.approx((sent.accuracy, sent.leak), abs=1e-12)
    assert privgym.audit(strategy, effort=0, samples=40).accurate is False


def test_a_failure_far_from_zero_names_the_floats():
    strategy = privgym.load_strategy("two-phase", Problem("1/192", "1/12", 3, low=10**12, high=10**12 + 1))
    explained = privgym.audit(strategy).explain()
    assert "a few floats" in explained and "subtract a constant" in explained
    with pytest.raises(PrivgymError, match="subtract a constant"):
        strategy.start()
    assert "floats" not in privgym.audit("bisection", Problem(low=20, high=500)).explain().lower()


def test_a_long_name_of_a_prior_stays_inside_its_picture():
    values = privgym.past_values(np.random.default_rng(0).normal(1500, 400, 3000).round(-1))
    strategy = privgym.load_strategy("bisection", Problem(50, 100, 2, low=1000, high=2500, prior=values))
    figure = episode_figure(strategy)
    figure.draw_without_rendering()
    title = figure.axes[0].title
    assert "cut off" in title.get_text()
    assert 0 <= title.get_window_extent().x0 < title.get_window_extent().x1 <= figure.bbox.x1


def test_a_range_far_from_zero_passes_where_floats_hold_its_queries_and_gets_no_certificate():
    assert privgym.audit("two-phase", Problem(low=2**40, high=2**40 + 1)).passed
    with pytest.raises(PrivgymError, match="floats are too coarse"):
        privgym.sweep(
            "two-phase",
            problem=Problem("1/12288", "1/12", 3, low=10**10, high=10**10 + 1),
            vary="level",
            values=[3],
        )


def random_search(random, points):
    """Four queries, of which each depends on a coin and on some of the responses. Also its runs."""
    table = defaultdict(lambda: float(random.choice(points)))
    for step, coin, state in itertools.product(range(5), (False, True), range(3)):
        table[step, coin, state]
    table = dict(table)

    def play(ask, coin):
        state = 0
        for step in range(4):
            state = (state + ask(table[step, coin and step > 1, state * (step % 2)])) % 3
        return table[4, coin, state]

    return lambda ask, coins: play(ask, coins.flip(0.3)), play


def brute_force(play, cdf, low, high, epsilon, delta, cells):
    """Accuracy, leak and cell leak, from one target in each of many cells and every window on their edges."""
    edges = np.linspace(low, high, cells + 1)
    masses = np.diff(cdf(edges)) / (cdf(high) - cdf(low))
    joint = defaultdict(lambda: np.zeros(cells))
    accuracy = 0
    for cell, target in enumerate((edges[:-1] + edges[1:]) / 2):
        for coin, chance in ((True, 0.3), (False, 0.7)):
            asked = []
            estimate = play(lambda q, asked=asked, target=target: asked.append(q) or bool(target >= q), coin)
            joint[tuple(asked)][cell] += chance * masses[cell]
            accuracy += chance * masses[cell] * (abs(estimate - target) <= epsilon / 2)
    width = round(delta / (high - low) * cells)
    windows = [np.convolve(each, np.ones(width))[width - 1 :] for each in joint.values()]
    return accuracy, sum(each.max() for each in windows), sum(each[::width].max() for each in windows)


@pytest.mark.parametrize("seed", range(20))
def test_the_audit_agrees_with_brute_force_on_bins(seed):
    random = np.random.default_rng(seed)
    weights = random.random(random.choice([3, 5, 12, 40])) ** 2
    weights[1:][random.random(len(weights) - 1) < 0.3] = 0
    cumulative = np.concatenate([[0], weights.cumsum()])
    delta = int(random.choice([10, 15, 22]))
    search, play = random_search(random, np.arange(-25, 96))
    found = privgym.audit(search, Problem(8, delta, 1, low=-20, high=100, prior=bin_weights(weights)))
    edges = np.linspace(-20, 100, len(cumulative))
    expected = brute_force(play, lambda x: np.interp(x, edges, cumulative), -20, 100, 8, delta, 120)
    assert (found.accuracy, found.leak, found.cell_leak) == pytest.approx(expected, abs=1e-12)
    assert found.exact and found.leak_interval == (found.leak, found.leak)


SMOOTH = [
    stats.norm(30, 25),
    stats.gamma(2, loc=-10, scale=20),
    stats.beta(0.7, 0.6, loc=-20, scale=120),
    stats.norm(-200, 30),
    stats.Mixture([stats.Normal(mu=0, sigma=5), stats.Normal(mu=60, sigma=9)], weights=[0.3, 0.7]),
]


@pytest.mark.parametrize("seed", range(10))
def test_the_bounds_under_a_smooth_prior_hold_the_brute_force_leak(seed):
    random = np.random.default_rng(seed)
    prior = SMOOTH[seed % len(SMOOTH)]
    search, play = random_search(random, np.arange(-25, 96))
    given = {"tail": "norm:-200,30"} if prior.cdf(-20) > 0.5 else prior  # As a stored run may have it.
    found = privgym.audit(search, Problem(8, 15, 1, low=-20, high=100, prior=given))
    cdf = prior.cdf if prior.cdf(-20) < 0.5 else lambda x: -prior.sf(x)
    accuracy, leak, cell_leak = brute_force(play, cdf, -20, 100, 8, 15, 2400)
    low, high = found.leak_interval
    assert low - 1e-5 <= leak <= high + 1e-12 and high - low < 1e-4
    assert (found.accuracy, found.cell_leak) == pytest.approx((accuracy, cell_leak), abs=1e-9)


def test_the_bound_holds_for_a_spike_that_no_grid_would_find():
    spike = stats.Normal(mu=0.31234567, sigma=1e-9)
    other = stats.Normal(mu=0.31234567 + 0.0999999, sigma=1e-9)
    prior = Problem(0.1, 0.1, 1, prior=stats.Mixture([spike, other, stats.Uniform(a=0, b=1)])).prior
    best = best_guess_under(prior, [Piece(0.0, 1.0, 1.0)], 0.1)
    assert best.window_mass <= 0.7 + 1e-9 <= best.window_mass + best.window_error + 2e-9


def test_a_leak_within_the_error_of_the_limit_is_undecided():
    found = privgym.audit("two-phase", Problem(prior=stats.beta(1, 1)))
    assert found.private is None and not found.passed and not found.exact
    assert found.leak_interval[0] <= 0.25 < found.leak_interval[1] < 0.251


def test_two_phase_leaks_under_the_real_prior_and_the_verdict_names_it():
    uniform = privgym.audit("two-phase", Problem(2, 20, 4, low=20, high=500))
    found = privgym.audit("two-phase", PRICE)
    assert (uniform.leak, uniform.passed) == (0.25, True) and "uniform on [20, 500)" in uniform.verdict
    assert (round(found.leak, 2), found.private, found.queries) == (0.38, False, 21)
    for text in (str(found), found.verdict, found.to_json()["prior"]):
        assert "lognorm(0.5, scale=100) on [20, 500)" in text
    assert "uniform on [0, 1)" in str(privgym.audit("two-phase", Problem()))
    blind = np.diff(stats.lognorm(0.5, scale=100).cdf([np.arange(20, 480, 0.01), np.arange(40, 500, 0.01)]).T)
    assert found.adversaries["prior"] == pytest.approx(blind.max() / 0.998713, abs=1e-5)


def test_a_sampled_audit_draws_from_the_prior():
    exact = privgym.audit("two-phase", PRICE)
    found = privgym.audit("two-phase", PRICE, effort=0, samples=400)
    assert 0.25 < found.leak_interval[0] <= exact.leak <= found.leak_interval[1] and not found.exact
    assert found.leak == pytest.approx(exact.leak, abs=0.03)
    search = bisection_on(20, 260, 7)  # It misses the targets above 260.
    accuracy = stats.lognorm(0.5, scale=100).cdf(260)
    assert privgym.audit(search, PRICE, effort=0, samples=400).accuracy == pytest.approx(accuracy, abs=0.04)


def test_a_miss_counts_wherever_a_target_can_lie():
    search = bisection_on(0, 64, 6)
    assert privgym.audit(search, Problem(1, 1, 1, low=0, high=128, prior="weights:1,0")).accurate
    for prior in ("weights:1,1e-300", stats.norm(20, 1)):  # The mass above 64 is lost in rounding.
        assert privgym.audit(search, Problem(1, 1, 1, low=0, high=128, prior=prior)).accurate is False


def test_only_bounds_that_hold_under_the_prior_are_shown():
    assert privgym.compare(problem=PRICE).to_json()["bounds"] == {"support_lower": 8, "xu_localized": None}
    assert all(bound.value(PRICE) is None for bound in bounds.BASIC.values())
    assert bounds.support_lower(Problem(prior="weights:1,0,1,0")) == math.log2(32)
    with pytest.raises(PrivgymError, match="uniform prior"):
        bounds.leak_lower(PRICE, 30)
