"""The `privgym` command."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from privgym.baselines import ADVERSARIES, bounds
from privgym.comparison import Comparison, own_problem
from privgym.comparison import compare as make_comparison
from privgym.core.adversary import Adversary
from privgym.core.errors import PrivgymError
from privgym.core.problem import Problem
from privgym.tables import comparison_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from privgym.agents import LearnedAdversary

app = typer.Typer(
    help="Train and audit agents that search in private.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_OTHERS = "learned-sequence, learned-policy, a scripted one, a saved one's file, or file.py:function"
_PROBLEM = "Problem (write numbers as 1/64, 0.015625 or 2^-6)"
Epsilon = Annotated[
    str | None,
    typer.Option(help="Width of the learner's tolerance.", show_default="1/64", rich_help_panel=_PROBLEM),
]
Delta = Annotated[
    str | None,
    typer.Option(help="Width of the adversary's window.", show_default="1/16", rich_help_panel=_PROBLEM),
]
Level = Annotated[
    int | None, typer.Option(help="L: private means leak ≤ 1/L.", show_default="4", rich_help_panel=_PROBLEM)
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


@app.command()
def train(
    env: Annotated[str, typer.Option(help="discrete or continuous.")] = "discrete",
    epsilon: Epsilon = None,
    delta: Delta = None,
    level: Level = None,
    queries: Annotated[
        int | None, typer.Option(help="Queries an episode.", show_default="two-phase's")
    ] = None,
    adversary: Annotated[str, typer.Option(help=f"exact, learned, {_OTHERS}.")] = "exact",
    seed: Annotated[int, typer.Option(min=0, help="Seed of the run.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="a folder in runs/")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, help="Give up after this many steps.")] = 3_000_000,
    mask: Annotated[
        str | None, typer.Option(help="Discrete: midpoints or all.", show_default="midpoints")
    ] = None,
    resolution: Annotated[
        str | None, typer.Option(help="Continuous: the step of the queries, 0 for none.", show_default="auto")
    ] = None,
    penalty: Annotated[
        float | None, typer.Option(help="Cost of the adversary's success.", show_default="L")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train an agent, audit it as it goes, and compare the best with the baselines and bounds.

    Repeat the command to resume an interrupted run.
    """
    with _output(as_json) as (console, result):
        problem = _problem(Problem(), epsilon, delta, level)
        from privgym.agents import Settings
        from privgym.figures import comparison_figures, training_figure
        from privgym.progress import default_folder, train_with_progress

        settings = Settings.create(
            problem, env, queries=queries, adversary=adversary, seed=seed, mask=mask, resolution=resolution,
            penalty=penalty,
        )  # fmt: skip
        folder, budget = out or default_folder(settings), settings.arguments["queries"]
        if budget < (least := bounds.least_queries(problem)):
            console.print(
                f"No strategy is accurate and private with {budget} queries: the lower bound is {least}."
            )
        history = train_with_progress(settings, folder, steps, console)

        comparison = make_comparison(folder, problem=problem, seed=seed)
        figures = comparison_figures(comparison, None, seed)
        figures["training"] = training_figure(history, problem, settings.adversary)
        result |= _present(comparison, figures, folder, console)
        result |= {"run": str(folder), "steps": history[-1].steps, "seconds": history[-1].seconds}
        result["passed"] = result["rows"][0]["passed"]
        console.print(_conclusion(comparison, history[-1].steps), style="bold")


@app.command()
def compare(
    strategies: Annotated[
        list[str] | None,
        typer.Argument(help="Run folders, names or file.py:function.", metavar="[STRATEGY]..."),
    ] = None,
    epsilon: Epsilon = None,
    delta: Delta = None,
    level: Level = None,
    adversary: Annotated[
        str,
        typer.Option(help=f"learned, to train an attacker on each strategy; or exact, {_OTHERS}."),
    ] = "exact",
    seed: Annotated[int, typer.Option(min=0, help="Seed of the picture, sampling and attackers.")] = 0,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="The folder for queries.png and episode.png.")
    ] = Path("figures"),
    as_json: Json = False,
) -> None:
    """Audit strategies, and show them beside the baselines and bounds.

    The problem defaults to that of the first run folder.
    """
    with _output(as_json) as (console, result):
        from privgym.figures import comparison_figures

        sources = strategies or []
        problem = _problem(own_problem(sources), epsilon, delta, level)
        fixed, attacker = _read_adversary(adversary, problem)
        with console.status("Auditing, and training attackers" if attacker else "Auditing"):
            comparison = make_comparison(
                *sources, problem=problem, adversaries=[fixed] if fixed else [], attacker=attacker, seed=seed
            )
        result |= _present(comparison, comparison_figures(comparison, fixed, seed), out, console)


def _read_adversary(name: str, problem: Problem) -> tuple[Adversary | None, "type[LearnedAdversary] | None"]:
    """The fixed adversary or the kind of attacker that `compare --adversary` names. Only some need torch."""
    if name == "exact" or name in ADVERSARIES:
        return ADVERSARIES.get(name), None
    from privgym.agents import SequenceAdversary, opponents, use_one_thread

    use_one_thread()
    attacker = SequenceAdversary if name == "learned" else opponents.LEARNED.get(name)
    return None if attacker else opponents.fixed_adversary(name, problem), attacker


def _problem(default: Problem, epsilon: str | None, delta: str | None, level: int | None) -> Problem:
    return Problem(
        default.epsilon if epsilon is None else epsilon,
        default.delta if delta is None else delta,
        default.level if level is None else level,
    )


def _present(
    comparison: Comparison, figures: "dict[str, Figure]", folder: Path, console: Console
) -> dict[str, Any]:
    console.print(comparison_table(comparison), soft_wrap=False)
    folder.mkdir(parents=True, exist_ok=True)
    pictures = [str(folder / f"{name}.png") for name in figures]
    for figure, picture in zip(figures.values(), pictures, strict=True):
        figure.savefig(picture)
    console.print(f"Pictures: {', '.join(pictures)}")
    return comparison.to_json() | {"pictures": pictures}


def _conclusion(comparison: Comparison, steps: int) -> str:
    agent, problem = comparison.rows[0].audit, comparison.problem
    assert agent is not None
    figures = f"accuracy {agent.accuracy:.6g} and leak {agent.leak:.6g} with {agent.queries} queries"
    if not agent.passed:
        return (
            f"No accurate and private policy was found in {steps:,} steps. The best one kept has {figures}, "
            f"where the aim is accuracy 1 and a leak of at most 1/{problem.level}. "
            "Raise --steps to go on, or try another --seed or more --queries."
        )
    needs = {row.strategy.name: row.strategy.planned_queries for row in comparison.rows}
    return (
        f"The agent is accurate and private: {figures}. Replicated Bisection needs "
        f"{needs['replicated-bisection']}, two-phase {needs['two-phase']}, and no strategy fewer than "
        f"{bounds.least_queries(problem)}."
    )


@contextmanager
def _output(as_json: bool) -> Iterator[tuple[Console, dict[str, Any]]]:
    """A console for people, and a dictionary that is printed at the end if JSON was asked for."""
    result: dict[str, Any] = {}
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A user's function may print.
        yield Console(markup=False, highlight=False, emoji=False, soft_wrap=True), result
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))


def main() -> None:
    """Run the command. Bad input ends it with one message and status 2."""
    sys.path.append("")  # So that "module:function" finds a module in the working directory.
    try:
        app()
    except (PrivgymError, OSError) as error:
        print(f"privgym: {error}", file=sys.stderr)
        sys.exit(2)
