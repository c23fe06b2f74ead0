"""Networks for the public environment as strategies."""

from typing import Any

from privgym.agents.policies.greedy import GreedyPolicy
from privgym.auditing.certificate import Certificate, certify
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.core.errors import StrategyError
from privgym.envs.public.strategy import PublicAgent
from privgym.search.problem import Problem

_MOST_STATES = 3000


def public_agent(policy: Any, problem: Problem, queries: int, name: str = "agent") -> PublicAgent:
    """The greedy mode of a policy, with so many queries."""
    return PublicAgent(name, problem, queries, GreedyPolicy(policy, name))


def attempt(policy: Any, problem: Problem, queries: int) -> Certificate | None:
    """The policy's certificate, unless it has more states than a good policy would."""
    proof = certify(public_agent(policy, problem, queries), _MOST_STATES)
    if proof and proof.passed:
        proof.check_floats(problem)
    return proof


def fewest_queries(policy: Any, problem: Problem, name: str) -> PublicAgent:
    """The agent with the smallest budget that the certificate passes. It is an error if two-phase's fails."""
    published, best = two_phase_queries(problem.basic), None
    least = max(published - problem.level - 2, least_queries(problem))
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
