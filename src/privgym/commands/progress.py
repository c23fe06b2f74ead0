"""A training run on the console: its progress, and the comparison that it ends with."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from privgym import figures
from privgym.agents import Settings, use_one_thread
from privgym.agents.training import loop, run_folder
from privgym.agents.training.history import AuditProgress, best_of
from privgym.baselines.search.models import least_queries
from privgym.commands.showing import show
from privgym.comparison import Comparison
from privgym.core.errors import StrategyError
from privgym.envs.registration import env_class
from privgym.envs.single import GENERAL
from privgym.reporting.one_run import compare_run, results_of
from privgym.reporting.writing import write_report

_LINE_SECONDS = 5.0


def train_and_compare(settings: Settings, out: Path | None, steps: int, console: Console) -> dict[str, Any]:
    """Train, show the result, and return it as JSON. The default folder is named after the settings."""
    name = GENERAL if settings.variant == GENERAL else env_class(settings.env_id).name
    folder = out or Path("runs") / f"{name}-{run_folder.fingerprint(settings)[:6]}"
    problem, budget = settings.problem, settings.arguments.get("queries", math.inf)
    if problem and budget < (least := least_queries(problem)):
        console.print(
            f"No strategy is accurate and private with {budget} queries: the lower bound is {least}."
        )
    history = _train(settings, folder, steps, console)
    result = {"run": str(folder), "steps": history[-1].steps, "seconds": history[-1].seconds}

    try:
        with console.status("Comparing with the baselines"):
            found = compare_run(folder, settings)
    except StrategyError as error:  # An agent for all problems is no strategy where it fails.
        console.print(f"{error}. Raise --steps to go on.", style="bold")
        return result | {"passed": False}
    results = results_of(found, history, settings)
    drawn = figures.comparison_figures(found, None, settings.seed) if isinstance(found, Comparison) else {}
    if isinstance(found, Comparison) and isinstance(history[0], AuditProgress):
        drawn["training"] = figures.training_figure(history, found.problem, str(settings.adversary))
    else:
        drawn["training"] = figures.learning_figure(history, results.curve_label)
    result = show(found, drawn, folder, console) | result | {"report": str(write_report(results, folder))}
    console.print(f"Report: {result['report']}")
    if isinstance(found, Comparison):
        console.print(_conclusion(found, history[-1].steps), style="bold")
        result["passed"] = result["rows"][0]["passed"]
    return result


def _train(settings: Settings, folder: Path, steps: int, console: Console) -> list[Any]:
    """Train on one thread, with a line every few seconds and, on a terminal, a bar."""
    use_one_thread()
    if (folder / run_folder.MANIFEST).exists():
        stored = run_folder.RunFolder(folder).settings.hyperparameters
        if stored.get("algorithm") == settings.hyperparameters.get("algorithm"):
            settings = replace(settings, hyperparameters=stored)  # The command has no option for the rest.
    named = settings.arguments | ({"adversary": settings.adversary} if settings.adversary else {})
    console.print(
        f"Run {folder}: " + (", ".join(f"{name} {value}" for name, value in named.items()) or "all problems")
    )
    resuming, printed, shown = (folder / run_folder.CHECKPOINT).exists(), -math.inf, None
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=steps)

        def report(history: list[Any]) -> None:
            nonlocal resuming, printed, shown
            now = history[-1]
            if resuming:
                console.print(f"This run has {now.steps:,} steps already.")
                resuming = False
            bar.update(task, completed=now.steps, description=f"{now.steps:,} of at most {steps:,} steps")
            if now.passed or now.seconds >= printed + _LINE_SECONDS:
                printed, shown = now.seconds, now
                console.print(f"{now}  best {best_of(history).score:.3f}")

        try:
            history = loop.train(settings, folder, steps, report)
        except KeyboardInterrupt:
            console.print("Interrupted. Repeat the command to resume.")
            raise
    if history[-1] is not shown:
        console.print(str(history[-1]))
    return history


def _conclusion(comparison: Comparison, steps: int) -> str:
    agent, problem = comparison.rows[0].audit, comparison.problem
    assert agent is not None
    found = f"accuracy {agent.accuracy:.6g} and leak {agent.leak:.6g} with {agent.queries} queries"
    if not agent.passed:
        return (
            f"No accurate and private policy was found in {steps:,} steps. The best one kept has {found}, "
            f"where the aim is accuracy {float(problem.accuracy):g} and a leak of at most 1/{problem.level}. "
            "Raise --steps to go on, or try another --seed or more --queries."
        )
    needs = {row.strategy.name: row.strategy.planned_queries for row in comparison.rows}
    return (
        f"The agent is accurate and private: {found}. Replicated Bisection needs "
        f"{needs['replicated-bisection']}, two-phase {needs['two-phase']}, and no strategy fewer than "
        f"{least_queries(problem)}."
    )
