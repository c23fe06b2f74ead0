import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import privgym
from privgym import PrivgymError, Problem, StorageError
from privgym.agents import Settings, load_budget_policy, tensor_files, train
from privgym.agents.training import run_folder

SMALL = Problem("1/16", "1/8", 2)
QUICK = {"layers": [32], "copies": 32}
STORED = Path(__file__).parents[1] / "data" / "run-v1"


def quick(env="discrete", **choices):
    return Settings.create(SMALL, env, hyperparameters=QUICK, **choices)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "run")


def test_the_folder_keeps_the_best_policy_and_not_the_last(tmp_path):
    scores = []

    def stop_after_a_setback(history):
        scores.append(history[-1].score)
        if scores[0] < max(scores) > scores[-1]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(quick(queries=4), tmp_path, 20_000, stop_after_a_setback)
    assert privgym.audit(tmp_path).score == max(scores)


@pytest.mark.parametrize(
    ("env", "adversary"),
    [
        ("discrete", "exact"),
        ("continuous", "exact"),
        ("discrete", "learned"),
        ("discrete", "learned-counts"),
        ("continuous", "learned-sequence"),
    ],
)
def test_an_interrupted_run_ends_as_if_it_had_never_stopped(env, adversary, tmp_path, monkeypatch):
    monkeypatch.setattr("privgym.agents.training.loop._CHECKPOINT_SECONDS", 0)

    settings = quick(env, adversary=adversary)

    def interrupt(history):
        if len(history) == 6:
            raise KeyboardInterrupt

    whole = train(settings, tmp_path / "whole", steps=1400)
    with pytest.raises(KeyboardInterrupt):
        train(settings, tmp_path / "broken", steps=1400, report=interrupt)
    lengths = []
    resumed = train(settings, tmp_path / "broken", 1400, lambda history: lengths.append(len(history)))
    assert lengths[0] == 6 < lengths[-1]
    assert [replace(each, seconds=0) for each in resumed] == [replace(each, seconds=0) for each in whole]
    ours, theirs = (
        tensor_files.load(tmp_path / name / run_folder.CHECKPOINT)[0] for name in ("whole", "broken")
    )
    assert all(ours[name].equal(theirs[name]) for name in ours)


def test_a_stalled_run_starts_again_from_new_weights_and_still_resumes_exactly(tmp_path):
    settings = Settings.create(
        SMALL, "discrete", queries=4, hyperparameters=QUICK | {"cycle_steps": 2560, "learning_rate": 0.01}
    )
    whole = train(settings, tmp_path / "whole", 5400)
    assert np.mean([each.accuracy for each in whole[37:40]]) > whole[40].accuracy + 0.1
    train(settings, tmp_path / "broken", 5120)
    assert [each.score for each in train(settings, tmp_path / "broken", 5400)] == [
        each.score for each in whole
    ]


def test_a_write_that_dies_leaves_the_old_file(stored, monkeypatch):
    def die(descriptor):
        raise OSError("disk full")

    before = privgym.audit(stored)
    monkeypatch.setattr("os.fsync", die)
    with pytest.raises(OSError, match="disk full"):
        run_folder.RunFolder(stored).save(run_folder.POLICY, {}, {})
    assert privgym.audit(stored) == before


def test_another_run_is_never_overwritten(stored, tmp_path):
    before = contents(stored)
    with pytest.raises(StorageError, match="holds another run.*seed is 0 there and 7 here"):
        train(replace(run_folder.RunFolder(stored).settings, seed=7), stored)
    with pytest.raises(StorageError, match="not empty"):
        train(quick(), tmp_path)
    with pytest.raises(StorageError, match="not empty"):
        train(quick(), stored / run_folder.MANIFEST)
    assert contents(stored) == before and [each.name for each in tmp_path.iterdir()] == ["run"]


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with run_folder.claim(tmp_path, quick()), pytest.raises(StorageError, match="another process"):
        train(quick(), tmp_path)


def test_a_stored_version_1_folder_opens_whole(stored):
    found = privgym.audit(stored)
    assert (found.problem, found.queries, found.accuracy, found.leak) == (SMALL, 5, 1, 0.5)
    history = train(run_folder.RunFolder(stored).settings, stored)
    assert history[-1].passed and contents(stored).items() >= contents(STORED).items()


