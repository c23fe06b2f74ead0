"""Private search with relative moves, as a Gymnasium environment."""

from collections.abc import Iterator
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np

from privgym.core.errors import PrivgymError
from privgym.envs.audited import Policy
from privgym.envs.relative import baseline
from privgym.envs.relative.episodes import RelativeEpisodes
from privgym.envs.relative.layout import Layout
from privgym.envs.relative.rules import GAP_SIZE, RelativeRules
from privgym.envs.relative.strategy import RelativeAgent, SampledRelativeAgent
from privgym.envs.search.arguments import SearchArguments, takes
from privgym.envs.search.env import SearchEnv
from privgym.search.adversary import ActionModel
from privgym.search.units import Maker


class RelativeSearch(SearchEnv):
    """Private search against an adversary, in spaces that do not depend on ε.

    ## Description
    As in SearchEnv. A *region* of [0, 1) has M equal parts, each at least δ wide. If δ is so small that
    [0, 1) holds several regions, the first steps halve it down to the target's, whatever the actions are.

    ## Actions
    Discrete(M), with no masks. The learner's *offset* is where its bracket lies within its own part.

    | action j, while                 | asks                                                        |
    |---------------------------------|-------------------------------------------------------------|
    | no query sets part j apart      | the boundary nearest the middle of the gap that holds it    |
    | part j is no finer than its own | the middle of part j's gap at the learner's offset          |
    | part j is finer, or down to ε   | the last query of part j again                              |

    ## Observations
    Box(0, 1, (4M + 3,)): four blocks with an entry for each part, and three more numbers.

    | entries | name          | value                                                                    |
    |---------|---------------|--------------------------------------------------------------------------|
    | M       | GROUP         | L/(L + g), for the smallest group of g parts with it and the bracket     |
    | M       | FINEST        | 1 if its gap is as fine as the finest                                    |
    | M       | BEHIND        | 1 if its gap is one halving behind that                                  |
    | M       | WIDE          | 1 if its gap spans several parts                                         |
    | 1       | SPARE         | the queries left over L, less the halvings needed: −3 to 3 as 0 to 1     |
    | 1       | HAS_LONE_PART | 1 once some part has been set apart                                      |
    | 1       | HAS_HALVED    | 1 once some part has been halved                                         |

    ## Rewards
    The return is minus the halvings still needed, minus `penalty` times log(L·p) if that is positive. p is
    the adversary's belief in the learner's part or, if it has no posterior, its success. So the best is 0.

    ## Under a prior
    Groups must be larger to hide the target. The least size that is enough takes the place of L in the
    observations, and p is held against what replication in such groups would leave. The default parts and
    queries are the fewest with which that replication is private.

    Args:
        epsilon: the estimate must be within ε/2 of the target.
        delta: the adversary succeeds if it is within δ/2.
        level: L, at most 64. A strategy is private if its leak is at most 1/L.
        queries: the episode's length. By default, as many as two-phase needs.
        parts: M, at most 64. By default two-phase's, which is L, 2L or 4L.
        adversary: as in `SearchEnv`.
        penalty: the cost of each doubling of the adversary's belief above 1/L.
        shaped: as in `SearchEnv`.
        render_mode: None, "ansi" or "rgb_array".
        low: the start of the target's range, as in `Problem`.
        high: its end.
        prior: the target's distribution, as in `Problem`. The adversary knows it.

    Raises:
        PrivgymError: if an argument is invalid.
    """

    name = "relative"
    observes_bracket = False
    baselines: ClassVar[dict[str, Maker]] = {baseline.NAME: baseline.one_line_rule}
    rules: RelativeRules
    episode: RelativeEpisodes

    @takes(
        "epsilon delta level queries parts adversary penalty shaped render_mode low high prior", penalty=3.0
    )
    def __init__(self, given: SearchArguments, parts: int | None = None) -> None:
        layout = Layout.of(given.problem, parts)
        replicates = given.problem.prior and given.queries is None
        queries = int(layout.replication_queries()) if replicates else given.length
        rules = RelativeRules(given.problem, queries, layout)
        super().__init__(rules, given.adversary, given.penalty, given.shaped, given.render_mode)
        self.action_space = gym.spaces.Discrete(layout.parts)

    def batch(self, count: int) -> RelativeEpisodes:
        return RelativeEpisodes(self.game, count)

    def as_strategy(self, name: str, policy: Policy) -> RelativeAgent:
        return RelativeAgent(name, self.rules, policy)

    def as_sampled_strategy(self, name: str, model: ActionModel) -> SampledRelativeAgent:
        return SampledRelativeAgent(name, self.rules, model)

    def actions_for(self, query: float, axis: int = 0) -> Iterator[Any]:
        """Boundaries are asked in the order of halving, so one may have to wait for others, or be known."""
        layout, searches = self.rules.layout, self.episode.searches
        slack = self.problem.slack
        while True:
            for part in range(layout.parts):
                if abs(self.episode.queries_for(np.array(part))[0] - query) <= slack:
                    yield np.int64(part)
                    return
            if (abs(self.episode.transcripts[0] - query) <= slack).any():
                return
            region, part = divmod(int(query * layout.cells) >> layout.rounds, layout.parts)
            own_region = (searches.brackets[0, 0] >> layout.rounds) // layout.parts
            in_region = len(self.episode.responses) >= layout.forced and region == own_region
            if not in_region or searches.regions[0, GAP_SIZE, part] == 1:
                raise PrivgymError(
                    f"the query {self.problem.point_at(query)} does not fit this environment "
                    f"({self.rules.description}): change `parts` or, with no range or prior, use "
                    "ContinuousSearch-v0 with resolution=None"
                )
            yield np.int64(part)

    def fewest_known_queries(self) -> float:
        return self.rules.layout.replication_queries()

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"parts": self.rules.layout.parts}
