"""Reinforcement-learning environments for private learning, with an exact privacy audit.

Importing privgym registers its environments with Gymnasium. It does not import torch.
"""

from privgym import baselines
from privgym.allocation import compare_allocators
from privgym.api import audit, from_policy, load_strategy
from privgym.comparison import Comparison, compare
from privgym.core.adversary import Adversary, Guess
from privgym.core.coins import Coins
from privgym.core.errors import PrivgymError, StorageError, StrategyError
from privgym.core.problem import Problem
from privgym.core.strategy import Run, Strategy
from privgym.core.verdict import Audit
from privgym.envs import play
from privgym.mining import mine
from privgym.publishing import benchmark, report

__all__ = [
    "Adversary",
    "Audit",
    "Coins",
    "Comparison",
    "Guess",
    "PrivgymError",
    "Problem",
    "Run",
    "StorageError",
    "Strategy",
    "StrategyError",
    "audit",
    "baselines",
    "benchmark",
    "compare",
    "compare_allocators",
    "from_policy",
    "load_strategy",
    "mine",
    "play",
    "report",
]
