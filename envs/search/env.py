"""Private search as Gymnasium environments: thin adapters over the rules in privgym.core."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from privgym.baselines.search.adversaries import STRONGEST, load_adversary
from privgym.baselines.search.models import two_phase_queries
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number, read_fraction
from privgym.envs.audited import AuditedEnv
from privgym.envs.rendering import View
from privgym.envs.search.boxes import BoxEpisodes, BoxRules
from privgym.envs.search.episodes import Episodes, Game
from privgym.envs.search.plane import Plane
from privgym.envs.search.rendering import Scene
from privgym.envs.search.rules import GridRules, RealRules, Rules
from privgym.envs.single import MaskedEnv
from privgym.search.adversary import HIDDEN, PastEpisode
from privgym.search.problem import Problem
from privgym.search.strategy import Run

MOST_TRAINED_QUERIES = 128
_SMALL_GRID = 1 / 64  # Down to this ε, bolder hyperparameters are faster. Below it, they pass less often.


class SearchEnv(AuditedEnv[Episodes]):
    """What the search environments share.

    ## Description
    A target is uniform on [0, 1). Each step asks whether it is at least a query, and an adversary sees the
    queries. The estimate is the midpoint of the bracket that the responses leave.

    ## Rewards
    The return is the bits learned, up to log(1/ε), minus `penalty` times the adversary's chance of success.
    The default penalty is L: a much larger one would pay for giving up accuracy to push the leak below 1/L.
    Under partial watching, where a query moves the leak less, it is 2L.
    With `shaped` it is paid as differences from step to step, and otherwise on the last step.

    ## End
    The episode terminates after `queries` steps, and is never truncated.

    ## Arguments
    `epsilon`, `delta`, `level`: the problem. `queries`: by default, as many as two-phase needs.
    `adversary`: a name, an object, a function or "module:function". `penalty`, `shaped`: see Rewards.
    `watched`: the chance that the adversary sees each query.
    `reset(options={"target": x})` fixes the target, and `options={"oracle": f}` takes the responses from f.
    """

    observes_bracket = True
    actions_are_queries = True

    def __init__(
        self, rules: Rules, adversary: object, penalty: float | None, shaped: bool, render_mode: str | None
    ) -> None:
        self.rules = rules
        self.problem = rules.problem
        self.queries = rules.queries
        usual = self.problem.level * (1 if self.problem.watched == 1 else 2)
        self.game = Game(rules, load_adversary(adversary), usual if penalty is None else penalty, shaped)
        super().__init__(rules.observation_size, render_mode)

    def batch(self, count: int) -> Episodes:
        return (BoxEpisodes if self.problem.dimensions > 1 else Episodes)(self.game, count)

    @classmethod
    def plan_training(
        cls, arguments: dict[str, Any], adversary: str | None
    ) -> tuple[dict[str, Any], str | None]:
        """By default against the exact adversary, or a learned one where that could not read the policy."""
        default = "exact" if cls.is_described() else "learned-policy"
        return arguments, adversary or (default if "adversary" in cls.parameters() else None)

    @classmethod
    def training_variant(cls, arguments: dict[str, Any], adversary: str | None) -> str | None:
        if adversary in ("learned-policy", "learned-sequence"):
            return "learned"
        is_small = read_fraction("epsilon", arguments.get("epsilon", _SMALL_GRID)) >= _SMALL_GRID
        return "small grid" if is_small else None

    def check_trainable(self) -> None:
        if self.observes_bracket and self.queries > MOST_TRAINED_QUERIES:
            raise PrivgymError(f"training takes at most {MOST_TRAINED_QUERIES} queries, not {self.queries}")

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"queries": self.queries, "penalty": float(self.game.penalty)}

    def describe(self, mask: str | None) -> str:
        return self.rules.describe(mask)

    @property
    def last_episode(self) -> PastEpisode | None:
        """The queries and the target of the latest episode that ended."""
        return self.episode.last_episode(0)

    def scene(self) -> View:
        episode, adversary, problem = self.episode, self.game.adversary, self.problem
        queries, responses = (
            episode.transcripts[0].tolist(),
            tuple(bool(each[0]) for each in episode.responses),
        )
        target = None if episode.oracle else episode.targets[0].tolist()
        if problem.dimensions > 1:
            axes = tuple(map(int, queries))
            run = Run(tuple(query % 1 for query in queries), responses, (0.5,) * problem.dimensions, axes)
            return Plane(
                problem, run, target, adversary if adversary.name != "exact" else load_adversary(STRONGEST)
            )
        guess = (
            adversary.guess(episode.shown, problem) if responses and "leak" not in episode.info_keys else None
        )
        missed = tuple((episode.shown[0] == HIDDEN).tolist())
        return Scene(
            problem, self.rules.queries, tuple(queries), responses, target, adversary.name, guess, missed
        )


def default_queries(problem: Problem, queries: int | None) -> int:
    """The queries that were asked for, or else as many as two-phase needs."""
    return two_phase_queries(problem) if queries is None else queries


class DiscreteSearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search on a grid of N = ⌈1/ε⌉ cells. SearchEnv has the description, rewards and end.

    ## Actions
    Discrete(N): action a asks a/N. `action_masks()` offers the midpoints of the gaps between earlier
    queries, or all points. An action outside the mask is asked like any other.

    ## Observations
    Zeros and ones: the points asked, the bracket's cells, those cells modulo δ, and the step.

    ## Arguments
    SearchEnv's, and `mask`: "midpoints" or "all".
    """

    name = "discrete"
    training = Path(__file__).with_name("discrete.toml")
    rules: GridRules

    def __init__(
        self,
        epsilon: Number = "1/64",
        delta: Number = "1/16",
        level: int = 4,
        queries: int | None = None,
        adversary: object = STRONGEST,
        mask: str = "midpoints",
        penalty: float | None = None,
        shaped: bool = True,
        watched: Number = 1,
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level, watched=watched)
        rules = GridRules(problem, default_queries(problem, queries), mask)
        super().__init__(rules, adversary, penalty, shaped, render_mode)
        self.action_space = gym.spaces.Discrete(rules.cells)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"mask": self.rules.mask}


