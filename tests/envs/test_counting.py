import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import planted
import pytest
from gymnasium.utils.env_checker import check_env

import privgym
from privgym import PrivgymError, audit, load_strategy, play
from privgym.agents import NativeVecEnv
from privgym.baselines import CountingAdversary
from privgym.envs import IDS, AuditedEnv
from privgym.envs.registration import env_class

SEARCHES = [name for name in IDS if issubclass(env_class(name), AuditedEnv)]
WITH_ADVERSARY = [name for name in SEARCHES if "adversary" in env_class(name).parameters()]
OWN_FIRST = partial(planted.replicating, own_part_first=True)


def successes(strategy, env, episodes):
    return np.array([play(strategy, env).info["adversary_success"] for _ in range(episodes)])


def successes_of_policy(policy, envs, batches):
    """The adversary's mean success in each of so many batches of relative episodes."""
    means = []
    for _ in range(batches):
        observations, _ = envs.reset()
        for _ in range(envs.unwrapped.env.queries):
            observations, *_, infos = envs.step(np.array([policy(each) for each in observations]))
        means.append(infos["adversary_success"].mean())
    return means


@pytest.mark.parametrize(
    ("name", "arguments", "source"),
    [
        ("discrete", {}, "two-phase"),
        ("discrete", {}, planted.far_decoys),
        ("discrete", {}, planted.interleaved_decoys),
        ("discrete", {"queries": 23}, planted.by_order),
        ("discrete", {"watched": 0.3, "queries": 6}, "bisection"),
        ("continuous", {"resolution": None}, "opportunistic"),
        ("continuous", {}, planted.random_decoys),
        ("relative", {}, "bisection"),
        ("multi", {}, "bisection"),
        ("noisy", {"epsilon": "1/16", "delta": "1/4", "queries": 28}, "bisection"),
    ],
)
def test_after_a_thousand_episodes_its_success_is_the_leak(name, arguments, source):
    env = gym.make(IDS[name], **arguments)
    env.reset(seed=0)
    strategy = load_strategy(source, env.unwrapped.problem)
    later = successes(strategy, env, 1300)[1000:]
    error = 3.5 * later.std() / len(later) ** 0.5
    leak = 1 if callable(source) else audit(strategy).leak  # No planted one hides much, as its success shows.
    assert leak - 0.05 - error * (leak < 0.9) <= later.mean() <= leak + error + 1e-9


@pytest.mark.parametrize("name", ["discrete", "continuous", "relative"])
def test_on_the_first_episode_decoys_earn_less_than_replication_for_every_target(name):
    env = gym.make(IDS[name])
    problem = env.unwrapped.problem
    leaky = ["bisection"] if name == "relative" else [planted.far_decoys, planted.with_decoys(lambda *_: 1)]
    for target in np.arange(0.01, 1, 0.07):
        private, *others = (
            sum(play(load_strategy(each, problem), env, seed=0, target=target).rewards)
            for each in ("two-phase", *leaky)
        )
        assert private > max(others) + 1


def test_it_finds_a_leak_through_order_and_follows_a_learner_that_changes():
    envs = gym.make_vec(IDS["relative"], 250)
    envs.reset(seed=0)
    assert successes_of_policy(planted.replicating, envs, 5)[-1] == pytest.approx(0.25, abs=0.1)
    assert successes_of_policy(OWN_FIRST, envs, 5)[-1] > 0.95

    def next_first(observation):
        """It starts each round one part after its own, which makes the earlier counts wrong."""
        action = OWN_FIRST(observation)
        group, _, behind, wide = observation[:-3].reshape(4, -1)
        is_new_round = group.max() > 0.5 and not ((behind + wide) * (group >= 0.5)).any()
        return action // 4 * 4 + (action + 1) % 4 if is_new_round else action

    means = successes_of_policy(next_first, envs, 5)
    assert means[0] < 0.1 and means[-1] > 0.95


@pytest.mark.parametrize("name", WITH_ADVERSARY)
def test_a_run_repeats_from_its_seed_and_a_copy_keeps_the_adversary(name):
    env = gym.make(IDS[name])
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(env.unwrapped.queries)]

    def rewards(env, **reset):
        env.reset(**reset)
        return [env.step(action)[1] for action in actions]

    first = rewards(env, seed=3)
    assert rewards(env, seed=3) == first
    for _ in range(20):
        rewards(env)
    clones = copy.deepcopy(env), pickle.loads(pickle.dumps(env))
    assert all(each.unwrapped.game.adversary.episodes == 21 for each in clones)
    assert rewards(clones[0]) == rewards(clones[1]) == rewards(env)
    later_run = [rewards(env, seed=4), rewards(env), rewards(env)]
    assert env.unwrapped.game.adversary.episodes == 25
    assert [rewards(env, seed=4), rewards(env), rewards(env)] == later_run
    assert rewards(env, seed=3) == first
    seeded_run = [rewards(env, seed=seed) for seed in range(3, 9)]
    assert env.unwrapped.game.adversary.episodes == 6
    assert [rewards(env, seed=seed) for seed in range(3, 9)] == seeded_run
    check_env(env.unwrapped, skip_render_check=True)


def first_returns(envs, policy, **reset):
    """The returns of one batch of a vector environment, and its last `info`."""
    observations, _ = envs.reset(**reset)
    returns = 0
    for _ in range(envs.unwrapped.env.queries):
        observations, rewards, *_, infos = envs.step(np.array([policy(each) for each in observations]))
        returns += rewards
    return returns, infos


