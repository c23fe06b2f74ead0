"""A sampled policy is a strategy like any other: walked where it can be, and else judged on stated bounds."""

import itertools
import json
from collections import Counter, defaultdict

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import PPO

import privgym
from privgym import PrivgymError, Problem, audit, from_policy
from privgym.auditing.replay import RISK
from privgym.auditing.sampling import HIT_RUNS, MISS_LIMIT
from privgym.auditing.walk import Walk
from privgym.benchmarking.scores import MeanScore, Summary
from privgym.envs import IDS
from privgym.search.coins import RandomCoins

TINY = {"epsilon": "1/4", "delta": "1/4", "level": 2, "queries": 3}
HALF = Problem("1/8", "1/8", 2)


@pytest.mark.parametrize("weights", [[1], [0, 3, 0], [2, 2, 2], [1, 0, 2, 2, 7], [1e-9, 1, 1e-300, 0.5]])
def test_a_pick_has_the_chances_of_its_weights(weights):
    strategy = privgym.load_strategy(lambda ask, coins: coins.pick(weights), HALF)
    chances = {int(leaf.estimate): leaf.chance for leaf in Walk(strategy, 10**4)}
    expected = np.divide(weights, sum(weights))
    assert [chances.get(index, 0) for index in range(len(weights))] == pytest.approx(
        expected, rel=1e-6, abs=0
    )
    coins = RandomCoins(0)
    seen = Counter(coins.pick(weights) for _ in range(2000))
    assert [seen[index] / 2000 for index in range(len(weights))] == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("weights", [[], [0, 0], [1, -0.5], [1, np.nan], [1, np.inf]])
def test_a_pick_needs_weights(weights):
    with pytest.raises(PrivgymError, match="weights must be"):
        RandomCoins(0).pick(weights)


def by_enumeration(model, env):
    """The accuracy and the leak, from every sequence of actions in the environment, on each of four cells."""
    joint, accuracy = defaultdict(lambda: np.zeros(4)), 0.0
    for cell, actions in itertools.product(range(4), itertools.product(range(4), repeat=3)):
        seen, chance = env.reset(options={"target": (cell + 0.5) / 4})[0], 1 / 4
        for action in actions:
            masks = {"action_masks": env.unwrapped.action_masks()} if isinstance(model, MaskablePPO) else {}
            distribution = model.policy.get_distribution(torch.as_tensor(seen)[None], **masks).distribution
            chance *= distribution.logits[0, action].exp().item()
            seen, *_, info = env.step(action)
        joint[actions][cell] += chance
        accuracy += chance * 0.25 / (info["high"] - info["low"])
    return accuracy, sum(map(max, joint.values()))


@pytest.mark.parametrize("algorithm", [PPO, MaskablePPO])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_small_tree_is_walked_with_the_policys_probabilities(algorithm, is_wrapped):
    env = gym.make(IDS["discrete"], **TINY, adversary="prior")
    if is_wrapped:
        env = gym.wrappers.TransformObservation(env, lambda seen: 1 - seen, None)
    model = algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data *= 300
    found = audit(from_policy(model, env, sample=True))
    assert found.exact and not found.statistical and found.miss_bound is None
    assert (found.accuracy, found.leak) == pytest.approx(by_enumeration(model, env), abs=1e-5)
    assert found.accurate is (algorithm is MaskablePPO)  # A softmax over all actions misses now and then.


def test_a_game_with_no_sampled_form_is_played_and_a_recurrent_policy_refused():
    def splits(observations):
        return np.eye(9)[[0] * len(observations)]

    found = audit(
        from_policy(splits, gym.make(IDS["public"], epsilon="1/8", delta="1/4", level=2), sample=True)
    )
    assert found.exact and found.accurate
    with pytest.raises(PrivgymError, match="cannot audit the sampled mode"):
        from_policy(RecurrentPPO("MlpLstmPolicy", gym.make(IDS["discrete"], **TINY)), sample=True)


def hides(miss=0.0, tells=0.0):
    """Asks all 7 points, and then a decoy, so it leaks 1/8. It can miss, or ask at its target instead."""

    def search(ask, coins):
        cell = sum(ask(point / 8) for point in range(1, 8))
        ask((cell + 0.5) / 8 if coins.flip(tells) else coins.randrange(8) / 8)
        return (cell + 0.5) / 8 + coins.flip(miss)

    return search


