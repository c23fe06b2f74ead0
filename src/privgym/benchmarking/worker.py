"""The process of a job. It reads a line of JSON on standard input, and writes the result as another.

With `--fork` it takes one job after another. It imports the libraries once, which takes seconds, and then
forks a process for each job, so that each still starts from the same state.
"""

import gc
import importlib
import os
import platform
import sys
import tempfile
import threading
import time
import traceback
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from privgym.benchmarking.records import Job, Json, Result
from privgym.core.importing import import_function, run_source

_LONGEST_ERROR = 2000
_LIBRARIES = ("privgym", "gymnasium", "numpy", "numba", "torch", "stable-baselines3", "sb3-contrib")
_SLOW_IMPORTS = ("privgym.benchmarking.judges", "privgym.benchmarking.training_jobs", "numba")


def _work(job: Job, scratch: Path) -> Json:
    """Do the job, and return the fields of its result."""
    from privgym.agents.benchmark.task import Skipped, Task, run_algorithm
    from privgym.benchmarking.judges import judge_of
    from privgym.benchmarking.training_jobs import train_packed

    entry = job.entry
    algorithm = job.algorithm
    source = job.env_source
    run_source(source if isinstance(source, str) else str(source.local_path(scratch)))
    if job.run_files:
        return {"findings": train_packed(job.run_files, entry.steps, scratch / "run")}
    judge = judge_of(entry.env, entry.arguments)
    if algorithm is None or job.key.seed is None:
        return judge.baselines()
    location = algorithm.function
    if job.code:
        location = f"{job.code.local_path(scratch)}:{location.rpartition(':')[2]}"
    settings = (algorithm.settings or {}).get(entry.env, {})
    task = Task(
        entry.env, entry.arguments, entry.steps, entry.checkpoints, job.key.seed, settings, job.scripted
    )
    try:
        policy, env = run_algorithm(task, import_function(location), judge.checkpoint)
    except Skipped:
        return {"status": "skipped"}
    return judge.conclude(policy, env, task.steps_taken) | {"steps": task.steps_taken, "curve": judge.curve}


def _where(job: Job, error: BaseException) -> str:
    """Where an error came from, to add to its message: the last line of the user's file, or the judge.

    A checkpoint is judged inside the user's call of `step`, and that line is then not to blame.
    """
    where = ""
    for frame in traceback.extract_tb(error.__traceback__):
        file = Path(frame.filename)
        if file == Path(__file__).with_name("judges.py"):
            where = " (while it was judged)"
        elif job.code and file.name == Path(job.code.path).name:
            where = f" ({file.name}, line {frame.lineno})"
    return where


def run(job: Job) -> Result:
    """Run a job in this process. If the algorithm raises or exits, the result is a failed job."""
    started = time.monotonic()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            fields: Json = {"status": "done"} | _work(job, Path(scratch))
    except (Exception, SystemExit) as error:
        fields = {
            "status": "failed",
            "error": f"{type(error).__name__}: {error}"[:_LONGEST_ERROR] + _where(job, error),
        }
    return Result(
        key=job.key,
        seconds=time.monotonic() - started,
        processor_seconds=time.process_time(),
        versions={"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
        **fields,
    )


def _end_with_parent(pipe: int) -> None:
    """Exit once the pipe closes. The parent holds it open, and sends nothing while a job runs."""
    os.read(pipe, 1)
    os._exit(1)


def _answer(line: bytes, results: int) -> NoReturn:
    """Run the job in this line, with the algorithm kept away from the pipes. Write its result, and exit."""
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with open(results, "wb") as output:
        output.write(run(Job.model_validate_json(line)).model_dump_json().encode() + b"\n")
    os._exit(0)  # The algorithm may have left threads behind.


def _import_libraries() -> None:
    from privgym.agents.training.algorithms import finish_importing_torch

    for module in _SLOW_IMPORTS:
        importlib.import_module(module)
    finish_importing_torch()
    gc.freeze()  # Collecting among all that would be slow, and would copy its pages in each fork.


def _answer_in_forks(results: int) -> NoReturn:
    """Pass on each job's result once its process is gone. If it has none, exit with that process's status."""
    _import_libraries()
    with open(results, "wb", closefd=False) as output:
        while line := sys.stdin.buffer.readline():
            reading, writing = os.pipe()
            if not (child := os.fork()):
                os.close(results)
                _answer(line, writing)
            os.close(writing)
            with open(reading, "rb") as pipe:
                answer = pipe.readline()
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if not answer.endswith(b"\n"):
                os._exit(status if status >= 0 else 128 - status)  # A signal's, as a shell gives it.
            output.write(answer)
            output.flush()
    os._exit(0)


def main() -> None:
    """Answer one job or, with `--fork`, each that comes."""
    gc.set_threshold(100_000)  # As for the command, since importing torch makes many lasting objects.
    results = os.dup(1)
    os.dup2(2, 1)  # What the algorithm prints must not mix with the result.
    if "--fork" in sys.argv:
        sys.argv.remove("--fork")
        _answer_in_forks(results)
    _answer(sys.stdin.buffer.readline(), results)


if __name__ == "__main__":
    main()
