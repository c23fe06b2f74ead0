import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privgym
from privgym import PrivgymError
from privgym.baselines.allocation.allocators import ALLOCATORS, earnings, re_solving, scenarios
from privgym.baselines.allocation.knapsack import most_value
from privgym.baselines.allocation.workload_oracle import winning_paths, workload_oracle_value
from privgym.envs.budget.markets import started
from privgym.mining.intervals import UNIT

WORKLOAD = "privgym/BudgetWorkload-v0"


def market(**arguments):
    return gym.make(WORKLOAD, **arguments).unwrapped.market


@given(
    st.lists(st.integers(0, 18), min_size=1, max_size=12),
    st.floats(1e-9, 1e9),
    st.integers(1, 10**13),
    st.sampled_from([1, 50, 10**4, 10**12]),
    st.sampled_from([2e-7, 0.01, 0.49]),
    st.sampled_from([0, 1e-12, 1e12]),
)
def test_no_policy_overspends_whatever_the_numbers(pattern, privacy, rows, table_rows, tolerance, value):
    mean = {"column": "x", "low": 0, "high": 1, "tolerance": tolerance, "value": value}
    asked = [mean, mean | {"statistic": "median", "tolerance": max(tolerance, 1e-4), "value": 1}] * 3
    env = gym.make(WORKLOAD, workload=asked, privacy=privacy, rows=rows, table_rows=table_rows).unwrapped
    env.reset(seed=0)
    spent = read = 0
    for action in itertools.cycle(pattern):
        if action and env.action_masks()[action]:
            purchase = env.episode.purchase(action - 1)
            assert purchase.charge > 0 < purchase.rows <= table_rows
            spent, read = spent + purchase.charge, read + purchase.rows
        observation, _, over, _, info = env.step(action)
        assert env.observation_space.contains(observation) and spent * UNIT <= privacy * (1 + 1e-12) + UNIT
        assert info["rows_left"] == min(rows, 18 * table_rows) - read >= 0
        if over:
            break


def test_privacy_and_rows_trade_off():
    episode = started(market(table_rows=1e8, questions=1), scenarios("test", 0, 1))
    whole, thrifty, quick = (episode.purchase(offer) for offer in (1, 7, 13))
    assert whole.charge < thrifty.charge < quick.charge and 1e8 == whole.rows > thrifty.rows > quick.rows


@pytest.mark.parametrize("action", [2, 4, 8, 14, 16])
def test_questions_are_answered_as_often_as_by_real_releases(action, tmp_path):
    random = np.random.default_rng(0)
    cells = np.where(random.random(60_000) < 0.07, np.nan, random.beta(2, 5, 60_000))
    np.save(tmp_path / "t.npy", cells)
    asked = [
        {"low": 0, "high": 1, "tolerance": 0.05},
        {"statistic": "share", "above": 0.4, "tolerance": 0.06},
        {"statistic": "median", "low": 0, "high": 1, "tolerance": 0.06},
    ]
    once = lambda observations: np.where(observations[:, 11], 0, action)  # noqa: E731
    runs = [
        privgym.simulate_questions(tmp_path / "t.npy", asked, spend=9, allocator=once, seed=s)
        for s in range(150)
    ]
    episodes = started(
        market(public_table=tmp_path / "t.npy", workload=asked, privacy=9), scenarios("test", 1, 2000)
    )
    simulated = np.zeros(3)
    while not episodes.over.all():
        questions = np.minimum(episodes.episodes["question"], 2)
        np.add.at(simulated, questions, episodes.step(once(episodes.observe())) / 2000)
    assert simulated == pytest.approx(
        np.mean([[each.met for each in run.answers] for run in runs], axis=0), abs=0.17
    )


def test_the_oracle_knows_the_cheapest_of_every_sequence_of_purchases():
    single, sequences = market(questions=1, privacy=1), np.array(list(itertools.product(range(19), repeat=3)))
    for scenario in scenarios("test", 2, 12):
        episodes = started(single, np.full(len(sequences), scenario))
        for actions in sequences.T:
            episodes.step(actions)
        won = episodes.episodes[episodes.episodes["answered"] > 0]
        costs = np.unique(
            np.c_[won["first_privacy"] - won["privacy"], won["first_compute"] - won["compute"]], axis=0
        )
        cheapest = [each.tolist() for each in costs if (costs <= each).all(axis=1).sum() == 1]
        assert winning_paths(single, scenario)[1][:, 2:].tolist() == cheapest != []


