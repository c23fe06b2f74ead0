"""A sweep that trains an agent at each value, on several seeds."""

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from privgym.api.strategies import StrategyLike, load_strategy
from privgym.api.sweeps import Point, Sweep, axis_of, measure, sweep
from privgym.baselines.search.models import least_queries, strategies_for, two_phase_queries
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.envs.registration import env_class, load_env
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents import Settings

SEEDS = (0, 1, 2)
_MOST_RUNS = 2000
_USUAL_LEVELS = (2, 4, 8, 16)
_BASELINES = ("replicated-bisection", "two-phase", "replicated-quantiles")

ProgressCallback = Callable[[Point | None, int, int], None]
"""Gets None and then each run as it ends, with the number of runs that are finished and the number in all."""


def train_sweep(
    *sources: StrategyLike,
    problem: Problem | None = None,
    vary: str = "epsilon",
    values: Sequence[Any] | None = None,
    seeds: Sequence[int] = SEEDS,
    env: str | None = None,
    steps: int | None = None,
    out: str | os.PathLike[str] = "runs",
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback = lambda point, finished, runs: None,
    **choices: Any,
) -> Sweep:
    """Train an agent at each value and on each seed, audit them, and set them beside scripts and bounds.

    Each run is the one that `privgym train` would make, in a process of its own. Call it again to train only
    what is missing, as after an interruption, or with more values, seeds or steps.

    Args:
        sources: the strategies to show beside the agents, as `sweep` takes them. By default, Replicated
            Bisection, two-phase and the environment's own baselines.
        problem: gives the parameters that stay fixed. By default, `Problem()`.
        vary: "epsilon", "level" or "queries".
        values: at most 256. By default, up to five of those that `sweep` would take.
        seeds: one run is trained on each, at each value.
        env: a search environment. By default, the one that `privgym train` would choose for `problem`.
        steps: when each run gives up. By default, at the environment's own limit.
        out: the folder that keeps the run folders.
        workers: the runs at a time on this machine. By default, one for each core.
        cluster: the address of a Dask scheduler, to train there.
        progress: is told of each run as it ends.
        choices: more arguments of `Settings.create`, such as `adversary`, `algorithm` or `queries="least"`.

    Returns:
        The figures and the bounds. An agent's points have their `seed` and their `run` folder. A run that
            crashed has an `error` and no figures, and the next call tries it again.

    Raises:
        PrivgymError: before anything is trained, if an argument is invalid or the environment cannot play a
            value that was given. Also if the cluster cannot be reached.
        StorageError: if a run's folder holds anything else, is in use, or is damaged.
    """
    from privgym.agents import Settings
    from privgym.agents.training import run_folder
    from privgym.benchmarking import pools, training_jobs

    problem = problem or Problem()
    if isinstance(seeds, str) or not np.ndim(seeds) or not len(seeds):
        raise PrivgymError(f"seeds must be a list of at least one whole number, not {seeds!r}")
    seeds = list(dict.fromkeys(read_whole("each seed", seed, least=0) for seed in seeds))
    if vary == "queries" and choices.get("queries") is not None:
        raise PrivgymError("a sweep over the queries takes them from its values: leave out `queries`")
    steps = steps if steps is None else read_whole("steps", steps, least=1)
    env = env or Settings.create(problem, **choices).env_id
    kind = env_class(load_env(env))
    by_value = _settings_by_value(problem, vary, values, env, choices)
    if len(by_value) * len(seeds) > _MOST_RUNS:
        raise PrivgymError(f"a sweep trains at most {_MOST_RUNS:,} runs, not {len(by_value) * len(seeds):,}")
    scripts = [name for name in _BASELINES if name in strategies_for(problem)]
    untrained = getattr(kind, "baselines", {}) if problem.model in ("basic", "prior") else {}
    beside = sweep(*sources or (*scripts, *untrained), problem=problem, vary=vary, values=list(by_value))

    each_run = (replace(settings, seed=seed) for settings in by_value.values() for seed in seeds)
    runs = {Path(out) / run_folder.name_of(settings): settings for settings in each_run}
    points = {}
    with pools.open_pool(cluster, workers) as run_jobs:
        wanted = (training_jobs.job_for(folder, each, steps, env) for folder, each in runs.items())
        jobs = [job for job in wanted if job]
        progress(None, len(runs) - len(jobs), len(runs))
        with closing(run_jobs(jobs)) as results:
            for result in results:
                folder = Path(result.key.problem)
                training_jobs.keep(result, folder, runs[folder])
                points[folder] = _audited(folder, runs[folder], vary, result.error or None)
                progress(points[folder], len(runs) - len(jobs) + len(points), len(runs))
    agents = (points.get(folder) or _audited(folder, settings, vary) for folder, settings in runs.items())
    return replace(beside, points=(*agents, *beside.points))


def _settings_by_value(
    problem: Problem, vary: str, values: Sequence[Any] | None, env: str, choices: dict[str, Any]
) -> "dict[Any, Settings]":
    """The settings of the run at each value. A default value that the environment refuses is left out."""
    from privgym.agents import Settings

    axis = axis_of(problem, vary, values)
    own = two_phase_queries(problem) if vary == "queries" else getattr(problem, vary)
    if values is None:
        spread = [axis[at] for at in np.linspace(0, len(axis) - 1, 4).round().astype(int)]
        few = [level for level in axis if level in _USUAL_LEVELS] if vary == "level" else spread
        axis = axis_of(problem, vary, [own, *few])
    by_value = {}
    for value in axis:
        try:
            if vary == "queries":
                by_value[value] = Settings.create(problem, env, **choices | {"queries": value})
            else:
                by_value[value] = Settings.create(replace(problem, **{vary: value}), env, **choices)
        except PrivgymError:
            if values is not None or value == own:
                raise
    return by_value


def _audited(folder: Path, settings: "Settings", vary: str, error: str | None = None) -> Point:
    """A run's point. Against the queries it lies at its budget, even if the agent stops sooner."""
    from privgym.benchmarking.training_jobs import is_unfinished

    assert settings.problem
    point = Point("", settings.problem, error=error) if error else measure(load_strategy(folder))
    if vary == "queries":
        point = point._replace(queries=settings.arguments["queries"])
    if (
        point.passed
        and settings.queries_patience is not None
        and point.queries != least_queries(point.problem)
    ):
        point = point._replace(cut_short=is_unfinished(folder, settings))
    return point._replace(strategy="trained agent", seed=settings.seed, run=str(folder))
