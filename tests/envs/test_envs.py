import copy
import json
import pickle
import pydoc
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import privgym
from privgym import PrivgymError, Problem, load_strategy, play
from privgym.baselines import ADVERSARIES, STRATEGIES

IDS = [name for name in gym.registry if name.startswith("privgym/")]
DISCRETE, CONTINUOUS = "privgym/DiscreteSearch-v0", "privgym/ContinuousSearch-v0"
every_id = pytest.mark.parametrize("env_id", IDS)
both_searches = pytest.mark.parametrize("env_id", [DISCRETE, CONTINUOUS])


def episode(env, actions, **reset):
    """The observations, rewards, flags and infos of one episode."""
    observation, info = env.reset(**reset)
    steps = [env.step(action) for action in actions]
    observations, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    return np.array([observation, *observations]), rewards, terminated, truncated, [info, *infos]


def random_actions(env, seed):
    """As many as the episode of that seed takes."""
    env.action_space.seed(seed)
    env.reset(seed=seed)
    actions = [env.action_space.sample()]
    while not env.step(actions[-1])[2]:
        actions.append(env.action_space.sample())
    return actions


@every_id
@pytest.mark.filterwarnings("error::UserWarning")
def test_both_checkers_pass(env_id):
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    check_env(gym.make(env_id).unwrapped)
    check_for_sb3(gym.make(env_id))


@every_id
def test_the_id_works_in_a_fresh_process_without_torch(env_id):
    code = f"import sys, gymnasium as g; g.make('privgym:{env_id}').reset(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@every_id
def test_types_and_keys_hold_on_every_step(env_id):
    env = gym.make(env_id)
    observations, rewards, terminated, truncated, infos = episode(env, random_actions(env, 0), seed=0)
    assert all(env.observation_space.contains(each) for each in observations)
    assert terminated == (False,) * (len(rewards) - 1) + (True,) and not any(truncated)
    assert {type(flag) for flag in terminated + truncated} == {bool}
    assert {type(reward) for reward in rewards} == {float}
    assert all(info.keys() == infos[0].keys() for info in infos)
    assert all(type(value) is float and np.isfinite(value) for info in infos for value in info.values())
    with pytest.raises(PrivgymError, match="episode is over"):
        env.step(env.action_space.sample())


@every_id
def test_observations_are_fresh_arrays(env_id):
    env = gym.make(env_id)
    actions = random_actions(env, 0)
    expected = episode(env, actions, seed=0)[0]
    env.reset(seed=0, options={"unknown": 1})[0].fill(0.5)
    for action, wanted in zip(actions, expected[1:], strict=True):
        observation = env.step(action)[0]
        assert (observation == wanted).all()
        observation.fill(0.5)


@every_id
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_alike(env_id, clone):
    env = gym.make(env_id)
    first, *rest = random_actions(env, 1)
    env.reset(seed=1)
    env.step(first)
    twin = clone(env)
    assert [twin.step(action)[1:] for action in rest] == [env.step(action)[1:] for action in rest]
    assert (episode(twin, [first])[0] == episode(env, [first])[0]).all()


@both_searches
def test_the_spec_is_plain_json(env_id):
    spec = gym.make(env_id, epsilon="1/100", delta=0.05, adversary="prior").spec
    assert json.loads(spec.to_json())["kwargs"]["epsilon"] == "1/100"
    assert gym.make(type(spec).from_json(spec.to_json())).unwrapped.problem == Problem(0.01, 0.05, 4)


@both_searches
def test_an_agent_seeded_alike_cannot_read_the_target(env_id):
    env, bisection = gym.make(env_id), load_strategy("bisection", Problem())
    targets, draws = [], []
    for seed in range(150):
        targets.append(play(bisection, env, seed=seed).run.estimate)
        spawned = np.random.default_rng(seed).spawn(3)
        draws.append([each.random() for each in (np.random.default_rng(seed), *spawned)])
    assert abs(np.corrcoef(targets, np.array(draws).T)[0, 1:]).max() < 0.3
    assert np.histogram(targets, 3, (0, 1))[0].min() > 30


