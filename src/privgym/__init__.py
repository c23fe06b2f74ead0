"""Reinforcement-learning environments for private learning, with an exact privacy audit.

Importing privgym registers its environments with Gymnasium. It does not import torch.
"""

from privgym import baselines
from privgym.allocation import compare_allocators
from privgym.answering import mine_questions, simulate_questions
from privgym.api import audit, from_policy, load_strategy
from privgym.asking import Search, resume
from privgym.auditing.verdict import Audit
from privgym.comparison import Comparison, compare
from privgym.core.errors import PrivgymError, StorageError, StrategyError
from privgym.envs import play
from privgym.mining.api import mine
from privgym.publishing import benchmark, report
from privgym.saved import load_model
from privgym.search.adversary import Adversary, Guess
from privgym.search.coins import Coins
from privgym.search.problem import Problem
from privgym.search.strategy import Run, Strategy
from privgym.sweeps import Sweep, sweep

__all__ = [
    "Adversary",
    "Audit",
    "Coins",
    "Comparison",
    "Guess",
    "PrivgymError",
    "Problem",
    "Run",
    "Search",
    "StorageError",
    "Strategy",
    "StrategyError",
    "Sweep",
    "audit",
    "baselines",
    "benchmark",
    "compare",
    "compare_allocators",
    "from_policy",
    "load_model",
    "load_strategy",
    "mine",
    "mine_questions",
    "play",
    "report",
    "resume",
    "simulate_questions",
    "sweep",
]