class ContinuousSearch(SearchEnv):
    """Private search with real queries. SearchEnv has the description, rewards and end.

    ## Actions
    Box(−1, 1): action a asks (a + 1)/2, rounded to the resolution. Actions beyond the box are clipped.

    ## Observations
    The queries so far; the last query; the bracket's ends and midpoint; its left end and midpoint modulo δ;
    the share of the bits learned; the share of the queries spent.

    ## Arguments
    SearchEnv's, and `resolution`: a public step of at most ε, or None for unrounded queries as in the paper.
    The default is the coarsest step that fits Replicated Bisection.
    """

    name = "continuous"
    training = Path(__file__).with_name("continuous.toml")
    group = "search, real actions"
    rules: RealRules

    def __init__(
        self,
        epsilon: Number = "1/64",
        delta: Number = "1/16",
        level: int = 4,
        queries: int | None = None,
        adversary: object = STRONGEST,
        resolution: Number | None = "auto",
        penalty: float | None = None,
        shaped: bool = True,
        watched: Number = 1,
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level, watched=watched)
        rules = RealRules(problem, default_queries(problem, queries), resolution)
        super().__init__(rules, adversary, penalty, shaped, render_mode)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"resolution": str(self.rules.resolution or 0)}


class MultiSearch(SearchEnv, MaskedEnv[Episodes]):
    """Private search in several dimensions, on a grid of N = ⌈1/ε⌉ cells along each axis.

    SearchEnv has the description, rewards and end. The bits of all the axes count.

    ## Actions
    Discrete(d·N): action a asks (a mod N)/N on the axis ⌊a/N⌋. The masks are DiscreteSearch's, for each axis.

    ## Observations
    DiscreteSearch's, for each axis in turn.

    ## Arguments
    DiscreteSearch's, and `dimensions`, from 1 to 4. A target has a number for each axis, and an oracle takes
    a query and an axis.
    """

    name = "multi"
    training = Path(__file__).with_name("multi.toml")
    rules: GridRules

    def __init__(
        self,
        epsilon: Number = "1/16",
        delta: Number = "1/8",
        level: int = 4,
        dimensions: int = 2,
        queries: int | None = None,
        adversary: object = STRONGEST,
        mask: str = "midpoints",
        penalty: float | None = None,
        shaped: bool = True,
        watched: Number = 1,
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level, watched=watched, dimensions=dimensions)
        rules = (BoxRules if problem.dimensions > 1 else GridRules)(
            problem, default_queries(problem, queries), mask
        )
        super().__init__(rules, adversary, penalty, shaped, render_mode)
        self.action_space = gym.spaces.Discrete(rules.choices)

    def run_arguments(self) -> dict[str, Any]:
        return super().run_arguments() | {"mask": self.rules.mask, "dimensions": self.problem.dimensions}
