import copy
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy import stats

import privgym
from privgym import PrivgymError, Problem, bin_weights
from privgym.agents import ExactAdversary, Settings
from privgym.auditing.auditor import Auditor
from privgym.auditing.walk import Walk
from privgym.envs.relative.rules import FINEST, GROUP, WIDE
from privgym.envs.relative.strategy import RelativeAgent

IDS = ["privgym/DiscreteSearch-v0", "privgym/RelativeSearch-v0"]
SMALL = {"epsilon": 2, "delta": 8, "level": 2, "low": -20, "high": 44, "prior": bin_weights([1, 0, 6, 3])}
SMOOTH = SMALL | {"prior": "norm:10,15"}
OPTIONS = ["--epsilon", 2, "--delta", 8, "--level", 2, "--range", -20, 44, "--prior", "weights:1,0,6,3"]


def play_out(env, choose, **reset):
    observation, info = env.reset(**reset)
    total = 0
    for _ in range(env.queries):
        observation, reward, _, _, info = env.step(choose(observation))
        total += reward
    return total, info


def at_random(seed):
    random = np.random.default_rng(seed)
    return lambda _: random.integers(16)


@pytest.mark.parametrize("env_id", IDS)
def test_a_uniform_range_is_the_same_game_in_other_units(env_id):
    envs = [gym.make(env_id, **each).unwrapped for each in ({}, {"low": 20, "high": 500})]
    for seed in range(3):
        (total, info), (other_total, other) = (play_out(env, at_random(seed), seed=seed) for env in envs)
        assert (total, info["cost"]) == (other_total, other["cost"])
        assert other["estimate"] == pytest.approx(20 + 480 * info["estimate"])
    for options in ({"target": 140}, {"oracle": lambda query: query <= 140}):
        _, info = play_out(envs[1], lambda _: envs[1].action_space.n // 4, options=options)
        assert info["low"] == 140
    played = privgym.play(privgym.load_strategy("two-phase", envs[1].problem), envs[1], target=333.3)
    assert played.run.estimate == played.info["estimate"] == 331.25
    assert "X = 333.3" in envs[1].scene().text()
    with pytest.raises(PrivgymError, match=r"must be in \[20, 500\)"):
        envs[1].reset(options={"target": 0.5})


@pytest.mark.parametrize("env_id", IDS)
@pytest.mark.parametrize("arguments", [SMALL, SMOOTH])
def test_targets_come_from_the_prior(env_id, arguments):
    vector = gym.make_vec(env_id, 4000, **arguments)
    vector.reset(seed=0)
    prior = Problem(**arguments).prior
    assert stats.kstest(vector.unwrapped.batch.targets, prior.below).pvalue > 1e-4
    env = gym.make(env_id, **arguments).unwrapped
    check_env(env, skip_render_check=True)
    for again in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert play_out(again, lambda _: 1, seed=1) == play_out(env, lambda _: 1, seed=1)
    total, _ = play_out(env, lambda _: 2, options={"target": 0.0})  # The bins have no mass there.
    assert np.isfinite(total)


def replicate(observation):
    """A relative policy: halve down to a group that is just large enough, and then level its parts."""
    blocks = observation[:-3].reshape(4, -1)
    group = blocks[GROUP]
    near = group >= group[group <= 0.5].max()
    if group.max() <= 0.5 and not observation[-2]:
        return int(group.argmax())
    return int((near * (1 + 4 * blocks[WIDE] + 2 * (1 - blocks[FINEST]))).argmax())


def grid_policy(observation):
    """On 32 cells: bisect twice, and then ask every other point of the lower half of the range."""
    cells = observation[32:64].nonzero()[0]
    step = int(observation[68:].argmax())
    return int(cells[0] + len(cells) // 2) if step < 2 else 2 * step + 6


@pytest.mark.parametrize(("env_id", "policy"), [(IDS[0], grid_policy), (IDS[1], replicate)])
@pytest.mark.parametrize("arguments", [SMALL, SMOOTH])
def test_the_exact_adversary_succeeds_as_often_as_the_audit_says(env_id, policy, arguments):
    choices = gym.make(env_id, **arguments).action_space.n
    adversary = ExactAdversary(np.inf, policy=lambda seen: np.eye(choices)[[policy(row) for row in seen]])
    vector = gym.make_vec(env_id, 1000, adversary=adversary, **arguments)
    observations, _ = vector.reset(seed=0)
    env = gym.make(env_id, **arguments)
    for _ in range(env.unwrapped.queries):
        observations, _, _, _, info = vector.step(np.array([policy(row) for row in observations]))
    strategy = privgym.from_policy(policy, env)
    found = Auditor(strategy).measure()
    assert strategy.problem == found.problem == Problem(**arguments) and found.exact
    assert info["cost"].mean() == pytest.approx(found.leak, abs=0.04)
    assert info["accuracy"].mean() == pytest.approx(found.accuracy, abs=0.04)


@pytest.mark.parametrize("env_id", IDS)
def test_the_default_adversary_knows_the_prior(env_id):
    arguments = SMOOTH | {"prior": "norm:-8,9"}
    vector = gym.make_vec(env_id, 500, **arguments)
    vector.reset(seed=0)
    queries = gym.make(env_id, **arguments).unwrapped.queries
    for _ in range(2):  # From the first episodes it learns that these queries say nothing.
        vector.reset()
        for _ in range(queries):
            *_, info = vector.step(np.full(500, vector.single_action_space.n - 1))
    blind = Problem(**arguments).blind_guess.window_mass
    assert blind > 0.3 and info["cost"].mean() > blind - 0.06


def test_replication_in_the_groups_passes_and_earns_the_best_return():
    price = {"epsilon": 2, "delta": 20, "low": 20, "high": 500, "prior": "lognorm:0.5,scale=100"}
    env = gym.make(IDS[1], **price).unwrapped
    assert (env.rules.layout.level, env.queries) == (6, 36)
    assert RelativeAgent("agent", env.rules, lambda seen, _: replicate(seen)).passes()
    parts = env.action_space.n

    def returns(policy):
        adversary = ExactAdversary(policy=lambda seen: np.eye(parts)[[policy(row) for row in seen]])
        env = gym.make(IDS[1], adversary=adversary, **price).unwrapped
        return [play_out(env, policy, seed=seed)[0] for seed in range(4)]

    assert returns(replicate) == pytest.approx([0] * 4, abs=1e-9)
    assert max(returns(lambda seen: int(seen[:parts].argmax()))) < -1  # It bisects.


@pytest.mark.parametrize("seed", range(6))
def test_the_listed_leaves_of_a_relative_policy_are_those_of_its_runs(seed):
    env = gym.make(
        IDS[1], epsilon="1/64", delta="1/16", level=2, parts=4 + seed, prior=bin_weights([2, 3])
    ).unwrapped
    weights = np.random.default_rng(seed).normal(size=(env.action_space.n, env.observation_space.shape[0]))
    policy = replicate if seed % 2 else lambda seen: (weights @ seen).argmax()
    agent = RelativeAgent("agent", env.rules, lambda seen, _: policy(seen))
    assert sorted(agent.leaves(10**7)) == sorted(Walk(agent, 10**7))


@pytest.mark.parametrize(
    ("env", "changes", "cause"),
    [
        ("continuous", {}, "use relative or discrete|use discrete or relative"),
        ("public", {}, "cannot play"),
        ("discrete", {"adversary": "learned"}, "uniform prior"),
        ("relative", {"parts": 2}, "no private strategy on 2 parts"),
    ],
)
def test_what_does_not_take_a_prior_says_so(env, changes, cause):
    with pytest.raises(PrivgymError, match=cause):
        Settings.create(Problem(**SMALL), env, **changes)


def test_a_prior_that_cannot_be_stored_is_refused_before_training():
    with pytest.raises(PrivgymError, match="cannot be stored"):
        Settings.create(Problem(prior=stats.Normal(mu=0.5, sigma=0.2)), "relative")


@pytest.mark.parametrize("env", ["relative", "discrete"])
def test_a_run_keeps_its_range_and_its_prior(cli, env):
    status, out, error = cli("train", "--env", env, *OPTIONS, "--steps", 1, "--out", "run", "--json")
    assert status == 0, error
    problem = Problem(**SMALL)
    assert Problem(**json.loads(out)["problem"]) == problem
    agent = privgym.load_strategy("run")
    run = agent.run(lambda query: query <= 17.1)
    assert agent.problem == problem and run.bracket[0] <= 17.1 < run.bracket[1]
