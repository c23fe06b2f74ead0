"""Certifying a network for the public environment, and finding the fewest queries with which it passes."""

from typing import Any

from privgym.agents.policies.greedy import GreedyPolicy
from privgym.auditing.certificate import Certificate, certify
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.core.errors import StrategyError
from privgym.envs.public.strategy import PublicAgent
from privgym.search.problem import Problem

_MOST_STATES = 3000  # More public states than a good policy reaches. The certificate gives up there.


def _as_agent(policy: Any, problem: Problem, queries: int, name: str = "agent") -> PublicAgent:
    return PublicAgent(name, problem, queries, GreedyPolicy(policy, name))


def certify_policy(policy: Any, problem: Problem, queries: int) -> Certificate | None:
    """The certificate of the greedy policy with a budget of `queries`, or None if it has too many states."""
    certificate = certify(_as_agent(policy, problem, queries), _MOST_STATES)
    if certificate and certificate.passed:
        certificate.check_floats(problem)
    return certificate


def fewest_queries(policy: Any, problem: Problem, name: str) -> PublicAgent:
    """The greedy policy as a strategy, with the smallest budget of queries that the certificate passes.

    Every budget is tried from two-phase's down to L + 2 fewer, or to the lower bound if that is higher.

    Args:
        policy: a network for the public environment.
        problem: the problem to play.
        name: the strategy's name.

    Raises:
        StrategyError: if none of those budgets passes.
    """
    published = two_phase_queries(problem.basic)
    least = max(published - problem.level - 2, least_queries(problem))
    best = None
    for queries in range(published, min(least, published) - 1, -1):
        certificate = certify_policy(policy, problem, queries)
        if certificate and certificate.passed:
            best = _as_agent(policy, problem, queries, name)
            best.planned_queries = certificate.queries
    if best is None:
        raise StrategyError(
            f"{name} fails the audit on {problem} with two-phase's {published} queries or fewer: use the "
            "strategy 'planned', or train an agent with `privgym train --env public`"
        )
    return best
