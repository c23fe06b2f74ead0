import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import VecNormalize

import privgym
from privgym import PrivgymError, Problem
from privgym.agents import ExactAdversary, NativeVecEnv, PiecesPolicy, Settings, train
from privgym.agents.training import modes
from privgym.agents.training.learner import Learner

PIECES = "privgym/PieceSearch-v0"
SMALL = {"epsilon": "1/16", "delta": "1/8", "level": 2}


def test_an_agent_finds_thirds_from_the_reward_alone(tmp_path):
    """Only thirds of the range are δ apart. Any seed passes in the end, by restarts."""
    problem = Problem("1/24", "1/3", 3)
    train(Settings.create(problem, "pieces", seed=1, hyperparameters={"patience": 0}), tmp_path)
    audit = privgym.audit(tmp_path, samples=1)
    assert audit.passed and audit.exact and audit.queries <= 11


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO, A2C])
def test_the_policy_serves_stock_algorithms_and_survives_saving(algorithm, tmp_path):
    adversary = ExactAdversary()
    env = NativeVecEnv(PIECES, 8, 0, adversary=adversary, **SMALL)
    model = algorithm(PiecesPolicy, env, n_steps=8, seed=0).learn(128, callback=adversary.callback())
    model.save(tmp_path / "model")
    loaded = privgym.from_policy(algorithm.load(tmp_path / "model"), gym.make(PIECES, **SMALL))
    assert loaded.certify() == privgym.from_policy(model, env).certify()


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO, A2C])
def test_a_run_trains_with_the_algorithm_that_it_names(algorithm):
    model = Learner(Settings.create(Problem(**SMALL), "pieces", algorithm=algorithm.__name__)).model
    assert type(model) is algorithm and not isinstance(model.policy, PiecesPolicy)


def test_the_policy_refuses_another_game():
    with pytest.raises(PrivgymError, match="is for PieceSearch-v0"):
        PPO(PiecesPolicy, gym.make("privgym/RelativeSearch-v0"))


def test_the_policy_refuses_normalised_observations():
    with pytest.raises(PrivgymError, match="norm_obs=False"):
        PPO(PiecesPolicy, VecNormalize(NativeVecEnv(PIECES, 8, 0, **SMALL)), n_steps=8, seed=0).learn(64)


def test_an_argument_that_no_game_takes_is_called_unknown():
    with pytest.raises(PrivgymError, match="has no argument 'slot'"):
        Settings.create(Problem(), "pieces", slot=8)


@pytest.mark.parametrize("queries", [None, "least"])
def test_a_run_against_a_scripted_adversary_resumes_with_the_belief_that_it_had(
    queries, tmp_path, monkeypatch
):
    monkeypatch.setattr(modes, "choose_mode", lambda *arguments: None)  # It takes most of the time.
    options = {"adversary": "proportional", "queries": queries, "hyperparameters": {"evaluate_every": 3}}
    settings = Settings.create(Problem(**SMALL), "pieces", **options)
    unbroken = train(settings, tmp_path / "unbroken", 2500)
    train(settings, tmp_path / "resumed", 800)
    resumed = train(settings, tmp_path / "resumed", 2500)
    assert [entry.adversary_success for entry in resumed] == [entry.adversary_success for entry in unbroken]


@pytest.mark.parametrize("mask", ["all", "accurate"])
def test_learning_from_every_target_expects_what_the_game_pays(mask):
    """With no critic and whole traces, the first step's advantage is an estimate of the mean return."""
    changes = {"copies": 4000, "gae_lambda": 1.0, "gentle_start": False}
    problem = Problem(**SMALL)
    settings = Settings.create(problem, "pieces", mask=mask, slots=8, floor=0, hyperparameters=changes)
    learner = Learner(settings)
    model = learner.model
    with torch.no_grad():
        model.policy.mlp_extractor.direct.normal_(0, 0.15, generator=torch.Generator().manual_seed(0))
    learner.learn({}, 0, 0.0)
    returns = []
    model.train = lambda: None
    model.learn(1, lambda local, _: returns.extend(each.get("episode") for each in local["infos"]) or True)
    paid = np.mean([episode["r"] for episode in returns if episode])
    estimates = model._advantages(np.zeros((len(model._steps), 4000, 9)))[0, :, 0]
    assert estimates.mean() - 1 == pytest.approx(paid, abs=0.1) and paid < -1
