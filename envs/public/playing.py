"""Finding the moves of the public game that ask a scripted strategy's queries."""

from collections.abc import Sequence

import numpy as np

from privgym.core.numbers import SLACK
from privgym.envs.public import rules as kernels
from privgym.envs.public.episodes import PublicEpisodes


def moves_asking(episode: PublicEpisodes, queries: Sequence[float]) -> list[int] | None:
    """Moves that ask these queries and end the episode, or None if there are none.

    A move makes its cuts together, so their order within it does not count. The search is depth first and
    tries the moves in their order, which prefers those that reveal. The episode is left as it was.

    Args:
        episode: a batch of one episode, which has just started.
        queries: those that a strategy asks of that episode's target.
    """
    start = episode.states.copy()
    units = int(start["units"][0])
    stack: list[tuple[kernels.States, list[int]]] = [(start, [])]
    visited = set()
    found = None
    while stack and found is None:
        state, moves = stack.pop()
        asked = int(state["asked"][0])
        episode.states[:] = state
        pieces = episode.pieces()
        if kernels.is_over(state[0]):
            found = moves if asked == len(queries) else None
        elif (asked, pieces) not in visited:
            visited.add((asked, pieces))
            for move in episode.masks()[0].nonzero()[0][::-1].tolist():
                episode.states[:] = state
                over = np.zeros(1, np.bool_)
                kernels.cut_all(episode.states, np.array([move]), over)
                cuts = sorted({low for low, _ in episode.pieces()} - {low for low, _ in pieces})
                wanted = sorted(queries[asked : asked + len(cuts)])
                if len(wanted) == len(cuts) and np.allclose(
                    np.divide(cuts, units), wanted, rtol=0, atol=SLACK
                ):
                    kernels.reveal_all(episode.states, 0.0, over, np.zeros(1))
                    stack.append((episode.states.copy(), [*moves, move]))
    episode.states[:] = start
    return found
