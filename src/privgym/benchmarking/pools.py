"""Where jobs run: each in a process of its own, on this machine or on a Dask worker.

So no job sees another's generators or threads, and a crash takes one job only.
"""

import logging
import os
import pkgutil
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from typing import Any

from privgym.benchmarking.records import Job, Result
from privgym.core.errors import PrivgymError

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_TRIES = 2
_CONNECT_SECONDS = 10


class Processes:
    """Runs jobs until it is stopped. A process ends when the one that started it does."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False

    def run(self, job: Job) -> Result:
        """A process that dies is tried once more."""
        for _ in range(_TRIES):
            answer, ending = self._try(job)
            if answer.endswith(b"\n"):
                return Result.model_validate_json(answer)
        return Result(key=job.key, status="failed", error=f"its process died {_TRIES} times: {ending}")

    def _try(self, job: Job) -> tuple[bytes, str]:
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                [sys.executable, "-P", "-m", "privgym.benchmarking.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ
                | _ONE_THREAD
                | {"PYTHONHASHSEED": "0", "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for the caller, and must not look like a failure.
            ) as process,
        ):
            assert process.stdin and process.stdout
            self._running.add(process)
            if self._stopped:
                process.kill()
            with suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), job.model_dump_json().encode() + b"\n")
            answer = process.stdout.readline()
            status = process.wait()
            self._running.discard(process)
            log.seek(max(0, log.seek(0, os.SEEK_END) - 300))
            return answer, f"exit status {status}. {log.read().decode(errors='replace').strip()}".strip()

    def stop(self) -> None:
        self._stopped = True
        for process in list(self._running):
            process.kill()


def on_this_machine(jobs: Sequence[Job], workers: int) -> Generator[Result]:
    """The results as they come."""
    processes, threads = Processes(), ThreadPoolExecutor(workers)
    try:
        for future in as_completed([threads.submit(processes.run, job) for job in jobs]):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.stop()


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of a Dask scheduler. Its errors are raised, and so need not be logged too."""
    try:
        import distributed
    except ImportError:
        raise PrivgymError("a cluster needs Dask: install privgym with its extra `cluster`") from None
    dask: Any = distributed
    with dask.utils.silence_logging_cmgr(logging.CRITICAL + 1):
        try:
            client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise PrivgymError(f"cannot reach a Dask scheduler at {address}: {error}") from error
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
    return Processes().run(Job.model_validate_json(job)).model_dump_json()


def on_cluster(jobs: Sequence[Job], client: Any) -> Generator[Result]:
    """The results as they come. The scheduler gives a lost worker's jobs to another."""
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
