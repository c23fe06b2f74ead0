import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import privgym
from privgym import PrivgymError, Problem, StorageError
from privgym.agents import Settings, runs, storage, train

SMALL = Problem("1/16", "1/8", 2)
QUICK = {"layers": [32], "copies": 32}
STORED = Path(__file__).parent / "data" / "run-v1"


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
        ("continuous", "learned-sequence"),
    ],
)
def test_an_interrupted_run_ends_as_if_it_had_never_stopped(env, adversary, tmp_path, monkeypatch):
    monkeypatch.setattr("privgym.agents.training._CHECKPOINT_SECONDS", 0)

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
    ours, theirs = (storage.load(tmp_path / name / runs.CHECKPOINT)[0] for name in ("whole", "broken"))
    assert all(ours[name].equal(theirs[name]) for name in ours)


def test_a_stalled_run_starts_again_from_new_weights_and_still_resumes_exactly(tmp_path):
    settings = Settings.create(
        SMALL, queries=4, hyperparameters=QUICK | {"cycle_steps": 2560, "learning_rate": 0.01}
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
        runs.RunFolder(stored).save(runs.POLICY, {}, {})
    assert privgym.audit(stored) == before


def test_another_run_is_never_overwritten(stored, tmp_path):
    before = contents(stored)
    with pytest.raises(StorageError, match="holds another run.*seed is 0 there and 7 here"):
        train(replace(runs.RunFolder(stored).settings, seed=7), stored)
    with pytest.raises(StorageError, match="not empty"):
        train(quick(), tmp_path)
    with pytest.raises(StorageError, match="not empty"):
        train(quick(), stored / runs.MANIFEST)
    assert contents(stored) == before and [each.name for each in tmp_path.iterdir()] == ["run"]


def test_two_trainings_cannot_share_a_folder(tmp_path):
    with runs.claim(tmp_path, quick()), pytest.raises(StorageError, match="another process"):
        train(quick(), tmp_path)


def test_a_stored_version_1_folder_opens_whole(stored):
    found = privgym.audit(stored)
    assert (found.problem, found.queries, found.accuracy, found.leak) == (SMALL, 5, 1, 0.5)
    history = train(runs.RunFolder(stored).settings, stored)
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
    files = set((tmp_path / "run").glob("[!.]*")) - {tmp_path / "run" / runs.LOGS}
    assert {file.suffix for file in files} == {".json", ".safetensors"}


def flip_a_bit(content):
    return content[:-5] + bytes([content[-5] ^ 1]) + content[-4:]


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        (runs.MANIFEST, None, "no run.json"),
        (runs.MANIFEST, lambda content: content[:40], "run.json is damaged"),
        (runs.MANIFEST, lambda content: b"[]", "run.json is damaged"),
        (runs.MANIFEST, lambda content: b"\xff\xfe\xfd", "run.json is damaged"),
        (runs.MANIFEST, lambda content: content.replace(b'"1/8"', b'"1/4"'), "was edited"),
        (runs.MANIFEST, lambda content: content.replace(b'"version": 1', b'"version": 2'), "version 2"),
        (runs.POLICY, None, "policy.safetensors is damaged or missing"),
        (runs.POLICY, lambda content: b"", "policy.safetensors is damaged"),
        (runs.POLICY, lambda content: content[:-9], "policy.safetensors is damaged"),
        (runs.POLICY, flip_a_bit, "does not match its checksum"),
    ],
)
def test_a_damaged_folder_gets_a_clear_error_and_is_left_alone(stored, name, damage, cause):
    settings, content = runs.RunFolder(stored).settings, (stored / name).read_bytes()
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
    settings, policy = runs.RunFolder(stored).settings, (stored / runs.POLICY).read_bytes()
    (stored / runs.CHECKPOINT).write_bytes(b"junk")
    with pytest.raises(StorageError, match="checkpoint.safetensors is damaged"):
        train(settings, stored)
    (stored / runs.CHECKPOINT).unlink()
    train(settings, stored, steps=1)
    assert (stored / runs.POLICY).read_bytes() == policy


def test_a_policy_from_another_run_is_refused(stored, tmp_path):
    train(quick(seed=5), tmp_path / "other", steps=1)
    shutil.copy(tmp_path / "other" / runs.POLICY, stored)
    with pytest.raises(StorageError, match="belongs to another run"):
        privgym.load_strategy(stored)


def test_a_manifest_saved_again_by_an_editor_still_opens(stored):
    manifest = json.loads((stored / runs.MANIFEST).read_text())
    (stored / runs.MANIFEST).write_text(
        json.dumps(manifest, indent=4, sort_keys=True), "utf-8-sig", newline="\r\n"
    )
    assert privgym.audit(stored).passed


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"env": "public!"}, "unknown environment"),
        ({"adversary": "nobody"}, "unknown adversary.*exact"),
        ({"env": "continuous", "mask": "all"}, "only to the discrete"),
        ({"resolution": 0}, "only to the continuous"),
        ({"queries": 500}, "at most 128"),
        ({"seed": -1}, "seed must be"),
        ({"hyperparameters": {"speed": 1}}, "unknown hyperparameters"),
    ],
)
def test_bad_settings_are_named(choices, cause):
    with pytest.raises(PrivgymError, match=cause):
        Settings.create(SMALL, **choices)
