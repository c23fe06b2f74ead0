"""Loading the best agent of a run folder, or a shipped one."""

from pathlib import Path
from typing import Any

from privgym.agents import tensor_files
from privgym.agents.games.table import ACROSS_PROBLEMS
from privgym.agents.policies.policy import Policy
from privgym.agents.policies.strategies import as_strategy
from privgym.agents.training import run_folder
from privgym.agents.training.algorithms import fresh_policy
from privgym.agents.training.settings import Settings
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


def _read_best(folder: str | Path) -> tuple[Settings, tensor_files.Tensors, dict[str, Any]]:
    """A run's settings, and its best policy's weights and record."""
    run = run_folder.RunFolder(Path(folder))
    if not (run.has(run_folder.POLICY) or run.has(run_folder.CHECKPOINT)):
        raise StorageError(
            f"{folder} has no {run_folder.POLICY}: it is damaged, or its first rollout never ended"
        )
    return run.settings, *run.load(run_folder.POLICY)


def _policy_with(settings: Settings, env: Any, weights: tensor_files.Tensors) -> Any:
    policy = fresh_policy(settings.hyperparameters, env)
    policy.load_state_dict(weights)
    return policy


def load_agent(source: str | Path, sample: bool = False, problem: Problem | None = None) -> Strategy:
    """Load the best policy of a search run as a strategy.

    Args:
        source: a run folder, or "pretrained" for the shipped agent.
        sample: whether the strategy is the policy's sampled mode, and not its greedy one.
        problem: the problem to play, for an agent that was trained across problems, as the shipped one was.
            It then gets the fewest queries with which it is certified there. Other agents ignore it.

    Raises:
        StorageError: if the folder is no run folder, or is damaged.
        StrategyError: if an agent for many problems fails on this one.
        PrivgymError: if it is a budget agent, needs a `problem`, or has no sampled mode that can be audited.
    """
    settings, weights, record = _read_best(PRETRAINED / "public" if source == "pretrained" else source)
    if not issubclass(env_class(settings.env_id), AuditedEnv):
        raise PrivgymError(f"{source} holds a budget agent, which is no search strategy: use --env budget")
    env: Any = settings.make_env()
    queries = record["progress"].get("queries", env.queries)
    if queries != env.queries:  # It learned to need fewer than the run started with.
        env = settings.make_env(queries=queries)
    policy = _policy_with(settings, env, weights)
    if settings.variant != ACROSS_PROBLEMS or sample:
        return as_strategy(policy, env, sample, str(source))
    if problem is None:
        raise PrivgymError(f"the agent {source} serves many problems: pass a privgym.Problem")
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
    settings, weights, _ = _read_best(shipped if source == "pretrained" else source)
    kind = env_class(settings.env_id)
    if issubclass(kind, AuditedEnv):
        raise PrivgymError(f"{source} holds a search agent, which cannot play the budget environment")
    if env is not None and issubclass(kind, BudgetWorkload) != for_workload:
        raise PrivgymError(
            f"{source} holds an agent for --env {kind.name}, and not for --env {env_class(env).name}"
        )
    return _policy_with(settings, make_unwrapped(settings.env_id), weights)
