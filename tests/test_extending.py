"""CONTRIBUTING.md's examples, and other environments that a third party might register."""

import json
import subprocess
import sys
import tomllib
from contextlib import nullcontext
from pathlib import Path

import gymnasium as gym
import pytest
from stable_baselines3 import PPO
from test_docs import ROOT, commands, examples

import privgym
from privgym.agents import NativeVecEnv, Settings, train
from privgym.agents.games.hyperparameters import ALGORITHMS
from privgym.agents.games.table import game_of
from privgym.baselines.allocation.allocators import ALLOCATORS
from privgym.baselines.search.models import MODELS
from privgym.benchmarking.judges import judge_of
from privgym.envs import IDS, DiscreteSearch, register

PAGE = ROOT / "CONTRIBUTING.md"
SUITE = """
format = 1
name = "mine"
version = 1
seeds = [0]
algorithms = ["PPO"]
problems.own = {{ env = "{}", steps = 5000, checkpoints = 1 }}
"""
OTHERS = '''
import gymnasium as gym
import numpy as np

import privgym
from privgym.envs import AuditedEnv, Batch, BudgetAllocation, DiscreteSearch, PublicSearch

SMALL = {"epsilon": "1/8", "delta": "1/4", "level": 2}


class Mirrored(DiscreteSearch):
    def __init__(self, **arguments):
        super().__init__(**SMALL, mask="all", **arguments)

    def step(self, action):
        return super().step(7 - action)


class Costly(PublicSearch):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 0.01, *rest


class Short(BudgetAllocation):
    def __init__(self, **arguments):
        super().__init__(questions=3, **arguments)


class Halves(Batch):
    """One query, at a quarter or at a half."""

    info_keys = ("estimate",)

    def __init__(self, count):
        self.over = np.ones(count, bool)

    def _restart(self, index, secrets):
        self.targets, self.estimates = secrets[0], np.full(len(index), 0.5)
        self.over[:] = False

    def step(self, actions):
        queries = (np.ravel(actions) + 1) / 4
        above = np.array([self.oracle(queries[0])]) if self.oracle else self.targets >= queries
        self.estimates, self.over[:] = (queries + above) / 2, True
        return queries

    def observe(self):
        return self.over[:, None].astype(np.float32)

    def masks(self):
        return None

    def info(self):
        return self.estimates[None].copy()


class OneQuery(AuditedEnv):
    name, problem, queries = "one-query", privgym.Problem("1/2", "1/2", 2), 1

    def __init__(self, render_mode=None):
        self.action_space = gym.spaces.Discrete(2)
        super().__init__(1, render_mode)

    def batch(self, count):
        return Halves(count)


for kind in (Mirrored, Short, OneQuery):
    gym.register(f"{kind.__name__}-v0", kind)
gym.register("Costly-v0", Costly, kwargs=SMALL)
'''


@pytest.fixture(autouse=True)
def own_registry(tmp_path):
    (tmp_path / "thirds.py").write_text(examples(PAGE)[0])
    (tmp_path / "others.py").write_text(OTHERS)
    names, ids = set(IDS), set(gym.registry)
    yield
    for table, known in ((IDS, names), (gym.registry, ids)):
        for name in table.keys() - known:
            del table[name]


def test_the_example_environment_serves_every_command(cli):
    for command in commands(PAGE)[:-1]:
        status, _, error = cli(*command)
        assert status == 0, error
    assert json.loads(Path("runs/thirds/run.json").read_text())["settings"]["adversary"] == "exact"
    assert privgym.load_strategy("runs/thirds").run(lambda query: True).queries[0] in (0, 1 / 3)
    assert gym.make_vec("ThirdsSearch-v0", 4).action_masks().nonzero()[1].tolist() == [3] * 4
    alone = subprocess.run([sys.executable, "-m", "privgym", "report", "runs/thirds"], capture_output=True)
    assert alone.returncode == 2 and b"--env FILE.py:ThirdsSearch-v0" in alone.stderr


@pytest.mark.parametrize("seed", range(3))
def test_the_example_game_with_new_moves_takes_one_folder_and_one_row(seed, cli):
    Path("steps").mkdir()
    Path("steps/game.py").write_text(examples(PAGE)[1])
    Path("steps/steps.toml").write_text(examples(PAGE, "toml")[0])
    status, out, error = cli(*commands(PAGE)[-1], "--seed", seed, "--json")
    assert status == 0 and json.loads(out)["passed"], error
    assert "all problems" not in error and "adversary nan" not in error
    assert json.loads(Path("runs/steps/run.json").read_text())["settings"]["hyperparameters"]["layers"] == [
        16
    ]
    assert privgym.load_strategy("runs/steps").run(lambda query: True).queries == (0.5, 0.625, 0.75, 0.875)


