import random
import signal
import time

import numpy as np
import pytest

import privgym
from privgym import PrivgymError, Problem, StrategyError, load_strategy
from privgym.baselines import STRATEGIES
from privgym.search import functions

PROBLEM = Problem(1 / 64, 1 / 16, 4)


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize("target", [0.0, 0.3141, 1 / 3, 1 - 2**-53])
def test_a_strategy_finds_the_target_of_a_real_oracle(name, target):
    problem, seen = Problem(0.003, 0.07, 3), []
    run = load_strategy(name, problem).run(lambda query: seen.append(query) or target >= query)
    assert abs(run.estimate - target) <= 0.0015 + 1e-15
    assert list(run.queries) == seen
    assert run.bracket[0] <= target < run.bracket[1]


def test_two_phase_works_at_a_very_fine_epsilon():
    run = load_strategy("two-phase", Problem("2^-32", 1 / 16, 4)).run(lambda query: query <= 0.3141)
    assert len(run.queries) == 117
    assert abs(run.estimate - 0.3141) <= 2**-33


def test_coins_follow_the_seed_and_otherwise_nothing_that_can_be_seeded():
    strategy = load_strategy(lambda ask, coins: coins.randrange(2**50) / 2**50, PROBLEM)

    def estimate(seed):
        random.seed(0)
        return strategy.run(bool, seed=seed).estimate

    assert estimate(1) == estimate(1) != estimate(2)
    assert estimate(None) != estimate(None)


def test_a_second_parameter_with_a_default_is_not_given_coins():
    assert load_strategy(lambda ask, guess=0.25: guess, PROBLEM).run(bool).estimate == 0.25


def test_coins_can_be_a_keyword_and_a_query_any_scalar():
    strategy = load_strategy(lambda ask, *, coins: coins.choice([0.25]) * ask(np.array(0.5)), PROBLEM)
    assert strategy.run(bool).estimate == 0.25


def test_a_function_loads_from_a_file_that_imports_its_neighbour(tmp_path):
    (tmp_path / "neighbour_of_search.py").write_text("POINT = 0.75")
    (tmp_path / "s.py").write_text(
        "from neighbour_of_search import POINT\n"
        "def search(ask): return POINT if ask(0.5) else 0.25\n"
        "if __name__ == '__main__': raise SystemExit"
    )
    assert load_strategy(f"{tmp_path}/s.py:search", PROBLEM).run(lambda query: True).estimate == 0.75
    with pytest.raises(PrivgymError, match="no function named 'other'"):
        load_strategy(f"{tmp_path}/s.py:other", PROBLEM)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("two_phase", "unknown strategy 'two_phase'.*two-phase"),
        ("absent.py:f", "cannot load absent.py"),
        (3, "unknown"),
    ],
)
def test_an_unknown_strategy_is_refused(source, cause):
    with pytest.raises(PrivgymError, match=cause):
        load_strategy(source, PROBLEM)


def test_a_strategy_is_not_audited_on_another_problem():
    with pytest.raises(PrivgymError, match="is for ε = 1/64"):
        privgym.audit(load_strategy("dense", PROBLEM), Problem(1 / 128))


def asks_forever(ask):
    while True:
        try:  # noqa: SIM105
            ask(0.5)
        except Exception:
            pass


def flips_forever(ask, coins):
    while True:
        coins.flip()


def spins(ask):
    while True:
        pass


def swallows_everything(ask):
    while True:
        try:
            time.sleep(0.01)
            ask(0.5)
        except:  # noqa: E722
            continue


def spins_after_a_bad_query(ask):
    try:
        ask(None)
    except Exception:
        spins(ask)


def raises_rarely(ask):
    return 1 / (not ask(0.9999))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (raises_rarely, "raises_rarely raised ZeroDivisionError"),
        (asks_forever, "does not stop.*queries"),
        (flips_forever, "does not stop.*coins"),
        (lambda ask: None, "returned the estimate None"),
        (lambda ask: float("nan"), "returned the estimate nan"),
        (lambda ask: ask(float("nan")), "asked nan"),
        (lambda ask: ask(10**400), "not a finite number"),
        (max, "cannot be a strategy"),
        (lambda ask: ask("0.5"), "asked '0.5'"),
        (lambda: 0.5, "takes 0 positional arguments"),
        (lambda ask, coins: coins.choice([]), "number of outcomes"),
    ],
)
def test_a_broken_function_gets_a_clear_error(function, cause):
    with pytest.raises(StrategyError, match=cause):
        privgym.audit(function, PROBLEM)


@pytest.mark.parametrize(
    "function", [spins, swallows_everything, spins_after_a_bad_query, lambda ask: time.sleep(1000)]
)
def test_a_function_that_hangs_is_stopped(function):
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(StrategyError, match="does not stop.*0.2 s"):
        privgym.audit(load_strategy(function, PROBLEM, timeout=0.2))
    assert signal.getsignal(signal.SIGALRM) is handler
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_an_adversary_that_hangs_is_stopped(monkeypatch):
    monkeypatch.setattr("privgym.search.adversary.TIMEOUT", 0.2)
    with pytest.raises(PrivgymError, match="adversary spins does not stop"):
        privgym.audit("dense", PROBLEM, adversaries=[spins])


def test_a_slow_oracle_does_not_count_against_the_function():
    strategy = load_strategy(lambda ask: 0.75 if ask(0.5) else 0.25, PROBLEM, timeout=0.25)
    assert strategy.run(lambda query: time.sleep(0.6) or True).estimate == 0.75


def test_an_oracle_is_blamed_for_its_own_faults():
    strategy = load_strategy(lambda ask: float(ask(0.5)), PROBLEM)
    with pytest.raises(PrivgymError, match=r"the oracle raised ZeroDivisionError.*query 0\.5"):
        strategy.run(lambda query: 1 / 0)
    with pytest.raises(PrivgymError, match="oracle must answer True or False, not None"):
        strategy.run(lambda query: None)


def test_too_many_queries_for_the_audit_are_refused():
    with pytest.raises(PrivgymError, match=f"limit is {functions.MOST_QUERIES_A_RUN:,}"):
        privgym.audit("dense", Problem("2^-30"))


@pytest.mark.parametrize("source", ["two-phase", lambda ask: 0.5])
@pytest.mark.parametrize("timeout", [-1, 0, None])
def test_a_timeout_that_is_not_positive_is_refused(source, timeout):
    with pytest.raises(PrivgymError, match="timeout must be a positive"):
        load_strategy(source, PROBLEM, timeout=timeout)
