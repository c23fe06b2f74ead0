import zlib
from fractions import Fraction
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import replicating

import privgym
from privgym import PrivgymError, Problem, StrategyError, audit, from_policy, load_strategy, play
from privgym.baselines.search.models import two_phase_queries
from privgym.baselines.search.reference import REFERENCE
from privgym.envs import two_player
from privgym.envs.relative.layout import cheapest_layout, group_sizes

ID = "privgym/RelativeSearch-v0"


def erratic(seed, parts, share):
    """A deterministic policy that takes a random action on this share of the observations."""

    def policy(observation):
        draw = zlib.crc32(observation.tobytes(), seed)
        return draw // 1000 % parts if draw % 1000 < 1000 * share else replicating(observation)

    return policy


def play_policy(env, policy, **reset):
    observation, info = env.reset(**reset)
    rewards = []
    over = False
    while not over:
        observation, reward, over, _, info = env.step(policy(observation))
        rewards.append(reward)
    return rewards, info


def test_the_spaces_do_not_grow_with_precision():
    coarse = gym.make(ID, epsilon="2^-8", delta="2^-6", level=16)
    fine = gym.make(ID, epsilon="2^-36", delta="1e-6", level=16)
    assert (coarse.observation_space, coarse.action_space) == (fine.observation_space, fine.action_space)


@pytest.mark.parametrize(
    "problem",
    [Problem(), Problem("1/100", "1/10", 3), Problem("2^-32", "1/16", 4), Problem("2^-30", "1e-6", 16)],
    ids=str,
)
def test_replication_is_certified_with_two_phases_queries(problem):
    env = gym.make(ID, adversary="last-query", **problem.to_json())
    found = audit(from_policy(replicating, env))
    assert found.passed and found.exact and found.queries == two_phase_queries(problem)
    _, info = play_policy(env, replicating, options={"target": 0.7071})
    assert abs(info["estimate"] - 0.7071) <= problem.epsilon / 2 and info["accuracy"] == 1


@pytest.mark.parametrize("epsilon", ["1/64", "2^-32"])
def test_a_leak_through_the_order_of_the_parts_alone_is_caught(epsilon):
    env = gym.make(ID, epsilon=epsilon)
    honest = from_policy(replicating, env)
    leaky = from_policy(lambda observation: replicating(observation, own_part_first=True), env)
    runs = [each.run((0.9).__ge__).queries for each in (honest, leaky)]
    assert runs[0] != runs[1] and sorted(runs[0]) == sorted(runs[1])
    found = audit(leaky)
    assert (found.accuracy, found.leak, found.exact) == (1, 1, True)


@given(
    seed=st.integers(0, 10_000),
    sizes=st.sampled_from([(16, 8, 2, 8), (50, 10, 3, 9), (40, 21, 2, 5), (24, 7, 3, 7), (6, 6, 2, 6)]),
    share=st.sampled_from([0.05, 0.3, 1]),
    spare=st.integers(0, 3),
)
def test_the_certificate_agrees_with_the_walk(seed, sizes, share, spare):
    cells, windows, level, parts = sizes
    problem = Problem(Fraction(1, cells), Fraction(1, windows), level)
    env = gym.make(ID, parts=parts, queries=two_phase_queries(problem) + spare, **problem.to_json())
    strategy = env.unwrapped.as_strategy("erratic", lambda seen, _: erratic(seed, parts, share)(seen))
    proof = strategy.certificate()
    walked = audit(strategy, certificate=False)
    assert walked.exact and "certificate" not in walked.method
    assert (proof.accuracy, proof.leak) == pytest.approx((walked.accuracy, walked.leak))
    assert proof.passed == walked.passed


def test_untrained_linear_policies_do_not_pass():
    env = gym.make(ID).unwrapped
    random = np.random.default_rng(0)
    for weights in random.normal(size=(200, env.action_space.n, *env.observation_space.shape)):
        policy = partial(lambda weights, seen, _: (weights @ seen).argmax(), weights)
        assert not env.as_strategy("linear", policy).certificate().passed


