"""Scripted strategies, scripted adversaries and bounds."""

from privgym.baselines import bounds
from privgym.baselines.adversaries import ADVERSARIES, load_adversary
from privgym.baselines.strategies import STRATEGIES

__all__ = ["ADVERSARIES", "STRATEGIES", "bounds", "load_adversary"]
