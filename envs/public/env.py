"""Private search on public state, as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.envs.audited import AuditedEnv, Policy
from privgym.envs.public.episodes import PublicEpisodes, setting_for
from privgym.envs.public.rules import MOVES, OBSERVATION_SIZE
from privgym.envs.public.strategy import PublicAgent
from privgym.envs.search.arguments import SearchArguments, takes
from privgym.envs.search.episodes import read_penalty
from privgym.envs.search.rendering import Scene
from privgym.envs.single import ReplayedEnv
from privgym.search.guesses import Guess
from privgym.search.windows import Piece, best_guess


class PublicSearch(AuditedEnv[PublicEpisodes], ReplayedEnv[PublicEpisodes]):
    """Private search in which the agent sees only what the adversary sees.

    ## Description
    The state is the pieces of [0, 1) that the adversary has not ruled out. A move cuts pieces, reveals which
    of two groups of pieces holds the target, or both. The leak of a state is the share of its pieces that
    the heaviest δ-window holds. On average that bounds the true leak of any policy, so no adversary is
    needed. `privgym.envs.public.rules` has a picture.

    A piece is finished once it is at most ε wide. A full tooth is the least ε·2ʲ that is at least δ. While
    there is one piece, J is the number of regions of width Lδ that fit in it, and k = ⌊log J⌋, or 0 if J is.

    ## Actions
    Discrete(9). A split asks one offset in every unfinished piece that is longer, then reveals the target's
    side. `action_masks()` offers the moves that fit the state, the queries left and the limit of 32 pieces.
    Any other asks nothing, and still costs a query.

    | action | move                     | cuts                                                          |
    |--------|--------------------------|---------------------------------------------------------------|
    | 0      | split in half            | at half the widest piece                                      |
    | 1      | split into regions       | one piece only: at ⌊J/2⌋/J of it                              |
    | 2      | split off the odd region | one piece only: leaving J − 1 regions of L teeth on its right |
    | 3      | split at a power of two  | at the greatest ε·2ʲ inside the widest piece                  |
    | 4      | divide into L            | one piece only: into L equal teeth, with no reveal            |
    | 5      | divide into full teeth   | the same, into full teeth and a shorter last one              |
    | 6      | halve the widest         | that piece alone, with no reveal                              |
    | 7      | reveal odd or even       | nothing: the groups are every other piece                     |
    | 8      | reveal first or last     | nothing: the groups are the first and last half of the pieces |

    ## Observations
    Box(0, 1, (22,)), with no position in it. Entries 8 to 21 are 0 unless there is one piece. An entry with
    a * is a number x of either sign, shown as 1/2 + x/(2|x| + 4).

    | index | `Field`               | value                                                        |
    |-------|-----------------------|--------------------------------------------------------------|
    | 0     | LEVEL                 | L/16                                                         |
    | 1     | PIECES                | n/(n + L), for n pieces                                      |
    | 2     | IS_PRIVATE            | whether the leak is at most 1/L                              |
    | 3     | LEAK                  | L·leak/(L·leak + 1)                                          |
    | 4     | WIDEST_IS_SMALL       | whether the widest piece is at most 1/L of them all          |
    | 5     | CAN_FINISH            | whether the next entry's x is at least 0                     |
    | 6     | SPARE                 | * the queries left, less the halvings that the pieces need   |
    | 7     | IS_ONE_PIECE          | whether n = 1                                                |
    | 8     | HAS_REGION            | whether J ≥ 1                                                |
    | 9     | HAS_TWO_REGIONS       | whether J ≥ 2                                                |
    | 10    | DEPTH                 | k/(k + 2)                                                    |
    | 11    | EXTRA_REGIONS         | J/2ᵏ − 1, or 0 if J is                                       |
    | 12    | CAN_FINISH_L_TEETH    | whether the next entry's x is at least 0                     |
    | 13    | SPARE_L_TEETH         | * the queries left after move 4 and finishing its teeth      |
    | 14    | CAN_FINISH_FULL_TEETH | whether the next entry's x is at least 0                     |
    | 15    | SPARE_FULL_TEETH      | * the queries left after move 5 and finishing its teeth      |
    | 16    | SPARE_TWO_PHASE       | * the queries left after k splits and finishing L full teeth |
    | 17    | SPARE_EXTRA_TOOTH     | * the same with L + 1 full teeth                             |
    | 18    | FITS_DEPTH            | whether the piece is at most 2ᵏ·L full teeth wide            |
    | 19    | FITS_REGIONS          | whether it is at most J·L full teeth wide                    |
    | 20    | EXCESS_REGIONS        | * its width in full teeth, less J·L                          |
    | 21    | EXCESS_DEPTH          | * its width in full teeth over 2ᵏ, less L                    |

    ## Rewards
    The return is 1 if every piece is finished and the leak is at most 1/L. Otherwise it is minus the halvings
    that a piece still needs on average, minus `penalty` times log(L·leak) if that is positive. It is paid as
    differences from step to step. With `penalty=0` the leak does not count, and finishing earns the 1.
    `info["cost"]` is the leak on the last step, and 0 before.

    ## End
    The episode terminates when every piece is finished or the queries are spent. It is never truncated.

    ## Reset options
    "target" fixes the target, and "oracle" is a function that answers the queries in its place.

    Args:
        epsilon: the estimate must be within ε/2 of the target.
        delta: the adversary succeeds if it is within δ/2.
        level: L, at most 16. A strategy is private if its leak is at most 1/L.
        queries: the most that an episode asks. By default, as many as two-phase needs.
        penalty: the weight of the leak in the return.
        watched: the chance that the adversary sees each query. It changes the audit, and not the game.
        problems: dictionaries that override the first four arguments. Each episode draws one of them.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "public"
    moves = MOVES

    @takes("epsilon delta level queries penalty watched problems render_mode", penalty=2.0)
    def __init__(self, given: SearchArguments, problems: Sequence[Mapping[str, Any]] | None = None) -> None:
        keys = ("epsilon", "delta", "level", "queries")
        chosen = [{}] if problems is None else problems
        if not chosen or not all(isinstance(each, Mapping) and each.keys() <= set(keys) for each in chosen):
            raise PrivgymError(f"problems must be a list of dictionaries with keys among {', '.join(keys)}")
        rows = [replace(given, **each) for each in chosen]
        self.problems = [row.problem for row in rows]
        self.budgets = [row.length for row in rows]
        self._settings = np.array(list(map(setting_for, self.problems, self.budgets)))
        self.problem = self.problems[0]
        self.queries = self.budgets[0]
        self.penalty = read_penalty(given.penalty)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        super().__init__(OBSERVATION_SIZE, given.render_mode)

    def batch(self, count: int) -> PublicEpisodes:
        return PublicEpisodes(self._settings, self.penalty, count)

    def check_auditable(self) -> None:
        if len(self.problems) > 1:
            raise PrivgymError("on the public environment, a strategy is the greedy mode on one problem")

    def as_strategy(self, name: str, policy: Policy) -> PublicAgent:
        return PublicAgent(name, self.problem, self.queries, policy)

    def describe(self, mask: str | None) -> str:
        return "public moves"

    def scene(self) -> Scene:
        """Replay the episode's moves to recover its queries, which the state does not keep."""
        target, choice = self.episode.latest_secrets[:, 0].tolist()
        index = int(choice * len(self.problems))
        problem = self.problems[index]
        state = self.episode.states[0]
        units = int(state["units"])
        point = int(state["target"]) / units
        queries = []
        replay = self.batch(1)
        replay.restart(replay.over, np.random.default_rng(0), {"problem": choice})

        def ask(query: float) -> bool:
            queries.append(query)
            return point >= query

        replay.oracle = ask
        for action in self.actions:
            replay.step(action)
        pieces = [Piece(low / units, high / units, 1.0) for low, high in replay.pieces()]
        return Scene(
            problem=problem,
            length=self.budgets[index],
            queries=tuple(queries),
            responses=tuple(point >= query for query in queries),
            target=None if self.episode.oracle else target,
            adversary="exact",
            guess=Guess.from_start(best_guess(pieces, problem.window).window_start, problem),
        )
