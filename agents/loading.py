"""The agent that a run folder keeps."""

from pathlib import Path
from typing import Any

from privgym.agents import runs, storage
from privgym.agents.actor import Actor
from privgym.agents.policies import Agent, as_strategy
from privgym.agents.public_agents import fewest_queries, public_agent
from privgym.agents.settings import Settings
from privgym.agents.trainer import fresh_policy
from privgym.core.errors import PrivgymError, StorageError
from privgym.core.problem import Problem
from privgym.core.strategy import Strategy
from privgym.envs import SearchEnv, make_bare
from privgym.envs.noisy import NoisySearch

PRETRAINED = Path(__file__).parent / "pretrained"
"""Holds a run folder for each environment that has a shipped agent."""


def _best(folder: str | Path) -> tuple[Settings, storage.Tensors, dict[str, Any]]:
    run = runs.RunFolder(Path(folder))
    if not (run.has(runs.POLICY) or run.has(runs.CHECKPOINT)):
        raise StorageError(f"{folder} has no {runs.POLICY}: it is damaged, or its first rollout never ended")
    return run.settings, *run.load(runs.POLICY)


def _with_weights(settings: Settings, env: Any, weights: storage.Tensors) -> Any:
    policy = fresh_policy(settings, env)
    policy.load_state_dict(weights)
    return policy


def load_agent(source: str | Path, sample: bool = False, problem: Problem | None = None) -> Strategy:
    """The best policy of a search run, or the shipped one, as a strategy.

    An agent that was trained across problems needs a `problem`, on which it is audited first.
    """
    settings, weights, record = _best(PRETRAINED / "public" if source == "pretrained" else source)
    if settings.kind == "budget":
        raise PrivgymError(f"{source} holds a budget agent, which is no search strategy: use --env budget")
    env = settings.make_env()
    policy = _with_weights(settings, env, weights)
    if isinstance(env, NoisySearch):
        return as_strategy(policy, env, sample, str(source))
    if isinstance(env, SearchEnv):
        return Agent(str(source), Actor(policy, env.rules), sample)
    if sample:
        raise PrivgymError(f"{source} plays the public environment, where only the greedy mode is a strategy")
    if settings.problem:
        return public_agent(policy, settings.problem, record["progress"]["queries"], str(source))
    if problem is None:
        raise PrivgymError(f"the agent {source} serves many problems: pass a privgym.Problem")
    return fewest_queries(policy, problem, str(source))


def load_budget_policy(source: str | Path = "pretrained") -> Any:
    """The best policy of a budget run, or the shipped one. It has Stable-Baselines3's `predict`."""
    settings, weights, _ = _best(PRETRAINED / "budget" if source == "pretrained" else source)
    if settings.kind != "budget":
        raise PrivgymError(f"{source} holds a search agent, which cannot play the budget environment")
    return _with_weights(settings, make_bare("budget"), weights)
