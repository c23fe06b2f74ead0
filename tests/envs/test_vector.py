import copy
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from privgym import PrivgymError
from privgym.envs.vector import NativeVectorEnv

IDS = [name for name in gym.registry if name.startswith("privgym/")]
every_id = pytest.mark.parametrize("env_id", IDS)
COPIES = 5


def secrets_of(env, random):
    return {name: random.random(COPIES) for name in env.unwrapped.batch.secrets}


def singles(env_id, secrets, **arguments):
    envs = [gym.make(env_id, **arguments).unwrapped for _ in range(COPIES)]
    return envs, [
        env.reset(options={name: each[at] for name, each in secrets.items()}) for at, env in enumerate(envs)
    ]


def info_of(infos, at):
    return {key: value[at] for key, value in infos.items() if not key.startswith(("_", "final_"))}


@every_id
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_environment_gives_the_single_ones_episodes(env_id, mode):
    vector = gym.make_vec(env_id, COPIES, autoreset_mode=mode)
    assert isinstance(vector, NativeVectorEnv) and vector.metadata["autoreset_mode"] is mode
    assert vector.autoreset_mode is mode
    vector.action_space.seed(0)
    observations, infos = vector.reset(
        seed=0, options=(secrets := secrets_of(vector, np.random.default_rng(0)))
    )
    envs, starts = singles(env_id, secrets)
    assert all(
        (observations[at] == seen).all() and info_of(infos, at) == info
        for at, (seen, info) in enumerate(starts)
    )
    playing, waiting, same = set(range(COPIES)), set(), mode is AutoresetMode.SAME_STEP
    while playing | waiting:
        if hasattr(envs[0], "action_masks"):
            assert all((vector.call("action_masks")[at] == envs[at].action_masks()).all() for at in playing)
        just_ended = np.flatnonzero(vector.batch.over)
        observations, rewards, terminated, truncated, infos = vector.step(
            actions := vector.action_space.sample()
        )
        assert vector.observation_space.contains(observations) and not truncated.any()
        assert all(rewards[at] == 0 and not terminated[at] for at in waiting)
        drawn = zip(sorted(just_ended), vector.batch.latest_secrets.T, strict=False)
        restarted = {at: dict(zip(vector.batch.secrets, own, strict=True)) for at, own in drawn}
        for at in waiting:  # It has started again, in a scenario of its own.
            fresh = gym.make(env_id).reset(options=restarted.pop(at))
            assert (observations[at] == fresh[0]).all() and info_of(infos, at) == fresh[1]
        waiting = set()
        for at in list(playing):
            seen, reward, over, _, info = envs[at].step(actions[at])
            assert (reward, over) == (rewards[at], terminated[at])
            if over and same:
                assert infos["_final_obs"][at] and (infos["final_obs"][at] == seen).all()
                assert info_of(infos["final_info"], at) == info and (observations[at] != seen).any()
            else:
                assert (observations[at] == seen).all() and info_of(infos, at) == info
            if over:
                playing.remove(at)
                waiting |= set() if same else {at}


@every_id
@pytest.mark.parametrize("make", [gym.make, lambda name: gym.make_vec(name, 3)])
def test_setting_np_random_repeats_the_episodes(env_id, make):
    def secrets():
        env.reset()
        return getattr(env.unwrapped, "episode", env.unwrapped.batch).latest_secrets.tolist()

    env, drawn = make(env_id), []
    for seed in (5, 5, 6):
        env.np_random = np.random.default_rng(seed)
        drawn.append([secrets(), secrets()])
    assert drawn[0] == drawn[1] != drawn[2] and drawn[0][0] != drawn[0][1]
    env.reset(seed=1)
    saved, following = copy.deepcopy(env.np_random), secrets()
    env.np_random = saved
    assert secrets() == following


@every_id
def test_seeds_repeat_and_copies_go_on_alike(env_id):
    def rewards(env):
        env.action_space.seed(0)
        return np.array([env.step(env.action_space.sample())[1] for _ in range(150)])

    first, second, other = (gym.make_vec(env_id, 16) for _ in range(3))
    for env, seed in ((first, 1), (second, 1), (other, 2)):
        env.reset(seed=seed)
    twins = [copy.deepcopy(first), pickle.loads(pickle.dumps(first)), second]
    expected = rewards(first)
    assert all((rewards(twin) == expected).all() for twin in twins) and (rewards(other) != expected).any()


@every_id
def test_gymnasiums_own_wrapper_counts_the_episodes(env_id):
    env = gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(env_id, 3))
    env.reset(seed=0)
    ended = sum(env.step(env.action_space.sample())[2].sum() for _ in range(400))
    assert 0 < ended == env.episode_count


@every_id
def test_bad_actions_never_reach_the_kernels(env_id):
    env = gym.make_vec(env_id, 4)
    before, good = env.reset(seed=0)[0], env.action_space.sample()
    bad = [
        good[:3],
        np.tile(good, 2),
        np.full(good.shape, np.nan),
        np.full(good.shape, "1"),
        None,
        0,
        good.reshape(2, 2),
    ]
    if good.dtype.kind == "i":
        bad += [
            good * 0 - 1,
            good * 0 + env.single_action_space.n,
            np.full(4, 2**64 - 1, np.uint64),
            good + 0.5,
        ]
    for actions in bad:
        with pytest.raises(PrivgymError, match="action is a|one number for each"):
            env.step(actions)
    assert (env.batch.observe() == before).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: gym.make_vec(IDS[0], 2, autoreset_mode="Disabled"), "autoreset_mode"),
        (lambda: gym.make_vec(IDS[0], 0), "num_envs"),
        (lambda: gym.make_vec(IDS[0], 2).reset(options={"oracle": bool}), "takes no oracle"),
        (lambda: gym.make_vec(IDS[0], 2, max_episode_steps=3), "does not truncate"),
        (lambda: gym.make_vec(IDS[0], 2, render_mode="ansi"), "does not render"),
        (lambda: gym.make_vec(IDS[0], 2).reset(options={"target": [0.1, 0.2, 0.3]}), "or 2 of them"),
        (lambda: gym.make_vec(IDS[0], 2).reset(options={"target": [0.1, np.nan]}), "target must be"),
        (
            lambda: gym.make_vec(IDS[0], 2).reset(options={"reset_mask": np.array([True, False])}),
            "reset_mask",
        ),
    ],
)
def test_what_a_vector_environment_cannot_do_is_named(call, cause):
    with pytest.raises(PrivgymError, match=cause):
        call()


def test_importing_and_help_neither_compile_nor_load_torch():
    code = (
        "import sys, contextlib, privgym.cli\n"
        "with contextlib.suppress(SystemExit): privgym.cli.main()\n"
        "sys.exit(bool({'torch', 'numba', 'scipy', 'matplotlib', 'pyarrow'} & set(sys.modules)))"
    )
    assert b"Usage" in subprocess.check_output([sys.executable, "-c", code, "--help"])
