"""The rewards of private search, for a batch of episodes that move in step."""

from dataclasses import dataclass

import numpy as np

from privgym.core.adversary import Adversary
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats, is_finite
from privgym.core.rules import Actions, Masks, Observations, Rules, narrow


@dataclass(frozen=True)
class Game:
    """The return is the bits learned, up to log(1/ε), minus `penalty` times the adversary's success.

    The success is averaged over the learner's bracket. That leaves its mean as it is, and keeps the reward
    from telling the learner more about the target than the responses did.
    """

    rules: Rules
    adversary: Adversary
    penalty: float
    shaped: bool

    def __post_init__(self) -> None:
        self.adversary.check(self.rules.problem)
        if not is_finite(self.penalty) or self.penalty < 0:
            raise PrivgymError(f"penalty must be a finite number, at least 0, not {self.penalty!r}")
        if self.shaped not in (True, False):
            raise PrivgymError(f"shaped must be True or False, not {self.shaped!r}")


class Episodes:
    """The learner's and the adversary's state. It holds no target: the responses come from outside."""

    def __init__(self, game: Game, count: int) -> None:
        self.game = game
        self.transcripts: Floats = np.zeros((count, 0))
        self.low: Floats = np.zeros(count)
        self.high: Floats = np.ones(count)
        self.success: Floats = np.full(count, float(game.rules.problem.delta))
        self._paid: Floats = np.zeros(count)

    @property
    def over(self) -> bool:
        return bool(self.transcripts.shape[1] == self.game.rules.queries)

    @property
    def accuracy(self) -> Floats:
        """The chance that the bracket's midpoint is within ε/2 of the target."""
        epsilon, width = float(self.game.rules.problem.epsilon), self.high - self.low
        return np.where(width <= epsilon + 2 * SLACK, 1.0, epsilon / width)

    def observe(self) -> Observations:
        return self.game.rules.observe(self.transcripts, self.low, self.high)

    def read(self, actions: Actions) -> Floats:
        """The queries that `actions` ask, one for each episode."""
        if self.over:
            raise PrivgymError("the episode is over: call reset() before step()")
        if actions.size != len(self.low):
            raise PrivgymError(f"expected one number for each episode ({len(self.low)}), not {actions!r}")
        return self.game.rules.to_queries(actions.reshape(-1))

    def advance(self, queries: Floats, responses: Masks) -> Floats:
        """Record one query and its response for each episode, and return the rewards."""
        game, problem = self.game, self.game.rules.problem
        transcripts = np.concatenate([self.transcripts, queries[:, None]], axis=1)
        transcripts.flags.writeable = False
        guess = game.adversary.guess(transcripts, problem)
        self.transcripts = transcripts
        self.low, self.high = narrow(self.low, self.high, queries, responses)
        self.success = guess.success(self.low, self.high)
        if not (game.shaped or self.over):
            return np.zeros(len(queries))
        bits = -np.log2(np.maximum(self.high - self.low, float(problem.epsilon)))
        earned = bits - game.penalty * self.success
        rewards: Floats = earned - self._paid
        self._paid = earned
        return rewards
