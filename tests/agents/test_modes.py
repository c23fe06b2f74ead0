"""A run keeps its sampled mode where that is the better strategy, and every interface then gives it."""

import json
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from stable_baselines3 import PPO

import privgym
from privgym import Problem, StorageError, audit, load_strategy
from privgym.agents import Settings, train
from privgym.agents.training import modes, run_folder
from privgym.agents.training.algorithms import fresh_policy
from privgym.agents.training.history import Progress
from privgym.auditing.auditor import Auditor
from privgym.search.strategy import mode_of

PROBLEM = Problem("1/4", "1/4", 2)
OPTIONS = ("--env", "discrete", "--epsilon", "1/4", "--delta", "1/4", "--level", 2, "--mask", "all")


def settings(seed=0):
    return Settings.create(PROBLEM, "discrete", mask="all", queries=3, seed=seed)


def stored(logits, steps, passed=False):
    """A policy that ignores what it sees."""
    weights = fresh_policy(settings().hyperparameters, settings().make_env()).state_dict()
    weights["action_net.weight"].zero_()
    weights["action_net.bias"][:] = torch.tensor(logits)
    return modes.Stored(weights, Progress(steps=steps, score=0.25, passed=passed))


def ended(folder, best, latest):
    """End a run with these as its best greedy policy and its latest one."""
    with run_folder.claim(folder, settings()) as run:
        run.save(run_folder.POLICY, best.weights, {"progress": best.progress.to_json()})
        modes.choose_mode(run, latest)
    return folder


IDLE = [0.0, -200, -200, -200]  # It asks 0 in either mode.
RANDOM = [-200.0, 0, 0, 0]


def test_the_latest_policy_is_judged_too_and_each_mode_can_be_asked_for(tmp_path):
    folder = ended(tmp_path, stored(IDLE, 10), stored(RANDOM, 20))
    kept, greedy = audit(folder), audit(load_strategy(folder, sample=False))
    assert mode_of(load_strategy(folder)) == "sampled" and kept.exact and kept.score > greedy.score == 0.25
    assert audit(load_strategy(folder, sample=True)) == kept
    assert audit(load_strategy(folder).other_mode()) == greedy
    record = modes.kept_sampled(run_folder.RunFolder(folder)).progress
    assert (record.steps, record.leak) == (20, kept.leak)

    ended(folder, stored(IDLE, 10), stored(IDLE, 30))  # The run goes on, and gets worse.
    assert audit(folder) == kept
    (folder / modes.SAMPLED).write_bytes(b"damaged")
    with pytest.raises(StorageError, match="sampled"):
        load_strategy(folder)


def test_the_greedy_mode_stays_on_a_tie_and_after_a_pass(tmp_path):
    assert mode_of(load_strategy(ended(tmp_path, stored(IDLE, 10), stored(IDLE, 20)))) == "greedy"
    assert mode_of(load_strategy(ended(tmp_path, stored(IDLE, 10), stored(RANDOM, 30)))) == "sampled"
    ended(tmp_path, stored(IDLE, 40, passed=True), stored(RANDOM, 50))
    assert mode_of(load_strategy(tmp_path)) == "greedy" and not (tmp_path / modes.SAMPLED).exists()


def test_training_keeps_the_mode_with_the_higher_score(tmp_path):
    kept = set()
    for seed in range(3):
        train(settings(seed), folder := tmp_path / str(seed), steps=1)
        greedy, sampled = (audit(load_strategy(folder, sample=each)).score for each in (False, True))
        assert audit(folder).score == max(greedy, sampled)
        kept.add(mode_of(load_strategy(folder)))
    assert "sampled" in kept


def test_the_commands_give_the_mode_that_was_kept(cli):
    ended(Path("run"), stored(IDLE, 10), stored(RANDOM, 20))
    result = json.loads(cli("train", *OPTIONS, "--queries", 3, "--steps", 1, "--out", "run", "--json")[1])
    agent, other = result["rows"][:2]
    assert result["mode"] == agent["mode"] == "sampled" and agent["score"] > other["score"]
    assert (other["strategy"], other["mode"], other["exact"]) == ("its greedy mode", "greedy", True)
    page = Path(result["report"]).read_text("utf-8")
    assert (
        "The run kept its sampled mode. Its greedy mode has accuracy" in page and ">its greedy mode<" in page
    )

    assert privgym.compare("run").rows[0].audit.leak == agent["leak"]
    assert (
        json.loads(cli("compare", "run", "--mode", "greedy", "--json")[1])["rows"][0]["leak"] == other["leak"]
    )
    status, _, err = cli("compare", "dense", "--mode", "sampled")
    assert status == 2 and "--mode" in err
    for row, mode in (
        (agent, ()),
        (other, ("--mode", "greedy")),
    ):  # Neither passes, so it gives their figures.
        status, _, err = cli("search", "file", "--strategy", "run", *mode)
        assert status == 2 and f"leak {row['leak']:.10g}" in err


def test_a_glance_at_a_large_tree_agrees_with_a_longer_audit():
    env = gym.make("privgym/DiscreteSearch-v0", epsilon="1/8", delta="1/4", level=2, queries=4, mask="all")
    strategy = privgym.from_policy(PPO("MlpPolicy", env, seed=0), sample=True)
    rough, fuller = Auditor(strategy).glance(), audit(strategy, effort=0, samples=200)
    assert rough.statistical and not rough.passed and not rough.leak_is_bound
    assert rough.leak_interval[0] < fuller.leak < rough.leak_interval[1] < 1
    assert rough.leak == pytest.approx(fuller.leak, abs=0.05)
