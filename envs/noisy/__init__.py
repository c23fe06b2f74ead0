"""Private search with noisy responses."""

from privgym.envs.noisy.env import NoisySearch

__all__ = ["NoisySearch"]