def test_a_loaded_agent_is_greedy_unless_asked_to_sample():
    def transcripts(strategy):
        return {strategy.run(lambda query: query <= 0.3, seed=seed).queries for seed in range(20)}

    assert len(transcripts(privgym.load_strategy(STORED))) == 1
    assert len(transcripts(privgym.load_strategy(STORED, sample=True))) > 1


def test_loading_runs_none_of_the_folders_code(tmp_path):
    code, mark = tmp_path / "code.py", tmp_path / "ran"
    code.write_text(f"open({str(mark)!r}, 'w').close()\ndef guess(queries): return queries[-1]")
    train(quick(adversary=f"{code}:guess"), tmp_path / "run", steps=1)
    mark.unlink()
    assert privgym.audit(tmp_path / "run").exact and not mark.exists()
    files = set((tmp_path / "run").glob("[!.]*")) - {tmp_path / "run" / run_folder.LOGS}
    assert {file.suffix for file in files} == {".json", ".safetensors"}


def flip_a_bit(content):
    return content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (run_folder.MANIFEST, None, "no run.json"),
        (run_folder.MANIFEST, lambda content: content[:40], "run.json is damaged"),
        (run_folder.MANIFEST, lambda content: b"[]", "run.json is damaged"),
        (run_folder.MANIFEST, lambda content: b"\xff\xfe\xfd", "run.json is damaged"),
        (run_folder.MANIFEST, lambda content: content.replace(b'"1/8"', b'"1/4"'), "was edited"),
        (run_folder.MANIFEST, lambda content: content.replace(b'"version": 1', b'"version": 2'), "version 2"),
        (run_folder.POLICY, None, "policy.safetensors is damaged or missing"),
        (run_folder.POLICY, lambda content: b"", "policy.safetensors is damaged"),
        (run_folder.POLICY, lambda content: content[:-9], "policy.safetensors is damaged"),
        (run_folder.POLICY, flip_a_bit, "does not match its checksum"),
    ],
)
def test_a_damaged_folder_gets_a_clear_error_and_is_left_alone(stored, name, damage, cause):
    settings, content = run_folder.RunFolder(stored).settings, (stored / name).read_bytes()
    (stored / name).unlink()
    if damage:
        (stored / name).write_bytes(damage(content))
    before = contents(stored)
    with pytest.raises(StorageError, match=cause):
        privgym.load_strategy(stored)
    with pytest.raises(StorageError):
        train(settings, stored)
    assert contents(stored).items() >= before.items()


def test_a_damaged_or_lost_checkpoint_never_costs_the_policy(stored):
    settings, policy = run_folder.RunFolder(stored).settings, (stored / run_folder.POLICY).read_bytes()
    (stored / run_folder.CHECKPOINT).write_bytes(b"junk")
    with pytest.raises(StorageError, match="checkpoint.safetensors is damaged"):
        train(settings, stored)
    (stored / run_folder.CHECKPOINT).unlink()
    train(settings, stored, steps=1)
    assert (stored / run_folder.POLICY).read_bytes() == policy


def test_a_policy_from_another_run_is_refused(stored, tmp_path):
    train(quick(seed=5), tmp_path / "other", steps=1)
    shutil.copy(tmp_path / "other" / run_folder.POLICY, stored)
    with pytest.raises(StorageError, match="belongs to another run"):
        privgym.load_strategy(stored)


def test_a_manifest_saved_again_by_an_editor_still_opens(stored):
    manifest = json.loads((stored / run_folder.MANIFEST).read_text())
    (stored / run_folder.MANIFEST).write_text(
        json.dumps(manifest, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n"
    )
    assert privgym.audit(stored).passed


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"env": "public!"}, "unknown environment"),
        ({"adversary": "nobody"}, "unknown adversary.*exact"),
        ({"env": "continuous", "mask": "all"}, "only to the pieces, discrete"),
        ({"resolution": 0}, "only to the continuous"),
        ({"queries": 500}, "at most 128"),
        ({"seed": -1}, "seed must be"),
        ({"hyperparameters": {"speed": 1}}, "unknown hyperparameters"),
    ],
)
def test_bad_settings_are_named(choices, cause):
    with pytest.raises(PrivgymError, match=cause):
        Settings.create(SMALL, **{"env": "discrete"} | choices)


