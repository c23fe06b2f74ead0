"""Networks for the public environment as strategies."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from privgym.baselines import bounds
from privgym.baselines.strategies import TwoPhase
from privgym.core.batch import Masks, Observations
from privgym.core.certificate import Certificate, certify
from privgym.core.errors import StrategyError
from privgym.core.problem import Problem
from privgym.core.public_game import PublicAgent
from privgym.core.streams import stream

PUBLIC = "greedy, public moves"
_MOST_STATES = 3000


def takes_masks(policy: Callable[..., Any]) -> bool:
    return "action_masks" in inspect.signature(policy).parameters


def greedy_mode(policy: Any, normalizer: Any = None) -> Callable[[Observations, Masks], Any]:
    """A policy without memory, or a function, as a function of observations and masks."""
    act = partial(policy.predict, deterministic=True) if hasattr(policy, "predict") else policy
    masked = takes_masks(act)

    def choose(observations: Observations, masks: Masks) -> Any:
        seen = observations if normalizer is None else normalizer.normalize_obs(observations)
        chosen = act(seen, action_masks=masks) if masked else act(seen)
        return chosen if act is policy else chosen[0]

    return choose


def greedy_endings(policy: Any, batch: Any) -> Any:
    """The last `info` of a batch that the greedy policy plays from a fixed start, and then its returns."""
    batch.restart(np.ones_like(batch.over), stream("validation", 0))
    returns = np.zeros(len(batch.over))
    while not batch.over.all():
        playing, actions = ~batch.over, np.zeros(len(returns), np.int64)
        seen, masks = batch.observe()[playing], batch.masks()[playing]
        actions[playing] = policy.predict(seen, deterministic=True, action_masks=masks)[0]
        returns += batch.step(actions)
    return [*batch.info(), returns]


def public_agent(
    policy: Any, problem: Problem, queries: int, name: str = "agent", normalizer: Any = None
) -> PublicAgent:
    """The greedy mode of a policy, with so many queries."""
    return PublicAgent(name, problem, queries, greedy_mode(policy, normalizer), PUBLIC)


def attempt(policy: Any, problem: Problem, queries: int) -> Certificate | None:
    """The policy's certificate, unless it has more states than a good policy would."""
    return certify(public_agent(policy, problem, queries), _MOST_STATES)


def fewest_queries(policy: Any, problem: Problem, name: str) -> PublicAgent:
    """The agent with the smallest budget that the certificate passes. It is an error if two-phase's fails."""
    published, best = TwoPhase(problem).planned_queries, None
    least = max(published - problem.level - 2, bounds.least_queries(problem))
    for queries in range(published, min(least, published) - 1, -1):
        if (proof := attempt(policy, problem, queries)) and proof.passed:
            best = public_agent(policy, problem, queries, name)
            best.planned_queries = proof.queries
    if best is None:
        raise StrategyError(
            f"{name} fails the audit on {problem} with two-phase's {published} queries or fewer: use the "
            "strategy 'planned', or train an agent with `privgym train --env public`"
        )
    return best
