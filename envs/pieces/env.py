"""The piece game as a Gymnasium environment."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.baselines.search.counting import CountingAdversary
from privgym.core.errors import PrivgymError
from privgym.envs.audited import Policy
from privgym.envs.pieces.episodes import PieceEpisodes, PieceRules
from privgym.envs.pieces.sampled import SampledPieceAgent
from privgym.envs.pieces.strategy import PieceAgent
from privgym.envs.search.arguments import SearchArguments, takes
from privgym.envs.search.env import SearchEnv
from privgym.envs.single import MaskedEnv
from privgym.search.adversary import ActionModel


class PieceSearch(SearchEnv, MaskedEnv[Any]):
    """Private search with real queries, in which the learner cuts pieces and sees the adversary's belief.

    ## Description
    As in SearchEnv. The queries so far cut [0, 1) into *pieces*, and those in which the adversary still
    believes fill the first of S *slots*, from left to right. A piece whose belief falls to `floor` times the
    greatest, or the least likely one if the slots overflow, is *given up*. If that holds the target, the
    learner bisects it whatever the actions are, and the adversary succeeds.

    The belief is the exact one if the adversary is. Otherwise it is that of `learned-counts`.

    ## Actions
    Discrete(4S). Action 4s + c cuts the piece in slot s at 1/2, 1/3, 2/5 or 3/7, for c from 0 to 3.
    `action_masks()` offers the pieces that are wider than ε, and uneven cuts of those that are wider than 2δ.
    Any other action is taken as the next one that is on offer. With nothing left to cut, every action asks 0.

    ## Observations
    Box(0, 1, (12S,)): twelve blocks with an entry for each slot, which is 0 if the slot is empty. A piece's
    *need* is the halvings that bring it down to ε, and n is the number of queries left.

    | block    | value                                                                              |
    |----------|------------------------------------------------------------------------------------|
    | OWN      | 1 if the piece holds the target                                                    |
    | BELIEF   | the adversary's belief that it does                                                |
    | NEED     | its need: 0 to 4 as 0 to 1                                                         |
    | ROUNDING | its need, less log(width/ε)                                                        |
    | SIZE     | 1/2 + x/(2·abs(x) + 16), where x is log(width/δ)                                   |
    | WIDE     | 1 if it may be cut unevenly, or else 1/2 if it is at least δ wide                  |
    | SIDE     | 0 if it is the left side of the cut that made it, and 1 if it is the right         |
    | RECENCY  | 4/(4 + the queries since that cut)                                                 |
    | PLACE    | the distances from middle to middle up to it, each in δ and at most 1, added, over S |
    | PACE     | its need over n                                                                    |
    | SPARE    | n less its need: −2 to 8 as 0 to 1                                                 |
    | SHARE    | n times its belief, less its need: −3 to 3 as 0 to 1                               |

    ## Rewards
    The return is minus 2 for each halving that the learner's piece still needs, minus `penalty` times the
    adversary's chance of success.

    Args:
        epsilon: the estimate must be within ε/2 of the target.
        delta: the adversary succeeds if it is within δ/2.
        level: L, at most 64. It sets the default queries, slots and penalty, and nothing else.
        queries: the episode's length. By default, as many as two-phase needs.
        adversary: as in `SearchEnv`.
        mask: "all" offers what is described above, and "midpoints" only the halvings. "accurate" is
            "midpoints", but a learner with no query to spare must halve its own piece, so it never misses.
        slots: S. By default 2L + 2.
        floor: by default the smaller of 0.02 and 2/S².
        penalty: as in `SearchEnv`.
        shaped: as in `SearchEnv`, but by default the whole return is paid on the last step.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "pieces"
    observes_bracket = False
    rules: PieceRules
    episode: PieceEpisodes

    @takes("epsilon delta level queries adversary mask slots floor penalty shaped render_mode", shaped=False)
    def __init__(
        self, given: SearchArguments, mask: str = "all", slots: int | None = None, floor: float | None = None
    ) -> None:
        rules = PieceRules(given.problem, given.length, slots, mask, floor)
        self.own_counts = CountingAdversary()
        """Supplies the belief if the adversary has none. All batches share it, as they do the adversary."""
        super().__init__(rules, given.adversary, given.penalty, given.shaped, given.render_mode)
        self.action_space = gym.spaces.Discrete(rules.choices)

    def batch(self, count: int) -> PieceEpisodes:
        return PieceEpisodes(self.game, count, self.own_counts)

    def as_strategy(self, name: str, policy: Policy) -> PieceAgent:
        return PieceAgent(name, self.rules, policy)

    def as_sampled_strategy(self, name: str, model: ActionModel) -> SampledPieceAgent:
        return SampledPieceAgent(name, self.rules, model)

    def actions_for(self, query: float, axis: int = 0) -> Iterator[Any]:
        for action in np.flatnonzero(self.action_masks()):
            if abs(self.episode.queries_for(np.array(action))[0] - query) <= self.problem.slack:
                yield action
                return
        raise PrivgymError(
            f"the query {query} is no cut of a piece in which this environment's adversary believes: use "
            "ContinuousSearch-v0 with resolution=None"
        )

    def idle_action(self, latest: Any) -> Any:
        if self.episode.queries_for(latest)[0]:
            asked = len(self.episode.responses)
            raise PrivgymError(
                f"the strategy stopped after {asked} of {self.queries} queries, and every action would cut "
                "another piece: lower `queries`, or use ContinuousSearch-v0 with resolution=None"
            )
        return latest

    def run_arguments(self) -> dict[str, Any]:
        sizes = self.rules.sizes
        return super().run_arguments() | {"mask": self.rules.mask, "slots": sizes.slots, "floor": sizes.floor}
