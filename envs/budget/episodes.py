"""The rules that both budget games share.

Questions arrive one by one. For the current one, an allocator buys one of the offers, each of which costs
privacy and compute, or drops it.

    a question arrives --> buy an offer --> is the interval within the tolerance? -- yes --> earn its value
            |                   ^                          | no
            |                   +--- under three batches --+
            +--> drop it                                   +-- three batches --> lose it

Every draw is a function of the episode's scenario, one number in [0, 1), and of what the draw is for. All
allocators therefore meet the same questions and releases in a scenario, and an oracle can try every path.
"""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, Masks, is_finite
from privgym.core.streams import keyed_uniform
from privgym.envs.batch import Batch
from privgym.mining.intervals import UNIT
from privgym.mining.purchases import MOST_PURCHASES, normal_below

DEMANDS = {"steady": 0.0, "shifting": 1.0, "mixed": 0.5}
"""The chance that an episode's demand shifts."""

SHIFT_START = 0.25
SHIFT_SPAN = 0.5
"""Demand shifts at a uniform time in this stretch of the episode."""

PRIVACY_DRAW, COMPUTE_DRAW, SHIFTS_DRAW, _SHIFT_TIME_DRAW, _SHIFT_WAY_DRAW, OWN_DRAWS = range(6)
"""The draws of an episode. Each game numbers its others from the last."""

CHANCE, PRIVACY_COST, COMPUTE_COST = range(3)
"""The entries of a plan: its chance of answering the question, and its expected costs."""

_NORMAL_REACH = 5
_NORMAL_STEPS = 64
_NORMAL_TABLE = np.array([normal_below(step / _NORMAL_STEPS - _NORMAL_REACH) for step in range(642)])

EPISODE_FIELDS: list[tuple[Any, ...]] = [
    ("privacy", np.int64),  # What is left, in units.
    ("compute", np.int64),  # What is left, in blocks or in rows.
    ("questions", np.int64),
    ("question", np.int64),  # The index of the current one.
    ("value", np.float64),  # That of the current one.
    ("answered", np.int64),
    ("earned", np.float64),
    ("is_shifting", np.int64),
    ("scenario", np.float64),  # This is hidden from the agent.
]
Episode = Any
"""A record with the EPISODE_FIELDS, `batches` for those bought for the current question, and a game's own."""
Episodes = NDArray[Any]
"""A record for each episode."""


def read_demand(demand: Any) -> float:
    """The chance that demand shifts. An unknown name raises PrivgymError."""
    if not isinstance(demand, str) or demand not in DEMANDS:
        raise PrivgymError(f"unknown demand {demand!r}: choose from {', '.join(DEMANDS)}")
    return DEMANDS[demand]


def read_range(name: str, value: Any, most: float = 1e9) -> Floats:
    """The least and the most of a setting that is given as one number or as two.

    Raises:
        PrivgymError: calling it `name`, unless they are in order, above 0 and at most `most`.
    """
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or not all(map(is_finite, ends)) or not 0 < ends[0] <= ends[1] <= most:
        raise PrivgymError(
            f"{name} must be above 0 and at most {most:,.0f}, or a range of such, not {value!r}"
        )
    return np.array(ends, np.float64)


@compiled
def episode_draw(episode: Episode, draw: int) -> float:
    """A uniform number that the scenario decides."""
    return keyed_uniform(episode.scenario, 0, draw)


@compiled
def question_draw(episode: Episode, draw: int) -> float:
    """A uniform number that the scenario and the current question decide."""
    return keyed_uniform(episode.scenario, episode.question + 1, draw)


@compiled
def laplace_draw(episode: Episode, draw: int) -> float:
    """Laplace noise of scale 1, from a `question_draw`."""
    signed = 2 * question_draw(episode, draw) - 1
    return math.copysign(math.log(1 - abs(signed)), signed)


