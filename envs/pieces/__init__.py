"""The piece game: private search with real queries, in which nothing knows about replication."""

from privgym.envs.pieces.env import PieceSearch

__all__ = ["PieceSearch"]
