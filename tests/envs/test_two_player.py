import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import test as pettingzoo

from privgym import PrivgymError
from privgym.envs import IDS, two_player

actions_name_points = pytest.mark.parametrize("env", ["discrete", "continuous"])


def game(env, moves, guess, **reset):
    """Each step's observations, rewards and infos. The player who waits sends nothing."""
    observations, infos = env.reset(**reset)
    steps = [(observations, {"learner": 0.0, "adversary": 0.0}, infos)]
    for actions in [*({"learner": move} for move in moves), {"adversary": guess}]:
        assert env.agents == ["learner", "adversary"]
        observations, rewards, _, _, infos = env.step(actions)
        steps.append((observations, rewards, infos))
    assert not env.agents
    return steps


def random_moves(env, seed):
    space = env.action_space("learner")
    space.seed(seed)
    return [space.sample() for _ in range(env.rules.queries)], space.sample()


@pytest.mark.parametrize("env", ["discrete", "continuous", "relative"])
@pytest.mark.filterwarnings("ignore::UserWarning")  # Its advice, such as names like "player_0".
def test_pettingzoos_api_and_seed_tests_pass(env):
    pettingzoo.parallel_api_test(two_player.parallel_env(env), num_cycles=50)
    pettingzoo.api_test(two_player.env(env), num_cycles=50)
    pettingzoo.parallel_seed_test(lambda: two_player.parallel_env(env))
    pettingzoo.seed_test(lambda: two_player.env(env))


@actions_name_points
@given(seed=st.integers(0, 1000), target=st.floats(0, 1, exclude_max=True))
def test_what_the_adversary_sees_before_its_guess_depends_on_the_queries_alone(env, seed, target):
    def seen(steps):
        return repr([[part["adversary"] for part in step] for step in steps[:-1]])

    played = two_player.parallel_env(env)
    moves, guess = random_moves(played, seed)
    ours = game(played, moves, guess, options={"target": target})
    theirs = game(played, moves, guess, options={"target": (target + 0.5) % 1})
    with np.printoptions(floatmode="unique"):
        assert seen(ours) == seen(theirs)
    assert ours[-1][2]["learner"]["estimate"] != theirs[-1][2]["learner"]["estimate"]


def test_the_adversary_sees_every_query_in_order():
    moves = [5, 40, 22, *range(1, 11)]
    view = game(two_player.parallel_env(), moves, 0, seed=0)[-2][0]["adversary"]
    assert (view[-13:] * 64).tolist() == moves


@actions_name_points
@pytest.mark.parametrize("seed", range(5))
def test_the_rules_are_the_single_player_ones(env, seed):
    played = two_player.parallel_env(env)
    moves, _ = random_moves(played, seed)
    guess = played.rules.action_for(0.25)
    single = gym.make(IDS[env], adversary=lambda queries: 0.25 + 1 / 32)
    single.reset(options={"target": 0.3})
    expected = [single.step(move) for move in moves]
    steps = game(played, moves, guess, options={"target": 0.3})
    assert all(
        (step[0]["learner"] == want[0]).all() for step, want in zip(steps[1:13], expected, strict=False)
    )
    assert sum(step[1]["learner"] for step in steps) == pytest.approx(sum(each[1] for each in expected))
    assert steps[-1][1]["adversary"] == expected[-1][4]["adversary_success"] > 0


def test_bad_actions_are_named_and_change_nothing():
    env = two_player.parallel_env(render_mode="ansi")
    env.reset(seed=0)
    for actions in ({}, {"learner": 64}, {"learner": [1, 2]}):
        with pytest.raises(PrivgymError, match="action"):
            env.step(actions)
    assert "0 of 13 queries" in env.render()
    game(env, range(13), 3)
    assert "(second player)" in env.render()
    with pytest.raises(PrivgymError, match="episode is over"):
        env.step({"learner": 0, "adversary": 0})
