"""Scripted strategies, adversaries and allocators; bounds; solvers; and the BPMiner estimators."""

from collections.abc import Callable

from privgym.baselines import bounds, strategies
from privgym.baselines.adversaries import ADVERSARIES, load_adversary
from privgym.baselines.optimum import least_leak
from privgym.baselines.planner import planned
from privgym.core.problem import Problem
from privgym.core.strategy import Strategy

STRATEGIES: dict[str, Callable[[Problem], Strategy]] = {
    "bisection": strategies.Bisection,
    "replicated-bisection": strategies.ReplicatedBisection,
    "two-phase": strategies.TwoPhase,
    "opportunistic": strategies.OpportunisticBisection,
    "dense": strategies.Dense,
    "planned": planned,
}

__all__ = ["ADVERSARIES", "STRATEGIES", "bounds", "least_leak", "load_adversary", "planned"]
