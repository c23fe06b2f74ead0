import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from planted import by_length, by_order, replicated
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

import privgym
from privgym import PrivgymError, Problem, StorageError, load_strategy
from privgym.agents import (
    AuditCallback,
    NativeVecEnv,
    PolicyAdversary,
    SequenceAdversary,
    Settings,
    attack,
    load_learned,
    tensor_files,
    train,
)
from privgym.agents.adversaries.attacking import attack_each
from privgym.figures import training_figure

DISCRETE, CONTINUOUS = "privgym/DiscreteSearch-v0", "privgym/ContinuousSearch-v0"
SMALL = Problem("1/16", "1/16", 4)
DATA = Path(__file__).parents[1] / "data"
both_kinds = pytest.mark.parametrize("kind", [SequenceAdversary, PolicyAdversary])


def sometimes_honest(ask, coins):
    cell = sum(ask(i / 4) for i in range(1, 4))
    ask((cell if coins.flip(0.6) else coins.randrange(4)) / 4 + 0.1)
    return 0.5


@both_kinds
@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("bisection", SMALL),
        ("two-phase", Problem("1/30", "1/10", 3)),
        ("opportunistic", SMALL),
        (by_order, SMALL),
        (by_length, SMALL),
        (replicated(Problem("1/32"), "order"), Problem("1/32")),
        (sometimes_honest, Problem("1/4", "1/4", 2)),
    ],
)
def test_an_attacker_nears_the_exact_leak_and_never_passes_it(kind, source, problem):
    strategy = load_strategy(source, problem)
    found = attack(strategy, kind, episodes=3000, updates=120 if kind is SequenceAdversary else 400)
    audited = privgym.audit(strategy, adversaries=[found.adversary])
    true_success = audited.adversaries[kind.name]
    assert audited.leak - 0.03 <= true_success <= audited.leak + 1e-12
    assert found.interval[0] <= true_success <= found.interval[1] < found.interval[0] + 0.07


def test_only_strategies_that_play_the_same_episodes_share_an_attacker():
    strategies = [load_strategy(name, Problem()) for name in ("two-phase", "bisection", "planned")]
    options = {"episodes": 50, "updates": 2}
    first, other, same = attacks = list(attack_each(strategies, PolicyAdversary, **options))
    assert first.adversary is same.adversary is not other.adversary
    alone = [attack(each, PolicyAdversary, **options).success for each in strategies]
    assert [each.success for each in attacks] == alone


def test_an_attacker_is_scored_on_episodes_that_it_never_saw():
    def noise(ask, coins):
        for _ in range(4):
            ask(coins.randrange(1000) / 1000)
        return 0.5

    found = attack(load_strategy(noise, Problem("1/8", "1/8", 2)), episodes=100, updates=100)
    assert found.interval[0] <= 1 / 8 <= found.interval[1]


@both_kinds
def test_a_saved_adversary_guesses_alike_and_stays_fixed_in_every_environment(kind, tmp_path):
    problem = Problem("1/16", "1/8", 4)
    bisection = load_strategy("bisection", problem)
    trained = attack(bisection, kind, episodes=500, updates=100).adversary
    trained.save(tmp_path / "a.safetensors")
    loaded = load_learned(tmp_path / "a.safetensors", problem)
    assert type(loaded) is kind
    for env_id in (DISCRETE, CONTINUOUS):
        envs = [
            gym.make(env_id, **problem.to_json(), queries=4, adversary=each) for each in (trained, loaded)
        ]
        envs.append(pickle.loads(pickle.dumps(envs[1])))
        PPO("MlpPolicy", envs[1], n_steps=8, batch_size=8, n_epochs=1).learn(16)
        played = [privgym.play(bisection, env, target=0.3) for env in envs]
        assert played[0] == played[1] == played[2]
        assert played[0].info["adversary_success"] == 1
        longer = gym.make(env_id, **problem.to_json(), queries=80, adversary=loaded)
        assert np.isfinite(privgym.play(bisection, longer).rewards).all()


@pytest.mark.parametrize("name", ["learned-sequence", "learned-policy"])
def test_a_stored_version_1_adversary_opens_whole(name):
    adversary = load_learned(DATA / f"{name}-v1.safetensors")
    assert privgym.audit("bisection", adversary.problem, adversaries=[adversary]).adversaries[name] == 1


def test_an_adversary_for_another_problem_is_refused(tmp_path):
    adversary = SequenceAdversary(SMALL)
    adversary.save(tmp_path / "a")
    with pytest.raises(StorageError, match="saved for ε = 1/16.*not for ε = 1/64"):
        load_learned(tmp_path / "a", Problem())
    with pytest.raises(PrivgymError, match="is for ε = 1/16"):
        gym.make(DISCRETE, adversary=adversary)
    with pytest.raises(PrivgymError, match="is for ε = 1/16"):
        privgym.audit("dense", Problem(), adversaries=[adversary])


@both_kinds
def test_a_forgotten_callback_is_an_error(kind):
    env = gym.make(DISCRETE, **SMALL.to_json(), adversary=kind(SMALL))
    with pytest.raises(PrivgymError, match="has learned nothing.*callback"):
        PPO("MlpPolicy", env).learn(10)


