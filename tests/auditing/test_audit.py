import itertools
import math
import random
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import brute_force, replicated

import privgym
from privgym import Problem, StrategyError
from privgym.auditing.auditor import Auditor
from privgym.auditing.sampling import upper_bound

PROBLEM = Problem(1 / 64, 1 / 16, 4)
AWKWARD = Problem(1 / 96, 0.05, 3)


def generated(seed, cells, coin_count, memory):
    """A random strategy. It remembers only some responses, so that many targets share a transcript."""

    def search(ask, coins):
        state, low, high = [seed], 0, cells
        for step in range(7):
            choices = random.Random(repr((state, step)))
            if step < coin_count:
                state.append(coins.flip())
            if choices.random() < 0.1:
                break
            point = choices.randrange(cells)
            above = ask(point / cells)
            low, high = (max(low, point), high) if above else (low, min(high, point))
            if choices.random() < memory:
                state.append(above)
        return (low + high) // 2 / cells

    return search


@given(
    st.integers(0, 10**6),
    st.sampled_from([12, 16, 21, 30]),
    st.integers(2, 5),
    st.integers(0, 3),
    st.floats(0, 1),
)
def test_the_audit_agrees_with_brute_force(seed, cells, window, coin_count, memory):
    problem = Problem(Fraction(2, cells), Fraction(window, cells), 2)
    search = generated(seed, cells, coin_count, memory)
    expected = brute_force(search, problem, cells, coin_count)
    found = Auditor(privgym.load_strategy(search, problem)).measure()
    assert found.exact
    assert (found.queries, found.accuracy, found.leak, found.cell_leak, found.cell_queries) == tuple(
        map(float, expected)
    )
    assert found.private is (expected[2] <= Fraction(1, 2))


@pytest.mark.parametrize("problem", [PROBLEM, AWKWARD])
def test_without_a_planted_fault_it_passes(problem):
    assert privgym.audit(replicated(problem), problem).passed


@pytest.mark.parametrize("problem", [PROBLEM, AWKWARD])
@pytest.mark.parametrize("fault", ["order", "stop", "bits"])
def test_a_planted_leak_is_caught(problem, fault):
    found = privgym.audit(replicated(problem, fault), problem)
    assert (found.accuracy, found.leak, found.private) == (1, 1, False)


def test_a_leak_through_the_sign_of_zero_is_caught():
    def search(ask):
        above = ask(0.5)
        ask(0.0 if above else -0.0)
        return 0.5

    assert privgym.audit(search, PROBLEM).leak == 1 / 8


@pytest.mark.parametrize("problem", [PROBLEM, AWKWARD])
def test_a_strategy_that_is_one_query_short_fails(problem):
    found = privgym.audit(replicated(problem, "short"), problem)
    assert found.queries == privgym.audit("replicated-bisection", problem).queries - 1
    assert found.accuracy == pytest.approx(1 - 1 / (2 * problem.level))
    assert found.accurate is False and not found.passed and found.score < 1


def test_a_tiny_leak_and_a_tiny_miss_are_not_lost_in_the_slack():
    honest = replicated(PROBLEM)

    def sliver(ask):
        estimate = honest(ask)
        if ask(0.3) & (not ask(0.3 + 1e-12)):
            ask(0.1)
        return estimate

    assert privgym.audit(sliver, PROBLEM).private is False
    missed = privgym.audit(lambda ask: honest(ask) + 1e-14, PROBLEM)
    assert missed.accurate is False and missed.accuracy < 1


