"""The episodes and rewards of private search against an adversary.

All the episodes of a batch have the same length, so they start and end together. Each step turns the actions
into queries, gets the responses, narrows the learner's brackets, and asks the adversary for its chance of
success. The reward is the change in the return so far, which `Game` defines.

The noisy search and the search in several dimensions are subclasses, which override those stages.

Everything is kept on [0, 1). Only a fixed target, an oracle and `info` are in the user's units.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privgym.baselines.search.counting import CountingAdversary, Follower
from privgym.core.compiling import compiled, shared
from privgym.core.errors import PrivgymError
from privgym.core.numbers import SLACK, Actions, Floats, Masks, Observations, is_finite
from privgym.core.streams import keyed_uniform
from privgym.envs.batch import Batch
from privgym.envs.search.rules import Rules
from privgym.search.adversary import Adversary, PastEpisode
from privgym.search.guesses import Guess
from privgym.search.oracles import Ask, consult
from privgym.search.transcripts import HIDDEN

_LARGE_BATCH = 16  # From so many episodes on, they teach a new adversary before it scores them.


def read_penalty(penalty: Any) -> float:
    """The penalty as a float. It raises PrivgymError unless that is finite and at least 0."""
    if not is_finite(penalty) or penalty < 0:
        raise PrivgymError(f"penalty must be a finite number, at least 0, not {penalty!r}")
    return float(penalty)


@dataclass(frozen=True)
class Game:
    """What a search's episodes share: its rules, its adversary and its rewards.

    The return is the bits learned, up to log(1/ε), minus `penalty` times the adversary's success. If `shaped`
    it is paid as differences from step to step, and otherwise on the last step.

    The success is averaged over the learner's bracket. That leaves its mean as it is, and keeps the reward
    from telling the learner more about the target than the responses did.

    Raises:
        PrivgymError: if the adversary is for another problem, or `penalty` or `shaped` is invalid.
    """

    rules: Rules
    adversary: Adversary
    penalty: float
    shaped: bool
    owns_adversary: bool = False
    """Whether the adversary is a `CountingAdversary` of its own, which follows the environment's seeds."""

    def __post_init__(self) -> None:
        self.adversary.check(self.rules.problem)
        read_penalty(self.penalty)
        if self.shaped not in (True, False):
            raise PrivgymError(f"shaped must be True or False, not {self.shaped!r}")


@compiled
def _returns(low: Floats, high: Floats, success: Floats, epsilon: float, penalty: float, out: Floats) -> None:
    for at in range(len(out)):
        out[at] = -math.log2(max(high[at] - low[at], epsilon)) - penalty * success[at]


@shared
def hit_chance(width: Any, epsilon: float) -> Any:
    """The chance that the middle of a bracket is within ε/2 of the target: ε/width, up to 1.

    A bracket that is wider than ε only by rounding gets exactly 1.
    """
    return np.minimum(np.maximum(epsilon / width, 1.0 * (width <= epsilon + 2 * SLACK)), 1.0)


@compiled
def _info(low: Floats, high: Floats, success: Floats, over: Masks, epsilon: float, out: Floats) -> None:
    lows, highs, estimates, accuracies, successes, costs = out[0], out[1], out[2], out[3], out[4], out[5]
    for at in range(len(low)):
        lows[at] = low[at]
        highs[at] = high[at]
        estimates[at] = (low[at] + high[at]) / 2
        accuracies[at] = hit_chance(high[at] - low[at], epsilon)
        successes[at] = success[at]
        costs[at] = success[at] * over[at]


@compiled
def _hide_missed(queries: Floats, keys: Floats, step: int, watched: float, out: Floats) -> None:
    """Show each query with probability `watched`, by a draw that its episode's key and the step decide."""
    for at in range(len(out)):
        out[at] = queries[at] if keyed_uniform(keys[at], step, 0) < watched else HIDDEN


