"""The public functions that run a benchmark and write a report."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privgym.api import is_run_folder
from privgym.core.errors import PrivgymError, StorageError
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents.training.history import Progress
    from privgym.benchmarking.running import Listener


def benchmark(
    suite: str | os.PathLike[str] = "quick",
    out: str | os.PathLike[str] | None = None,
    *,
    algorithms: Sequence[str] = (),
    only: bool = False,
    cluster: str | None = None,
    workers: int | None = None,
    retry_failed: bool = False,
    progress: "Listener" = lambda result, finished, jobs: None,
) -> dict[str, Any]:
    """Run the jobs of a suite that `out` lacks, write the report there, and return what `--json` prints.

    Each of `algorithms` is a name of privgym's or "[NAME=]file.py:function". They join the suite's own, or
    with `only` replace them. Jobs run in `workers` processes, or on the Dask scheduler at `cluster`.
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
    named = {"name": folder.suite.name, "version": folder.suite.version}
    about = {
        "suite": named,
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
) -> Path:
    """Write report.html, with CSV files and PDF figures, and return the page's path.

    `source` is a benchmark's folder, a run folder, a Stable-Baselines3 model, or anything that `audit` takes.
    A folder gets its report inside it, and anything else in `out`, which is "report" by default. `history`
    gives the learning curve of a model or a strategy: that of an AuditCallback.
    """
    from privgym.benchmarking.folder import MANIFEST, BenchmarkFolder
    from privgym.benchmarking.scores import Results
    from privgym.core.files import RUN_MANIFEST
    from privgym.reporting.one_run import measure
    from privgym.reporting.writing import write_report

    home = Path(source) if is_run_folder(source) else None
    folder = (home or Path("report")) if out is None else Path(out).expanduser()
    if home and not any((home / name).exists() for name in (MANIFEST, RUN_MANIFEST)):
        raise StorageError(f"{home} is neither a run folder nor a benchmark's")
    own = home is not None and home.resolve() == folder.resolve()
    if not own and any((folder / name).exists() for name in (MANIFEST, RUN_MANIFEST)):
        raise StorageError(f"{folder} holds another benchmark or run: choose another folder")
    if home and (home / MANIFEST).exists():
        return write_report(Results.of(BenchmarkFolder(home)), folder)
    return write_report(measure(source, problem, history), folder)
