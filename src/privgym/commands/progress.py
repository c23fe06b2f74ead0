"""A training run on the console: its progress, and the comparison that it ends with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as ProgressBar

from privgym import figures
from privgym.agents import Settings, use_one_thread
from privgym.agents.training import loop, run_folder
from privgym.agents.training.history import Progress, best_of
from privgym.agents.training.prospects import known_to_pass, why_hopeless
from privgym.api.comparison_rows import standing_in_words
from privgym.api.comparisons import Comparison
from privgym.baselines.search.models import least_queries
from privgym.commands.showing import show
from privgym.core.errors import StrategyError
from privgym.reporting.one_run import compare_run, results_of
from privgym.reporting.writing import write_report
from privgym.search.strategy import mode_of

_LINE_SECONDS = 5.0  # The training time between two lines of progress.


def default_folder(settings: Settings) -> Path:
    """The folder in runs/ that is named after a run's settings."""
    return Path("runs") / run_folder.name_of(settings)


def train_and_compare(settings: Settings, out: Path | None, steps: int, console: Console) -> dict[str, Any]:
    """Train or resume a run, compare its best agent with the baselines, and write its report.

    Args:
        settings: the run's.
        out: the run folder. By default, one in runs/ that is named after the settings.
        steps: when to give up.
        console: where progress and the result are shown.

    Returns:
        What `privgym train --json` prints.
    """
    folder = out or default_folder(settings)
    if warning := why_hopeless(settings):
        console.print(warning, style="bold")
    history = _train(settings, folder, steps, console)
    result = {"run": str(folder), "steps": history[-1].steps, "seconds": history[-1].seconds}

    try:
        with console.status("Comparing with the baselines"):
            comparison = compare_run(folder, settings)
    except StrategyError as error:  # An agent for all problems does not load for one on which it fails.
        console.print(f"{error}. Raise --steps to go on.", style="bold")
        return result | {"passed": False}
    results = results_of(comparison, history, settings)
    drawn = {}
    if isinstance(comparison, Comparison):
        drawn["queries"] = figures.agent_figure(comparison)
        drawn["episode"] = figures.comparison_episode(comparison, None, settings.seed)
    if isinstance(comparison, Comparison) and settings.game.whole_episodes:
        drawn["training"] = figures.training_figure(history, comparison.problem, str(settings.adversary))
    else:
        drawn["training"] = figures.learning_figure(history, results.curve_label)
    result = (
        show(comparison, drawn, folder, console) | result | {"report": str(write_report(results, folder))}
    )
    console.print(f"Report: {result['report']}")
    if isinstance(comparison, Comparison):
        console.print(_conclusion(comparison, settings, history[-1].steps), style="bold")
        result["passed"] = result["rows"][0]["passed"]
        result["mode"] = result["rows"][0].get("mode")
        if result["passed"] and settings.queries_patience is not None:
            result["least_queries"] = best_of(history).queries
            console.print(_how_it_was_lowered(settings, history), style="bold")
    return result


def _train(settings: Settings, folder: Path, steps: int, console: Console) -> list[Any]:
    """Train on one thread, with a line every few seconds and, on a terminal, a bar."""
    use_one_thread()
    if (folder / run_folder.MANIFEST).exists():
        stored = run_folder.RunFolder(folder).settings.hyperparameters
        asked = settings.hyperparameters
        is_same_aim = ("queries_patience" in stored) == ("queries_patience" in asked)
        if is_same_aim and stored.get("algorithm") == asked.get("algorithm"):
            # The command has no options for the other hyperparameters, so a run resumes with its own.
            settings = replace(settings, hyperparameters=stored)
    named = settings.arguments | ({"adversary": settings.adversary} if settings.adversary else {})
    if problem := settings.problem:
        named |= {
            name: problem.show(getattr(problem, name)) for name in ("epsilon", "delta") if name in named
        }
        if problem.prior:  # Its weights may be thousands.
            named["prior"] = problem.prior.name
    about = ", ".join(f"{name} {value}" for name, value in named.items())
    console.print(f"Run {folder}: {about or settings.problem or 'all problems'}")
    resuming = (folder / run_folder.CHECKPOINT).exists()
    printed: Any = None  # The entry of the history that was printed last.
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with ProgressBar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=steps)

        def report(history: list[Any]) -> None:
            nonlocal resuming, printed
            latest = history[-1]
            if resuming:
                console.print(f"This run has {latest.steps:,} steps already.")
                resuming = False
            bar.update(
                task, completed=latest.steps, description=f"{latest.steps:,} of at most {steps:,} steps"
            )
            is_first_pass = latest.passed and latest is best_of(history)
            if is_first_pass or printed is None or latest.seconds >= printed.seconds + _LINE_SECONDS:
                printed = latest
                console.print(f"{latest}  best {best_of(history).score:.3f}")

        try:
            history = loop.train(settings, folder, steps, report)
        except KeyboardInterrupt:
            console.print("Interrupted. Repeat the command to resume.")
            raise
    if history[-1] is not printed:
        console.print(str(history[-1]))
    return history


def _how_it_was_lowered(settings: Settings, history: list[Progress]) -> str:
    """The least budget that passed, and why no lower one did."""
    best = best_of(history)
    assert best.queries and settings.problem
    if best.queries <= least_queries(settings.problem):
        ending = "That is the lower bound."
    elif loop.next_budget(settings, settings.make_env(), history) is None:
        ending = f"{best.queries - 1} did not pass in {history[-1].steps - best.steps:,} more steps."
    else:
        ending = "The steps ran out before the search ended: raise --steps to go on."
    return f"The least budget that passed is {best.queries} queries, from {history[0].queries}. {ending}"


def _conclusion(comparison: Comparison, settings: Settings, steps: int) -> str:
    """The last words of a search run: whether its agent passed, and how it compares or what to try next."""
    audit = comparison.rows[0].audit
    problem = comparison.problem
    assert audit is not None
    outcome = f"accuracy {audit.accuracy:.6g} and leak {audit.leak:.6g} with {audit.queries} queries"
    outcome += " (a statistical verdict)" * audit.statistical
    outcome += ", in its sampled mode" * (mode_of(comparison.rows[0].strategy) == "sampled")
    if not audit.passed:
        retry = f"Raise --steps to go on, or try another --seed. {known_to_pass(settings)}".rstrip()
        advice = why_hopeless(settings) or retry
        return (
            f"No accurate and private policy was found in {steps:,} steps. The best one kept has {outcome}, "
            f"where the aim is accuracy {float(problem.accuracy):g} and a leak of at most 1/{problem.level}. "
            f"{advice}"
        )
    needs = {row.strategy.name: row.strategy.planned_queries for row in comparison.rows}
    if problem.prior:
        return (
            f"The agent is accurate and private under the prior {problem.prior_name}: {outcome}. Replicated "
            f"Bisection on quantiles needs {needs['replicated-quantiles']}, and the planner "
            f"{needs['planned']}."
        )
    return (
        f"The agent is accurate and private: {outcome}. Replicated Bisection needs "
        f"{needs['replicated-bisection']}, two-phase {needs['two-phase']}, and no strategy fewer than "
        f"{least_queries(problem)}, so the agent is {standing_in_words(problem, audit.queries, audit.exact)}."
    )