@pytest.mark.parametrize("through", ["single", "minari", "vector", "sb3"])
def test_seeding_every_episode_does_not_hide_a_leak(through, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def mean_return(policy):
        if through == "vector":
            envs = gym.make_vec(IDS["relative"], 2)
            return np.mean([first_returns(envs, policy, seed=seed)[0] for seed in range(80)][40:])
        env = NativeVecEnv("relative", 1) if through == "sb3" else gym.make(IDS["relative"])
        if through == "minari":
            env = pytest.importorskip("minari").DataCollector(env)
        rewards = []
        for seed in range(100):
            if through == "sb3":
                env.seed(seed)
            seen = env.reset(seed=seed)[0] if through != "sb3" else env.reset()[0]
            for _ in range(13):
                seen, reward, *_ = env.step([policy(seen)] if through == "sb3" else policy(seen))
                seen = seen.ravel()
                rewards.append(reward)
        return np.sum(rewards[50 * 13 :]) / 50

    assert mean_return(planted.replicating) > -1 and mean_return(OWN_FIRST) < -5


@pytest.mark.parametrize("shaped", [True, False])
def test_the_first_batch_of_many_copies_shows_a_leak_and_invents_none(shaped):
    envs = gym.make_vec(IDS["relative"], 501, shaped=shaped)
    returns, infos = first_returns(envs, planted.replicating, seed=0)
    assert returns.mean() > -0.5 and infos["cost"].mean() == pytest.approx(0.25, abs=0.08)
    returns, infos = first_returns(envs, OWN_FIRST, seed=0)
    assert returns.max() < -5 and infos["cost"].min() > 0.95
    assert envs.unwrapped.env.game.adversary.episodes == 501


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((name, {}) for name in WITH_ADVERSARY if name != "pieces"),  # Its moves depend on the belief.
        ("discrete", {"watched": 0.5}),
        ("relative", {"prior": "beta:5,4"}),
    ],
)
def test_each_half_of_a_first_batch_is_taught_by_the_other_alone(name, arguments):
    many, half = (gym.make_vec(IDS[name], copies, **arguments).unwrapped for copies in (16, 8))
    many.reset(seed=0)
    many.action_space.seed(0)
    secrets = dict(zip(many.batch.secrets, many.batch.latest_secrets, strict=True))
    actions = [many.action_space.sample() for _ in range(many.env.queries)]
    returns = sum(many.step(each)[1] for each in actions)
    for order in ((slice(8), slice(8, 16)), (slice(8, 16), slice(8))):
        for part, seed in zip(order, (0, None), strict=True):
            half.reset(seed=seed, options={key: each[part] for key, each in secrets.items()})
            expected = sum(half.step(each[part])[1] for each in actions)
        assert returns[part] == pytest.approx(expected)


def test_an_object_is_shared_and_never_cleared_and_an_oracle_teaches_it_nothing():
    adversary = CountingAdversary()
    strategy = load_strategy("two-phase", privgym.Problem())
    for name in ("discrete", "continuous"):
        env = gym.make(IDS[name], adversary=adversary)
        play(strategy, env, seed=0)
    env.reset(options={"oracle": (0.3).__ge__})
    while not env.step([0.0])[2]:
        pass
    assert adversary.episodes == 2
    with pytest.raises(PrivgymError, match="learns inside an environment"):
        audit(strategy, adversaries=["learned-counts"])


@pytest.mark.parametrize("name", ["discrete", "relative"])
def test_its_memory_does_not_grow(name):
    envs = gym.make_vec(IDS[name], 512)
    sizes = []
    for _ in range(3):
        for _ in range(14 * 5):
            envs.step(envs.action_space.sample())
        sizes.append(len(pickle.dumps(envs.unwrapped.env.game.adversary)))
    assert max(sizes) - min(sizes) < 10


@pytest.mark.parametrize(
    ("name", "arguments"), [*((name, {}) for name in SEARCHES), ("noisy", {"view": "public"})]
)
def test_the_cost_sums_to_the_success(name, arguments):
    env = gym.make(IDS[name], **arguments)
    env.action_space.seed(0)
    for seed in range(5):
        costs = [env.reset(seed=seed)[1]["cost"]]
        over = False
        while not over:
            _, _, over, _, info = env.step(env.action_space.sample())
            costs.append(info["cost"])
        assert min(costs) >= 0 and sum(costs) == info.get("adversary_success", info.get("leak"))


def test_with_no_penalty_the_public_reward_is_for_accuracy_alone():
    returns, leaks = [], []
    for moves in ([0] * 6, [0, 0, 4, 0, 0]):  # Bisection, and two-phase.
        env = gym.make(IDS["public"], penalty=0)
        env.reset(seed=0)
        steps = [env.step(move) for move in moves]
        returns.append(sum(step[1] for step in steps))
        leaks.append(steps[-1][4]["cost"])
    assert returns == [1, 1] and leaks == [1, 0.25]


def test_untrained_it_favours_no_part_of_a_replicated_search():
    env = gym.make(IDS["relative"])
    strategy = load_strategy("two-phase", env.unwrapped.problem)
    for target in (0.26, 0.32, 0.39, 0.45):
        assert play(strategy, env, seed=0, target=target).info["cost"] == pytest.approx(0.25)
