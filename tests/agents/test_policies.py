"""Users' own models: stock algorithms, from_policy and the exact adversary."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from planted import brute_force
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecMonitor, VecNormalize

import privgym
from privgym import PrivgymError, Problem, StrategyError, from_policy
from privgym.agents import AuditCallback, ExactAdversary, NativeVecEnv
from privgym.agents.adversaries.posterior import Posterior
from privgym.agents.training.callback import quick_audit
from privgym.auditing.auditor import Auditor
from privgym.envs import DiscreteSearch

DISCRETE, CONTINUOUS = "privgym/DiscreteSearch-v0", "privgym/ContinuousSearch-v0"
SMALL = {"epsilon": "1/16", "delta": "1/4", "level": 2, "queries": 5}
ON_POLICY = {"n_steps": 20, "batch_size": 20, "n_epochs": 1}
OFF_POLICY = {"learning_starts": 20, "batch_size": 8, "buffer_size": 500}
STOCK = [(PPO, DISCRETE), (PPO, CONTINUOUS), (MaskablePPO, DISCRETE), (DQN, DISCRETE), (SAC, CONTINUOUS)]


def make_model(algorithm, env, steps=40, callback=None):
    """A briefly trained model, with weights stirred so that its actions depend on what it observes."""
    options = OFF_POLICY if algorithm in (DQN, SAC) else ON_POLICY
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    model = algorithm(policy, env, seed=0, policy_kwargs={"net_arch": [16]}, **options)
    for weights in model.policy.parameters():
        weights.data += 0.3 * torch.randn_like(weights)
    return model.learn(steps, callback=callback)


def deployed(model, env, target):
    """The final bracket when a user runs the model on their own VecEnv."""
    env.set_options({"target": target})
    observations, state, done = env.reset(), None, [False]
    while not done[0]:
        masks = (
            {"action_masks": np.stack(env.env_method("action_masks"))}
            if isinstance(model, MaskablePPO)
            else {}
        )
        actions, state = model.predict(observations, state, deterministic=True, **masks)
        observations, _, done, infos = env.step(actions)
    return infos[0]["low"], infos[0]["high"]


def assert_same_as_deployed(strategy, model, env):
    brackets = [deployed(model, env, target) for target in np.arange(0.03, 1, 1 / 16)]
    assert len(set(brackets)) > 1
    for target, bracket in zip(np.arange(0.03, 1, 1 / 16), brackets, strict=True):
        assert strategy.run(lambda query, target=target: target >= query).bracket == bracket


@pytest.mark.parametrize(("algorithm", "env_id"), STOCK)
def test_stock_algorithms_train_unwrapped_and_their_audit_agrees_with_brute_force(algorithm, env_id):
    env = gym.make(env_id, **SMALL)
    model = make_model(algorithm, env)
    strategy = from_policy(model, env)
    assert_same_as_deployed(strategy, model, model.get_env())
    found, quick = privgym.audit(strategy), quick_audit(strategy)
    expected = brute_force(lambda ask, coins: strategy.run(ask).estimate, strategy.problem, 64)
    assert found.exact and (found.queries, found.accuracy, found.leak) == expected[:3]
    assert (quick.accuracy, quick.leak) == expected[1:3]


def test_results_name_the_mask_that_the_policy_uses():
    env = gym.make(DISCRETE, **SMALL)
    assert "mask: midpoints" in from_policy(make_model(MaskablePPO, env)).description
    assert "mask: all" in from_policy(make_model(PPO, env)).description


@pytest.mark.parametrize(
    ("algorithm", "inner", "outer"),
    [
        (MaskablePPO, None, VecNormalize),
        (MaskablePPO, None, lambda env: VecNormalize(VecFrameStack(VecMonitor(env), 3))),
        (PPO, lambda env: gym.wrappers.FrameStackObservation(env, 2), VecMonitor),
        (PPO, lambda env: gym.wrappers.TransformAction(env, lambda action: 15 - action, None), VecMonitor),
        (RecurrentPPO, None, VecMonitor),
    ],
)
def test_wrappers_and_recurrent_state_are_part_of_the_policy(algorithm, inner, outer, tmp_path):
    env = outer(make_vec_env(DISCRETE, 2, env_kwargs=SMALL, wrapper_class=inner, monitor_dir=tmp_path))
    model = make_model(algorithm, env)
    seen = env.obs_rms.count if isinstance(env, VecNormalize) else None
    strategy = from_policy(model, env)
    assert privgym.audit(strategy).exact
    if isinstance(env, VecNormalize):  # Only the strategy's copy is frozen.
        assert env.training and env.obs_rms.count == seen
    env.training = False
    assert_same_as_deployed(strategy, model, env)


def test_gymnasiums_normaliser_is_frozen_in_the_copy_only():
    env = gym.wrappers.NormalizeObservation(gym.make(DISCRETE, **SMALL))
    model = make_model(PPO, env)
    strategy, seen = from_policy(model, env), env.obs_rms.count
    assert privgym.audit(strategy).exact
    assert env.update_running_mean and env.obs_rms.count == seen
    env.update_running_mean = False
    assert_same_as_deployed(strategy, model, model.get_env())


class ShowsReward(gym.Wrapper):
    def reset(self, **arguments):
        observation, info = self.env.reset(**arguments)
        return np.append(observation, 0), info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return np.append(observation, reward), reward, *rest


def test_rewards_that_a_wrapper_shows_to_the_policy_are_the_real_ones():
    def bisects_while_paid(observation):
        if observation[-1] > 5:
            cells = np.flatnonzero(observation[16:32])
            return (cells[0] + cells[-1] + 1) // 2
        return next((action for action in (8, *range(1, 16)) if not observation[action]), 0)

    env = gym.make(DISCRETE, **SMALL | {"queries": 15}, adversary="prior")
    env = ShowsReward(gym.wrappers.TransformReward(env, lambda reward: reward + 5))
    assert privgym.audit(from_policy(bisects_while_paid, env)).leak == 1


class OddMasks(DiscreteSearch):
    def action_masks(self):
        return np.arange(16) % 2 == 1


class Mirrored(MaskablePPO):
    def predict(self, *arguments, action_masks=None, **named):
        actions, state = super().predict(*arguments, action_masks=action_masks, **named)
        return 16 - actions, state


@pytest.mark.parametrize(
    ("algorithm", "make", "mask"),
    [
        (MaskablePPO, lambda: OddMasks(**SMALL), "custom"),
        (MaskablePPO, lambda: ActionMasker(gym.make(DISCRETE, **SMALL), OddMasks.action_masks), "custom"),
        (Mirrored, lambda: gym.make(DISCRETE, **SMALL), "midpoints"),
    ],
)
def test_what_a_subclass_overrides_is_part_of_the_policy(algorithm, make, mask):
    model = make_model(algorithm, make())
    for strategy in (from_policy(model), from_policy(model.predict, make())):
        assert_same_as_deployed(strategy, model, model.get_env())
        assert f"mask: {mask}" in strategy.description


def test_a_model_is_not_audited_without_its_wrappers():
    bare = gym.make(DISCRETE, **SMALL)
    for wrap, cause in ((VecNormalize, "VecNormalize"), (lambda env: VecFrameStack(env, 2), "shape")):
        with pytest.raises(PrivgymError, match=cause):
            from_policy(make_model(PPO, wrap(NativeVecEnv(DISCRETE, 2, **SMALL))), bare)


def test_environments_in_subprocesses_can_be_audited_but_not_watched():
    adversary = ExactAdversary()
    env = SubprocVecEnv([lambda: gym.make(f"privgym:{DISCRETE}", **SMALL, adversary=adversary)], "fork")
    model = PPO("MlpPolicy", env, **ON_POLICY)
    try:
        assert privgym.audit(from_policy(model, env)).queries == 5
        with pytest.raises(PrivgymError, match="not SubprocVecEnv"):
            model.learn(20, callback=adversary.callback())
    finally:
        env.close()


def test_a_strategy_does_not_change_when_training_goes_on():
    model = make_model(MaskablePPO, gym.make(DISCRETE, **SMALL))
    strategy = from_policy(model)
    before = privgym.audit(strategy)
    torch.nn.init.zeros_(model.policy.action_net.weight)
    assert privgym.audit(strategy) == before != privgym.audit(from_policy(model))


def test_a_plain_function_of_the_observation_is_a_policy():
    def leftmost(observation, action_masks):
        return np.flatnonzero(action_masks)[0]

    strategy = from_policy(leftmost, gym.make(DISCRETE, **SMALL))
    assert strategy.run(lambda query: query <= 0.3).queries == (8 / 16, 4 / 16, 2 / 16, 1 / 16, 3 / 16)
    with pytest.raises(StrategyError, match="does not repeat itself"):
        privgym.audit(from_policy(lambda observation: np.random.randint(16), gym.make(DISCRETE, **SMALL)))


def test_an_unrounded_network_gives_each_history_its_own_query():
    model = make_model(PPO, gym.make(CONTINUOUS, **SMALL, resolution=None))
    model.policy.action_net.weight.data *= 0.2
    strategy = from_policy(model)
    runs = {strategy.run(lambda query, target=target: target >= query) for target in np.arange(0, 1, 0.01)}
    assert len({run.queries for run in runs}) == len({run.responses[:-1] for run in runs}) > 1


@pytest.mark.parametrize(("algorithm", "env_id"), STOCK)
def test_the_exact_posterior_agrees_with_the_models_own_sampling(algorithm, env_id):
    """Simulate many episodes with model.predict, and look where the targets of a common transcript lie."""
    adversary = ExactAdversary()
    arguments = {"epsilon": "1/4", "delta": "1/4", "level": 2, "queries": 3}
    model = make_model(
        algorithm, gym.make(env_id, **arguments, adversary=adversary), 40, adversary.callback()
    )
    model.exploration_rate = 0.5
    env, copies = NativeVecEnv(env_id, 60_000, seed=0, adversary="prior", **arguments), 60_000
    observations = env.reset()
    for _ in range(3):
        masks = {"action_masks": np.stack(env.env_method("action_masks"))} if algorithm is MaskablePPO else {}
        if algorithm is DQN:  # Its predict tosses one coin for the whole batch.
            greedy = model.predict(observations, deterministic=True)[0]
            actions = np.where(np.random.rand(copies) < 0.5, np.random.randint(4, size=copies), greedy)
        else:
            actions = model.predict(observations, **masks)[0]
        observations, *_, infos = env.step(actions)
    estimates = np.array([info["estimate"] for info in infos])
    asked = [episode.queries for episode in env.get_attr("last_episode")]
    strategy = from_policy(model, sample=True)
    transcripts, index, counts = np.unique(asked, axis=0, return_inverse=True, return_counts=True)
    edges, density = Posterior(strategy)(transcripts)
    masses, strongest = density * np.diff(edges), 0.0
    for row in np.flatnonzero(counts > 1000):
        seen = np.histogram(estimates[index == row], edges[row])[0] / counts[row]
        assert seen == pytest.approx(masses[row], abs=2.2 / counts[row] ** 0.5)
        strongest = max(strongest, abs(seen - np.diff(edges[row])).max())
    assert strongest > 0.04  # The prior would not have passed.

    found = privgym.audit(strategy, effort=0, samples=200)
    assert not found.exact and "sampled" in strategy.description
    assert found.leak == pytest.approx(np.average(density.max(axis=1) / 4, weights=counts), abs=0.04)


def test_the_exact_adversary_sees_a_leak_that_scripted_ones_miss():
    adversary = ExactAdversary(sharpness=1000)
    env = NativeVecEnv(DISCRETE, 2000, seed=0, adversary=adversary, **SMALL)
    model = MaskablePPO("MlpPolicy", env, seed=0, n_steps=5, batch_size=100)
    model.policy.action_net.weight.data *= 1e6  # All but deterministic.
    adversary.watch(model)
    observations = env.reset()
    for _ in range(5):
        actions = model.predict(observations, action_masks=np.stack(env.env_method("action_masks")))[0]
        observations, *_, infos = env.step(actions)
    found = privgym.audit(from_policy(model))
    assert np.mean([info["adversary_success"] for info in infos]) == pytest.approx(found.leak, abs=0.03)
    assert found.leak > max(found.adversaries.values()) + 0.1


def test_misuse_of_the_exact_adversary_is_explained():
    adversary = ExactAdversary()
    env = NativeVecEnv(DISCRETE, 2, adversary=adversary, **SMALL)
    with pytest.raises(PrivgymError, match="pass callback=adversary.callback"):
        make_model(PPO, env)
    with pytest.raises(PrivgymError, match="through VecFrameStack"):
        make_model(PPO, VecFrameStack(env, 2), callback=adversary.callback())


def test_an_environment_with_a_watching_adversary_survives_copying():
    adversary = ExactAdversary()
    env = gym.make(DISCRETE, **SMALL, adversary=adversary)
    make_model(MaskablePPO, env, callback=adversary.callback())
    env.reset(seed=0)
    twins = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    assert len({twin.step(8)[1] for twin in twins}) == 1


def test_neighbouring_seeds_share_no_targets():
    def targets(seed):
        env = NativeVecEnv(CONTINUOUS, 50, seed=seed, epsilon="2^-30", queries=30, adversary="prior")
        for _ in range(30):
            env.step(np.zeros(50))
        return {episode.target for episode in env.get_attr("last_episode")}

    assert targets(0) == targets(0) and len(targets(0) | targets(1)) == 100


def test_the_callback_keeps_the_best_policy_and_stops_at_a_private_one():
    adversary, audits = ExactAdversary(), AuditCallback(every=1)
    env = NativeVecEnv(DISCRETE, 64, epsilon="1/8", delta="1/4", level=2, adversary=adversary)
    model = MaskablePPO(
        "MlpPolicy", env, n_steps=4, batch_size=64, n_epochs=4, learning_rate=1e-3, gamma=1, seed=0
    )
    model.learn(100_000, callback=[adversary.callback(), audits])
    assert model.num_timesteps < 100_000 and audits.history[-1].passed
    assert privgym.audit(audits.best, Problem("1/8", "1/4", 2)).passed
    assert privgym.audit(from_policy(model, env)).passed


@pytest.mark.parametrize(
    ("algorithm", "env_id", "arguments"),
    [
        (MaskablePPO, DISCRETE, {}),
        (DQN, DISCRETE, {}),
        (PPO, CONTINUOUS, {"resolution": "2^-18"}),
        (PPO, CONTINUOUS, {"resolution": 0}),
    ],
)
def test_the_batched_walk_finds_the_leaves_that_single_runs_do(algorithm, env_id, arguments):
    from privgym.auditing.walk import Walk

    strategy = from_policy(make_model(algorithm, gym.make(env_id, **SMALL | arguments), 0))
    assert sorted(strategy.leaves(10**7)) == sorted(Walk(strategy, 10**7))


class OverridesPredict(ActorCriticPolicy):
    def predict(self, observation, *arguments, **options):
        action, state = super().predict(observation, *arguments, **options)
        return (action + 1) % self.action_space.n, state


class OverridesItsChoice(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return (super()._predict(observation, deterministic) + 1) % self.action_space.n


@pytest.mark.parametrize("policy", [OverridesPredict, OverridesItsChoice])
@pytest.mark.parametrize("env_id", ["privgym/PieceSearch-v0", DISCRETE])
def test_a_policy_class_that_overrides_its_choice_of_action_is_followed(policy, env_id):
    env = gym.make(env_id, **SMALL)
    model = PPO(policy, env, seed=0, policy_kwargs={"net_arch": [16]})
    strategy = from_policy(model, env)
    as_function = from_policy(lambda seen: model.predict(seen, deterministic=True)[0], env)
    audits = Auditor(strategy).measure(), Auditor(as_function).measure()
    assert len({(each.accuracy, each.leak) for each in audits}) == 1
    for target in (0.1, 0.45, 0.8):
        assert strategy.run(target.__ge__) == as_function.run(target.__ge__)