@both_searches
@given(seed=st.integers(0, 1000), adversary=st.sampled_from(list(ADVERSARIES)))
def test_the_target_shows_only_through_the_responses_and_shaping_keeps_the_total(env_id, seed, adversary):
    env, sparse = (gym.make(env_id, adversary=adversary, shaped=shaped) for shaped in (True, False))
    actions = random_actions(env, seed)
    observations, rewards, _, _, infos = episode(env, actions, seed=seed)
    for target in (infos[-1]["low"], infos[-1]["high"] - 1e-9):
        other = episode(env, actions, options={"target": target})
        assert (other[0] == observations).all() and other[1] == rewards and other[4] == infos
    paid = episode(sparse, actions, seed=seed)[1]
    assert not any(paid[:-1]) and paid[-1] == pytest.approx(sum(rewards))


@both_searches
@pytest.mark.parametrize("adversary", ADVERSARIES)
def test_the_mean_return_is_bits_minus_the_penalty_on_the_audited_success(env_id, adversary):
    env, strategy = gym.make(env_id, adversary=adversary, penalty=3), load_strategy("two-phase", Problem())
    returns = [sum(play(strategy, env, target=(cell + 0.5) / 64).rewards) for cell in range(64)]
    assert np.mean(returns) == pytest.approx(6 - 3 * privgym.audit(strategy).adversaries[adversary])


def test_bits_beyond_epsilon_earn_nothing():
    env = gym.make(CONTINUOUS, resolution=None, penalty=0)
    rewards = episode(env, [np.array([2.0**-step - 1]) for step in range(13)], options={"target": 0.0})[1]
    assert rewards == (1,) * 6 + (0,) * 7


def test_the_adversary_is_given_the_queries_alone(tmp_path, monkeypatch):
    (tmp_path / "spy.py").write_text("seen = []\ndef guess(*given): seen.append(given); return 0.5")
    monkeypatch.syspath_prepend(tmp_path)
    episode(gym.make(DISCRETE, adversary="spy:guess"), [32, 16], seed=0)
    assert sys.modules["spy"].seen == [((0.5,),), ((0.5, 0.25),)]


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_scripted_strategy_plays_through_the_unrounded_environment(name):
    strategy = load_strategy(name, Problem(0.01, 0.1, 3))
    env = gym.make(CONTINUOUS, epsilon=0.01, delta=0.1, level=3, queries=99, resolution=None)
    played = play(strategy, env, seed=0, target=0.3141)
    assert played.run == strategy.run(lambda query: query <= 0.3141, seed=0)
    assert played.info["accuracy"] == 1 and len(played.rewards) == 99


def test_a_strategy_that_does_not_fit_is_refused():
    problem = Problem(0.01, 0.1, 3)
    strategy = load_strategy("two-phase", problem)
    assert play(strategy, gym.make(CONTINUOUS, **problem.to_json())).info["accuracy"] == 1
    with pytest.raises(PrivgymError, match="does not fit.*grid of 100 cells"):
        play(strategy, gym.make(DISCRETE, **problem.to_json()))
    with pytest.raises(PrivgymError, match="too few queries.*allows 13.*needs 19"):
        play(load_strategy("replicated-bisection", Problem()), gym.make(DISCRETE))


def test_masks_offer_midpoints_and_masked_actions_still_work():
    env = gym.make(DISCRETE, epsilon=1 / 10, delta=1 / 5, level=2, queries=10)
    env.reset(options={"target": 0.15})
    offered = []
    for action in (5, 1, 1, 2, 3, 4, 6, 7, 8, 9):
        offered.append(np.flatnonzero(env.unwrapped.action_masks()).tolist())
        info = env.step(action)[-1]
    assert offered[:4] == [[5], [2, 3, 7, 8], [3, 7, 8], [3, 7, 8]]
    assert np.flatnonzero(env.unwrapped.action_masks()).tolist() == [0]
    assert (info["low"], info["high"], info["accuracy"]) == (0.1, 0.2, 1)
    assert gym.make(DISCRETE, mask="all").unwrapped.action_masks().all()


@pytest.mark.parametrize(
    ("resolution", "action", "query"),
    [("auto", -0.37, 20 / 64), (0.001, -0.3702, 0.315), (None, -0.375 + 2**-40, 0.3125 + 2**-41), (0, 7, 1)],
)
def test_queries_are_rounded_to_the_resolution(resolution, action, query):
    asked = []
    oracle = {"oracle": lambda each: bool(asked.append(each))}
    episode(gym.make(CONTINUOUS, resolution=resolution), [np.array([action])], options=oracle)
    assert asked == [query]


