import base64
import copy
import json
import pickle
import re
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import planted
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import privgym
from privgym import PrivgymError, Problem, StorageError, StrategyError, audit, from_policy, load_strategy
from privgym.agents import ExactAdversary, zoo
from privgym.envs import IDS, RelativeActions

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))
SMALL = {"epsilon": "1/8", "delta": "1/4", "level": 2}
SMALL_OPTIONS = ("--epsilon", "1/8", "--delta", "1/4", "--level", 2)


def softmax_policy(env, seed=0):
    """A random linear policy that takes only batches, and its weights, which it reads on each call."""
    shape = (*env.observation_space.shape, env.action_space.n)
    weights = np.random.default_rng(seed).normal(size=shape)

    def probabilities(observations, action_masks):
        logits = torch.as_tensor(observations @ weights)
        if action_masks is not None:
            logits[~torch.as_tensor(action_masks)] = -np.inf
        return logits.softmax(dim=1)

    return probabilities, weights


@pytest.mark.parametrize("name", ["discrete", "relative"])
def test_the_exact_adversary_follows_a_function_that_changes_and_scores_its_leak(name):
    env = gym.make(IDS[name], **SMALL)
    probabilities, weights = softmax_policy(env)
    weights[:] = 0
    envs = gym.make_vec(IDS[name], 4000, adversary=ExactAdversary(np.inf, policy=probabilities), **SMALL)
    leaks = []
    choices = env.action_space.n
    own_place = slice(choices, 2 * choices) if name == "discrete" else slice(choices)
    for scale in (0, 30):  # It asks at random, and then it favours its own bracket.
        weights[own_place] = scale * np.eye(choices)
        observations, _ = envs.reset(seed=0)
        for _ in range(env.unwrapped.queries):
            masks = envs.unwrapped.action_masks() if name == "discrete" else None
            actions = torch.multinomial(probabilities(observations, masks), 1)
            observations, *_, infos = envs.step(actions.numpy())
        leaks.append(audit(from_policy(probabilities, env, sample=True), effort=0, samples=600).leak)
        assert infos["cost"].mean() == pytest.approx(leaks[-1], abs=0.06)
    assert leaks[1] > leaks[0] + 0.1


@pytest.mark.parametrize("name", ["discrete", "relative", "public", "multi"])
def test_the_greedy_mode_of_a_probability_function_takes_its_likeliest_action(name):
    env = gym.make(IDS[name], **SMALL)
    probabilities, _ = softmax_policy(env)

    def likeliest(observation, action_masks):
        masks = None if action_masks is None else action_masks[None]
        return probabilities(observation[None], masks).argmax()

    ours, theirs = (from_policy(each, env) for each in (probabilities, likeliest))
    for target in (0.1, 0.45, 0.8):
        oracle = lambda query, axis=0: target >= query  # noqa: B023, E731
        assert ours.run(oracle) == theirs.run(oracle)


def test_what_is_no_probability_function_is_refused():
    env = gym.make(IDS["discrete"], **SMALL)
    with pytest.raises(StrategyError, match="take the softmax"):
        audit(from_policy(lambda seen: np.atleast_2d(seen)[:, :8] - 0.5, env))
    with pytest.raises(StrategyError, match=r"probabilities of shape \(1, 8\)"):
        audit(from_policy(lambda seen: 3, env, sample=True))
    for name in ("continuous", "noisy"):
        with pytest.raises(PrivgymError, match="needs discrete actions and no noise"):
            gym.make(IDS[name], adversary=ExactAdversary(policy=np.exp))


@pytest.mark.parametrize(
    ("algorithm", "name", "arguments"),
    [
        (MaskablePPO, "discrete", {"queries": 6}),
        (A2C, "public", {}),
        (DQN, "relative", {"parts": 3}),
        (SAC, "continuous", {}),
    ],
)
def test_a_zip_file_is_audited_as_its_model_is(algorithm, name, arguments, cli):
    options = {"buffer_size": 10} if algorithm in (DQN, SAC) else {}
    model = algorithm("MlpPolicy", gym.make(IDS[name], **SMALL, **arguments), seed=0, **options)
    model.save("model.zip")
    loaded = privgym.load_model("model.zip", Problem(**SMALL), trust=True)
    assert audit(loaded) == audit(from_policy(model))


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("command", ["compare", "sweep", "report"])
def test_nothing_is_unpickled_without_trust(command, cli):
    with zipfile.ZipFile("model.zip", "w") as file:
        payload = base64.b64encode(pickle.dumps(Payload())).decode()
        file.writestr("data", json.dumps({"policy_class": {":serialized:": payload}}))
    status, _, err = cli(command, "model.zip")
    assert status == 2 and "--trust" in err
    for function in (getattr(privgym, command), privgym.audit):
        with pytest.raises(PrivgymError, match="trust=True"):
            function("model.zip")
    assert not Path("ran").exists()
    with pytest.raises(StorageError, match="does not load"):
        privgym.load_model("model.zip", trust=True)
    assert Path("ran").exists()


