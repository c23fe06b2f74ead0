"""Privacy in the worst case: the cover, and the strategy of Xu, Xu and Yang for it."""

from fractions import Fraction
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privgym
from privgym import Problem
from privgym.auditing.cover import cover_of
from privgym.auditing.tally import pieces_of
from privgym.auditing.walk import Walk
from privgym.baselines import bounds
from privgym.search.windows import Density

GUESSING = "guessing-bisection"


@given(st.sets(st.integers(0, 9), min_size=1), st.integers(1, 5))
def test_the_cover_is_the_fewest_intervals_of_any(cells, window):
    def holds(starts):
        return all(any(0 <= cell - start < window for start in starts) for cell in cells)

    fewest = next(count for count in range(11) if any(map(holds, combinations(range(10), count))))
    assert cover_of([(cell, cell + 1) for cell in cells], window) == fewest
    assert cover_of([(cell / 30, (cell + 1) / 30) for cell in cells], window / 30, 1e-15) == fewest


@pytest.mark.parametrize(
    ("name", "cover"),
    [("bisection", 1), ("two-phase", 5), ("opportunistic", 5), ("dense", 20), ("planned", 5)],
)
def test_the_covers_of_the_scripts(name, cover):
    found = privgym.audit(name, Problem("1/100", "1/20", 5))
    assert found.cover == found.to_json()["cover"] == cover and f"cover {cover} " in str(found)


@pytest.mark.parametrize("name", ["bisection", "planned"])
def test_a_certificate_gives_the_cover_of_the_walk(name):
    problem = Problem("1/4200", "1/10", 3)
    certified, walked = (privgym.audit(name, problem, certificate=each, samples=1) for each in (True, False))
    assert "certificate" in certified.method and "walk" in walked.method
    assert certified.cover == walked.cover is not None


def test_the_cover_is_in_the_units_of_the_range():
    problem = Problem(2, 20, 4, low=20, high=500)
    assert privgym.audit("two-phase", problem).cover == 4
    assert privgym.audit(lambda ask: 260.0, problem).cover == 24


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        (GUESSING, Problem("2^-32")),
        ("two-phase", Problem("1/8", "1/4", 4, dimensions=2)),
        ("bisection", Problem("1/8", "1/4", 2, watched=0)),
    ],
    ids=["sampled", "two dimensions", "never watched"],
)
def test_the_cover_is_none_where_it_is_not_known(name, problem):
    found = privgym.audit(name, problem, samples=20)
    assert found.cover is None and "cover" not in str(found)


@pytest.mark.parametrize(
    ("setting", "limits", "queries", "leak"),
    [
        (("1/64", "1/16", 4), (6, 10), 10, 0.8867),
        (("1/64", "1/4", 4), (8, 12), 11, 0.9531),
        (("1/256", "1/16", 8), (16, 20), 20, 0.9529),
        (("1/200", "1/20", 5), (10, 14), 13, 0.9524),
    ],
)
def test_guessing_is_private_in_the_worst_case_alone(setting, limits, queries, leak):
    problem = Problem(*setting)
    found = privgym.audit(GUESSING, problem)
    assert (bounds.xxy_cover_lower(problem), bounds.xxy_cover_upper(problem)) == limits
    assert (found.queries, found.cover, round(found.leak, 4)) == (queries, problem.level, leak)
    assert found.accurate and found.private is False and not found.passed


@settings(max_examples=30)
@given(st.integers(1, 7), st.fractions(1, 4, max_denominator=5), st.fractions(2, 5, max_denominator=5))
def test_guessing_meets_the_theorem_on_any_problem(level, spread, ratio):
    delta = 1 / (level * spread)
    problem = Problem(delta / ratio, delta, level)
    found = privgym.audit(GUESSING, problem)
    assert found.accurate and found.cover >= level
    assert bounds.xxy_cover_lower(problem) <= found.queries <= bounds.xxy_cover_upper(problem)


def test_a_hit_that_follows_its_response_gives_the_guess_away():
    def as_printed(ask, coins):  # Algorithm 2 of the supplement, but for its estimate.
        low, width, hit = Fraction(0), Fraction(1), None
        for step in range(6):
            width /= 2
            above = ask(low + width)
            goes_right = above if hit is None else coins.flip()
            if step < 4 and not ask(low + width + Fraction(1, 64)) and above:
                hit = low + width
            low += width * goes_right
        return (low if hit is None else hit) + Fraction(1, 128)

    found = privgym.audit(as_printed, Problem("1/64", "1/16", 4))
    assert (found.accurate, found.queries, found.cover) == (True, 10, 1)


@pytest.mark.parametrize(
    "problem", [Problem(), Problem("1/50", "1/7", 3), Problem("1/90", "1/21", 6)], ids=str
)
def test_guessings_posterior_is_that_of_the_walk(problem):
    strategy = privgym.load_strategy(GUESSING, problem)
    for target in (0.001, 0.27, 0.501, 0.53, 0.999):
        queries = strategy.run(target.__ge__, seed=0).queries
        walked = Density(pieces_of(Walk(strategy, 10**6, queries)))
        given = Density(strategy.posterior(queries))
        for edge in walked.edges:
            assert given.below(edge) / given.below(1) == pytest.approx(walked.below(edge) / walked.below(1))