class Episodes(Batch):
    """Searches that start and end together. What they show follows from the responses, never the targets."""

    info_keys: tuple[str, ...] = ("low", "high", "estimate", "accuracy", "adversary_success", "cost")

    def __init__(self, game: Game, count: int) -> None:
        self.game = game
        self.over = np.ones(count, np.bool_)
        self._epsilon = float(game.rules.problem.epsilon)
        self._penalty = float(game.penalty)
        self._ended: tuple[Floats, Floats] | None = None  # The transcripts and targets that ended last.
        self._watched = float(game.rules.problem.watched)
        self._is_plain = game.rules.problem.stated.is_unit and not game.rules.problem.prior
        # An adversary that catches up is shown every query, and `_learn` averages over what it missed.
        self._hides = self._watched < 1 and not game.adversary.catches_up
        if self._hides:
            self.secrets = ("target", "watching")

    def reseed(self, seed: int) -> np.random.Generator:
        if self.game.owns_adversary and isinstance(self.game.adversary, CountingAdversary):
            self.game.adversary.reseed(seed)
        return super().reseed(seed)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        secrets = super().draw(random, count)
        if prior := self.game.rules.problem.prior:
            secrets[0] = prior.quantile(secrets[0])
        return secrets

    def _fix(self, secrets: Floats, options: Mapping[str, Any]) -> None:
        stated = self.game.rules.problem.stated
        if "target" in options and not stated.is_unit:
            target = np.asarray(options["target"])
            low, high = stated.range
            if target.dtype.kind not in "iuf" or not ((low <= target) & (target < high)).all():
                raise PrivgymError(f"the target must be in [{low:g}, {high:g}), not {options['target']!r}")
            options = {**options, "target": np.minimum(stated.to_unit(target), np.nextafter(1, 0))}
        super()._fix(secrets, options)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        count = len(self.over)
        rules = self.game.rules
        self.targets = secrets[0]
        self._keys = secrets[-1]  # They decide which queries are missed, or which responses are wrong.
        self._asked = np.empty((rules.queries, count))  # A step is a row, so that kernels sweep along it.
        self._shown = np.empty_like(self._asked) if self._hides else self._asked
        self.responses: list[Masks] = []
        self.low, self.high = rules.start(count)
        self._paid = np.zeros(count)
        problem = rules.problem
        blind = problem.blind_guess.window_mass if problem.prior else problem.window**problem.dimensions
        self.success: Floats = np.zeros(count) + blind
        self.over[:] = False
        adversary = self.game.adversary
        self._adversary = adversary.for_episodes(rules, count)
        is_new = isinstance(adversary, CountingAdversary) and adversary.episodes < count
        self._to_replay: list[Actions] | None = [] if is_new and count >= _LARGE_BATCH else None

    @property
    def transcripts(self) -> Floats:
        """The queries so far, with a row for each episode."""
        return self._asked[: len(self.responses)].T

    @property
    def shown(self) -> Floats:
        """The transcripts as the adversary sees them."""
        return self._shown[: len(self.responses)].T

    def step(self, actions: Actions) -> Floats:
        queries = self.queries_for(actions)
        step = len(self.responses)
        length = self.game.rules.queries
        if step == length:
            return np.zeros(len(queries))
        responses = self._consult(self.oracle, queries) if self.oracle else self._respond(queries)
        self._asked[step] = queries
        if self._hides:
            _hide_missed(queries, self._keys, step, self._watched, self._shown[step])
        self._learn(self._shown[: step + 1].T, queries, responses)
        self.responses.append(responses)
        if self._to_replay is not None:
            self._to_replay.append(actions.copy())
        if step + 1 < length and not self.game.shaped:
            return np.zeros(len(queries))
        earned = self._earned() if step + 1 < length else self._finish()
        rewards, self._paid = earned - self._paid, earned
        return rewards

    def _finish(self) -> Floats:
        """End the episodes, teach them to an adversary that counts, and give their returns."""
        self.over[:] = True
        self._ended = None if self.oracle else (self.transcripts, self.targets)
        returns = self._earned()
        if self._to_replay:
            # The adversary knows less than this batch could teach it. So each half is scored again, by a
            # copy of it that has learned from the other half, and so from none of the targets that it seeks.
            first, second = np.array_split(np.arange(len(returns)), 2)
            for taught, scored in ((first, second), (second, first)):
                game = replace(self.game, adversary=copy.deepcopy(self.game.adversary))
                self._replayed(game, taught, self._to_replay)
                again = self._replayed(game, scored, self._to_replay)
                returns[scored], self.success[scored] = again._paid, again.success
        if self._ended and isinstance(self.game.adversary, CountingAdversary):
            self._teach(self.game.adversary)
        return returns

    def _replayed(self, game: Game, index: NDArray[np.intp], actions: list[Actions]) -> "Episodes":
        """Some of these episodes, played once more to their end in another game."""
        again = type(self)(game, len(index))
        again._restart(np.arange(len(index)), self.latest_secrets.take(index, axis=1))
        again._to_replay = None
        for each in actions:
            again.step(each[index])
        return again

    def queries_for(self, actions: Actions) -> Floats:
        """The query that each episode's action would ask now."""
        return self.game.rules.to_queries(actions, len(self.over))

    def _respond(self, queries: Floats) -> Masks:
        responses: Masks = self.targets >= queries
        return responses

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        """Bring the learner's state and the adversary's success up to date."""
        rules = self.game.rules
        low, high = rules.narrow(self.low, self.high, queries, responses)
        success = self._adversary.success(shown, low, high, rules.problem)
        if self._watched < 1 and not self._hides:  # It is up to date only if it saw this query.
            success = self._watched * success + (1 - self._watched) * self.success
        self.low, self.high = low, high
        self.success = success

    def _teach(self, adversary: CountingAdversary) -> None:
        """Show the adversary the episodes that have just ended, with their targets."""
        adversary.learn(self.game.rules.problem, self.transcripts, self.shown, self.targets)

    def _earned(self) -> Floats:
        """The return so far."""
        earned = np.empty(len(self.over))
        _returns(self.low, self.high, self.success, self._epsilon, self._penalty, earned)
        return earned

    def _consult(self, oracle: Ask, queries: Floats) -> Masks:
        """The oracle's response to the only episode's query, which must fit its earlier responses."""
        query = float(queries[0])
        stated = self.game.rules.problem.stated
        response = consult(oracle, point := stated.point_at(query))
        if not (query < self.high[0] if response else query > self.low[0]):
            raise PrivgymError(
                f"the oracle's response {response} to {point} fits no target in [{stated.low}, {stated.high})"
            )
        return np.array([response])

    def observe(self) -> Observations:
        return self.game.rules.observe(self.transcripts, self.low, self.high)

    def masks(self) -> Masks | None:
        return self.game.rules.masks(self.transcripts)

    def overhear(self, transcript: Floats) -> Observations:
        """What the adversary of the two-player game sees of the only episode, which has these queries."""
        return self.game.rules.overhear(transcript)

    def window_start(self, action: Actions, transcript: Floats) -> Floats:
        """The left end of the window that this adversary's action names."""
        return self.game.rules.window_start(action, transcript)

    def info(self) -> Floats:
        values = np.empty((len(self.info_keys), len(self.over)))
        _info(self.low, self.high, self.success, self.over, self._epsilon, values)
        if self._is_plain:
            return values
        problem = self.game.rules.problem
        if problem.prior:
            _, _, estimates, accuracies = values[:4]
            window = estimates - self._epsilon / 2, estimates + self._epsilon / 2
            accuracies[:] = np.where(accuracies == 1, 1, problem.prior.share(*window, self.low, self.high))
        if not problem.stated.is_unit:
            values[:3] = problem.stated.from_unit(values[:3])
        return values

    def guess(self) -> Guess | None:
        """The adversary's guess at the first episode as it stands, for a picture. None if it has none."""
        has_adversary = "leak" not in self.info_keys  # The public view of a noisy search has none.
        if not (self.responses and has_adversary):
            return None
        if isinstance(self._adversary, Follower) and self._adversary.steps == len(self.responses):
            return self._adversary.guess(self.shown, self.game.rules.problem).rows(np.zeros(1, np.intp))
        return self.game.adversary.guess(self.shown[:1], self.game.rules.problem)

    def last_episode(self, index: int) -> PastEpisode | None:
        """The queries and the target of the latest episode that ended at this index of the batch.

        It is None if none has ended, or if an oracle answered that one.
        """
        if self._ended is None:
            return None
        transcripts, targets = self._ended
        stated = self.game.rules.problem.stated
        queries, target = (stated.from_unit(each[index]).tolist() for each in (transcripts, targets))
        return PastEpisode(tuple(queries), target)
