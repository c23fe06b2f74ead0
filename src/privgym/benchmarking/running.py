"""Running the jobs of a suite that its folder lacks."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from privgym.benchmarking import pools
from privgym.benchmarking.folder import BenchmarkFolder, claim
from privgym.benchmarking.records import Job, Result
from privgym.benchmarking.suite import env_source, load_algorithms, load_suite
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole

Listener = Callable[[Result | None, int, int], None]
"""Gets None and then each result, with the numbers of jobs that are finished and due."""


@contextmanager
def run_suite(
    source: str,
    path: Path,
    own: Sequence[str],
    only: bool,
    cluster: str | None,
    workers: int | None,
    retry: bool,
    progress: Listener,
) -> Iterator[BenchmarkFolder]:
    """Finish the suite, and give its folder while it is still held."""
    if cluster is not None and workers is not None:
        raise PrivgymError("workers applies only to this machine: a cluster has its own")
    workers = read_whole("workers", _cores() if workers is None else workers, least=1)
    suite, listed, home = load_suite(source)
    algorithms = load_algorithms(
        [(each, home) for each in listed if not only] + [(each, Path()) for each in own], suite
    )
    if not algorithms:
        raise PrivgymError("there is no algorithm to run: give one, such as PPO or 'file.py:function'")
    for name, (each, _) in algorithms.items():
        if not any(map(each.fits, suite.problems.values())):
            raise PrivgymError(f"{name} fits none of the suite's problems")
    with ExitStack() as stack:
        client = None if cluster is None else stack.enter_context(pools.connect(cluster))
        folder = stack.enter_context(claim(path, suite, {name: each[0] for name, each in algorithms.items()}))
        finished = {
            key for key, result in folder.results().items() if not (retry and result.status == "failed")
        }
        keys = [key for key in folder.jobs() if key.algorithm is None or key.algorithm in algorithms]
        sources = {entry.env: env_source(entry.env, home) for entry in suite.problems.values()}
        jobs = []
        for key in keys:
            if key not in finished:
                algorithm, code = (None, None) if key.algorithm is None else algorithms[key.algorithm]
                entry = suite.problems[key.problem]
                jobs.append(
                    Job(key=key, entry=entry, algorithm=algorithm, code=code, env_source=sources[entry.env])
                )
        progress(None, len(keys) - len(jobs), len(keys))
        results = pools.on_cluster(jobs, client) if client else pools.on_this_machine(jobs, workers)
        for count, result in enumerate(stack.enter_context(closing(results)), len(keys) - len(jobs) + 1):
            folder.save(result)
            progress(result, count, len(keys))
        yield folder


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
