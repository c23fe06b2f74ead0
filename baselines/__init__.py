"""Scripted strategies, adversaries and allocators; bounds; solvers; and the BPMiner estimators."""

from privgym.baselines import bounds
from privgym.baselines.adversaries import ADVERSARIES, load_adversary
from privgym.baselines.catalogue import STRATEGIES, strategies_for
from privgym.baselines.optimum import least_leak
from privgym.baselines.planner import planned

__all__ = ["ADVERSARIES", "STRATEGIES", "bounds", "least_leak", "load_adversary", "planned", "strategies_for"]