def test_a_statistical_verdict_passes_on_stated_bounds():
    assert (1 - MISS_LIMIT) ** HIT_RUNS <= RISK < (1 - MISS_LIMIT) ** (HIT_RUNS - 1)
    found = audit(hides(), HALF, effort=0, samples=100)
    assert found.passed and found.statistical and not found.exact and found.miss_bound == MISS_LIMIT
    assert found.leak_interval[0] <= 1 / 8 <= found.leak_interval[1] < 1 / 2
    assert found.verdict == "accurate, private (statistical)" and "miss at most 0.001" in str(found)
    assert (
        json.loads(json.dumps(found.to_json())).items() >= {"statistical": True, "miss_bound": 0.001}.items()
    )


@pytest.mark.parametrize("seed", range(2))
def test_planted_faults_do_not_pass(seed):
    rare = audit(hides(miss=MISS_LIMIT), HALF, effort=0, samples=60, seed=seed)
    assert rare.private and rare.accurate is False and rare.accuracy < 1 and rare.miss_bound is None
    leaky = audit(hides(tells=0.44), HALF, effort=0, samples=200, seed=seed)  # It leaks 0.51.
    assert not leaky.private and not leaky.passed and leaky.accurate is None


def test_a_tree_whose_mass_is_on_a_few_leaves_is_not_walked_in_vain():
    class Peaked(privgym.Strategy):
        def play(self, ask, coins):
            for _ in range(12):
                ask(coins.pick([1, 1e-9, 2e-9, 3e-9]) / 4)
            return 0.5

    peaked, runs = Peaked("peaked", HALF), []
    peaked.user_code = None
    peaked.run = lambda *arguments, run=peaked.run, **named: runs.append(1) or run(*arguments, **named)
    assert not audit(peaked, samples=1).exact and len(runs) < 10_000


def test_the_sampled_mode_of_a_policy_passes_and_is_never_called_optimal(cli, monkeypatch):
    monkeypatch.setattr("privgym.auditing.sampling.HIT_RUNS", 300)
    wider = gym.make(IDS["relative"], epsilon="2^-8", delta="1/4", level=2, parts=4, queries=27)

    def sweeps_the_parts(observations):
        _, _, behind, wide = observations[:, :-3].reshape(len(observations), 4, -1).transpose(1, 0, 2)
        weights = np.where(wide.any(axis=1, keepdims=True), wide, behind)
        weights = np.where(weights.any(axis=1, keepdims=True), weights, 1)
        return weights / weights.sum(axis=1, keepdims=True)

    strategy = from_policy(sweeps_the_parts, wider, sample=True)
    found = audit(strategy, effort=0, samples=60)
    assert found.passed and found.statistical and found.leak == pytest.approx(1 / 4)

    monkeypatch.setattr("privgym.api.comparison_rows.least_queries", lambda problem: 27)
    monkeypatch.setattr("privgym.api.sweeps.least_queries", lambda problem: 27)
    for module in ("api.comparisons", "api.sweeps"):
        monkeypatch.setattr(f"privgym.{module}.audit", lambda *_, **__: found)
    comparison = privgym.compare(strategy)
    swept = privgym.sweep(strategy, values=["2^-8"])
    privgym.report(strategy, "report")
    for row in (comparison.to_json()["rows"][0], swept.to_json()["rows"][0]):
        assert row["passed"] and row["statistical"] and row["above_bound"] == 0 and not row["optimal"]
    with open("report/report.html", encoding="utf-8") as page:
        for text in (" ".join(str(comparison).split()), str(swept), page.read()):
            assert "statistical" in text and "is optimal" not in text and "(optimal" not in text


@pytest.mark.parametrize(("exactly", "remark"), [(2, "optimal"), (1, "0 above the bound, 1 statistical")])
def test_a_benchmark_counts_its_statistical_passes(exactly, remark):
    assert (
        Summary("grid", "PPO", MeanScore(1, None, None), 2, 0, 2, 100, 0, exactly, 2 - exactly).remark
        == remark
    )
