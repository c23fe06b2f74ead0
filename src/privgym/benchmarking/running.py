"""Running the jobs of a suite that its folder lacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from privgym.benchmarking import pools
from privgym.benchmarking.folder import MANIFEST, BenchmarkFolder, claim
from privgym.benchmarking.records import Job, Result
from privgym.benchmarking.suite import SUITES, env_source, load_algorithms, load_suite
from privgym.core.errors import PrivgymError

ProgressCallback = Callable[[Result | None, int, int], None]
"""Gets None and then each result, with the number of jobs that are finished and the number in all."""


@contextmanager
def run_suite(
    source: str,
    path: Path,
    extra_algorithms: Sequence[str],
    only: bool,
    cluster: str | None,
    workers: int | None,
    retry_failed: bool,
    progress: ProgressCallback,
) -> Iterator[BenchmarkFolder]:
    """Run the missing jobs, and then yield the folder while it is still locked.

    `privgym.benchmark` documents the arguments and the errors.
    """
    suite, suite_algorithms, suite_folder = load_suite(source)
    if source in SUITES and (path / MANIFEST).exists():
        stored = BenchmarkFolder(path)
        if stored.suite.name == suite.name and stored.suite.version < suite.version:
            suite = stored.suite  # A folder goes on with the version that it began with.
            suite_algorithms = [name for name in suite_algorithms if name in stored.algorithms]
    references = [] if only else [(each, suite_folder) for each in suite_algorithms]
    references += [(each, Path()) for each in extra_algorithms]
    loaded = load_algorithms(references, suite)
    if not loaded:
        raise PrivgymError("there is no algorithm to run: give one, such as PPO or 'file.py:function'")
    algorithms = {name: algorithm for name, (algorithm, _) in loaded.items()}
    for name, each in algorithms.items():
        if not any(map(each.fits, suite.problems.values())):
            raise PrivgymError(f"{name} fits none of the suite's problems")

    with ExitStack() as stack:
        run_jobs = stack.enter_context(pools.open_pool(cluster, workers))
        folder = stack.enter_context(claim(path, suite, algorithms))
        finished = {
            key
            for key, result in folder.results().items()
            if not (retry_failed and result.status == "failed")
        }
        keys = [key for key in folder.jobs() if key.algorithm is None or key.algorithm in algorithms]
        sources = {entry.env: env_source(entry.env, suite_folder) for entry in suite.problems.values()}
        jobs = []
        for key in keys:
            if key not in finished:
                algorithm, code = (None, None) if key.algorithm is None else loaded[key.algorithm]
                entry = suite.problems[key.problem]
                job = Job(
                    key=key,
                    entry=entry,
                    algorithm=algorithm,
                    code=code,
                    env_source=sources[entry.env],
                    scripted=suite.format == 1,
                )
                jobs.append(job)
        finished_count = len(keys) - len(jobs)
        progress(None, finished_count, len(keys))
        for result in stack.enter_context(closing(run_jobs(jobs))):
            folder.save(result)
            finished_count += 1
            progress(result, finished_count, len(keys))
        yield folder
