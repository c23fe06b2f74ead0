"""`privgym benchmark` and `privgym report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from privgym.api import publishing
from privgym.commands import options
from privgym.commands.options import option
from privgym.envs.registration import load_env

if TYPE_CHECKING:
    from privgym.benchmarking.records import Result


def benchmark(
    suite: Annotated[str, typer.Option(help="quick, standard, full, or a TOML file.")] = "quick",
    out: Annotated[Path | None, option("The folder for the results.", "benchmark-results/SUITE")] = None,
    algorithm: Annotated[
        list[str] | None, option("Add an algorithm, as [NAME=]file.py:function. It can be repeated.")
    ] = None,
    only: Annotated[
        bool, typer.Option("--only", help="Run those algorithms, and not the suite's own.")
    ] = False,
    cluster: Annotated[str | None, option("The address of a Dask scheduler.", "this machine")] = None,
    workers: Annotated[int | None, option("Jobs at a time on this machine.", "one a core")] = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run failed jobs again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Train algorithms on a suite of problems, score them by the audit, and write a report.

    Repeat the command to do only what is missing. The exit status is 1 if a job failed.
    """
    with options.output(as_json) as (console, result):
        from privgym.benchmarking.suite import SUITES, load_suite
        from privgym.commands.tables import benchmark_table, job_line

        def progress(finished: "Result | None", count: int, jobs: int) -> None:
            if finished:
                console.print(f"{count:{len(str(jobs))}}/{jobs}  {job_line(finished)}")
            else:
                waiting = f" The rest wait for workers at {cluster}." if cluster and count < jobs else ""
                console.print(f"{jobs} jobs, of which {count} are finished.{waiting}")

        try:
            result |= publishing.benchmark(
                suite, out, algorithms=algorithm or [], only=only, cluster=cluster, workers=workers,
                retry_failed=retry_failed, progress=progress,
            )  # fmt: skip
        except KeyboardInterrupt:
            console.print("Interrupted. Finished jobs are kept: repeat the command to do the rest.")
            raise
        console.print(benchmark_table(result), soft_wrap=False)
        if suite in SUITES and result["suite"]["version"] < (latest := load_suite(suite)[0].version):
            console.print(
                f"This folder has an earlier version. For version {latest}, give a new folder as --out."
            )
        console.print(f"Report: {result['report']}")
    raise typer.Exit(1 if result["failed"] else 0)


def report(
    folder: Annotated[
        Path,
        typer.Argument(exists=True, help="A run's or a benchmark's folder, a zip file, or a run of the Zoo."),
    ],
    out: Annotated[
        Path | None, option("The folder for the report.", "the same folder, or report for a saved model")
    ] = None,
    env: Annotated[
        list[str] | None, option("FILE.py:ID of an environment of your own, or a zip file's.")
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    model_options: options.SavedModelOptions,
    as_json: options.Json = False,
) -> None:
    """Write the report of a run, a saved model or a benchmark, which need not be finished."""
    with options.output(as_json) as (console, result):
        env_ids = [load_env(each) for each in env or ()]
        models_env = env_ids[-1] if env_ids else None
        (source,) = options.load_models([folder], models_env, problem_options, **model_options)
        if source is folder:
            options.refuse("a folder, which knows its problem", problem_options)
        result["report"] = str(publishing.report(source, out))
        console.print(f"Report: {result['report']}")
