"""Running jobs, each in a process of its own, on this machine or on a Dask worker.

That way no job sees another's generators or threads, and a crash takes down one job only. The process runs
`worker.py`. It gets its job as a line of JSON on standard input, and answers with a line on standard output.
Its standard input is kept open, and it exits when that closes, so it cannot outlive the process that started
it. On a cluster, each Dask task starts such a process in turn. On this machine, where that is safe, a worker
imports the libraries and then forks a process for each of its jobs.
"""

import logging
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any

from privgym.benchmarking.records import Job, Result
from privgym.core.errors import PrivgymError, reporting
from privgym.core.numbers import read_whole

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_CAN_FORK = sys.platform == "linux"  # Windows has no fork, and macOS's own libraries break in one.
_TRIES = 2
_CONNECT_SECONDS = 10
_LOG_TAIL = 300  # The bytes of a dead process's output that its error shows.


class _Worker:
    """A process that runs `worker.py`. If it `forks`, it takes any number of jobs, and otherwise one."""

    def __init__(self, forks: bool) -> None:
        variables = _ONE_THREAD | {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        self._forks = forks
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "privgym.benchmarking.worker", *["--fork"] * forks],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | variables,
            start_new_session=True,  # Ctrl-C is for the caller, and must not look like a failure.
        )

    def answer(self, job: Job) -> bytes:
        """Its line of output for a job, which is cut short if the job's process died."""
        process = self._process
        assert process.stdin and process.stdout
        self._log.truncate(self._log.seek(0))
        with suppress(BrokenPipeError):
            os.write(process.stdin.fileno(), job.model_dump_json().encode() + b"\n")
        return process.stdout.readline()

    def kill(self) -> None:
        """Kill it, with any job that it forked."""
        if self._forks and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def close(self) -> str:
        """Wait for it to end, and return its exit status with the end of its log."""
        with self._log as log, self._process as process:
            status = process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL))
            return f"exit status {status}. {log.read().decode(errors='replace').strip()}".strip()


class Processes:
    """Runs jobs in child processes. Several threads may call `run`, and `stop` kills all their children.

    Args:
        forks: whether a worker is kept for the next job. Then `stop` must be called in the end.
    """

    def __init__(self, forks: bool) -> None:
        self._forks = forks
        self._lock = threading.Lock()
        self._busy: set[_Worker] = set()
        self._idle: list[_Worker] = []
        self._stopped = False

    def run(self, job: Job) -> Result:
        """Run a job, and return its result. If its process dies, it is tried once more, and then fails."""
        for _ in range(_TRIES):
            answer, ending = self._try(job)
            if answer.endswith(b"\n"):
                return Result.model_validate_json(answer)
        return Result(key=job.key, status="failed", error=f"its process died {_TRIES} times: {ending}")

    def _try(self, job: Job) -> tuple[bytes, str]:
        """Run the job once. Return its line of output and, if its worker ended, how it did."""
        with self._lock:
            if self._stopped:
                return b"", "stopped"
            worker = self._idle.pop() if self._idle else _Worker(self._forks)
            self._busy.add(worker)
        answer = worker.answer(job)
        with self._lock:
            self._busy.remove(worker)
            if self._forks and answer.endswith(b"\n") and not self._stopped:
                self._idle.append(worker)
                return answer, ""
        return answer, worker.close()

    def stop(self) -> None:
        """Kill the workers, and start no more."""
        with self._lock:
            self._stopped = True
            for worker in [*self._busy, *self._idle]:
                worker.kill()
            while self._idle:
                self._idle.pop().close()


@contextmanager
def open_pool(
    cluster: str | None, workers: int | None
) -> Iterator[Callable[[Sequence[Job]], Generator[Result]]]:
    """Yield what runs jobs: on the Dask cluster at an address, or else here, by default one on each core.

    Raises:
        PrivgymError: if both are given, or as `connect` does.
    """
    if cluster is None:
        workers = read_whole("workers", _cores() if workers is None else workers, least=1)
        yield lambda jobs: on_this_machine(jobs, workers)
    elif workers is not None:
        raise PrivgymError("workers applies only to this machine: a cluster has its own")
    else:
        with connect(cluster) as client:
            yield lambda jobs: on_cluster(jobs, client)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_this_machine(jobs: Sequence[Job], workers: int) -> Generator[Result]:
    """Run `workers` jobs at a time, and yield the results as they come. Closing it kills the rest."""
    processes = Processes(_CAN_FORK)
    threads = ThreadPoolExecutor(workers)
    try:
        for future in as_completed([threads.submit(processes.run, job) for job in jobs]):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.stop()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at an address. Dask's logging is off meanwhile.

    Raises:
        PrivgymError: if Dask is not installed, or the scheduler cannot be reached or cannot import privgym.
    """
    try:
        import distributed
    except ImportError:
        raise PrivgymError("a cluster needs Dask: install privgym with its extra `cluster`") from None
    dask: Any = distributed
    with dask.utils.silence_logging_cmgr(logging.CRITICAL + 1):
        with reporting(PrivgymError, f"cannot reach a Dask scheduler at {address}", OSError, ValueError):
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        with client:
            try:  # The scheduler unpickles each job's function, which it then must be able to import.
                client.run_on_scheduler(pkgutil.resolve_name, f"{__name__}:_TRIES")
            except ImportError as error:
                raise PrivgymError(
                    f"the Dask scheduler at {address} cannot import privgym ({error}): install privgym with "
                    "its extra `cluster` there too, and restart it"
                ) from error
            yield client


def _on_worker(job: str) -> str:
    return Processes(forks=False).run(Job.model_validate_json(job)).model_dump_json()


def on_cluster(jobs: Sequence[Job], client: Any) -> Generator[Result]:
    """Run jobs through a Dask client, and yield the results as they come.

    The scheduler gives a lost worker's jobs to another. A job fails if every worker that tries it dies.

    Raises:
        PrivgymError: if the cluster cannot run a job for any other reason.
    """
    import distributed

    futures = {
        client.submit(_on_worker, job.model_dump_json(), pure=False, priority=-rank): job
        for rank, job in enumerate(jobs)
    }
    for future in distributed.as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
        job = futures.pop(future)
        try:
            result = Result.model_validate_json(future.result())
        except distributed.KilledWorker:
            result = Result(key=job.key, status="failed", error="every worker that tried it died")
        except Exception as error:
            hint = " Its workers need privgym." * isinstance(error, ImportError)
            raise PrivgymError(
                f"the cluster could not run {job.key}. Finished jobs are kept, and the same command does the "
                f"rest.{hint} {type(error).__name__}: {error}"
            ) from error
        yield result
