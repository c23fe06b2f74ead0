"""`privgym train`."""

from pathlib import Path
from typing import Annotated

import typer

from privgym.commands import options
from privgym.commands.options import given, refuse
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_fraction
from privgym.envs import IDS


def train(
    env: Annotated[
        str | None, options.option(f"One of {', '.join(IDS)}.", "the one that fits the problem")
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
        model = given(noise=noise, accuracy=accuracy, watched=watched, dimensions=dimensions)
        chosen = given(epsilon=epsilon, delta=delta, level=level) | model
        rules, across = given(queries=queries, penalty=penalty), given(across_problems=across_problems)
        if len(set(adversary or ())) > 1:
            raise PrivgymError("training takes one --adversary: score others with `privgym compare`")
        private = given(adversary=adversary[0] if adversary else None, mask=mask, resolution=resolution)
        market = given(demand=demand, public_table=public_table)
        if env is None:
            env = "multi" if (dimensions or 1) > 1 else "discrete"
            env = "noisy" if read_fraction("noise", noise or 0) else env
        unfit = {"budget": chosen | rules | private | across, "public": private | market}
        refuse(f"--env {env}", unfit.get(env, market | across))
        refuse("--across-problems", chosen | given(queries=queries) if across else {})
        problem = options.read_problem(options.default_problem(env), chosen)
        from privgym.agents import Settings
        from privgym.commands.progress import train_and_compare

        if env == "budget":
            settings = Settings.for_budget(seed, **given(demand="mixed") | market)
        elif env == "public":
            settings = Settings.for_public(None if across else problem, seed, **rules)
        else:
            settings = Settings.create(problem, env, seed=seed, **rules, **private)
        result |= train_and_compare(settings, out, steps or settings.default_steps, console)