def test_the_lean_policy_has_the_stock_policys_probabilities():
    import gymnasium as gym
    import torch
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

    from privgym.agents.training.lean_policy import LeanPolicy

    spaces = gym.spaces.Box(0, 1, (3,)), gym.spaces.Discrete(4), lambda _: 0.0
    torch.manual_seed(0)
    stock, lean = MaskableActorCriticPolicy(*spaces), LeanPolicy(*spaces)
    stock.action_net.weight.data *= 100
    lean.load_state_dict(stock.state_dict())
    seen, masks = torch.ones(20_000, 3), np.tile([False, True, True, True], (20_000, 1))
    actions = lean(seen, action_masks=masks)[0]
    ours, theirs = (each.evaluate_actions(seen, actions, torch.as_tensor(masks)) for each in (lean, stock))
    assert all(torch.allclose(*pair, atol=1e-6) for pair in zip(ours, theirs, strict=True))
    expected = stock.get_distribution(seen[:1], masks[:1]).distribution.probs[0].detach().numpy()
    assert np.bincount(actions) / 20_000 == pytest.approx(expected, abs=0.015) and actions.min() == 1


def test_an_update_on_distinct_observations_has_the_stock_policys_gradients():
    import gymnasium as gym
    import torch
    from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

    from privgym.agents.training.lean_policy import DistinctRowsPolicy

    spaces = gym.spaces.Box(0, 1, (6,)), gym.spaces.Discrete(4), lambda _: 0.0
    torch.manual_seed(0)
    stock, ours = MaskableActorCriticPolicy(*spaces), DistinctRowsPolicy(*spaces)
    ours.load_state_dict(stock.state_dict())
    seen, actions, weights = torch.randint(2, (500, 6)).float(), torch.randint(4, (500,)), torch.rand(3, 500)
    masks = (torch.rand(500, 4) < 0.5).scatter(1, actions[:, None], True)
    for policy in (stock, ours):
        outputs = torch.stack([each.flatten() for each in policy.evaluate_actions(seen, actions, masks)])
        (outputs * weights).mean().backward()
    for left, right in zip(stock.parameters(), ours.parameters(), strict=True):
        assert left.grad.any() and torch.allclose(left.grad, right.grad, atol=1e-6)


@pytest.mark.parametrize(
    ("env", "algorithm"),
    [
        *(("discrete", name) for name in ("PPO", "A2C", "DQN")),
        *(("continuous", name) for name in ("A2C", "SAC")),
        *((env, name) for env in ("public", "noisy", "budget") for name in ("PPO", "DQN")),
    ],
)
def test_each_algorithm_trains_resumes_and_loads(env, algorithm, tmp_path):
    problem = {"noisy": Problem("1/4", "1/2", 2, noise=0.02), "budget": None}.get(env, SMALL)
    arguments = {"questions": 3} if env == "budget" else {"queries": 4}  # Too few to pass.
    small = {"copies": 8, "layers": [8]} | ({"learning_starts": 50} if algorithm in ("DQN", "SAC") else {})
    settings = Settings.create(problem, env, algorithm=algorithm, hyperparameters=small, **arguments)
    first = train(settings, tmp_path, 1)
    before = tensor_files.load(tmp_path / run_folder.CHECKPOINT)[0]
    history = train(settings, tmp_path, 3 * first[-1].steps)
    after = tensor_files.load(tmp_path / run_folder.CHECKPOINT)[0]
    assert [each.steps for each in history] == [first[-1].steps * turn for turn in (1, 2, 3)]
    assert any(not before[name].equal(after[name]) for name in before if "/weights/" in name)
    if env in ("discrete", "continuous"):
        assert privgym.audit(tmp_path).score == max(each.score for each in history)
    else:
        loaded = load_budget_policy(tmp_path) if env == "budget" else privgym.load_strategy(tmp_path)
        assert ("DQN" in type(loaded).__name__) == (algorithm == "DQN" and env == "budget")


def test_an_algorithm_that_does_not_fit_is_refused_with_those_that_do(cli):
    for env, algorithm, fitting in (
        ("discrete", "SAC", "MaskablePPO, A2C, DQN"),
        ("continuous", "DQN", "A2C, SAC"),
    ):
        status, _, err = cli("train", "--env", env, "--algorithm", algorithm)
        assert status == 2 and f"choose from PPO, {fitting}" in err
    command = ("train", "--epsilon", "1/4", "--delta", "1/2", "--level", 2, "--steps", 1, "--out", "run")
    assert cli(*command, "--algorithm", "A2C")[0] == 0
    assert "algorithm is A2C there and None here" in cli(*command)[2]
