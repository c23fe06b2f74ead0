"""The names that `privgym.agents` offers. Importing this imports torch."""

# ruff: noqa: F401
# mypy: implicit-reexport

from privgym.agents.adversaries.attacking import Attack, attack
from privgym.agents.adversaries.by_name import load_learned
from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.adversaries.imitation import PolicyAdversary
from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.adversaries.sequence import SequenceAdversary
from privgym.agents.benchmark.task import Task
from privgym.agents.policies.vec_env import NativeVecEnv
from privgym.agents.training.algorithms import use_one_thread
from privgym.agents.training.callback import AuditCallback
from privgym.agents.training.loading import load_agent, load_budget_policy
from privgym.agents.training.loop import train
from privgym.agents.training.parts_policy import PartsPolicy
from privgym.agents.training.pieces_policy import PiecesPolicy
from privgym.agents.training.settings import Settings
