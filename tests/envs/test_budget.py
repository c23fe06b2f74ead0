import json
import math

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.stats import ks_2samp

from privgym import PrivgymError
from privgym.baselines.allocation.allocators import ALLOCATORS, earnings, scenarios
from privgym.baselines.allocation.oracle import oracle_value, winning_paths
from privgym.envs.budget import rules as allocation
from privgym.envs.budget.episodes import is_rush
from privgym.envs.budget.rules import OFFERS, Allocations
from privgym.envs.budget.sources import BATCH_BLOCKS, Pools, generated_sources, table_sources, varying_columns
from privgym.mining import intervals

BUDGET = "privgym/BudgetAllocation-v0"
TUNED = [1.05, 0.19, 0.92, 0.98, 0.23]
TUNED_FOR_SHIFTS = [1.39, 0.2, 0.63, 0.9, 0.42]


def market(**arguments):
    return gym.make(BUDGET, **arguments).unwrapped.market


@given(st.lists(st.integers(0, 9), min_size=1, max_size=12), st.floats(1e-4, 0.6), st.integers(1, 30_000))
def test_no_policy_overspends(pattern, privacy, compute):
    env = gym.make(BUDGET, privacy=privacy, compute=compute, questions=20).unwrapped
    _, before = env.reset(seed=0)
    spent, blocks, over, step = 0.0, 0, False, 0
    while not over:
        action, step = pattern[step % len(pattern)], step + 1
        if action and env.action_masks()[action]:
            size, level = OFFERS[action - 1]
            spent, blocks = spent + 10 * size * math.log1p(math.expm1(level) / 336_776), blocks + size
        observation, _, over, _, info = env.step(action)
        assert env.observation_space.contains(observation)
        assert spent <= privacy and blocks <= compute and info["compute_left"] == compute - blocks
        assert 0 <= info["privacy_left"] == pytest.approx(before["privacy_left"] - spent, abs=1e-7)


@pytest.mark.parametrize("size", range(3))
def test_pools_are_distributed_as_real_batches(size, delays):
    sources = [
        *generated_sources()[::47],
        *table_sources(varying_columns([delays])),
    ]
    pools, random = Pools.of(sources, len(delays)), np.random.default_rng(0)
    for source, pool in zip(sources, pools.squares[:, size], strict=True):
        real = source.batches(BATCH_BLOCKS[size], 200, random)
        assert ks_2samp(real, pool).pvalue > 1e-3
        assert ks_2samp(real, pool + real.std()).pvalue < 1e-3


@pytest.mark.parametrize("offer", [2, 4, 6])
def test_questions_are_answered_as_often_as_by_the_estimators_interval(offer):
    source, (blocks, privacy) = generated_sources()[35], OFFERS[offer]
    single = allocation.Market.of(Pools.of([source], 336_776), "steady", 1, 1, 10**5)
    answered = Allocations.of(single, scenarios("test", 0, 6000)).step(np.full(6000, offer + 1)) > 0
    random, tolerances = np.random.default_rng(0), np.tile(allocation.TOLERANCES, 400)
    terms = intervals.best_terms(blocks, privacy, source.centre, tolerances, 0.02)
    squares = source.batches(blocks, 1200, random) + random.laplace(0, terms.squares_scale)
    slack = -np.log1p(-terms.weight) * squares.clip(0) - terms.weight * squares.clip(0) + terms.toll
    within = (math.log(40) + slack) / (terms.weight * blocks) <= tolerances
    assert 0.05 < within.mean() == pytest.approx(answered.mean(), abs=0.05)


def test_the_oracle_agrees_with_an_integer_program():
    tight = market(questions=12, privacy=0.07, compute=15_000)
    for scenario in scenarios("test", 0, 8):
        budgets, paths = winning_paths(tight, scenario)
        rows = np.vstack([paths[:, 0] == np.arange(12)[:, None], paths[:, 2:].T / budgets[:, None]])
        solved = milp(
            -paths[:, 1], constraints=LinearConstraint(rows, ub=1), integrality=1, bounds=Bounds(0, 1)
        )
        assert oracle_value(tight, scenario) == round(-solved.fun)


def test_the_oracle_is_the_best_of_every_sequence_of_actions():
    tiny = market(questions=2, privacy=0.03, compute=5400)
    for scenario in scenarios("test", 1, 12):
        batch, best = Allocations.of(tiny, np.array([scenario])), 0
        while len(playing := np.flatnonzero(~batch.over)):
            batch = batch.copies(np.repeat(playing, 10))
            batch.step(np.tile(np.arange(10), len(playing)))
            best = max(best, batch.info()[-1].max())
        assert oracle_value(tiny, scenario) == best


def test_no_allocator_beats_the_oracle_and_tuning_helps(monkeypatch):
    monkeypatch.setattr("privgym.baselines.allocation.allocators._TUNING_EPISODES", 20)
    short, chosen, totals = market(questions=15, privacy=0.08, compute=20_000), scenarios("test", 2, 40), {}
    oracle = [oracle_value(short, each) for each in chosen]
    for name, script in ALLOCATORS.items():
        earned = earnings(script.allocator([*script.tune(short, 0).values()]), short, chosen)
        assert (earned <= oracle).all()
        totals[name] = earned.sum() / sum(oracle)
    assert len(totals) == 7 and min(totals, key=totals.get) == "first-come"
    assert totals["adaptive-prices"] > 0.8 < totals["re-solving"]