@given(st.integers(0, 10**6))
def test_the_knapsack_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    values, costs, budgets = random.lognormal(0, 1, 6), random.random((6, 2, 2)), random.uniform(0.3, 3, 2)
    paths = np.array([(at, values[at], *costs[at, path]) for at in range(6) for path in range(2)])
    choices = np.array(list(itertools.product(range(3), repeat=6)))
    spent = np.pad(costs, ((0, 0), (1, 0), (0, 0)))[np.arange(6), choices].sum(axis=1)
    assert most_value(budgets, paths) == pytest.approx(
        ((choices > 0) @ values)[(spent <= budgets).all(axis=1)].max(), abs=1e-9
    )


def test_no_allocator_beats_the_oracle_and_re_solving_leads_the_scripts():
    rows = {
        row.strategy: row for row in privgym.compare_allocators(env="workload", episodes=100, seed=5).rows
    }
    assert list(rows) == [*ALLOCATORS, "oracle"]
    usual, chosen = market(), scenarios("test", 6, 50)
    assert (
        earnings(re_solving, usual, chosen) <= [workload_oracle_value(usual, each) + 1e-9 for each in chosen]
    ).all()
    assert all(rows[name].lead_interval[1] < 0 for name in ALLOCATORS if name != "re-solving")


def test_the_shipped_agent_keeps_up_with_re_solving():
    from privgym.agents import load_budget_policy
    from privgym.agents.policies.allocators import as_allocator

    players = as_allocator(load_budget_policy("pretrained", "workload")), re_solving
    ours, theirs = (
        earnings(each, market(demand="mixed"), scenarios("test", 3, 1000)).sum() for each in players
    )
    assert ours > 0.995 * theirs


def test_ten_thousand_questions_spend_the_budget_to_the_end():
    large = market(questions=10_000, table_rows=1e7, privacy=0.27)
    episodes = started(large, scenarios("test", 4, 1))
    while not episodes.over[0]:
        episodes.step(re_solving(episodes))
    left, _, question, _, earned = episodes.info()[:, 0]
    assert question == 10_000 and left < 0.002 and earned > 10_000


def test_a_public_table_without_questions_gives_its_rows_and_columns(tmp_path):
    (tmp_path / "t.csv").write_text(
        "x,y\n" + "".join(f"{row % 17},{row % 5 or ''}\n" for row in range(50_000))
    )
    own = market(public_table=tmp_path / "t.csv")
    assert own.table_rows.tolist() == [50_000] * 2 and own.sources[0, :, 0].tolist() == [1, 0.8]
    assert earnings(re_solving, own, scenarios("test", 5, 20)).mean() > 10


def test_rendering_shows_each_purchase():
    asked = [{"low": 0, "high": 1, "tolerance": 0.1, "value": 7}] * 2
    env = gym.make(WORKLOAD, workload=asked, table_rows=1000, privacy=1, render_mode="ansi")
    env.reset(seed=0)
    env.step(0)
    env.step(6)
    dropped, answered = env.render().splitlines()[2:]
    assert dropped.endswith("dropped") and "answered: 1000 at 0.3" in answered and "earned 7" in env.render()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"questions": 10_001}, "at most 10,000"),
        ({"questions": 2.5}, "whole number"),
        ({"privacy": -1}, "privacy must be"),
        ({"confidence": 95}, "confidence must be"),
        ({"workload": "q.csv", "questions": 5}, "its own questions"),
        ({"public_table": "flights", "table_rows": 5}, "its own rows"),
        ({"workload": "nowhere.csv"}, "not a file"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        gym.make(WORKLOAD, **arguments)


def test_an_agent_trains_on_a_users_questions_and_then_answers_them(cli, tmp_path, monkeypatch):
    from privgym.agents import Settings, train

    (tmp_path / "t.csv").write_text("x\n" + "1\n2\n3\n" * 9000)
    (tmp_path / "q.csv").write_text("column,low,high,tolerance\n" + "x,0,4,0.2\n" * 4)
    small = {"copies": 64, "rollout_steps": 8, "minibatches": 2}
    arguments = {"public_table": "t.csv", "workload": "q.csv", "privacy": 0.02}
    train(Settings.create(None, "workload", hyperparameters=small, **arguments), "run", 20_000)
    options = ("--public-table", "t.csv", "--workload", "q.csv", "--privacy", 0.02, "--episodes", 5, "--json")
    rows = json.loads(cli("compare", "run", "--env", "workload", *options)[1])["rows"]
    assert [row["strategy"] for row in rows[:2]] == ["run", "pretrained"] and rows[0]["value"] >= 2
    code, out, _ = cli(
        "mine", "t.csv", "--questions", "q.csv", "--allocator", "run", "--spend", 0.02, "--json"
    )
    assert code == 0 and json.loads(out)["value"] >= 2
    assert "not for --env budget" in cli("compare", "run", "--env", "budget")[2]
    assert "--rows cannot be used" in cli("compare", "--env", "budget", "--rows", 5)[2]