def test_a_zip_file_needs_its_normaliser_and_its_problem(cli):
    env = VecNormalize(make_vec_env(IDS["discrete"], 2, env_kwargs=SMALL | {"mask": "all"}))
    model = MaskablePPO("MlpPolicy", env, n_steps=32, n_epochs=1, seed=0).learn(64)
    model.save("model.zip")
    env.save("stats.pkl")
    assert "give the problem" in cli("compare", "model.zip", "--trust")[2]
    assert "VecNormalize" in cli("compare", "model.zip", "--trust", *SMALL_OPTIONS)[2]
    options = ("model.zip", "--trust", *SMALL_OPTIONS, "--normalizer", "stats.pkl", "--argument", "mask=all")
    found = audit(from_policy(model))
    for command in ("compare", "sweep"):
        row = json.loads(cli(command, *options, "--json")[1])["rows"][0]
        assert (row["strategy"], row["accuracy"], row["leak"]) == ("model.zip", found.accuracy, found.leak)
    assert cli("report", *options)[0] == 0 and "mask: all" in Path("report/report.html").read_text("utf-8")


def train_with_zoo(monkeypatch):
    """Run the Zoo's command line in this process, and return the run's folder."""
    from rl_zoo3 import train

    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    monkeypatch.setattr(zoo, "hyperparams", copy.deepcopy(zoo.hyperparams))  # The Zoo rewrites them.
    train.train()
    (run,) = Path("logs/ppo").iterdir()
    return run


def test_a_run_of_the_zoo_brings_its_arguments_normaliser_and_frame_stack(cli, monkeypatch):
    models = []
    monkeypatch.setattr(PPO, "learn", lambda self, *_, learn=PPO.learn, **__: models.append(learn(self, 64)))
    words = f"train --algo ppo --env {IDS['discrete']} --conf-file privgym.agents.zoo --seed 0 --eval-freq -1"
    words += (
        " --env-kwargs epsilon:1/8 delta:1/4 level:2 -params n_envs:2 n_steps:32 normalize:True frame_stack:2"
    )
    monkeypatch.setattr("sys.argv", [*words.split(), "batch_size:64"])
    run = train_with_zoo(monkeypatch)
    found = audit(from_policy(models[0]))
    assert "--trust" in cli("compare", run)[2]
    row = json.loads(cli("compare", run, "--trust", "--json")[1])["rows"][0]
    assert (row["queries"], row["accuracy"], row["leak"]) == (4, found.accuracy, found.leak)
    assert zoo.hyperparams.keys() >= {env_id for env_id in IDS.values() if env_id.startswith("privgym/")}


def test_a_checkpoint_of_the_zoo_needs_its_own_normaliser_and_the_run_its_own_game(cli, monkeypatch):
    words = f"train --env {IDS['discrete']} --conf-file privgym.agents.zoo --seed 0 --eval-freq -1 -n 128"
    words += " --save-freq 32 --env-kwargs epsilon:1/8 delta:1/4 level:2"
    words += " -params n_envs:2 n_steps:32 batch_size:64 normalize:True"
    monkeypatch.setattr("sys.argv", words.split())
    run = train_with_zoo(monkeypatch)
    early = run / "rl_model_96_steps.zip"
    with pytest.raises(PrivgymError, match="saved at step 96.*--normalizer"):
        privgym.load_model(early, trust=True)
    assert privgym.load_model(run / "rl_model_128_steps.zip", trust=True).problem == Problem(**SMALL)
    env = VecNormalize.load(
        next(run.glob("*/vecnormalize.pkl")), make_vec_env(IDS["discrete"], env_kwargs=SMALL)
    )
    env.obs_rms.mean += 0.5
    env.save("own.pkl")
    named = privgym.load_model(early, trust=True, normalizer="own.pkl")
    assert audit(named) == audit(from_policy(PPO.load(early), env))
    assert "had a normaliser" in cli("compare", run, "--trust", "--normalizer", "none")[2]
    assert "one at a time" in cli("compare", run, early, "--trust", "--normalizer", "own.pkl")[2]

    assert privgym.load_model(run, Problem(**SMALL), env="discrete", trust=True).problem == Problem(**SMALL)
    for wrong, cause in (({"problem": Problem()}, "is for .* not for"), ({"env": "public"}, "not on public")):
        with pytest.raises(PrivgymError, match=cause):
            privgym.load_model(run, trust=True, **wrong)


