"""`privgym train`."""

from collections.abc import Callable, Set
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from privgym.agents.games.choosing import MODEL_OPTIONS, choose_env
from privgym.agents.games.hyperparameters import ALGORITHMS
from privgym.agents.games.table import ACROSS_PROBLEMS, game_of
from privgym.commands import options
from privgym.commands.options import Group, given, option, refuse
from privgym.core.errors import PrivgymError
from privgym.envs import IDS, AuditedEnv
from privgym.envs.registration import env_class, load_env
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents import Settings


_GAME = Group(
    queries=Annotated[
        str,
        option("Queries an episode, or 'least' to lower them while training passes.", "at most two-phase's"),
    ],
    parts=Annotated[int, option("Relative: the parts of a region.", "the cheapest")],
    mask=Annotated[str, option("Discrete: midpoints or all.", "midpoints")],
    resolution=Annotated[str, option("Continuous: the step of the queries, 0 for none.", "auto")],
    penalty=Annotated[float, option("Cost of the leak.", "by environment")],
)


def train(
    env: Annotated[
        str | None, option(f"One of {', '.join(IDS)}, or FILE.py:ID.", "relative, or what the options need")
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    game_options: Annotated[dict[str, Any], _GAME],
    adversary: Annotated[
        list[str] | None, option(f"exact, learned, learned-counts, {options.OTHER_ADVERSARIES}.", "exact")
    ] = None,
    algorithm: Annotated[
        str | None, option(f"One of {', '.join(ALGORITHMS)}.", "MaskablePPO, or PPO with no masks")
    ] = None,
    seed: Annotated[int, option("Seed of the run.", min=0)] = 0,
    out: Annotated[Path | None, option("The run folder.", "a folder in runs/")] = None,
    steps: Annotated[int | None, option("End after this many steps.", "by environment", min=1)] = None,
    across_problems: Annotated[
        bool | None, typer.Option("--across-problems", help="Public: train one agent for all problems.")
    ] = None,
    budget_options: options.BudgetOptions,
    as_json: options.Json = False,
) -> None:
    """Train an agent, judge it as it goes, and compare the best with the baselines.

    Repeat the command to resume an interrupted run.
    """
    with options.output(as_json) as (console, result):
        if len(set(adversary or ())) > 1:
            raise PrivgymError("training takes one --adversary: score others with `privgym compare`")
        env_options = game_options | given(adversary=adversary[0] if adversary else None) | budget_options
        if "queries" in env_options:
            env_options["queries"] = options.read_budget(env_options["queries"])
        from privgym.commands.progress import train_and_compare

        def settings_for(name: str) -> "Settings":
            from privgym.agents import Settings

            problem = _read_problem(name, problem_options, env_options, across_problems)
            return Settings.create(problem, name, seed=seed, algorithm=algorithm, **env_options)

        if env:
            settings = settings_for(load_env(env))
        else:
            settings = _choose_env(settings_for, problem_options, env_options.keys(), out, console)
        result |= train_and_compare(settings, out, steps or settings.table["steps"], console)


def _read_problem(
    env: str, problem_options: dict[str, Any], env_options: dict[str, Any], across_problems: bool | None
) -> Problem | None:
    """The run's problem, if it has one. Options that this environment would ignore are refused."""
    kind = env_class(env)
    is_search = issubclass(kind, AuditedEnv)
    unfit = {name: value for name, value in env_options.items() if name not in kind.parameters()}
    if game_of(kind).variant(kind, {}) != ACROSS_PROBLEMS:  # It cannot train one agent for all problems.
        unfit |= given(across_problems=across_problems)
    refuse(f"--env {kind.name}", unfit if is_search else problem_options | unfit)
    if across_problems is not None:
        refuse("--across-problems", problem_options | given(queries=env_options.get("queries")))
        return None
    return options.read_problem(options.default_problem(env), problem_options) if is_search else None


def _choose_env(
    settings_for: "Callable[[str], Settings]",
    problem_options: dict[str, Any],
    env_options: Set[str],
    out: Path | None,
    console: Console,
) -> "Settings":
    """The settings of a run that names no environment. A run that exists goes on in its own."""
    from privgym.agents.training.run_folder import MANIFEST, RunFolder
    from privgym.commands.progress import default_folder

    if out and (out / MANIFEST).exists():
        return settings_for(RunFolder(out).settings.env_id)
    model = Problem(**{name: value for name, value in problem_options.items() if name in MODEL_OPTIONS})
    choices, reason = choose_env(settings_for, model.to_json().keys(), env_options)
    if reason:
        console.print(reason, style="bold")
    return next((each for each in choices if not out and default_folder(each).exists()), choices[0])