def test_a_subclass_sets_its_own_hyperparameters_group_and_judge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.toml").write_text("tuned = { copies = 7, layers = [3] }")
    Path("judge.py").write_text("def Judge(env, arguments): return 'mine', env")

    class Own(DiscreteSearch):
        name, training, group, judge = "own", Path("own.toml"), "my group", "judge.py:Judge"

    register(Own)
    assert Settings.create(privgym.Problem(), "own").hyperparameters == {"copies": 7, "layers": [3]}
    assert game_of(Own).group == "my group" and judge_of("own", {}) == ("mine", "own")
    Path("own.toml").write_text('trainer = "mine:Trainer"')
    with pytest.raises(privgym.PrivgymError, match="names a trainer"):
        Settings.create(privgym.Problem(), "own")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\ufefftuned = { learning_rate = 0.01 }", None),
        ("tuned = { learning_rat = 0.01 }", "learning_rat'"),
        ("copies = 7", "'copies'.*go in tuned"),
        ("steps = ", "own.toml.*line 1|own.toml.*end of document"),
    ],
)
def test_a_file_of_hyperparameters_may_be_partial_and_its_faults_are_named(
    text, cause, tmp_path, monkeypatch
):
    (tmp_path / "own.toml").write_text(text, "utf-8")
    monkeypatch.setattr(DiscreteSearch, "training", str(tmp_path / "own.toml"), raising=False)
    with pytest.raises(privgym.PrivgymError, match=cause) if cause else nullcontext():
        assert train(Settings.create(privgym.Problem("1/8", "1/4", 2), "discrete"), tmp_path / "run", 1)
    assert (tmp_path / "run").exists() == (cause is None)


@pytest.mark.parametrize("env", ["thirds.py:thirds", "others.py:Mirrored-v0", "others.py:OneQuery-v0"])
def test_an_environment_from_a_file_is_benchmarked_in_other_processes(env, cli):
    Path("suite.toml").write_text(SUITE.format(env))
    (run,) = privgym.benchmark("suite.toml")["runs"]
    assert (run["status"], run["exact"]) == ("done", True), run["error"]


@pytest.mark.parametrize(
    ("name", "adversary"), [("Mirrored", "learned-policy"), ("Costly", None), ("OneQuery", None)]
)
def test_a_subclass_or_a_new_game_trains_and_is_audited_as_it_plays(name, adversary, cli):
    status, out, error = cli(
        "train", "--env", f"others.py:{name}-v0", "--steps", 2000, "--out", "run", "--json"
    )
    assert status == 0, error
    assert json.loads(Path("run/run.json").read_text())["settings"]["adversary"] == adversary
    trained = [row for row in json.loads(out)["rows"] if not row["strategy"].endswith(" mode")]
    assert json.loads(cli("compare", "run", "--json")[1])["rows"] == trained
    assert name != "OneQuery" or json.loads(out)["passed"]
    model = PPO("MlpPolicy", env := gym.make(f"{name}-v0"), seed=0)
    asked, over = [], False
    observation, _ = env.reset(options={"oracle": lambda query: asked.append(query) or query <= 0.3})
    while not over:
        observation, _, over, _, _ = env.step(model.predict(observation, deterministic=True)[0])
    assert privgym.from_policy(model).run(lambda query: query <= 0.3).queries == tuple(asked)
    if name != "OneQuery":
        with pytest.raises(privgym.PrivgymError, match="in its own way"):
            NativeVecEnv(f"{name}-v0")


def test_a_subclass_of_the_budget_environment_is_judged_by_the_oracle(cli, monkeypatch):
    for name in list(ALLOCATORS)[1:]:  # They take long to tune.
        monkeypatch.delitem(ALLOCATORS, name)
    status, out, error = cli("train", "--env", "others.py:Short-v0", "--steps", 1, "--json")
    agent, *_, oracle = json.loads(out or "{}").get("rows", [error])
    assert status == 0 and 0 <= agent["value"] <= oracle["value"] <= 3 * 9


def test_the_example_strategy(monkeypatch, capsys):
    monkeypatch.setitem(MODELS["basic"].strategies, "sweep", None)
    exec(examples(PAGE)[2], {})
    assert "accurate, private: 7 queries" in capsys.readouterr().out


def test_the_example_algorithm(monkeypatch, tmp_path):
    monkeypatch.setitem(ALGORITHMS, "TRPO", tomllib.loads(examples(PAGE, "toml")[1])["TRPO"])
    history = train(Settings.create(privgym.Problem("1/8", "1/4", 2), algorithm="TRPO"), tmp_path / "run", 1)
    assert privgym.audit(tmp_path / "run").score == history[-1].score
