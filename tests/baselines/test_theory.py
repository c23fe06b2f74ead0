"""Published and independently derived figures, as oracles."""

import math
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import replicated

import privgym
from privgym import Problem
from privgym.auditing.tally import pieces_of
from privgym.auditing.walk import Walk
from privgym.baselines import ADVERSARIES, STRATEGIES, bounds
from privgym.baselines.search.adversaries import STRONGEST
from privgym.baselines.search.models import least_queries, model_of
from privgym.search.windows import Density

# 1/ε, 1/δ, L, sharper lower bound, two-phase, Replicated Bisection
REFERENCE = [
    (64, 8, 2, 9, 9, 11), (256, 32, 2, 11, 11, 15), (100, 20, 2, 9, 10, 13), (200, 20, 2, 11, 12, 15),
    (64, 16, 3, 11, 13, 17), (100, 10, 3, 14, 18, 20), (256, 16, 3, 17, 19, 23), (240, 20, 3, 16, 19, 23),
    (64, 16, 4, 13, 13, 19), (256, 16, 4, 21, 21, 27), (100, 20, 4, 15, 17, 23), (360, 20, 4, 22, 25, 31),
    (128, 16, 5, 21, 25, 29), (200, 20, 5, 23, 26, 34), (160, 32, 5, 18, 21, 29), (400, 20, 5, 28, 31, 39),
    (144, 24, 6, 22, 25, 35), (180, 15, 6, 28, 30, 35), (320, 32, 6, 27, 31, 41), (128, 32, 7, 23, 29, 41),
    (280, 20, 7, 34, 42, 48), (256, 32, 8, 33, 33, 47), (200, 40, 8, 28, 33, 47), (384, 32, 8, 37, 41, 55),
]  # fmt: skip
FINE = Problem(1 / 256, 1 / 16, 4)


def values_of(problem):
    return {name: bound.value(problem) for name, bound in model_of(problem).bounds.items()}


@st.composite
def problems(draw):
    level = draw(st.integers(1, 7))
    delta = Fraction(draw(st.integers(3, 10)), 10 * level * draw(st.integers(1, 3)))
    return Problem(min(delta * Fraction(draw(st.integers(2, 7)), 7), Fraction(9, 10)), delta, level)


@pytest.mark.parametrize(("cells", "windows", "level", "lower", "two_phase", "replicated"), REFERENCE)
def test_reference_problems(cells, windows, level, lower, two_phase, replicated):
    problem = Problem(1 / cells, 1 / windows, level)
    assert bounds.sharper_lower(problem) == lower
    for name, queries in (("two-phase", two_phase), ("replicated-bisection", replicated)):
        found = privgym.audit(name, problem)
        assert (found.queries, found.accuracy, found.leak) == (queries, 1, 1 / level)
        assert found.exact and found.passed
        assert found.cell_queries >= found.cell_queries_bound == pytest.approx(math.log2(cells / windows))


@pytest.mark.parametrize(
    ("cells", "windows", "level", "xu", "xxy_lower", "xxy_upper"),
    [
        (256, 16, 4, -12, 9, 25),
        (256, 32, 2, -5.5, 5, 13),
        (100, 10, 3, -8.6, 3.97, 18),
        (200, 20, 5, -14.4, 7.61, 31),
    ],
)
def test_published_bounds(cells, windows, level, xu, xxy_lower, xxy_upper):
    found = values_of(Problem(1 / cells, 1 / windows, level))
    assert found["xu_lower"] == pytest.approx(xu, abs=0.05)
    assert found["xxy_lower"] == pytest.approx(xxy_lower, abs=0.005)
    assert found["xxy_upper"] == xxy_upper


def test_xu_bounds_by_hand():
    assert (bounds.leading_term(FINE), bounds.xu_upper(FINE), bounds.xu_discrete(FINE)) == (32, 27, 16)
    assert bounds.xu_localized(FINE, 0.5) == 1
    assert bounds.xu_discrete(FINE, 0.25) == pytest.approx(4 * (3 - 0.811278))
    assert bounds.xu_lower(Problem("1/48000", 1 / 16, 4)) < 0 < bounds.xu_lower(Problem("1/51200", 1 / 16, 4))


