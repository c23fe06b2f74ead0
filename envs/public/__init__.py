"""Private search on public state, at any ε and with no adversary in the loop."""

from privgym.envs.public.env import PublicSearch

__all__ = ["PublicSearch"]