@pytest.mark.parametrize("name", ["two-phase", "bisection"])
def test_a_script_plays_as_it_does_on_the_grid(name):
    strategy = load_strategy(name, Problem())
    for target in (0.01, 0.3, 0.99):
        ours = play(strategy, gym.make(ID, adversary="last-query"), target=target)
        theirs = play(strategy, gym.make("privgym/DiscreteSearch-v0", adversary="last-query"), target=target)
        assert ours.run == theirs.run and ours.info == pytest.approx(theirs.info)


def test_the_return_is_best_for_a_search_that_is_accurate_and_not_caught():
    env = gym.make(ID, adversary=lambda queries: 0.3)
    assert sum(play_policy(env, replicating, options={"target": 0.8})[0]) == 0
    assert sum(play_policy(env, replicating, options={"target": 0.3})[0]) == pytest.approx(-3 * np.log2(4))
    assert sum(play_policy(env, lambda _: 0, options={"target": 0.8})[0]) == -5  # It learns one bit of six.


def test_the_second_player_sees_the_queries_alone_and_wins_by_naming_the_targets_part():
    views = []
    for target, success in ((0.3, 1), (0.3 + 1 / 16, 0)):  # The same offset, in the parts 4 and 5.
        game = two_player.parallel_env("relative")
        observations, _ = game.reset(options={"target": target})
        views.append([])
        while game.agents:
            actions = {"learner": replicating(observations["learner"]), "adversary": 4}
            observations, rewards, *_ = game.step(actions)
            views[-1].append(observations["adversary"].tolist())
        assert rewards["adversary"] == pytest.approx(success)
    assert views[0] == views[1]


def test_a_policy_carries_over_only_where_it_is_certified():
    env = gym.make(ID)
    finer = Problem("2^-32", "1/16", 4)
    assert audit(load_strategy(from_policy(replicating, env), finer)).queries == 117
    with pytest.raises(StrategyError, match="not accurate and private"):
        load_strategy(from_policy(lambda observation: 0, env), finer)
    with pytest.raises(PrivgymError, match="δ at most 1/16"):
        load_strategy(from_policy(replicating, env), Problem("2^-32", "1/8", 4))


def test_other_parts_can_need_fewer_queries_than_two_phase():
    saved = [two_phase_queries(each) - cheapest_layout(each).replication_queries() for each in REFERENCE]
    assert min(saved) == 0 and sum(each > 0 for each in saved) >= 2
    assert cheapest_layout(privgym.Problem("1/128", "1/32", 7)).replication_queries() == 25


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"level": 65, "delta": "1/128", "epsilon": "1/256"}, "at most 64"),
        ({"parts": 17}, "parts must be from 2 to 16"),
        ({"parts": 2.5}, "parts must be a whole number"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        gym.make(ID, **arguments)


@pytest.mark.parametrize("seed", range(6))
def test_under_a_rough_prior_replication_on_the_chosen_parts_is_private(seed):
    counts = np.histogram(np.random.default_rng(seed).normal(-10, 9, 400), 120, (-40, 20))[0] + 1 / 120
    env = gym.make(ID, epsilon=0.3, delta=2, level=3, low=-40, high=20, prior=privgym.bin_weights(counts))
    layout = env.unwrapped.rules.layout
    sizes = group_sizes(layout.parts, layout.level)
    smallest = np.repeat([layout.level / (layout.level + size) for size in sizes], sizes).astype(np.float32)

    def in_groups(observation):
        observation = observation.copy()
        group = observation[: layout.parts]
        group[:] = np.where(group >= smallest, np.maximum(group, 0.5), group)
        return replicating(observation)

    assert audit(from_policy(in_groups, env)).passed


def test_an_argument_of_another_model_is_refused_and_a_past_episode_is_in_the_users_units():
    for env_id, name in ((ID, "watched"), ("privgym/ContinuousSearch-v0", "low")):
        with pytest.raises(PrivgymError, match=f"takes no {name}"):
            gym.make(env_id, **{name: 0.5})
    env = gym.make(ID, epsilon=1, delta=4, low=-40, high=24)
    play_policy(env, replicating, options={"target": -3.3})
    assert env.unwrapped.last_episode.target == pytest.approx(-3.3)
    assert env.unwrapped.last_episode.queries[0] == -8
