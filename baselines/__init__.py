"""Scripted strategies, adversaries and allocators; bounds; solvers; and the BPMiner estimators."""

from privgym.baselines import bounds
from privgym.baselines.search.adversaries import ADVERSARIES, load_adversary
from privgym.baselines.search.counting import CountingAdversary
from privgym.baselines.search.models import STRATEGIES, strategies_for
from privgym.baselines.search.optimum import least_leak
from privgym.baselines.search.planner import planned

__all__ = [
    "ADVERSARIES",
    "STRATEGIES",
    "CountingAdversary",
    "bounds",
    "least_leak",
    "load_adversary",
    "planned",
    "strategies_for",
]
