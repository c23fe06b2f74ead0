"""Jobs in real processes, on this machine and on a Dask cluster on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from test_benchmark import SUITE

import privgym

COMMAND = "-m", "privgym", "benchmark", "--suite", "tiny.toml", "--out", "out", "--json", "--only"
LOCAL = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts Python in a folder of the test's, and kills it afterwards."""
    shutil.copy(Path(__file__).with_name("algorithms.py"), tmp_path / "mine.py")
    (tmp_path / "tiny.toml").write_text(SUITE)
    monkeypatch.setenv("STALL_FILE", str(tmp_path / "stalled"))
    with ExitStack() as stack:

        def run(*arguments, folder="."):
            (tmp_path / folder).mkdir(exist_ok=True)
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=tmp_path / folder,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield run


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stalled(folder):
    """The ids of the stalled job's process and of its parent, once the other jobs are stored."""
    wait_until(lambda: (folder / "stalled").exists() and len(stored(folder)) == 2)
    return map(int, (folder / "stalled").read_text().split())


def stored(folder):
    return {file.name: file.read_bytes() for file in (folder / "out/jobs").rglob("*.json")}


def has_ended(process):
    try:
        return psutil.Process(process).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def scores(process):
    return [(row["status"], row["score"]) for row in json.loads(process.communicate(timeout=180)[0])["runs"]]


def test_an_interrupted_run_keeps_what_finished_and_leaves_no_process(start, tmp_path, cli):
    process = start(*COMMAND, "--algorithm", "mine:stall")
    job, _ = stalled(tmp_path)
    assert "another process is training" in cli(*COMMAND[2:], "--algorithm", "mine.py:bisect")[2]
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 130
    wait_until(lambda: has_ended(job))
    before = stored(tmp_path)
    assert sorted(before) == ["baselines.json", "stall-0.json"]
    assert scores(start(*COMMAND, "--algorithm", "mine:stall")) == [("done", 0.5)] * 2
    assert stored(tmp_path).items() > before.items()


def test_a_killed_process_is_tried_again_and_one_that_always_dies_fails(start, tmp_path):
    (tmp_path / "tiny.toml").write_text(SUITE.replace("[0, 1]", "[1]"))
    process = start(*COMMAND, "--algorithm", "mine.py:stall", "--algorithm", "mine.py:crash")
    wait_until((tmp_path / "stalled").exists)
    os.kill(int((tmp_path / "stalled").read_text().split()[0]), signal.SIGKILL)
    assert scores(process) == [("done", 0.5), ("failed", 0)]
    assert b"its process died" in stored(tmp_path)["crash-1.json"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, each job imports the libraries anew")
def test_jobs_share_their_imports_and_nothing_else(start, tmp_path):
    privgym.benchmark(
        tmp_path / "tiny.toml",
        tmp_path / "out",
        algorithms=[f"{tmp_path}/mine.py:spoils"],
        only=True,
        workers=1,
    )
    errors = (json.loads(stored(tmp_path)[f"spoils-{seed}.json"])["content"]["error"] for seed in (0, 1))
    jobs, parents, left = zip(*(error.split()[1:4] for error in errors), strict=True)
    assert len(set(jobs)) == 2 and left == ("None", "None")
    assert len(set(parents)) == 1 and has_ended(int(parents[0]))


def test_a_cluster_needs_no_shared_disk_and_survives_a_killed_worker(start, tmp_path):
    found = tmp_path / "at"
    start("-m", "dask", "scheduler", *LOCAL, "--port", "0", "--scheduler-file", found, folder="scheduler")
    wait_until(lambda: found.exists() and found.read_text().endswith("}"))
    address = json.loads(found.read_text())["address"]
    process = start(*COMMAND, "--algorithm", "mine.py:stall", "--cluster", address)
    wait_until((tmp_path / "out/benchmark.json").exists)
    (tmp_path / "mine.py").unlink()  # The workers can get it only with the jobs.
    workers = [
        start("-m", "dask", "worker", address, *LOCAL, "--nthreads", "1", "--no-nanny", folder=name).pid
        for name in ("first", "second")
    ]
    wait_until((tmp_path / "stalled").exists)
    job, parent = map(int, (tmp_path / "stalled").read_text().split())
    assert parent in workers
    os.kill(parent, signal.SIGKILL)
    assert scores(process) == [("done", 0.5)] * 2 and process.returncode == 0
    wait_until(lambda: has_ended(job))
    assert not [file for name in ("first", "second") for file in (tmp_path / name).rglob("*.json")]


def test_a_sweep_trains_on_a_cluster_and_gets_its_runs_back(start, tmp_path):
    found = tmp_path / "at"
    start("-m", "dask", "scheduler", *LOCAL, "--port", "0", "--scheduler-file", found, folder="scheduler")
    wait_until(lambda: found.exists() and found.read_text().endswith("}"))
    address = json.loads(found.read_text())["address"]
    start("-m", "dask", "worker", address, *LOCAL, "--nthreads", "1", "--no-nanny", folder="worker")
    problem = privgym.Problem("1/8", "1/4", 2)
    swept = privgym.train_sweep(
        problem=problem, values=["1/8"], seeds=[0], out=tmp_path / "runs", cluster=address
    )
    agent = swept.points[0]
    assert agent.passed and privgym.audit(agent.run).queries == agent.queries == 4
    assert not list((tmp_path / "worker").rglob("run.json"))


def test_a_scheduler_without_privgym_is_a_clear_error(start, tmp_path):
    lacking = "import sys; sys.modules['privgym'] = None; from dask.cli import run_cli; run_cli()"
    found = tmp_path / "at"
    start("-c", lacking, "scheduler", *LOCAL, "--port", "0", "--scheduler-file", found)
    wait_until(lambda: found.exists() and found.read_text().endswith("}"))
    address = json.loads(found.read_text())["address"]
    with pytest.raises(privgym.PrivgymError, match="scheduler at .* cannot import privgym"):
        privgym.benchmark(tmp_path / "tiny.toml", tmp_path / "out", cluster=address)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_an_unreachable_cluster_is_a_clear_error(start, tmp_path, monkeypatch, form):
    monkeypatch.setattr("privgym.benchmarking.pools._CONNECT_SECONDS", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(privgym.PrivgymError, match="cannot reach a Dask scheduler at"):
            privgym.benchmark(
                tmp_path / "tiny.toml", tmp_path / "out", cluster=form.format(deaf.getsockname()[1])
            )
    assert not (tmp_path / "out").exists()
