"""Private search against an adversary, as Gymnasium environments over rules.py and episodes.py."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.baselines.search.adversaries import DEFAULT, STRONGEST, load_adversary
from privgym.baselines.search.counting import CountingAdversary
from privgym.core.numbers import Number
from privgym.envs.audited import AuditedEnv
from privgym.envs.rendering import Rendering
from privgym.envs.search.arguments import SearchArguments, takes
from privgym.envs.search.boxes import BoxEpisodes, BoxRules
from privgym.envs.search.episodes import Episodes, Game
from privgym.envs.search.expressible import fewest_on_grid, fewest_scripted
from privgym.envs.search.plane import Plane
from privgym.envs.search.rendering import Scene
from privgym.envs.search.rules import GridRules, RealRules, Rules
from privgym.envs.single import MaskedEnv
from privgym.search.adversary import PastEpisode
from privgym.search.strategy import Run
from privgym.search.transcripts import HIDDEN


class SearchEnv(AuditedEnv[Episodes]):
    """What the search environments that have an adversary share.

    ## Description
    A target is drawn from the problem's prior, by default uniformly from [0, 1). Each step asks whether it is
    at least a query, and an adversary sees the queries. The estimate is the midpoint of the bracket, the
    interval that the responses leave.

    ## Rewards
    The return is the bits learned, up to log(1/ε), minus `penalty` times the adversary's chance of success.
    `info["cost"]` is that chance on the last step, and 0 before. With `penalty=0` the reward is for accuracy
    alone.

    ## End
    The episode terminates after `queries` steps, and is never truncated.

    ## Reset options
    "target" fixes the target, and "oracle" is a function that answers the queries in its place.

    Args:
        rules: the problem, the episode's length, the actions and the observations.
        adversary: "learned-counts", which learns from the episodes that end here; a scripted adversary's
            name; an `Adversary`; a function of the queries, or its "module:function".
        penalty: the cost of the adversary's success. None means L, since a much larger one would pay for
            giving up accuracy to push the leak below 1/L. Under partial watching, where a query moves the
            leak less, it means 2L.
        shaped: whether the return is paid as differences from step to step, or all on the last step.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    observes_bracket = True
    actions_are_queries = True
    """Whether each action names a point to ask, which `privgym.play` needs."""

    def __init__(
        self, rules: Rules, adversary: object, penalty: float | None, shaped: bool, render_mode: str | None
    ) -> None:
        self.rules = rules
        self.problem = rules.problem.stated
        self.queries = rules.queries
        if penalty is None:
            penalty = self.problem.level * (1 if self.problem.watched == 1 else 2)
        is_own = isinstance(adversary, str) and adversary == DEFAULT
        loaded = CountingAdversary() if is_own else load_adversary(adversary, also=(DEFAULT,))
        self.game = Game(rules, loaded, penalty, shaped, is_own)
        super().__init__(rules.observation_size, render_mode)

    def batch(self, count: int) -> Episodes:
        return (BoxEpisodes if self.problem.dimensions > 1 else Episodes)(self.game, count)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"queries": self.queries, "penalty": float(self.game.penalty)}

    def describe(self, mask: str | None) -> str:
        return self.rules.describe(mask)

    def actions_for(self, query: float, axis: int = 0) -> Iterator[Any]:
        """The actions that get a query answered, for `privgym.play`. Each is taken before the next is made.

        The query is a point of [0, 1), whatever the problem's range.

        Raises:
            PrivgymError: if no actions ask it. A query is never rounded to fit.
        """
        yield self.rules.action_for(query, axis)

    def idle_action(self, latest: Any) -> Any:
        """An action that asks nothing new, given the `latest`. `privgym.play` fills an episode with these.

        Raises:
            PrivgymError: if there is none.
        """
        return latest

    @property
    def last_episode(self) -> PastEpisode | None:
        """The queries and the target of the latest episode that ended, or None if there is none to show."""
        return self.episode.last_episode(0)

    def scene(self) -> Rendering:
        episode = self.episode
        adversary = self.game.adversary
        problem = self.rules.problem
        queries = tuple(episode.transcripts[0].tolist())
        responses = tuple(bool(each[0]) for each in episode.responses)
        target = None if episode.oracle else episode.targets[0].tolist()
        if problem.dimensions > 1:
            axes = tuple(map(int, queries))
            run = Run(tuple(query % 1 for query in queries), responses, (0.5,) * problem.dimensions, axes)
            if adversary.name == "exact":  # The picture needs one that guesses each axis by itself.
                adversary = load_adversary(STRONGEST)
            return Plane(problem, run, target, adversary)
        guess = episode.guess()
        missed = tuple((episode.shown[0] == HIDDEN).tolist())
        return Scene(problem, self.rules.queries, queries, responses, target, adversary.name, guess, missed)


def scripted_in_place_of_default(env: object) -> dict[str, Any]:
    """The argument that gives an environment a scripted adversary, if it has the default one.

    A suite of format 1 and a stored run mean that one where they name none.
    """
    has_default = isinstance(env, SearchEnv) and env.game.owns_adversary and "adversary" in env.parameters()
    return {"adversary": STRONGEST} if has_default else {}


class DiscreteSearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search on a grid of N = ⌈1/ε⌉ cells. SearchEnv has the description, rewards and end.

    ## Actions
    Discrete(N). `action_masks()` gives those on offer, but an action outside the mask is asked all the same.

    | action     | asks                                          |
    |------------|-----------------------------------------------|
    | 0          | 0, which learns nothing and serves as a pass  |
    | 1 to N − 1 | whether the target is at least the action / N |

    ## Observations
    Zeros and ones, in four sections. P is δN, rounded to a whole number.

    | entries     | 1 for                                  |
    |-------------|----------------------------------------|
    | N           | each point that has been asked         |
    | N           | each cell of the bracket               |
    | P           | each cell of the bracket, modulo P     |
    | queries + 1 | the number of queries that were asked  |

    Args:
        epsilon: the estimate must be within ε/2 of the target. It is at least 1/1024 of the range.
        delta: the adversary succeeds if it is within δ/2.
        level: L. A strategy is private if its leak is at most 1/L.
        queries: the episode's length. By default, as many as two-phase needs, or under a prior the planner.
        adversary: as in `SearchEnv`.
        mask: "midpoints" offers the middles of the gaps between earlier queries, and "all" every point.
        penalty: as in `SearchEnv`.
        shaped: as in `SearchEnv`.
        watched: the chance that the adversary sees each query.
        render_mode: None, "ansi" or "rgb_array".
        low: the start of the target's range, as in `Problem`.
        high: its end.
        prior: the target's distribution, as in `Problem`. The adversary knows it.

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "discrete"
    rules: GridRules

    @takes("epsilon delta level queries adversary mask penalty shaped watched render_mode low high prior")
    def __init__(self, given: SearchArguments, mask: str = "midpoints") -> None:
        rules = GridRules(given.problem, given.length, mask)
        super().__init__(rules, given.adversary, given.penalty, given.shaped, given.render_mode)
        self.action_space = gym.spaces.Discrete(rules.cells)

    def fewest_known_queries(self) -> float | None:
        return fewest_on_grid(self.rules) if self.problem.model == "basic" else None

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"mask": self.rules.mask}


class ContinuousSearch(SearchEnv):
    """Private search with real queries. SearchEnv has the description, rewards and end.

    ## Actions
    Box(−1, 1, (1,)).

    | action a       | asks                                 |
    |----------------|--------------------------------------|
    | from −1 to 1   | (a + 1)/2, rounded to the resolution |
    | beyond the box | the same, once a is clipped          |

    ## Observations
    Box(0, 1, (n + 8,)), where n is `queries`.

    | index      | `RealField`   | value                                           |
    |------------|---------------|-------------------------------------------------|
    | 0 to n − 1 |               | the queries so far, in order, and then zeros    |
    | n          | LAST_QUERY    | the latest query, or 0                          |
    | n + 1      | LOW           | the bracket's left end                          |
    | n + 2      | HIGH          | its right end                                   |
    | n + 3      | MIDDLE        | its midpoint                                    |
    | n + 4      | LOW_PHASE     | its left end modulo δ, as a share of δ          |
    | n + 5      | MIDDLE_PHASE  | the same for its midpoint                       |
    | n + 6      | BITS_LEARNED  | the share of the log(1/ε) bits that are learned |
    | n + 7      | QUERIES_SPENT | the share of the queries that are spent         |

    Args:
        epsilon: the estimate must be within ε/2 of the target.
        delta: the adversary succeeds if it is within δ/2.
        level: L. A strategy is private if its leak is at most 1/L.
        queries: the episode's length. By default, as many as two-phase needs.
        adversary: as in `SearchEnv`.
        resolution: a public step of at most ε, or None for unrounded queries as in the paper. The default is
            the coarsest step that fits Replicated Bisection and two-phase.
        penalty: as in `SearchEnv`.
        shaped: as in `SearchEnv`.
        watched: the chance that the adversary sees each query.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "continuous"
    rules: RealRules

    @takes("epsilon delta level queries adversary resolution penalty shaped watched render_mode")
    def __init__(self, given: SearchArguments, resolution: Number | None = "auto") -> None:
        rules = RealRules(given.problem, given.length, resolution)
        super().__init__(rules, given.adversary, given.penalty, given.shaped, given.render_mode)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def fewest_known_queries(self) -> float | None:
        return fewest_scripted(self.rules) if self.problem.model == "basic" else None

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"resolution": str(self.rules.resolution or 0)}


class MultiSearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search in several dimensions, on a grid of N = ⌈1/ε⌉ cells along each axis.

    SearchEnv has the description, rewards and end. The bits learned on all d axes count. A target has a
    number for each axis, and an oracle takes a query and an axis.

    ## Actions
    Discrete(d·N). The masks are DiscreteSearch's for each axis, with one pass once every axis is finished.

    | action a | asks                        |
    |----------|-----------------------------|
    | any      | (a mod N)/N, on axis ⌊a/N⌋  |

    ## Observations
    DiscreteSearch's, for each axis in turn. A query on another axis counts there as a pass.

    Args:
        epsilon: the estimate must be within ε/2 of the target. It is at least 1/1024.
        delta: the adversary succeeds if it is within δ/2.
        level: L. A strategy is private if its leak is at most 1/L.
        dimensions: d, from 1 to 4. The estimate and the guess must be close on every axis.
        queries: the episode's length. By default, as many as two-phase needs.
        adversary: as in `SearchEnv`.
        mask: "midpoints" offers the middles of the gaps between earlier queries, and "all" every point.
        penalty: as in `SearchEnv`.
        shaped: as in `SearchEnv`.
        watched: must be 1 in more than one dimension.
        render_mode: None, "ansi" or "rgb_array".

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "multi"
    rules: GridRules

    @takes(
        "epsilon delta level dimensions queries adversary mask penalty shaped watched render_mode",
        epsilon="1/16",
        delta="1/8",
        dimensions=2,
    )
    def __init__(self, given: SearchArguments, mask: str = "midpoints") -> None:
        kind = BoxRules if given.problem.dimensions > 1 else GridRules
        rules = kind(given.problem, given.length, mask)
        super().__init__(rules, given.adversary, given.penalty, given.shaped, given.render_mode)
        self.action_space = gym.spaces.Discrete(rules.choices)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"mask": self.rules.mask, "dimensions": self.problem.dimensions}
