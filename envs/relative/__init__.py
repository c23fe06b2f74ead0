"""Private search against an adversary at any ε, with moves that are relative to the learner's bracket."""

from privgym.envs.relative.env import RelativeSearch

__all__ = ["RelativeSearch"]
