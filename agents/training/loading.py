"""Loading the best agent of a run folder, or a shipped one."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from privgym.agents.games.table import ACROSS_PROBLEMS
from privgym.agents.policies.policy import Policy
from privgym.agents.training import run_folder
from privgym.agents.training.modes import Stored, kept_sampled
from privgym.core.errors import PrivgymError, StorageError
from privgym.envs import make_unwrapped
from privgym.envs.audited import AuditedEnv
from privgym.envs.budget import BudgetWorkload
from privgym.envs.public.strategy import fewest_queries
from privgym.envs.registration import env_class
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy

PRETRAINED = Path(__file__).parent.parent / "pretrained"
"""Holds a run folder for each environment that has a shipped agent."""


def _open(folder: str | Path) -> run_folder.RunFolder:
    """A run that has a policy."""
    run = run_folder.RunFolder(Path(folder))
    if not (run.has(run_folder.POLICY) or run.has(run_folder.CHECKPOINT)):
        raise StorageError(
            f"{folder} has no {run_folder.POLICY}: it is damaged, or its first rollout never ended"
        )
    return run


def load_agent(source: str | Path, sample: bool | None = None, problem: Problem | None = None) -> Strategy:
    """Load the best policy of a search run as a strategy.

    Args:
        source: a run folder, or "pretrained" for the shipped agent.
        sample: whether the strategy is the policy's sampled mode, and not its greedy one. By default, it is
            the mode that the run kept.
        problem: the problem to play, for an agent that was trained across problems, as the shipped one was.
            It then gets the fewest queries with which it is certified there. Other agents ignore it.

    Raises:
        StorageError: if the folder is no run folder, or is damaged.
        StrategyError: if an agent for many problems fails on this one.
        PrivgymError: if it is a budget agent, needs a `problem`, or has no sampled mode that can be audited.
    """
    run = _open(PRETRAINED / "public" if source == "pretrained" else source)
    settings, greedy = run.settings, Stored.read(run, run_folder.POLICY)
    if not issubclass(env_class(settings.env_id), AuditedEnv):
        raise PrivgymError(f"{source} holds a budget agent, which is no search strategy: use --env budget")
    if settings.variant != ACROSS_PROBLEMS or sample:
        sampled = kept_sampled(run)

        def in_mode(is_sampled: bool) -> Strategy:
            stored = sampled if is_sampled and sampled else greedy
            strategy = stored.strategy(settings, is_sampled, str(source))
            strategy.other_mode = cache(partial(in_mode, not is_sampled))  # So its cached moves serve again.
            return strategy

        return in_mode(sampled is not None if sample is None else sample)
    if problem is None:
        raise PrivgymError(f"the agent {source} serves many problems: pass a privgym.Problem")
    policy = greedy.policy(settings, greedy.env(settings))
    return fewest_queries(Policy(policy, str(source)), problem, str(source))


def load_budget_policy(source: str | Path = "pretrained", env: str | None = None) -> Any:
    """Load the best policy of a run on a budget environment.

    Args:
        source: a run folder, or "pretrained" for a shipped agent.
        env: the environment that it is to play, such as "workload". By default that is the run's own, and
            "budget" for a shipped agent.

    Returns:
        A Stable-Baselines3 policy, with its `predict`.

    Raises:
        StorageError: if the folder is no run folder, or is damaged.
        PrivgymError: if it holds a search agent, or one for the other budget environment.
    """
    for_workload = env is not None and issubclass(env_class(env), BudgetWorkload)
    shipped = PRETRAINED / ("workload" if for_workload else "budget")
    run = _open(shipped if source == "pretrained" else source)
    settings, best = run.settings, Stored.read(run, run_folder.POLICY)
    kind = env_class(settings.env_id)
    if issubclass(kind, AuditedEnv):
        raise PrivgymError(f"{source} holds a search agent, which cannot play the budget environment")
    if env is not None and issubclass(kind, BudgetWorkload) != for_workload:
        raise PrivgymError(
            f"{source} holds an agent for --env {kind.name}, and not for --env {env_class(env).name}"
        )
    return best.policy(settings, make_unwrapped(settings.env_id))
