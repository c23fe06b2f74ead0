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
from privgym.search.adversary import Adversary
from privgym.search.guesses import Guess
from privgym.search.problem import Problem

LEARNER, ADVERSARY = "learner", "adversary"
_Observations = dict[str, Observations]
_Infos = dict[str, dict[str, Any]]


class _PlayerAdversary(Adversary):
    """Stands for the second player in the single-player rules. It names no window until that player has."""

    name = "second player"

    def __init__(self) -> None:
        self.start: Floats = np.zeros(0)  # The window's left end, or nothing.

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        return Guess(self.start[None], np.ones((1, len(self.start))), problem.window)


class SearchGame(ParallelEnv[str, Observations, Any]):  # type: ignore[misc]
    """The search environments, with a player in the adversary's place.

    ## Description
    The learner acts on each of the first `queries` steps, and the adversary on one more. The action of the
    player whose turn it is not is ignored.

    ## Actions and observations
    Both players have the single-player action space. On a grid, `info["action_mask"]` has the actions on
    offer.

    | player    | action                       | observation                                                 |
    |-----------|------------------------------|-------------------------------------------------------------|
    | learner   | a query                      | the single-player one                                       |
    | adversary | the left end of its δ-window | the same for the bracket [0, 1), then the queries in order  |

    In the relative game the adversary names a part, and sees each part's share of the queries in place of an
    observation. In the piece game it sees the pieces with none marked as the learner's, and names one on
    which to centre its window.

    ## Rewards
    The learner's return is the single-player one. The adversary gets its success, on the last step.

    ## End
    Both terminate after the adversary's guess.

    Args:
        env: "discrete", "continuous", "relative" or "pieces".
        **arguments: that environment's, except for `adversary` and `max_episode_steps`.

    Raises:
        PrivgymError: if an argument is invalid, or the problem is not of the basic model.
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
        self._adversary = _PlayerAdversary()
        self._env = make_search(env, adversary=self._adversary, **arguments)
        self._env.problem.check_basic("the two-player game")
        if "noise" in self._env.parameters():
            raise PrivgymError(f"the two-player game is for the basic model, not for {self._env.problem}")
        self.rules = self._env.rules
        self.render_mode = self._env.render_mode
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

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_Observations, _Infos]:
        """Start an episode as a single player would, and return each player's observation and info."""
        self._learner_observation, self._info = self._env.reset(seed=seed, options=options)
        self._transcript: Floats = np.zeros((1, 0))
        self._adversary.start = np.zeros(0)
        self.agents = list(self.possible_agents)
        return self._observe()

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[_Observations, dict[str, float], dict[str, bool], dict[str, bool], _Infos]:
        """Take the action of the player whose turn it is.

        Returns:
            By player: the observation, the reward, terminated, truncated and info.

        Raises:
            PrivgymError: if the episode is over, or that player's action is missing or invalid.
        """
        if not self.agents:
            raise PrivgymError("the episode is over: call reset() before step()")
        over = self._queries_left == 0
        reward = 0.0
        point = self._read_point(actions, ADVERSARY if over else LEARNER)
        if over:
            self._adversary.start = point
            self.agents = []
        else:
            self._transcript = np.hstack([self._transcript, point[None]])
            self._action = np.array(actions[LEARNER])
        # The single-player rules settle the last query and the guess together, so that query waits a step.
        if over or self._queries_left:
            self._learner_observation, reward, _, _, self._info = self._env.step(self._action)
        rewards = {LEARNER: reward, ADVERSARY: self._info["adversary_success"] if over else 0.0}
        observations, infos = self._observe()
        return observations, rewards, dict.fromkeys(rewards, over), dict.fromkeys(rewards, False), infos

    @property
    def _queries_left(self) -> int:
        return int(self.rules.queries - self._transcript.shape[1])

    def _read_point(self, actions: dict[str, Any], player: str) -> Floats:
        action = np.asarray(actions.get(player))
        if action.size != 1 or player not in actions:
            raise PrivgymError(f"expected one number as the {player}'s action, not {actions.get(player)!r}")
        if player == ADVERSARY:
            return self._env.episode.window_start(action, self._transcript[0])
        return self._env.episode.queries_for(action)

    def _observe(self) -> tuple[_Observations, _Infos]:
        public = self._env.episode.overhear(self._transcript[0])
        queries = np.concatenate([self._transcript[0], np.zeros(self._queries_left)])
        overheard = np.concatenate([public, queries]).astype(np.float32)
        infos: _Infos = {LEARNER: dict(self._info), ADVERSARY: {}}
        if (masks := self._env.episode.masks()) is not None:
            waiting = np.arange(masks.shape[1]) == 0  # The mask of a player whose turn it is not.
            infos[LEARNER]["action_mask"] = (masks[0] if self._queries_left else waiting).astype(np.int8)
            infos[ADVERSARY]["action_mask"] = (waiting | (self._queries_left == 0)).astype(np.int8)
        return {LEARNER: self._learner_observation.copy(), ADVERSARY: overheard}, infos

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


parallel_env = SearchGame


def env(env: str = "discrete", **arguments: Any) -> AECEnv[str, Observations, Any]:
    """`SearchGame` in PettingZoo's turn-by-turn API, with the same arguments and errors."""
    return parallel_to_aec(SearchGame(env, **arguments))
