"""Private search with noisy responses, as a Gymnasium environment."""

import math
from typing import Any

import gymnasium as gym

from privgym.baselines.search.adversaries import DEFAULT, STRONGEST, Prior
from privgym.core.errors import PrivgymError
from privgym.envs.audited import Policy
from privgym.envs.noisy.episodes import NoisyEpisodes, NoisyRules
from privgym.envs.noisy.public_view import MOVES, OBSERVATION_SIZE, PublicNoisyEpisodes
from privgym.envs.noisy.strategy import NoisyAgent
from privgym.envs.search.arguments import SearchArguments, takes
from privgym.envs.search.env import SearchEnv
from privgym.envs.search.episodes import Episodes
from privgym.envs.single import MaskedEnv

_PENALTIES = {"own": 1.0, "public": 0.25}


class NoisySearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search on a grid of N = ⌈1/ε⌉ cells, where each response is wrong with probability `noise`.

    ## Description
    The estimate is the middle of the likeliest cell. With `view="own"` the agent sees its own posterior, and
    plays against an adversary. With `view="public"` it sees only the posterior from the responses that it
    asked for in the open, whose heaviest δ-window bounds the leak of any policy, so there is no adversary.
    The plateau is the stretch from the first to the last of that posterior's likeliest cells.
    `privgym.envs.noisy.public_view` has a picture.

    ## Actions
    In the own view, Discrete(N): action a asks a/N. In the public view, Discrete(5), as below. A move that
    is not on offer asks the point 0, which tells nothing.

    | action | move                    | on offer                                             |
    |--------|-------------------------|------------------------------------------------------|
    | 0      | halve the plateau       | if it has more than one cell                         |
    | 1      | ask its left edge       | if more than 0.001 of the mass is beyond that edge   |
    | 2      | ask its right edge      | the same                                             |
    | 3      | ask the median          | until the first silent query, like the moves above   |
    | 4      | ask the rest in silence | always. From then on, every action is taken for this |

    ## Observations
    In the own view, Box(0, 1, (2N + 1,)):

    | index       | value                                            |
    |-------------|--------------------------------------------------|
    | 0 to N − 1  | the posterior mass of each cell                  |
    | N to 2N − 1 | t/(t + 4), for each point that was asked t times |
    | 2N          | the share of the queries that are spent          |

    In the public view, Box(0, 1, (10,)). The plateau has w cells, a window has D = ⌈δN⌉, and q queries are
    left.

    | index | `Field`          | value                                                      |
    |-------|------------------|------------------------------------------------------------|
    | 0     | PLATEAU          | w/(w + LD)                                                 |
    | 1     | PLATEAU_IS_WIDE  | whether w ≥ 2LD                                            |
    | 2     | MASS_LEFT        | the square root of the mass on the plateau's left          |
    | 3     | MASS_RIGHT       | the same on its right                                      |
    | 4     | LEAK             | L·leak/(L·leak + 1), where the leak is the heaviest window |
    | 5     | IS_PRIVATE       | whether L·leak ≤ 0.97                                      |
    | 6     | QUERIES_PER_CELL | q/(q + 4w)                                                 |
    | 7     | QUERIES_LEFT     | q, as a share of all the queries                           |
    | 8     | DOUBT            | the doubt at the point that a silent query would ask       |
    | 9     | IS_SILENT        | whether a query has been silent                            |

    ## Rewards
    The return is the chance that the estimate is right, minus `penalty` times a cost. In the own view that
    is the adversary's success, and in the public view the amount by which L·leak exceeds 0.97.

    ## End
    The episode terminates after `queries` steps, and is never truncated.

    ## Reset options
    Those of `SearchEnv`, and "noise", a number in [0, 1) that fixes which responses are wrong.

    Args:
        epsilon: the estimate should be within ε/2 of the target. It is at least 1/1024.
        delta: the adversary succeeds if it is within δ/2.
        level: L. A strategy is private if its leak is at most 1/L.
        noise: the chance that a response is wrong, below 1/2.
        accuracy: how often the estimate must be right for the audit to pass it, 0.95 by default.
        queries: the episode's length. By default, as many as two-phase needs with majority votes.
        view: "own" or "public".
        adversary: as in `SearchEnv`, for the own view only.
        penalty: by default 1 in the own view, and 0.25 in the public view.
        shaped: as in `SearchEnv`.
        watched: must be 1, since noise and partial watching cannot be combined.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "noisy"
    observes_bracket = False
    moves = MOVES

    @takes(
        "epsilon delta level noise accuracy queries view adversary penalty shaped watched render_mode",
        noise=0.1,
    )
    def __init__(self, given: SearchArguments, view: str = "own") -> None:
        problem, adversary = given.problem, given.adversary
        if view not in _PENALTIES:
            raise PrivgymError(f"unknown view {view!r}: choose own or public")
        if problem.watched < 1 or (view == "public" and adversary not in (DEFAULT, STRONGEST)):
            raise PrivgymError("the noisy environment is fully watched, and its public view has no adversary")
        self.view = view
        adversary = adversary if view == "own" else Prior()  # The public view never asks it.
        self.actions_are_queries = view == "own"
        observation_size = 2 * math.ceil(1 / problem.epsilon) + 1 if view == "own" else OBSERVATION_SIZE
        rules = NoisyRules(problem, given.length, observation_size)
        self.action_space = gym.spaces.Discrete(rules.cells if view == "own" else len(MOVES))
        penalty = _PENALTIES[view] if given.penalty is None else given.penalty
        super().__init__(rules, adversary, penalty, given.shaped, given.render_mode)

    def batch(self, count: int) -> Episodes:
        return (NoisyEpisodes if self.view == "own" else PublicNoisyEpisodes)(self.game, count)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"noise": str(self.problem.noise)}

    def as_strategy(self, name: str, policy: Policy) -> NoisyAgent | None:
        return NoisyAgent(name, self.problem, self.queries, policy) if self.view == "public" else None
