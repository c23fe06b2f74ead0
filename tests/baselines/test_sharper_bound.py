"""Our own lower bound: its lemma against all search trees, and the bound against all small strategies."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privgym
from privgym import Problem
from privgym.baselines import bounds, least_leak
from privgym.baselines.search.models import two_phase_queries


def least_near_queries(widest, epsilon, delta):
    """For each whole width, the least integral of near queries over all trees with whole cuts."""
    least = np.zeros(widest + 1)
    for width in range(epsilon + 1, widest + 1):
        sides = np.minimum(np.arange(width + 1), delta / 2) + least[: width + 1]
        least[width] = (sides + sides[::-1])[1:-1].min()
    return least


@pytest.mark.parametrize("epsilon", [1, 2, 5, 8])
def test_the_lemma_holds_for_every_tree_and_is_tight_for_some(epsilon):
    widths, slacks = np.arange(257), []
    for delta in range(epsilon, 17 * epsilon, max(epsilon // 2, 1)):
        least = least_near_queries(256, epsilon, delta)
        for span in {delta, max(delta // 2, epsilon), epsilon}:
            claimed = float(bounds.near_queries(Fraction(span, epsilon))) * widths - span
            slacks.append((least - claimed)[2 * delta :].min(initial=np.inf))
            assert (least >= claimed - 1e-9).all()
    assert min(slacks) == pytest.approx(0, abs=1e-9)


@given(st.fractions(1, 10**6))
def test_near_queries_is_the_least_over_all_halvings(ratio):
    assert bounds.near_queries(ratio) == min(j + ratio / Fraction(2) ** j for j in range(-3, 25))


@pytest.mark.parametrize(
    ("epsilon", "delta", "level", "least"),
    [("1/64", "1/16", 4, 13), ("2^-32", "1/16", 4, 117), ("2^-32", "1/20", 2, 60), ("1/7", "1/2", 2, 5)],
)
def test_problems_that_it_closes(epsilon, delta, level, least):
    problem = Problem(epsilon, delta, level)
    found = privgym.audit("planned", problem, samples=1)
    assert found.passed and found.queries == bounds.sharper_lower(problem) == least


@given(st.integers(2, 40), st.integers(0, 12), st.integers(0, 24))
def test_it_equals_two_phase_at_powers_of_two(level, open_rounds, halvings):
    delta = Fraction(1, level << open_rounds)
    problem = Problem(delta / 2**halvings, delta, level)
    assert bounds.sharper_lower(problem) == two_phase_queries(problem)


@pytest.mark.parametrize(
    ("cells", "delta"), [(8, "1/4"), (12, "1/6"), (12, "1/3"), (16, "3/16"), (10, "1/10")]
)
def test_no_accurate_strategy_on_a_small_grid_leaks_less_than_the_bound(cells, delta):
    problem = Problem(f"1/{cells}", delta, 2)
    for queries in range(problem.bisections, 9):
        best = privgym.audit(least_leak(problem, queries).strategy)
        assert best.accurate and best.leak >= bounds.leak_lower(problem, queries) - 1e-12


def test_the_bound_on_the_leak_crosses_one_in_level_at_the_bound_on_the_queries():
    problem = Problem("1/256", "1/16", 4)
    assert bounds.leak_lower(problem, 21) == 1 / 4 < bounds.leak_lower(problem, 20)
    assert bounds.leak_lower(problem, 1000) == 1 / 16
