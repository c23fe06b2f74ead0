"""NativeVecEnv beside Stable-Baselines3's make_vec_env, over the whole VecEnv interface."""

import inspect

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from privgym import PrivgymError
from privgym.agents import NativeVecEnv
from privgym.envs import IDS

every_id = pytest.mark.parametrize("env_id", IDS.values())
COPIES = 4
INDICES = (None, 2, -1, [3, 0], range(2), [])


def pair(env_id, **arguments):
    return NativeVecEnv(env_id, COPIES, 0, **arguments), make_vec_env(env_id, COPIES, 0, env_kwargs=arguments)


def same_episodes(ours, theirs, seed=0):
    random = np.random.default_rng(seed)
    options = [{name: random.random() for name in ours.batch.secrets} for _ in range(COPIES)]
    for env in (ours, theirs):
        env.set_options(options)


def test_these_tests_know_every_method():
    methods = {name for name, _ in inspect.getmembers(VecEnv) if not name.startswith("_")}
    assert methods == {
        *("reset", "step", "step_async", "step_wait", "seed", "set_options", "close", "unwrapped"),
        *("get_attr", "has_attr", "set_attr", "env_method", "env_is_wrapped", "getattr_depth_check"),
        *("render", "get_images"),
    }


@every_id
def test_both_play_the_same_episodes(env_id):
    ours, theirs = pair(env_id)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    same_episodes(ours, theirs)
    np.testing.assert_array_equal(ours.reset(), theirs.reset(), strict=True)
    assert ours.reset_infos == theirs.reset_infos
    masked, playing = is_masking_supported(theirs), list(range(COPIES))
    assert is_masking_supported(ours) == masked
    bound = [env.get_attr("action_masks") for env in (ours, theirs)] if masked else []
    while playing:
        for methods in bound:
            called = np.array([method() for method in methods])
            np.testing.assert_array_equal(called[playing], get_action_masks(theirs)[playing])
        actions = np.array([ours.action_space.sample() for _ in range(COPIES)])
        ours.step_async(actions)
        *arrays, infos = ours.step_wait()
        *expected, their_infos = theirs.step(actions)
        assert [each.dtype for each in arrays] == [each.dtype for each in expected]
        for at in list(playing):
            assert (arrays[1][at], arrays[2][at]) == (expected[1][at], expected[2][at])
            if arrays[2][at]:
                assert infos[at]["episode"].pop("t") >= 0 <= their_infos[at]["episode"].pop("t")
                assert infos[at].pop("episode") == pytest.approx(their_infos[at].pop("episode"), abs=2e-6)
                assert ours.reset_infos[at].keys() == theirs.reset_infos[at].keys()
                playing.remove(at)
            else:
                np.testing.assert_array_equal(arrays[0][at], expected[0][at])
            np.testing.assert_equal(infos[at], their_infos[at])
    assert ours.close() is theirs.close() is None and ours.unwrapped is ours


def targets(env):
    """Reset, and play one episode in each copy."""
    env.reset()
    while not env.step(np.zeros(COPIES, int))[2].all():
        pass
    return [episode.target for episode in env.get_attr("last_episode")]


@pytest.mark.parametrize("which", [0, 1], ids=["native", "make_vec_env"])
def test_seeds_and_options_wait_for_the_next_reset_and_serve_once(which):
    env = pair(IDS["discrete"])[which]
    first = targets(env)
    assert env.seed(0) == [0, 1, 2, 3]
    for _ in range(20):
        env.step(np.zeros(COPIES, int))
    assert targets(env) == first != targets(env)
    env.set_options({"target": 0.25})
    assert targets(env) == [0.25] * COPIES and 0.25 not in targets(env)
    env.set_options([{}, {"target": 0.5}, {"unknown": 1}, {}])
    assert [each == 0.5 for each in targets(env)] == [False, True, False, False]
    env.set_options({"target": 0.25})
    env.set_options(None)
    assert 0.25 not in targets(env)
    repeats = [(np.random.seed(3), env.seed(), targets(env)) for _ in range(2)]
    assert repeats[0] == repeats[1]


@every_id
@pytest.mark.parametrize("indices", INDICES, ids=str)
def test_attributes_are_the_same_or_refused(env_id, indices):
    ours, theirs = pair(env_id)
    same_episodes(ours, theirs)
    ours.reset(), theirs.reset()
    for wrapper in (Monitor, gym.wrappers.TimeLimit):
        assert ours.env_is_wrapped(wrapper, indices) == theirs.env_is_wrapped(wrapper, indices)
    for name in ("action_masks", "action_space", "episode", "last_episode", "nonsense", "problem"):
        assert ours.has_attr(name) == theirs.has_attr(name)
    for name in filter(theirs.has_attr, ("action_space", "last_episode", "metadata", "problem")):
        assert ours.get_attr(name, indices) == theirs.get_attr(name, indices)
        assert ours.env_method("get_wrapper_attr", name, indices=indices) == theirs.get_attr(name, indices)
    if theirs.has_attr("action_masks"):
        masks = ours.env_method("action_masks", indices=indices)
        assert type(masks) is list
        np.testing.assert_equal(masks, theirs.env_method("action_masks", indices=indices))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda env: env.get_attr("episode"), "no episode of their own"),
        (lambda env: env.get_attr("np_random"), "no np_random of their own"),
        (lambda env: env.env_method("reset"), "no reset of their own"),
        (lambda env: env.set_attr("shaped", False), "cannot be set"),
        (lambda env: env.set_options({"oracle": bool}), "takes no oracle"),
        (lambda env: env.set_options([{}]), "each of 4 copies"),
        (lambda env: env.render(), "does not render"),
        (lambda env: env.get_images(), "does not render"),
        (lambda env: NativeVecEnv(IDS["discrete"], 2, max_episode_steps=3), "does not truncate"),
        (lambda env: NativeVecEnv(IDS["discrete"], 2, render_mode="ansi"), "does not render"),
    ],
)
def test_what_needs_separate_environments_is_refused(call, cause):
    with pytest.raises(PrivgymError, match=cause):
        call(NativeVecEnv(IDS["discrete"], COPIES))


def test_what_neither_has_raises_the_same_error():
    for env in pair(IDS["continuous"]):
        with pytest.raises(AttributeError):
            env.env_method("action_masks")
        with pytest.raises(IndexError):
            env.get_attr("problem", COPIES)


def test_evaluation_under_a_normaliser_gives_the_true_returns():
    ours, theirs = pair(IDS["discrete"])
    model, returns = PPO("MlpPolicy", theirs, seed=0), []
    same_episodes(ours, theirs)
    for env in (ours, theirs):
        normalised = VecNormalize(env, norm_obs=False)
        returns.append(evaluate_policy(model, normalised, COPIES, return_episode_rewards=True))
    np.testing.assert_allclose(*returns, atol=2e-6)