def test_a_damaged_or_foreign_file_is_refused_and_never_replaced(tmp_path):
    adversary, file = PolicyAdversary(SMALL), tmp_path / "a.safetensors"
    adversary.save(file)
    adversary.save(file)
    content, (tensors, record) = file.read_bytes(), adversary.state()
    tensor_files.save(file, tensors, record | {"version": 2})
    for damaged, cause in (
        (file.read_bytes(), "version 2"),
        (content[:100], "damaged"),
        (content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        ((DATA / "run-v1" / "policy.safetensors").read_bytes(), "not a saved adversary"),
    ):
        file.write_bytes(damaged)
        for action in (load_learned, adversary.save):
            with pytest.raises(StorageError, match=cause):
                action(file)
        assert file.read_bytes() == damaged


@both_kinds
@pytest.mark.parametrize(
    ("episodes", "cause"),
    [
        ([], "at least one"),
        ([((0.5,), 1.5)], "target in"),
        ([((np.nan,), 0.5)], "finite"),
        ([((0.5,) * 2000, 0.5)], "at most 1024"),
    ],
)
def test_bad_episodes_are_named(kind, episodes, cause):
    with pytest.raises(PrivgymError, match=cause):
        kind(SMALL).fit(episodes)


@both_kinds
def test_a_strategy_that_asks_nothing_gives_the_prior(kind):
    found = attack(load_strategy(lambda ask: 0.5, SMALL), kind, episodes=50, updates=2)
    assert found.success == pytest.approx(1 / 16)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "options"),
    [
        (RecurrentPPO, DISCRETE, {"policy": "MlpLstmPolicy", "n_steps": 10, "batch_size": 20, "n_epochs": 1}),
        (DQN, DISCRETE, {"policy": "MlpPolicy", "buffer_size": 100}),
        (SAC, CONTINUOUS, {"policy": "MlpPolicy", "buffer_size": 100}),
    ],
)
def test_the_callback_feeds_finished_episodes_under_any_algorithm_and_wrapper(algorithm, env_id, options):
    adversary, fed = PolicyAdversary(SMALL), []
    fit = adversary.fit
    adversary.fit = lambda episodes, *rest, **named: (fed.extend(episodes), fit(episodes, *rest, **named))
    env = VecFrameStack(make_vec_env(env_id, 2, env_kwargs=SMALL.to_json() | {"adversary": adversary}), 2)
    algorithm(env=env, **options).learn(40, callback=adversary.callback(episodes=4, updates=1))
    assert len({episode.target for episode in fed}) == len(fed) == 8
    assert {len(episode.queries) for episode in fed} == {5}


@both_kinds
def test_the_callback_teaches_the_adversary_and_the_plot_shows_it(kind):
    adversary, audits = kind(SMALL, seed=0), AuditCallback(every=1, stop=False)
    env = NativeVecEnv(DISCRETE, 128, adversary=adversary, **SMALL.to_json())
    model = PPO("MlpPolicy", env, n_steps=5, batch_size=640, n_epochs=1, learning_rate=0.0, seed=0)
    model.policy.action_net.weight.data *= 1e6  # A fixed, all but deterministic learner.
    model.learn(640 * 12, callback=[adversary.callback(128, 12), audits])
    first, last = audits.history[0], audits.history[-1]
    assert first.adversary_success + 0.05 < last.leak == pytest.approx(last.adversary_success, abs=0.05)
    leak, success = (line.get_ydata() for line in training_figure(audits.history, SMALL).axes[0].lines[:2])
    assert (leak[-1], success[0], len(leak)) == (last.leak, first.adversary_success, 12)


def test_the_audit_gives_no_reward(tmp_path, monkeypatch):
    settings = Settings.create(
        SMALL, "discrete", queries=4, adversary="learned", hyperparameters={"copies": 16}
    )
    honest = train(settings, tmp_path / "honest", 300)
    monkeypatch.setattr(
        "privgym.agents.training.evaluators.quick_audit", lambda _: privgym.audit("bisection", SMALL)
    )
    monkeypatch.setattr(
        "privgym.agents.policies.bracket.BracketAgent.log_chance", None
    )  # Nor may anything read the policy.
    lied_to = train(settings, tmp_path / "lied to", 300)
    assert [each.adversary_success for each in honest] == [each.adversary_success for each in lied_to]
    assert honest[0].accuracy != lied_to[0].accuracy


def test_both_sides_train_from_the_command_line_and_the_adversary_serves_again(cli):
    problem = ("--epsilon", "1/8", "--delta", "1/4", "--level", 2)
    status, out, _ = cli(
        "train", *problem, "--adversary", "learned", "--steps", 50_000, "--out", "r", "--json"
    )
    assert status == 0 and json.loads(out)["passed"] and "r/training.png" in out

    saved = "r/adversary.safetensors"
    rows = json.loads(cli("compare", "r", "--adversary", saved, "--json")[1])["rows"]
    assert 0.25 <= rows[0]["adversaries"]["learned-policy"] <= rows[0]["leak"] == 0.5
    assert cli("train", *problem, "--adversary", saved, "--steps", 1)[0] == 0
    for command in ("train", "compare"):
        status, _, err = cli(command, "--adversary", saved)
        assert status == 2 and "was saved for ε = 1/8" in err


def test_compare_trains_an_attacker_on_each_strategy(cli, monkeypatch):
    monkeypatch.setattr(SequenceAdversary, "updates", 40)
    status, out, err = cli("compare", "--epsilon", "1/16", "--adversary", "learned-sequence", "--json")
    assert status == 0 and "99% interval" in err
    for row in json.loads(out)["rows"]:
        low, high = row["attack"]["interval"]
        assert row["adversaries"]["learned"] == pytest.approx(row["leak"], abs=0.03) and high - low < 0.03
        assert row["leak"] - 0.03 <= high and low <= row["leak"]