@pytest.mark.parametrize(
    ("env_id", "arguments", "cause"),
    [
        (DISCRETE, {"queries": 5}, "too few queries"),
        (CONTINUOUS, {"queries": 10**9}, "at most 1024 queries"),
        (DISCRETE, {"epsilon": "2^-30"}, "limit is 1024"),
        (DISCRETE, {"epsilon": float("nan")}, "finite number"),
        (DISCRETE, {"mask": "some"}, "unknown mask"),
        (DISCRETE, {"adversary": "nobody"}, "unknown adversary 'nobody'.*proportional"),
        (DISCRETE, {"adversary": "exact"}, "ExactAdversary"),
        (DISCRETE, {"penalty": float("nan")}, "penalty"),
        (CONTINUOUS, {"resolution": 0.5}, "resolution must be"),
    ],
)
def test_bad_arguments_are_named(env_id, arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        gym.make(env_id, **arguments)


@pytest.mark.parametrize(
    ("env_id", "action"),
    [
        (DISCRETE, -1),
        (DISCRETE, 64),
        (DISCRETE, 0.5),
        (DISCRETE, [1, 2]),
        (CONTINUOUS, [np.nan]),
        (CONTINUOUS, None),
    ],
)
def test_a_bad_action_is_refused_and_costs_no_query(env_id, action):
    env = gym.make(env_id).unwrapped
    actions = random_actions(env, 0)
    env.reset(seed=0)
    with pytest.raises(PrivgymError):
        env.step(action)
    assert [env.step(each)[2] for each in actions] == [False] * 12 + [True]


def test_an_oracle_that_contradicts_itself_is_refused():
    with pytest.raises(PrivgymError, match="fits no target"):
        episode(gym.make(DISCRETE), [32, 16], options={"oracle": lambda query: query > 0.4})


def test_text_shows_queries_bracket_target_and_guess():
    env = gym.make(DISCRETE, render_mode="ansi", adversary="last-query")
    episode(env, [32, 16], options={"target": 0.3})
    rows = [line[7:71] for line in env.render().splitlines()[1:]]
    assert rows == [
        "=" * 32 + "|" + "." * 31,
        "." * 16 + "|" + "=" * 15 + "." * 32,
        "." * 19 + "X" + "." * 44,
        "." * 14 + "####" + "." * 46,
    ]


@both_searches
def test_the_picture_moves_with_the_target(env_id):
    env, heights = gym.make(env_id, render_mode="rgb_array"), []
    for target in (0.2, 0.8):
        play(load_strategy("two-phase", Problem()), env, target=target)
        pixels = env.render().astype(int)
        heights.append((pixels[..., 0] - pixels[..., 1] > 80).sum(axis=1).argmax() / len(pixels))
    assert heights[0] - heights[1] > 0.3


def test_rules_refuse_to_observe_what_their_kernels_have_no_room_for():
    for view in ("own", "public"):
        rules = gym.make("privgym/NoisySearch-v0", view=view).unwrapped.rules
        with pytest.raises(PrivgymError, match="do not decide the observation"):
            rules.observe(np.zeros((1, 0)), *rules.start(1))
    for env_id in (DISCRETE, CONTINUOUS):
        rules = gym.make(env_id).unwrapped.rules
        for transcripts in (np.zeros((1, 0)), np.zeros((2, 99))):
            with pytest.raises(PrivgymError, match="a bracket for each transcript"):
                rules.observe(transcripts, *rules.start(2))


def test_shared_arguments_show_in_help_and_go_by_position():
    kind = privgym.envs.MultiSearch
    assert "level: int = 4, dimensions: int = 2, queries: int | None = None" in pydoc.render_doc(kind)
    env = kind("1/8", "1/4", 2, 3, 20, "prior", "all", 0.5)
    assert env.problem == privgym.Problem("1/8", "1/4", 2, dimensions=3)
    assert (env.queries, env.game.adversary.name, env.rules.mask, env.game.penalty) == (
        20,
        "prior",
        "all",
        0.5,
    )
    with pytest.raises(
        TypeError, match=r"MultiSearch.__init__\(\) got an unexpected keyword argument 'parts'"
    ):
        kind(parts=4)
    with pytest.raises(TypeError, match="multiple values for argument 'epsilon'"):
        kind("1/8", epsilon="1/8")
