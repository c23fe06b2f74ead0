"""Private search as Gymnasium environments: thin adapters over the rules in privgym.core."""

from typing import Any

import gymnasium as gym
import numpy as np

from privgym.baselines.adversaries import STRONGEST, load_adversary
from privgym.baselines.strategies import TwoPhase
from privgym.core.adversary import PastEpisode
from privgym.core.errors import PrivgymError
from privgym.core.game import Episodes, Game
from privgym.core.numbers import Number, is_finite
from privgym.core.problem import Problem
from privgym.core.rules import GridRules, Masks, Observations, RealRules, Rules
from privgym.core.strategy import Ask
from privgym.core.streams import stream
from privgym.envs.rendering import Scene


class SearchEnv(gym.Env[Observations, Any]):
    """What the search environments share.

    ## Description
    A target is uniform on [0, 1). Each step asks whether it is at least a query, and an adversary sees the
    queries. The estimate is the midpoint of the bracket that the responses leave.

    ## Rewards
    The return is the bits learned, up to log(1/ε), minus `penalty` times the adversary's chance of success.
    The default penalty is L: a much larger one would pay for giving up accuracy to push the leak below 1/L.
    With `shaped` it is paid as differences from step to step, and otherwise on the last step.

    ## End
    The episode terminates after `queries` steps, and is never truncated.

    ## Arguments
    `epsilon`, `delta`, `level`: the problem. `queries`: by default, as many as two-phase needs.
    `adversary`: a name, an object, a function or "module:function". `penalty`, `shaped`: see Rewards.
    `reset(options={"target": x})` fixes the target, and `options={"oracle": f}` takes the responses from f.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}  # noqa: RUF012

    def __init__(
        self, rules: Rules, adversary: object, penalty: float | None, shaped: bool, render_mode: str | None
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise PrivgymError(f"unknown render_mode {render_mode!r}: choose 'ansi' or 'rgb_array'")
        self.rules, self.problem = rules, rules.problem
        self.game = Game(
            rules, load_adversary(adversary), self.problem.level if penalty is None else penalty, shaped
        )
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 1, (rules.observation_size,), np.float32)
        self.last_episode: PastEpisode | None = None
        self._targets = stream("targets", None)
        self._start(self._targets.random(), None)

    def _start(self, target: float, oracle: Ask | None) -> None:
        self._episode = Episodes(self.game, 1)
        self._target, self._oracle = target, oracle
        self.responses: list[bool] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # np_random is default_rng(seed), which an agent seeded alike could read.
            self._targets = stream("targets", seed)
        options = options or {}
        target = options.get("target", self._targets.random())
        if not is_finite(target) or not 0 <= target < 1:
            raise PrivgymError(f"the target must be a number in [0, 1), not {target!r}")
        self._start(float(target), options.get("oracle"))
        return self._episode.observe()[0], describe(self._episode)[0]

    def step(self, action: Any) -> tuple[Observations, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        queries = episode.read(np.asarray(action))
        query = float(queries[0])
        response = bool(self._oracle(query)) if self._oracle else self._target >= query
        if not (query < episode.high[0] if response else query > episode.low[0]):
            raise PrivgymError(f"the oracle's response {response} to {query} fits no target in [0, 1)")
        reward = episode.advance(queries, np.array([response]))
        self.responses.append(response)
        if episode.over and not self._oracle:
            self.last_episode = PastEpisode(tuple(episode.transcripts[0].tolist()), self._target)
        return episode.observe()[0], float(reward[0]), episode.over, False, describe(episode)[0]

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        transcripts, adversary = self._episode.transcripts, self.game.adversary
        scene = Scene(
            problem=self.problem,
            length=self.rules.queries,
            queries=tuple(transcripts[0].tolist()),
            responses=tuple(self.responses),
            target=None if self._oracle else self._target,
            adversary=adversary.name,
            guess=adversary.guess(transcripts, self.problem) if self.responses else None,
        )
        return scene.text() if self.render_mode == "ansi" else scene.pixels()


def describe(episodes: Episodes) -> list[dict[str, Any]]:
    """The `info` of each episode. It follows from the responses, and never holds the target."""
    columns = np.stack([episodes.low, episodes.high, episodes.accuracy, episodes.success], axis=1)
    return [
        {"low": low, "high": high, "estimate": (low + high) / 2, "accuracy": hit, "adversary_success": seen}
        for low, high, hit, seen in columns.tolist()
    ]


def _budget(problem: Problem, queries: int | None) -> int:
    return TwoPhase(problem).planned_queries if queries is None else queries


class DiscreteSearch(SearchEnv):
    """Private search on a grid of N = ⌈1/ε⌉ cells. SearchEnv has the description, rewards and end.

    ## Actions
    Discrete(N): action a asks a/N. `action_masks()` offers the midpoints of the gaps between earlier
    queries, or all points. An action outside the mask is asked like any other.

    ## Observations
    Zeros and ones: the points asked, the bracket's cells, those cells modulo δ, and the step.

    ## Arguments
    SearchEnv's, and `mask`: "midpoints" or "all".
    """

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
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level)
        rules = GridRules(problem, _budget(problem, queries), mask)
        super().__init__(rules, adversary, penalty, shaped, render_mode)
        self.action_space = gym.spaces.Discrete(rules.cells)

    def action_masks(self) -> Masks:
        """The actions on offer, under the name that MaskablePPO looks for."""
        mask: Masks = self.rules.masks(self._episode.transcripts)[0]
        return mask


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
        render_mode: str | None = None,
    ) -> None:
        problem = Problem(epsilon, delta, level)
        rules = RealRules(problem, _budget(problem, queries), resolution)
        super().__init__(rules, adversary, penalty, shaped, render_mode)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)
