"""Reinforcement-learning environments for private learning, with an exact privacy audit.

Importing privgym registers its environments with Gymnasium. It does not import torch.
"""

from privgym import baselines
from privgym.api.allocation import compare_allocators
from privgym.api.comparisons import Comparison, compare
from privgym.api.mining import mine, mine_questions, simulate_questions
from privgym.api.publishing import benchmark, report
from privgym.api.saved_models import load_model
from privgym.api.searches import Search, resume
from privgym.api.strategies import audit, from_policy, load_strategy
from privgym.api.sweeps import Sweep, sweep
from privgym.api.trained_sweeps import train_sweep
from privgym.auditing.verdict import Audit
from privgym.core.errors import PrivgymError, StorageError, StrategyError
from privgym.envs import play
from privgym.search.adversary import Adversary
from privgym.search.coins import Coins
from privgym.search.guesses import Guess
from privgym.search.prior_reading import bin_weights, past_values
from privgym.search.problem import Problem
from privgym.search.strategy import Run, Strategy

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
    "bin_weights",
    "compare",
    "compare_allocators",
    "from_policy",
    "load_model",
    "load_strategy",
    "mine",
    "mine_questions",
    "past_values",
    "play",
    "report",
    "resume",
    "simulate_questions",
    "sweep",
    "train_sweep",
]
