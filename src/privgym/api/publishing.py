"""The public functions that run a benchmark and write a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.api.saved_models import with_models_loaded
from privgym.api.strategies import is_run_folder
from privgym.core.errors import PrivgymError, StorageError
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents.training.history import Progress
    from privgym.benchmarking.running import ProgressCallback


def benchmark(
    suite: str | os.PathLike[str] = "quick",
    out: str | os.PathLike[str] | None = None,
    *,
    algorithms: Sequence[str] = (),
    only: bool = False,
    cluster: str | None = None,
    workers: int | None = None,
    retry_failed: bool = False,
    progress: "ProgressCallback" = lambda result, finished, jobs: None,
) -> dict[str, Any]:
    """Train and score algorithms on a suite of problems, and write a report. Finished jobs are not redone.

    A job is one algorithm on one problem with one seed, or the baselines of one problem.

    Args:
        suite: "quick", "standard", "full", or a TOML file.
        out: the folder for the results and the report. By default, benchmark-results/SUITE.
        algorithms: more algorithms, each a name of privgym's, "[NAME=]file.py:function" or "module:function".
        only: whether those replace the suite's own.
        cluster: the address of a Dask scheduler to run the jobs. By default they run on this machine.
        workers: the jobs at a time on this machine. By default, one for each core.
        retry_failed: whether jobs that failed earlier are run again.
        progress: called with None at the start and then with each job's result, and each time with the number
            of jobs that are finished and the number in all.

    Returns:
        What `privgym benchmark --json` prints: `suite`, `report`, `verdict`, `failed`, `help`, `grades`, and
            rows of `groups`, `problems` and `runs`. A job that crashes is counted there, and raises nothing.

    Raises:
        PrivgymError: if the suite or an algorithm cannot be loaded, or the cluster cannot be used.
        StorageError: if the folder is in use or damaged, or holds another suite, other files, or results of
            an algorithm that has changed since.
    """
    from privgym.benchmarking.running import run_suite
    from privgym.benchmarking.scores import Results
    from privgym.reporting.verdicts import verdict
    from privgym.reporting.writing import write_report

    if isinstance(algorithms, str) or not all(isinstance(each, str) for each in algorithms):
        raise PrivgymError(
            "algorithms must be a list of names or of 'file.py:function', since jobs load them"
        )
    path = Path("benchmark-results", Path(suite).stem) if out is None else Path(out).expanduser()
    with run_suite(
        os.fspath(suite), path, algorithms, only, cluster, workers, retry_failed, progress
    ) as folder:
        results = Results.of(folder)
        page = write_report(results, path)
    about = {
        "suite": {"name": folder.suite.name, "version": folder.suite.version},
        "report": str(page),
        "verdict": verdict(results),
        "failed": len(results.failures),
    }
    return about | results.to_json()


def report(
    source: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    problem: Problem | None = None,
    history: Sequence["Progress"] = (),
    trust: bool = False,
) -> Path:
    """Write report.html, with CSV files and PDF figures, in place of any earlier report.

    Args:
        source: a benchmark's folder, a run folder, a Stable-Baselines3 model, or anything that `audit` takes.
        out: the folder for the report. By default, `source` if that is a folder, and otherwise "report".
        problem: the problem to play, unless the source knows its own.
        history: an AuditCallback's, which gives a model or a strategy its learning curve.
        trust: whether the source may be a zip file or a run of the Zoo, as `load_model` takes them.

    Returns:
        The path of report.html.

    Raises:
        StorageError: if a source folder is neither kind or is damaged, if `out` holds another run or
            benchmark, or if a file of the user's is in the way.
        PrivgymError: if the source cannot be loaded or audited.
    """
    from privgym.benchmarking.folder import MANIFEST, BenchmarkFolder
    from privgym.benchmarking.scores import Results
    from privgym.core.files import RUN_MANIFEST
    from privgym.reporting.one_run import measure
    from privgym.reporting.writing import write_report

    (source,) = with_models_loaded([source], problem, trust=trust)
    source_folder = Path(source) if is_run_folder(source) else None
    folder = (source_folder or Path("report")) if out is None else Path(out).expanduser()
    if source_folder and not any((source_folder / name).exists() for name in (MANIFEST, RUN_MANIFEST)):
        raise StorageError(f"{source_folder} is neither a run folder nor a benchmark's")
    in_place = source_folder is not None and source_folder.resolve() == folder.resolve()
    if not in_place and any((folder / name).exists() for name in (MANIFEST, RUN_MANIFEST)):
        raise StorageError(f"{folder} holds another benchmark or run: choose another folder")
    if source_folder and (source_folder / MANIFEST).exists():
        return write_report(Results.of(BenchmarkFolder(source_folder)), folder)
    return write_report(measure(source, problem, history), folder)
