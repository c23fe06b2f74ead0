"""Training on Stable-Baselines3, and learned adversaries. The only part of privgym that imports torch."""

from privgym.agents.attacking import Attack, attack
from privgym.agents.auditing import AuditCallback
from privgym.agents.exact_adversary import ExactAdversary
from privgym.agents.learned import LearnedAdversary
from privgym.agents.loading import load_agent, load_budget_policy
from privgym.agents.opponents import load_learned
from privgym.agents.policy_adversary import PolicyAdversary
from privgym.agents.sequence_adversary import SequenceAdversary
from privgym.agents.settings import Settings
from privgym.agents.task import Task
from privgym.agents.trainer import use_one_thread
from privgym.agents.training import train
from privgym.agents.vec_env import NativeVecEnv

__all__ = [
    "Attack",
    "AuditCallback",
    "ExactAdversary",
    "LearnedAdversary",
    "NativeVecEnv",
    "PolicyAdversary",
    "SequenceAdversary",
    "Settings",
    "Task",
    "attack",
    "load_agent",
    "load_budget_policy",
    "load_learned",
    "train",
    "use_one_thread",
]
