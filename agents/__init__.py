"""Training on Stable-Baselines3, and learned adversaries. The only part of privgym that imports torch.

It does so when one of the names below is first used, so that `privgym.agents.games` can be read without it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privgym.agents.exports import *  # noqa: F403

# ruff: noqa: F405
__all__ = [
    "Attack",
    "AuditCallback",
    "ExactAdversary",
    "LearnedAdversary",
    "NativeVecEnv",
    "PartsPolicy",
    "PiecesPolicy",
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


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("privgym.agents.exports"), name)
