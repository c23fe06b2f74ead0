from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO

from privgym import Problem, audit, from_policy, load_strategy
from privgym.agents import ExactAdversary, NativeVecEnv, PartsPolicy, Settings, train
from privgym.figures import training_figure

ID = "privgym/RelativeSearch-v0"


@pytest.mark.parametrize("seed", range(3))
def test_a_run_learns_at_a_coarse_epsilon_and_is_certified_at_its_own(seed, tmp_path):
    problem = Problem("1e-4", "1/10", 3)
    assert train(Settings.create(problem, "relative", seed=seed), tmp_path)[-1].passed
    for each in (problem, replace(problem, epsilon="2^-32")):
        found = audit(load_strategy(tmp_path, each))
        assert found.passed and found.exact and found.queries <= audit("two-phase", each).queries


def test_a_stalled_run_restarts_and_its_curve_shows_where(tmp_path):
    settings = Settings.create(Problem(), "relative", queries=12, hyperparameters={"cycle_steps": 3072})
    history = train(settings, tmp_path / "whole", 10_000)
    assert [entry.steps for entry in history if entry.restarted] == [4096, 10_240]
    marks = training_figure(history, settings.problem).axes[0].collections[-1]
    assert [line[0, 0] for line in marks.get_segments()] == [3072, 9216]
    train(settings, tmp_path / "broken", 5000)
    resumed = train(settings, tmp_path / "broken", 10_000)
    assert [replace(each, seconds=0) for each in resumed] == [replace(each, seconds=0) for each in history]


def test_the_exact_adversary_scores_the_leak_of_the_sampled_mode():
    arguments = {"epsilon": "1/8", "delta": "1/4", "level": 2}
    adversary = ExactAdversary(sharpness=np.inf)
    env = NativeVecEnv(ID, 4096, seed=0, adversary=adversary, **arguments)
    model = PPO(PartsPolicy, env, n_steps=2, seed=0)
    model.policy.action_net.score.weight.data *= 40
    adversary.watch(model)
    observations = env.reset()
    for _ in range(4):
        observations, _, over, infos = env.step(model.predict(observations)[0])
    assert over.all()
    sampled = from_policy(model, gym.make(ID, **arguments), sample=True)
    leak = audit(sampled, samples=1500).leak
    assert leak > 0.35
    assert np.mean([info["adversary_success"] for info in infos]) == pytest.approx(leak, abs=0.04)
