"""Private search as a PettingZoo game between the learner and the adversary. Needs `privgym[multiagent]`."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.conversions import parallel_to_aec

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Observations
from privgym.envs import make_search
from privgym.envs.search.episodes import Episodes
from privgym.search.adversary import Adversary, Guess
from privgym.search.problem import Problem

LEARNER, ADVERSARY = "learner", "adversary"
Seen = dict[str, Observations]
Infos = dict[str, dict[str, Any]]


class _Seat(Adversary):
    """The adversary player's place in the single-player rules. It names no window until the player has."""

    name = "second player"

    def __init__(self) -> None:
        self.start: Floats = np.zeros(0)

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess(self.start[None], np.ones((1, len(self.start))), problem.window)


class SearchGame(ParallelEnv[str, Observations, Any]):  # type: ignore[misc]
    """The search environments, with a player in the adversary's place.

    ## Description
    The learner acts on each of the first `queries` steps, and the adversary on one more. The action of the
    player whose turn it is not is ignored.

    ## Actions
    Both have the single-player action space. The learner's action is a query, and the adversary's is the left
    end of its δ-window. On a grid, `info["action_mask"]` has the actions on offer.

    ## Observations
    The learner's are the single-player ones. The adversary's are the same with the bracket left at [0, 1),
    followed by the queries in order.

    ## Rewards
    The learner's return is the single-player one. The adversary gets its success, on the last step.

    ## End
    Both terminate after the adversary's guess.

    ## Arguments
    `env`: "discrete" or "continuous". The rest are that environment's, but for `adversary`.
    """

    metadata = {  # noqa: RUF012
        "name": "privgym_search_v0",
        "render_modes": ["ansi", "rgb_array"],
        "is_parallelizable": True,
    }

    def __init__(self, env: str = "discrete", **arguments: Any) -> None:
        if "adversary" in arguments:
            raise PrivgymError("the adversary is a player in this game, so it takes no `adversary` argument")
        if arguments.get("max_episode_steps") is not None:
            raise PrivgymError("this game is never truncated: set `queries` in place of max_episode_steps")
        self._seat = _Seat()
        self._env = make_search(env, adversary=self._seat, **arguments)
        if self._env.problem.model != "basic" or type(self._env.episode) is not Episodes:
            raise PrivgymError(f"the two-player game is for the basic model, not for {self._env.problem}")
        self.rules, self.render_mode = self._env.rules, self._env.render_mode
        self.possible_agents = [LEARNER, ADVERSARY]
        self.agents: list[str] = []
        self.action_spaces = {
            LEARNER: self._env.action_space,
            ADVERSARY: copy.deepcopy(self._env.action_space),
        }
        self.observation_spaces = {
            LEARNER: self._env.observation_space,
            ADVERSARY: gym.spaces.Box(0, 1, (self.rules.observation_size + self.rules.queries,), np.float32),
        }

    def observation_space(self, agent: str) -> gym.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space[Any]:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Seen, Infos]:
        self._view, self._info = self._env.reset(seed=seed, options=options)
        self._transcript: Floats = np.zeros((1, 0))
        self._seat.start = np.zeros(0)
        self.agents = list(self.possible_agents)
        return self._observe()

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[Seen, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        if not self.agents:
            raise PrivgymError("the episode is over: call reset() before step()")
        over, reward = self._left == 0, 0.0
        point = self._read(actions, ADVERSARY if over else LEARNER)
        if over:
            self._seat.start = point
            self.agents = []
        else:
            self._transcript = np.hstack([self._transcript, point[None]])
            self._action = np.array(actions[LEARNER])
        # The single-player rules settle the last query and the guess together, so that query waits a step.
        if over or self._left:
            self._view, reward, _, _, self._info = self._env.step(self._action)
        rewards = {LEARNER: reward, ADVERSARY: self._info["adversary_success"] if over else 0.0}
        observations, infos = self._observe()
        return observations, rewards, dict.fromkeys(rewards, over), dict.fromkeys(rewards, False), infos

    @property
    def _left(self) -> int:
        return int(self.rules.queries - self._transcript.shape[1])

    def _read(self, actions: dict[str, Any], player: str) -> Floats:
        action = np.asarray(actions.get(player))
        if action.size != 1 or player not in actions:
            raise PrivgymError(f"expected one number as the {player}'s action, not {actions.get(player)!r}")
        return self.rules.to_queries(action, 1)

    def _observe(self) -> tuple[Seen, Infos]:
        public = self.rules.observe(self._transcript, np.zeros(1), np.ones(1))[0]
        watched = np.concatenate([public, self._transcript[0], np.zeros(self._left)]).astype(np.float32)
        infos: Infos = {LEARNER: dict(self._info), ADVERSARY: {}}
        if (masks := self.rules.masks(self._transcript)) is not None:
            waiting = np.arange(masks.shape[1]) == 0
            infos[LEARNER]["action_mask"] = (masks[0] if self._left else waiting).astype(np.int8)
            infos[ADVERSARY]["action_mask"] = (waiting | (self._left == 0)).astype(np.int8)
        return {LEARNER: self._view.copy(), ADVERSARY: watched}, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


parallel_env = SearchGame


def env(env: str = "discrete", **arguments: Any) -> AECEnv[str, Observations, Any]:
    """The same game in PettingZoo's turn-by-turn API."""
    return parallel_to_aec(SearchGame(env, **arguments))
