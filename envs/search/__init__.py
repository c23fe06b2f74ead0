"""Private search against an adversary: on a grid, with real queries, and in several dimensions."""

from privgym.envs.search.env import ContinuousSearch, DiscreteSearch, MultiSearch, SearchEnv

__all__ = ["ContinuousSearch", "DiscreteSearch", "MultiSearch", "SearchEnv"]
