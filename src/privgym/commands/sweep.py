"""`privgym sweep`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from privgym.api import sweeps
from privgym.api.comparisons import own_problem
from privgym.api.trained_sweeps import train_sweep
from privgym.commands import options
from privgym.commands.options import Group, option, refuse
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_fraction
from privgym.envs.registration import load_env

_TRAINING = Group(
    seeds=Annotated[str, option("Train: the seeds, with commas between.", "0,1,2")],
    queries=Annotated[str, option("Train: queries an episode, or 'least'.", "at most two-phase's")],
    adversary=Annotated[str, option("Train: the adversary, as for privgym train.", "exact")],
    algorithm=Annotated[str, option("Train: the algorithm, as for privgym train.", "by environment")],
    steps=Annotated[int, option("Train: end each run after this many steps.", "by environment", min=1)],
    workers=Annotated[int, option("Train: runs at a time on this machine.", "one a core")],
    cluster=Annotated[str, option("Train: the address of a Dask scheduler.", "this machine")],
)


def sweep(
    strategies: options.Strategies = None,
    vary: Annotated[str, option(f"One of {', '.join(sweeps.AXES)}.")] = "epsilon",
    values: Annotated[
        str | None, option("The values, with commas between.", "a range that suits the problem")
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    train: Annotated[bool, option("Train an agent at each value, on each seed.", False, "--train")] = False,
    training_options: Annotated[dict[str, Any], _TRAINING],
    out: Annotated[Path, option("The folder for the CSV, the PDF and any runs.", file_okay=False)] = Path(
        "figures"
    ),
    env: Annotated[str | None, option("The environment to train in, a zip file's, or FILE.py:ID.")] = None,
    model_options: options.SavedModelOptions,
    as_json: options.Json = False,
) -> None:
    """Show queries against epsilon or the level, or the least leak against the queries, with the bounds.

    The strategies default to replicated-bisection, two-phase, planned and planned-with-coins, and the problem
    to that of the first run folder. With --train, repeat the command to train only what is missing.
    """
    with options.output(as_json) as (console, result):
        from privgym.reporting.sweep_files import write_sweep

        if not train:
            refuse("a sweep without --train", training_options)
        env_id = load_env(env) if env else None
        sources = options.load_models(strategies or (), env_id, problem_options, **model_options)
        default = own_problem(sources, options.default_problem(env_id) if train and env_id else None)
        numbers = None if values is None else _read_list(vary, values)
        if numbers and vary in ("epsilon", "level"):  # The default of that parameter need not fit the others.
            problem_options.setdefault(vary, numbers[0])
        elif vary == "epsilon" and (delta := problem_options.get("delta")):
            usual = options.read_problem(default, options.given(range=problem_options.get("range"))).epsilon
            problem_options.setdefault(vary, min(usual, read_fraction("delta", delta)))
        elif vary == "level" and "delta" in problem_options:
            problem_options.setdefault(vary, 1)
        problem = options.read_problem(default, problem_options)
        axis: dict[str, Any] = {"problem": problem, "vary": vary, "values": numbers}
        if train:
            swept = _train(sources, axis | training_options | {"env": env, "out": out / "runs"}, console)
        else:
            with console.status("Auditing"):
                swept = sweeps.sweep(*sources, **axis)
        console.print(swept, soft_wrap=False)
        files = list(map(str, write_sweep(swept, out)))
        console.print(f"Files: {', '.join(files)}")
        result |= swept.to_json() | {"files": files}
    raise typer.Exit(1 if any(point.error for point in swept.points) else 0)


def _train(sources: Sequence[Any], arguments: dict[str, Any], console: Console) -> sweeps.Sweep:
    """Train the sweep's agents, with a line for each as it ends."""
    if "seeds" in arguments:
        arguments["seeds"] = _read_list("seeds", arguments["seeds"])
    if "queries" in arguments:
        arguments["queries"] = options.read_budget(arguments["queries"])

    def progress(point: sweeps.Point | None, finished: int, runs: int) -> None:
        if point is None:
            console.print(f"{runs} runs, of which {finished} are finished.")
            return
        verdict = "passes" if point.passed else "does not pass"
        outcome = f"crashed: {point.error}" if point.error else f"{verdict} with {point.queries} queries"
        console.print(f"{finished:{len(str(runs))}}/{runs}  {point.problem}, seed {point.seed}: {outcome}")

    try:
        return train_sweep(*sources, progress=progress, **arguments)
    except KeyboardInterrupt:
        console.print("Interrupted. Finished runs are kept: repeat the command to do the rest.")
        raise


def _read_list(name: str, text: str) -> list[Any]:
    """The entries between commas. All but the values of ε are whole numbers."""
    entries = list(filter(None, map(str.strip, text.split(","))))
    if name not in ("level", "queries", "seeds"):
        return entries
    if wrong := [each for each in entries if not each.isdecimal()]:
        raise PrivgymError(f"the values of {name} are whole numbers, not {wrong[0]!r}")
    return list(map(int, entries))