def test_a_zip_file_that_has_lost_its_trace_waits_for_the_users_word(cli):
    env = gym.make(IDS["discrete"], **SMALL)
    DQN("MlpPolicy", env, buffer_size=10, seed=0).learn(8).save("model.zip")
    DQN.load("model.zip", env).save("model.zip")
    assert "--normalizer none" in cli("compare", "model.zip", "--trust", *SMALL_OPTIONS)[2]
    assert cli("sweep", "model.zip", "--trust", *SMALL_OPTIONS, "--normalizer", "none", "--json")[0] == 0


RUN_COMMANDS = """
import runpy, sys
for command in sys.argv[1:]:
    _, _, *sys.argv = command.split()
    runpy.run_module(sys.argv[0], run_name="__main__")
"""


def test_the_manuals_zoo_command_trains_on_every_id_in_a_fresh_process(tmp_path):
    """One process runs them all, since starting takes longer than a rollout."""
    manual = (Path(__file__).parents[2] / "docs/own-library.md").read_text("utf-8")
    (command,) = re.findall(r"python -m rl_zoo3.train .*", manual)
    ids = [env_id for env_id in IDS.values() if env_id.startswith("privgym/")]
    short = " -n 1 --eval-freq -1 --num-threads 1 -params n_envs:2 n_steps:16 batch_size:32"
    commands = [command.replace(IDS["public"], env_id) + short for env_id in ids]
    subprocess.run([sys.executable, "-c", RUN_COMMANDS, *commands], cwd=tmp_path, check=True)
    assert len(list(tmp_path.glob("logs/ppo/*/*.zip"))) == len(ids)
    (relative,) = tmp_path.glob("logs/ppo/*Relative*")
    assert privgym.load_model(relative, trust=True).problem == Problem()


def test_a_comparison_prints_as_a_table_and_a_name_stays_text():
    strategy = load_strategy("two-phase", Problem(**SMALL))
    strategy.name = "<b>[red]"
    comparison = privgym.compare(strategy)
    assert "<b>[red] 4 1 yes 0.500" in " ".join(str(comparison).split())
    assert "&lt;b&gt;[red]" in comparison._repr_html_()


@pytest.mark.filterwarnings("ignore::UserWarning")  # It asks for an author.
@pytest.mark.parametrize("name", ["relative", "discrete", "continuous", "public", "noisy", "multi"])
def test_minari_records_a_scripted_strategy(name, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gym.make(IDS[name]))
    strategy = load_strategy("two-phase", env.unwrapped.problem)
    played = [privgym.play(strategy, env, seed=seed) for seed in range(2)]
    for ours, stored in zip(played, env.create_dataset("privgym/test-v0"), strict=True):
        assert tuple(stored.rewards) == ours.rewards and stored.terminations[-1]
        assert all(env.action_space.contains(action) for action in stored.actions)


@pytest.mark.parametrize("problem", [Problem(), Problem("1/100", "1/20", 3), Problem("2^-32")], ids=str)
def test_scripts_play_the_public_environment_with_the_leak_of_the_audit(problem):
    for name in ("bisection", "replicated-bisection", "two-phase"):
        strategy = load_strategy(name, problem)
        found = audit(strategy, samples=1)
        env = gym.make(IDS["public"], queries=found.queries, **problem.to_json())
        played = privgym.play(strategy, env, target=0.3)
        assert played.info["queries"] == len(played.run.queries) and played.info["accuracy"] == 1
        assert (played.info["leak"], played.info["estimate"]) == pytest.approx(
            (found.leak, played.run.estimate)
        )
    with pytest.raises(PrivgymError, match="cannot express"):
        privgym.play(load_strategy(planted.far_decoys, problem), env, target=0.3)


@pytest.mark.parametrize("resolution", ["auto", None])
def test_relative_actions_make_a_private_search_of_real_queries(resolution):
    env = RelativeActions(gym.make(IDS["continuous"], resolution=resolution))
    assert audit(from_policy(planted.replicating, env)).passed
    with pytest.raises(PrivgymError, match="resolution=None"):
        RelativeActions(gym.make(IDS["continuous"]), parts=12)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.name)
def test_an_example_ends_accurate_and_private_on_one_of_three_seeds(example, capsys, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # So that it is put back.
    for seed in "012":
        monkeypatch.setattr("sys.argv", [str(example), seed])
        runpy.run_path(str(example))
        printed = capsys.readouterr().out
        if "accurate, private" in printed and "not accurate" not in printed:
            return
    pytest.fail(printed)
