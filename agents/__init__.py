"""Training on Stable-Baselines3. This is the only part of privgym that imports torch."""

from privgym.agents.auditing import AuditCallback
from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.settings import Settings
from privgym.agents.training import load_agent, train
from privgym.agents.vec_env import SearchVecEnv

__all__ = ["AuditCallback", "ExactAdversary", "SearchVecEnv", "Settings", "load_agent", "train"]
