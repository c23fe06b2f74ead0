"""Gymnasium environments. Importing this registers their ids."""

from privgym.envs.playing import play
from privgym.envs.registration import IDS, make_bare, make_search
from privgym.envs.search import ContinuousSearch, DiscreteSearch, SearchEnv

__all__ = ["IDS", "ContinuousSearch", "DiscreteSearch", "SearchEnv", "make_bare", "make_search", "play"]