def test_the_window_decides_privacy_and_not_the_cell():
    def search(ask):  # Reveals a pair of cells, which lies across a boundary of the δ-partition.
        cell = sum(ask(i / 8) for i in range(1, 8))
        ask((cell + 1) // 2 % 4 / 8)
        return (cell + 0.5) / 8

    found = privgym.audit(search, Problem(1 / 8, 1 / 4, 2))
    assert (found.cell_leak, found.leak, found.private) == (0.5, 7 / 8, False)


def test_biased_coins_and_shuffles_are_walked_exactly():
    def search(ask, coins):
        above, points = ask(0.5), [0.1, 0.2, 0.3]
        coins.shuffle(points)
        for point in [*points, 0.75 if above != coins.flip(0.2) else 0.25]:
            ask(point)
        return 0.5

    found = privgym.audit(search, Problem(1 / 4, 1 / 2, 2))
    assert (found.exact, found.leak) == (True, 0.8)


def hidden_randomness(ask):
    return 0.5 + ask(random.random()) / 4


def rarely_random(ask):
    return random.choice([0.1, 0.2]) if ask(0.9999) else 0.5


def counting(ask, *, calls=itertools.count()):  # noqa: B008
    return 0.25 + ask(0.5) / 2 + (next(calls) % 50 == 49) / 100


@pytest.mark.parametrize("function", [hidden_randomness, rarely_random, counting])
def test_a_function_that_does_not_repeat_itself_is_refused(function):
    with pytest.raises(StrategyError, match="does not repeat itself on replay"):
        privgym.audit(function, PROBLEM)


@pytest.mark.parametrize("effort", [0, 10**6])
@pytest.mark.parametrize("draw", [random.random, np.random.random, lambda: float(torch.rand(()))])
def test_a_global_generator_is_noticed_however_rarely_it_matters(draw, effort):
    honest, leaky = replicated(PROBLEM), replicated(PROBLEM, "order")
    with pytest.raises(StrategyError, match="does not repeat itself on replay"):
        privgym.audit(lambda ask: (leaky if draw() < 1e-9 else honest)(ask), PROBLEM, effort=effort)


def test_a_function_that_seeds_the_generator_itself_is_repeatable():
    def search(ask):
        random.seed(ask(0.5))
        ask(random.random())
        return 0.5

    assert privgym.audit(search, PROBLEM).leak == 1 / 8


def test_a_sampled_audit_also_replays():
    with pytest.raises(StrategyError, match="does not repeat itself on replay"):
        privgym.audit(hidden_randomness, PROBLEM, effort=0)


def test_sampling_never_passes_a_strategy_that_sits_on_the_limit():
    found = privgym.audit(
        "two-phase", Problem("2^-32", 1 / 16, 4), samples=100, certificate=False, effort=10**5
    )
    assert (found.exact, found.private, found.accurate, found.passed) == (False, None, None, False)
    assert found.queries == 117 and found.leak == pytest.approx(0.25)
    assert found.leak_interval[0] < 0.25 < found.leak_interval[1]
    assert "statistical" in found.method and "statistical" in str(found)


def test_sampling_decides_clear_cases():
    problem = Problem("2^-24", 1 / 16, 2)
    assert privgym.audit(replicated(problem, "order"), problem, samples=100).private is False
    generous = privgym.audit(replicated(Problem("2^-24", 1 / 16, 8)), problem, samples=100)
    assert (generous.exact, generous.private, generous.passed) == (False, True, False)
    assert privgym.audit(replicated(problem, "short"), problem, samples=100).accurate is False


@pytest.mark.parametrize("seed", range(4))
def test_a_sampled_interval_holds_the_exact_leak(seed):
    problem, search = Problem(2 / 30, 4 / 30, 2), generated(seed, 30, 2, 0.4)
    exact, sampled = privgym.audit(search, problem), privgym.audit(search, problem, effort=0, samples=500)
    assert sampled.leak_interval[0] <= exact.leak <= sampled.leak_interval[1]
    assert sampled.leak == pytest.approx(exact.leak, abs=0.04)
    assert sampled.accuracy == pytest.approx(exact.accuracy, abs=0.05)


def test_too_many_coins_give_an_upper_bound_that_cannot_convict():
    def one_time_pad(ask, coins):  # The last query is the response under a pad, which hides it fully.
        pad = coins.randrange(2**40)
        ask((pad + 2**39 * ask(0.5)) % 2**40 / 2**40)
        return 0.5

    found = privgym.audit(one_time_pad, Problem(1 / 4, 1 / 2, 2), samples=200)
    assert (found.leak, found.leak_interval, found.private) == (1, (0.5, 1), None)
    assert found.leak_is_bound and "upper bound" in found.method and "at most" in str(found)


@pytest.mark.parametrize("truth", [0.1, 0.25, 0.9])
def test_the_confidence_bound_keeps_its_risk(truth):
    count, risk = 300, 1e-6
    below = [hits for hits in range(count + 1) if upper_bound(hits / count, count, risk) < truth]
    wrong = sum(math.comb(count, hits) * truth**hits * (1 - truth) ** (count - hits) for hits in below)
    assert risk / 100 < wrong <= risk


def test_a_users_adversary_is_scored_beside_the_leak():
    def last_unless_halved(queries):
        return np.float64(queries[-1] if queries[0] < 0.4 else 0.5)

    found = privgym.audit("replicated-bisection", PROBLEM, adversaries=[last_unless_halved])
    assert found.adversaries["last_unless_halved"] == 0.25
    with pytest.raises(privgym.PrivgymError, match="guessed nan"):
        privgym.audit("dense", PROBLEM, adversaries=[lambda queries: float("nan")])