def test_demand_shifts_once_and_either_way():
    def halves(demand):
        batch, values = Allocations.of(market(demand=demand), scenarios("test", 3, 400)), []
        while not batch.over.all():
            values.append(batch.situation().value)
            batch.step(np.zeros(400, int))
        return np.mean(values[:15], axis=0), np.mean(values[45:], axis=0)

    (early, late), steady = halves("shifting"), halves("steady")
    assert np.corrcoef(early, late)[0, 1] < -0.7 and 0.4 < (early < late).mean() < 0.6
    assert abs(np.corrcoef(*steady)[0, 1]) < 0.2 and np.mean(steady) == pytest.approx(2.4, abs=0.1)


@pytest.mark.parametrize(("demand", "lead"), [("steady", 0.99), ("shifting", 1.02)])
def test_the_shipped_agent_keeps_up_with_adaptive_prices(demand, lead):
    from privgym.agents import load_budget_policy
    from privgym.agents.policies.allocators import as_allocator

    tuned = TUNED if demand == "steady" else TUNED_FOR_SHIFTS
    players = as_allocator(load_budget_policy()), ALLOCATORS["adaptive-prices"].allocator(tuned)
    ours, theirs = (
        earnings(each, market(demand=demand), scenarios("test", 4, 1000)).sum() for each in players
    )
    assert ours > lead * theirs


def test_re_solving_sees_a_shift_that_adaptive_prices_cannot():
    players = (
        ALLOCATORS["re-solving"].allocator([]),
        ALLOCATORS["adaptive-prices"].allocator(TUNED_FOR_SHIFTS),
    )
    ours, theirs = (
        earnings(each, market(demand="shifting"), scenarios("test", 5, 200)).sum() for each in players
    )
    assert ours > 1.015 * theirs


def test_the_estimate_of_the_rush_to_come_is_unbiased_and_informed():
    batch = Allocations.of(market(demand="shifting"), scenarios("test", 6, 3000), np.full(3000, 10))
    estimates = np.array([allocation._rush_to_come(episode) for episode in batch.episodes.copy()])
    actual = np.zeros(3000)
    for question in range(11, 60):
        batch.episodes["question"] = question
        actual += [is_rush(episode) for episode in batch.episodes]
    for half in (estimates < 24.5, estimates > 24.5):
        assert estimates[half].mean() == pytest.approx(actual[half].mean(), abs=1)
    assert np.corrcoef(estimates, actual)[0, 1] > 0.4


def test_a_public_table_sets_the_rows_and_the_questions(tmp_path):
    (tmp_path / "t.csv").write_text("name,x\n" + "".join(f"n{row},{row % 17}\n" for row in range(50_000)))
    own, flights = market(public_table=tmp_path / "t.csv"), market(public_table="flights")
    assert len(own.centres) == 2 and len(flights.centres) > 20
    assert own.costs[0] / flights.costs[0] == pytest.approx(336_776 / 50_000, rel=1e-4)
    (tmp_path / "t.csv").write_text("name\nword\n")
    with pytest.raises(PrivgymError, match="no column of numbers"):
        market(public_table=tmp_path / "t.csv")


def test_rendering_shows_each_decision_and_what_is_left():
    env = gym.make(BUDGET, render_mode="ansi", questions=3, privacy=0.25, compute=6000)
    env.reset(seed=1)
    *_, info = [env.step(action) for action in (0, 9, 1, 1, 1)][-1]
    lines = env.render().splitlines()[2:]
    assert [line.split("  ")[-1] for line in lines] == [
        "dropped",
        "answered: 4800 at 0.9",
        "paid for, not answered: 300 at 0.1, 300 at 0.1, 300 at 0.1",
    ]
    assert lines[-1].split()[2:4] == [f"{info['privacy_left']:.4g}", "300"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"demand": "wild"}, "unknown demand"),
        ({"questions": 10**6}, "at most 200"),
        ({"privacy": (0.5, 0.1)}, "privacy must be"),
        ({"compute": float("nan")}, "compute must be"),
        ({"public_table": "nowhere.csv"}, "not a file"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        gym.make(BUDGET, **arguments)


def test_training_and_comparing_from_the_command_line(cli, monkeypatch):
    monkeypatch.setattr(
        "privgym.baselines.allocation.allocators.TunableAllocator.tune",
        lambda self, *_: dict.fromkeys(self.ranges, 1.0),
    )
    monkeypatch.setattr("privgym.baselines.allocation.oracle.oracle_value", lambda market, scenario: 400.0)
    trained = json.loads(cli("train", "--env", "budget", "--steps", 1, "--out", "run", "--json")[1])
    assert trained["steps"] > 0 and [row["strategy"] for row in trained["rows"]] == [
        "run",
        *ALLOCATORS,
        "oracle",
    ]
    code, out, _ = cli(
        "compare", "run", "--env", "budget", "--demand", "shifting", "--episodes", 50, "--json"
    )
    rows = {row["strategy"]: row for row in json.loads(out)["rows"]}
    assert (
        code == 0
        and rows["run"]["lead_interval"][1] < 0
        and rows["pretrained"]["value"] > rows["adaptive-prices"]["value"]
    )
    assert rows["oracle"]["share_of_oracle"] == 1 and rows[json.loads(out)["best_scripted"]][
        "lead_interval"
    ] == [0, 0]
    for arguments, cause in [
        (["compare", "run"], "use --env budget"),
        (["compare", "two-phase", "--env", "budget"], "unknown allocator"),
        (["train", "--env", "budget", "--level", 3], "--level cannot be used"),
        (["train", "--demand", "steady"], "--demand cannot be used"),
    ]:
        code, _, err = cli(*arguments)
        assert code == 2 and cause in err