def test_bounds_of_the_harder_models_by_hand():
    plane, noisy = replace(FINE, dimensions=2), replace(FINE, noise=0.1, accuracy=None)
    assert (bounds.xxy_lower(plane), bounds.xxy_upper(plane)) == (12, 28)
    assert bounds.xxy_upper(Problem(1 / 256, 1 / 32, 27, dimensions=3)) == 3 * (3 + 3 * 5 - 1)
    by_hand = {
        "fano_lower": (0.95 * 8 - 0.286397) / 0.531004,
        "xxy_miss_lower": 6 / 1.062009,
        "xxy_miss_upper": (34.6574 + 9.49841) * (8 + 4 * 11.906891),
        "xxy_noisy_lower": 5 / 1.062009,
        "xxy_noisy_upper": (60.6504 + 9.49841) * 48,
    }
    assert values_of(noisy) == pytest.approx(by_hand, rel=1e-5)
    strict = Problem(1 / 16, 1 / 4, 4, noise=0.4, accuracy=0.999)
    assert bounds.xxy_miss_lower(strict) == pytest.approx(4 * 6.965784 / (2 * 0.2 * 0.584963), rel=1e-5)
    coarse = values_of(replace(noisy, epsilon=1 / 48))
    assert [name for name, value in coarse.items() if value is not None] == ["fano_lower"]
    assert [bounds.watched_lower(replace(FINE, watched=watched)) for watched in (0, 0.1, 1)] == [1, 11, 16]


@pytest.mark.parametrize(
    ("problem", "silent"),
    [
        (Problem(1 / 64, 1 / 16, 4), set()),
        (Problem(1 / 32, 1 / 16, 4), {"xu_lower", "xu_upper"}),
        (Problem(1 / 64, 1 / 4, 4), {"xu_lower", "xu_upper", "xu_discrete"}),
        (Problem(1 / 100, 1 / 16, 4), {"xu_discrete"}),
        (
            Problem(1 / 16, 1 / 16, 4),
            {
                "xu_lower",
                "xu_upper",
                "xu_discrete",
                "xxy_lower",
                "xxy_upper",
                "xxy_cover_lower",
                "xxy_cover_upper",
            },
        ),
    ],
)
def test_a_bound_shows_only_inside_its_regime(problem, silent):
    assert {name for name, value in values_of(problem).items() if value is None} == silent


@pytest.mark.parametrize(
    ("strategy", "leak", "proportional", "truncated"),
    [
        ("bisection", 1, 0.617, 0.792),
        ("replicated-bisection", 0.25, 0.183, 0.193),
        (replicated(FINE, "order"), 1, 0.183, 0.193),
        ("two-phase", 0.25, 0.235, 0.250),
    ],
)
def test_success_rates(strategy, leak, proportional, truncated):
    found = privgym.audit(strategy, FINE)
    assert found.leak == leak
    assert round(found.adversaries["proportional"], 3) == proportional
    assert round(found.adversaries["truncated-proportional"], 3) == truncated
    assert found.adversaries["prior"] == 1 / 16


def test_opportunistic_leaks_all_but_its_direct_hits():
    found = privgym.audit("opportunistic", FINE)
    assert found.exact and found.accurate and found.private is False
    assert 1 - 4 / 256 <= found.leak < 1


@given(problems())
def test_scripted_strategies_on_any_problem(problem):
    found = {name: privgym.audit(name, problem) for name in STRATEGIES}
    level, open_rounds, rounds = problem.level, problem.open_rounds, problem.rounds
    assert found["bisection"].queries == math.ceil(math.log2(1 / problem.epsilon))
    assert found["replicated-bisection"].queries == level - 1 + level * rounds
    assert found["two-phase"].queries == open_rounds + level - 1 + level * (rounds - open_rounds)
    assert found["opportunistic"].queries <= rounds + 2 * level
    assert found["dense"].leak == pytest.approx(float(problem.delta), abs=1e-14)
    assert all(found[name].private for name in ("replicated-bisection", "two-phase", "dense"))
    for name, each in found.items():
        assert each.exact and each.accurate
        assert each.queries == STRATEGIES[name](problem).planned_queries
        assert each.queries >= least_queries(problem) or not each.private
        assert max(each.cell_leak, *each.adversaries.values()) <= each.leak + 1e-12


def test_the_default_adversary_is_the_one_that_decoys_hurt_least():
    def with_decoys(ask):  # As many queries as two-phase.
        estimate = privgym.load_strategy("bisection", FINE).run(ask).estimate
        for _ in range(13):
            ask(0.5)
        return estimate

    plain, decoyed, private = (privgym.audit(each, FINE) for each in ("bisection", with_decoys, "two-phase"))
    for name in ("last-query", "densest-window"):
        assert (plain.adversaries[name], decoyed.adversaries[name]) == (1, 1 / 16)
    worst = {name: min(decoyed.adversaries[name], private.adversaries[name]) for name in ADVERSARIES}
    assert max(worst, key=worst.get) == STRONGEST


@pytest.mark.parametrize("problem", [Problem(), Problem("1/50", "1/7", 3)], ids=str)
def test_opportunistics_posterior_is_that_of_the_walk(problem):
    strategy = privgym.load_strategy("opportunistic", problem)
    for target in (0.001, 0.4, 0.999):
        queries = strategy.run(target.__ge__, seed=0).queries
        walked = Density(pieces_of(Walk(strategy, 10**6, queries)))
        given = Density(strategy.posterior(queries))
        for edge in walked.edges:
            assert given.below(edge) / given.below(1) == pytest.approx(walked.below(edge) / walked.below(1))
