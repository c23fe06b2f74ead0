"""Gymnasium environments. Importing this registers their ids."""

from privgym.envs.audited import AuditedEnv
from privgym.envs.batch import Batch
from privgym.envs.budget import BudgetAllocation, BudgetWorkload
from privgym.envs.noisy import NoisySearch
from privgym.envs.playing import play
from privgym.envs.public import PublicSearch
from privgym.envs.registration import IDS, make_search, make_unwrapped, register
from privgym.envs.relative import RelativeSearch
from privgym.envs.relative.wrapper import RelativeActions
from privgym.envs.search import ContinuousSearch, DiscreteSearch, MultiSearch, SearchEnv
from privgym.envs.single import BatchEnv, MaskedEnv

__all__ = [
    "IDS",
    "AuditedEnv",
    "Batch",
    "BatchEnv",
    "BudgetAllocation",
    "BudgetWorkload",
    "ContinuousSearch",
    "DiscreteSearch",
    "MaskedEnv",
    "MultiSearch",
    "NoisySearch",
    "PublicSearch",
    "RelativeActions",
    "RelativeSearch",
    "SearchEnv",
    "make_search",
    "make_unwrapped",
    "play",
    "register",
]
