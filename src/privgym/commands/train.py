"""`privgym train`."""

from pathlib import Path
from typing import Annotated

import typer

from privgym.commands import options
from privgym.commands.options import given, refuse
from privgym.core.errors import PrivgymError
from privgym.envs import IDS, AuditedEnv
from privgym.envs.hyperparameters import ALGORITHMS
from privgym.envs.registration import env_class, load_env
from privgym.envs.single import ACROSS_PROBLEMS
from privgym.search.problem import Problem


def train(
    env: Annotated[
        str | None,
        options.option(f"One of {', '.join(IDS)}, or FILE.py:ID.", "the one that fits the problem"),
    ] = None,
    epsilon: options.Epsilon = None,
    delta: options.Delta = None,
    level: options.Level = None,
    noise: options.Noise = None,
    accuracy: options.Accuracy = None,
    watched: options.Watched = None,
    dimensions: options.Dimensions = None,
    queries: Annotated[
        int | None,
        typer.Option(help="Queries an episode.", show_default="two-phase's; public searches for the least"),
    ] = None,
    adversary: Annotated[
        list[str] | None,
        typer.Option(help=f"exact, learned, {options.OTHER_ADVERSARIES}.", show_default="exact"),
    ] = None,
    algorithm: Annotated[
        str | None, options.option(f"One of {', '.join(ALGORITHMS)}.", "MaskablePPO, or PPO with no masks")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the run.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The run folder.", show_default="a folder in runs/")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="End after this many steps.", show_default="by environment")
    ] = None,
    mask: Annotated[
        str | None, typer.Option(help="Discrete: midpoints or all.", show_default="midpoints")
    ] = None,
    resolution: Annotated[
        str | None, typer.Option(help="Continuous: the step of the queries, 0 for none.", show_default="auto")
    ] = None,
    penalty: Annotated[
        float | None, typer.Option(help="Cost of the leak.", show_default="by environment")
    ] = None,
    across_problems: Annotated[
        bool | None, typer.Option("--across-problems", help="Public: train one agent for all problems.")
    ] = None,
    demand: options.Demand = None,
    public_table: options.PublicTable = None,
    as_json: options.Json = False,
) -> None:
    """Train an agent, judge it as it goes, and compare the best with the baselines.

    Repeat the command to resume an interrupted run.
    """
    with options.output(as_json) as (console, result):
        model_options = given(noise=noise, accuracy=accuracy, watched=watched, dimensions=dimensions)
        problem_options = given(epsilon=epsilon, delta=delta, level=level) | model_options
        if len(set(adversary or ())) > 1:
            raise PrivgymError("training takes one --adversary: score others with `privgym compare`")
        env_options = given(queries=queries, penalty=penalty, mask=mask, resolution=resolution)
        env_options |= given(
            adversary=adversary[0] if adversary else None, demand=demand, public_table=public_table
        )
        env = load_env(env) if env else _env_for(Problem(**model_options))
        kind = env_class(env)
        is_search = issubclass(kind, AuditedEnv)
        unfit = {name: value for name, value in env_options.items() if name not in kind.parameters()}
        if kind.training_variant({}, None) != ACROSS_PROBLEMS:  # It cannot train one agent for all problems.
            unfit |= given(across_problems=across_problems)
        refuse(f"--env {kind.name}", unfit if is_search else problem_options | unfit)
        problem = None
        if across_problems is not None:
            refuse("--across-problems", problem_options | given(queries=queries))
        elif is_search:
            problem = options.read_problem(options.default_problem(env), problem_options)

        from privgym.agents import Settings
        from privgym.commands.progress import train_and_compare

        settings = Settings.create(problem, env, seed=seed, algorithm=algorithm, **env_options)
        result |= train_and_compare(settings, out, steps or settings.table["steps"], console)


def _env_for(problem: Problem) -> str:
    """The first environment that takes all the arguments of the problem's search model."""
    return next(name for name in IDS if problem.to_json().keys() <= env_class(name).parameters())