@compiled
def rough_normal_below(score: float) -> float:
    """The chance that a standard normal number is below this one, to within 1e-5. Forecasts need no more."""
    if not -_NORMAL_REACH < score < _NORMAL_REACH:
        return 1.0 if score > 0 else 0.0
    place = (score + _NORMAL_REACH) * _NORMAL_STEPS
    below = int(place)
    return float(_NORMAL_TABLE[below] + (place - below) * (_NORMAL_TABLE[below + 1] - _NORMAL_TABLE[below]))


@compiled
def is_rush(episode: Episode) -> bool:
    """Under shifting demand, whether the current question is in the part with the high values."""
    shift = episode.questions * (SHIFT_START + SHIFT_SPAN * episode_draw(episode, _SHIFT_TIME_DRAW))
    return bool((episode.question >= shift) == (episode_draw(episode, _SHIFT_WAY_DRAW) < 0.5))


@compiled
def affords(episode: Episode, privacy: float, compute: float) -> bool:
    """Whether both budgets allow these costs."""
    return bool(privacy <= episode.privacy and compute <= episode.compute)


@compiled
def pay(episode: Episode, privacy: int, compute: int, is_answered: bool) -> tuple[float, bool]:
    """Pay for the batch that the question has just had. Returns the reward, and whether it stays open."""
    episode.privacy -= privacy
    episode.compute -= compute
    if not is_answered:
        return 0.0, episode.batches < MOST_PURCHASES
    episode.earned += episode.value
    episode.answered += 1
    return episode.value, False


@compiled
def _info(episodes: Episodes, out: Floats) -> None:
    privacy_left, compute_left, question, answered, earned = out
    for at in range(len(episodes)):
        episode = episodes[at]
        privacy_left[at] = episode.privacy * UNIT
        compute_left[at] = episode.compute
        question[at] = episode.question
        answered[at] = episode.answered
        earned[at] = episode.earned


class Situation(NamedTuple):
    """What a scripted allocator is told, with a row for each episode. None of it is hidden.

    Amounts are in lots, which keep a script's parameters near 1. A usual question has half a lot of privacy
    and 1.2 lots of compute to spend, and a value of 2.4.
    """

    privacy: Floats
    """What is left."""
    compute: Floats
    questions_left: Floats
    """Counting the current one."""
    value: Floats
    """That of the current question."""
    batches: Floats
    """Those bought for the current question."""
    plans: Floats
    """The plan of each offer, which is to buy it and go on if need be: by episode, offer and entry."""


class BudgetEpisodes(Batch):
    """Episodes of a budget game. Action 0 drops the question, and action a buys the offer a − 1."""

    secrets = ("scenario",)
    compute_unit: str
    """What the compute budget counts."""
    episodes: Episodes

    @property
    def scenario(self) -> float:
        """The first episode's scenario."""
        return float(self.episodes["scenario"][0])

    def start(self, scenarios: Floats) -> None:
        """Start every episode, each with its number in [0, 1)."""
        self._restart(np.arange(len(scenarios)), scenarios[None])

    def info(self) -> Floats:
        values = np.empty((len(self.info_keys), len(self.over)))
        _info(self.episodes, values)
        return values

    @abstractmethod
    def masks(self) -> Masks:
        """A drop, and the offers that both budgets allow, with a row for each episode."""

    @abstractmethod
    def describe(self, offer: int) -> tuple[int, float]:
        """The compute of an offer in the first episode, and a privacy to show beside it."""

    @abstractmethod
    def situation(self) -> Situation:
        """What a scripted allocator may know of each episode."""

    @abstractmethod
    def surpluses(self) -> Floats:
        """Each offer's expected value, less what its costs would earn on later questions: see `prices`.

        It has a row for each episode, and is negative for an offer that a budget does not allow.
        """

    def _situation(self, plans: Floats, privacy_lot: Any, compute_lot: Any, value_lot: Any) -> Situation:
        """The situation, from plans whose costs are in lots already, and the sizes of the lots."""
        episodes = self.episodes
        return Situation(
            privacy=episodes["privacy"] / privacy_lot,
            compute=episodes["compute"] / compute_lot,
            questions_left=np.maximum(episodes["questions"] - episodes["question"], 1.0),
            value=episodes["value"] / value_lot,
            batches=episodes["batches"].astype(np.float64),
            plans=plans,
        )
