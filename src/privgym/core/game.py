"""The rewards of private search, for a batch of episodes that move in step."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privgym.core.adversary import Adversary, PastEpisode
from privgym.core.batch import Actions, Batch, Masks, Observations
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Floats, is_finite
from privgym.core.rules import Rules, narrow
from privgym.core.strategy import Ask


def read_penalty(penalty: float) -> float:
    if not is_finite(penalty) or penalty < 0:
        raise PrivgymError(f"penalty must be a finite number, at least 0, not {penalty!r}")
    return float(penalty)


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
        read_penalty(self.penalty)
        if self.shaped not in (True, False):
            raise PrivgymError(f"shaped must be True or False, not {self.shaped!r}")


@compiled
def _pay(
    low: Floats, high: Floats, success: Floats, epsilon: float, penalty: float, paid: Floats, out: Floats
) -> None:
    for at in range(len(out)):
        earned = -math.log2(max(high[at] - low[at], epsilon)) - penalty * success[at]
        out[at], paid[at] = earned - paid[at], earned


@compiled
def _describe(low: Floats, high: Floats, success: Floats, epsilon: float, out: Floats) -> None:
    for at in range(len(low)):
        width = high[at] - low[at]
        out[0, at], out[1, at], out[2, at] = low[at], high[at], (low[at] + high[at]) / 2
        out[3, at], out[4, at] = 1.0 if width <= epsilon + 2 * SLACK else epsilon / width, success[at]


class Episodes(Batch):
    """Searches that move in step. Whatever they show follows from the responses, never from the targets."""

    figures = ("low", "high", "estimate", "accuracy", "adversary_success")

    oracle: Ask | None = None
    """Answers the queries of a lone episode, in place of its target."""

    def __init__(self, game: Game, count: int) -> None:
        self.game, self.over = game, np.ones(count, np.bool_)
        self._epsilon, self._penalty = float(game.rules.problem.epsilon), float(game.penalty)
        self._ended: tuple[Floats, Floats] | None = None

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        count, rules = len(self.over), self.game.rules
        self.targets = secrets[0]
        self._asked = np.empty((rules.queries, count))  # A step is a row, so that kernels sweep along it.
        self.transcripts: Floats = self._asked[:0].T
        self.responses: list[Masks] = []
        self.low, self.high, self._paid = np.zeros(count), np.ones(count), np.zeros(count)
        self.success: Floats = np.full(count, rules.problem.window)
        self.over[:] = False

    def step(self, actions: Actions) -> Floats:
        game, rules, step = self.game, self.game.rules, len(self.responses)
        queries, rewards = rules.to_queries(actions, len(self.over)), np.zeros(len(self.over))
        if step == rules.queries:
            return rewards
        responses = self._consult(self.oracle, queries) if self.oracle else self.targets >= queries
        self._asked[step] = queries
        transcripts = self._asked[: step + 1].T
        low, high = narrow(self.low, self.high, queries, responses)
        self.success = game.adversary.success(transcripts, low, high, rules.problem)
        self.transcripts, self.low, self.high = transcripts, low, high
        self.responses.append(responses)
        if last := step + 1 == rules.queries:
            self.over[:] = True
            self._ended = None if self.oracle else (transcripts, self.targets)
        if last or game.shaped:
            _pay(low, high, self.success, self._epsilon, self._penalty, self._paid, rewards)
        return rewards

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        response = bool(oracle(query := float(queries[0])))
        if not (query < self.high[0] if response else query > self.low[0]):
            raise PrivgymError(f"the oracle's response {response} to {query} fits no target in [0, 1)")
        return np.array([response])

    def observe(self) -> Observations:
        return self.game.rules.observe(self.transcripts, self.low, self.high)

    def masks(self) -> Masks | None:
        return self.game.rules.masks(self.transcripts)

    def info(self) -> Floats:
        figures = np.empty((len(self.figures), len(self.over)))
        _describe(self.low, self.high, self.success, self._epsilon, figures)
        return figures

    def last_episode(self, index: int) -> PastEpisode | None:
        """The latest episode that ended in one of the copies, with its target revealed."""
        if self._ended is None:
            return None
        transcripts, targets = self._ended
        return PastEpisode(tuple(transcripts[index].tolist()), float(targets[index]))
