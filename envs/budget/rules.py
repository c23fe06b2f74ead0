"""The rules of budget allocation. This is a seeded simulator, and it protects nothing.

Questions arrive one by one. To answer one, the agent buys batches of sampled blocks from BPMiner, each of
which costs privacy and compute. An offer is a size of batch together with the privacy of its release.

    a question arrives --> buy an offer --> is the interval within the tolerance? -- yes --> earn its value
            |                   ^                          | no
            |                   +--- under three batches --+
            +--> drop it                                   +-- three batches --> lose it

BPMiner's confidence interval is within the tolerance once the gains of its batches add up to a threshold
(see `privgym.mining.intervals`). So a question's progress is one number, its need: the gain that it still
lacks. A gain depends on the data only through the batch's noisy sum of squares, which is taken from a pool
that was drawn beforehand (see questions.py). The same sums update a belief about the variance of that kind of
question, from which the gain of each offer is forecast.

Every draw is a function of the episode's scenario, one number in [0, 1), and of what the draw is for. All
allocators therefore meet the same questions and releases in a scenario, and an oracle can try every path.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, record_type
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, is_finite, read_whole
from privgym.core.streams import keyed_uniform
from privgym.envs.batch import Batch, read_choices
from privgym.envs.budget.questions import BATCH_BLOCKS, BLOCK_ROWS, CENTRES, Pools
from privgym.mining import intervals
from privgym.mining.intervals import UNIT, Belief, gain, learn

RELEASE_PRIVACIES = (0.1, 0.3, 0.9)
OFFERS = tuple((blocks, privacy) for blocks in BATCH_BLOCKS for privacy in RELEASE_PRIVACIES)
"""The blocks and the release privacy of each offer. Action a buys OFFERS[a − 1], and action 0 is a drop."""

VALUES = (1.0, 3.0, 9.0)
TOLERANCES = (0.015, 0.025, 0.04)
DEMANDS = {"steady": 0.0, "shifting": 1.0, "mixed": 0.5}
"""The chance that an episode's demand shifts."""
MOST_BATCHES = 3
MOST_QUESTIONS = 200
THRESHOLD = intervals.threshold(0.05)
"""The gain that answers a question with 95% confidence."""

PRIVACY, COMPUTE = 0, 1
"""The rows of a market's `budgets` and `costs`."""
_MASS, _PSI, _TOLL, _NOISE_SCALE = range(4)  # The last axis of a market's `terms`.

_OFFER_COUNT = len(OFFERS)
_KINDS = 6  # Of question, in one episode.
_STEADY, _CALM, _RUSH = (0.6, 0.9), (0.85, 0.98), (0.2, 0.6)  # Cumulative chances of the values.
_PRIOR = Belief(0.02, 0.025**2)

# A batch's terms are looked up by the believed standard deviation, in bins. They are valid whatever the bin.
_BINS = 24
_BIN_WIDTH = 0.36 / _BINS

# The draws of an episode, and of a question. The last of each starts a series: for each kind, or each batch.
_PRIVACY_DRAW, _COMPUTE_DRAW, _SHIFTS_DRAW, _SHIFT_TIME_DRAW, _SHIFT_WAY_DRAW, _SOURCE_DRAWS = range(6)
_VALUE_DRAW, _TOLERANCE_DRAW, _KIND_DRAW, _BATCH_DRAWS = range(4)


class Field(IntEnum):
    """The entries of an observation, or the first of several. `BudgetAllocation` describes them."""

    PRIVACY = 0
    COMPUTE = 1
    PRIVACY_PER_QUESTION = 2
    COMPUTE_PER_QUESTION = 3
    QUESTIONS_LEFT = 4
    IS_SHIFTING = 5
    RECENT_VALUE = 6
    MEAN_VALUE = 7
    VALUE = 8
    TOLERANCE = 11
    HAS_ONE_BATCH = 14
    HAS_TWO_BATCHES = 15
    NEED = 16
    DEVIATION = 17
    UNCERTAINTY = 18
    FINISH_SCORES = 19
    PROGRESS = FINISH_SCORES + _OFFER_COUNT


OBSERVATION_SIZE = Field.PROGRESS + _OFFER_COUNT

_EPISODE = record_type(
    [
        ("privacy", np.int64),  # What is left, in units.
        ("compute", np.int64),  # What is left, in blocks.
        ("question", np.int64),  # The index of the current one.
        ("batches", np.int64),  # Those bought for it.
        ("answered", np.int64),
        ("kind", np.int64),
        ("value_index", np.int64),  # In VALUES.
        ("tolerance_index", np.int64),  # In TOLERANCES.
        ("centre", np.int64),  # As in the market's `centres`.
        ("is_shifting", np.int64),
        ("need", np.float64),  # The gain that the question still lacks.
        ("question_mean", np.float64),  # With the next, a Belief from this question's releases alone.
        ("question_variance", np.float64),
        ("earned", np.float64),
        ("recent_value", np.float64),  # A moving average of the questions' values.
        ("total_value", np.float64),  # Of all the questions so far.
        ("kind_means", np.float64, _KINDS),  # With the next, a Belief from all the releases on each kind.
        ("kind_variances", np.float64, _KINDS),
        ("scenario", np.float64),  # This and the source are hidden from the agent.
        ("source", np.int64),  # The pool that the question's batches come from.
    ]
)

_Episode = Any
"""One record of the type _EPISODE."""
_Episodes = NDArray[Any]
"""A record for each episode."""


class Market(NamedTuple):
    """The environment's settings, as tables for the kernels. No episode changes them."""

    questions: int
    shifting: float
    """The chance that an episode's demand shifts."""
    budgets: Floats
    """The least and the most that an episode starts with: of privacy, in units, and of compute, in blocks."""
    costs: NDArray[np.int64]
    """The privacy units and the blocks of each offer."""
    terms: Floats
    """What a batch adds to an interval (see `intervals.Terms`): by `_terms_row`, then by offer."""
    centres: NDArray[np.int64]
    """The distance of each source's centre from the nearer end of [0, 1], in tenths."""
    squares: Floats
    """The pools' sums of squares, by source, then by size of batch."""

    @classmethod
    def of(cls, pools: Pools, demand: str, questions: int, privacy: Any, compute: Any) -> "Market":
        """The market whose questions come from `pools`. The other arguments are `BudgetAllocation`'s.

        Raises:
            PrivgymError: if one of them is invalid.
        """
        if not isinstance(demand, str) or demand not in DEMANDS:
            raise PrivgymError(f"unknown demand {demand!r}: choose from {', '.join(DEMANDS)}")
        if read_whole("questions", questions, least=1) > MOST_QUESTIONS:
            raise PrivgymError(f"an episode has at most {MOST_QUESTIONS:,} questions, not {questions}")
        blocks, privacies = np.array(OFFERS).T
        best = intervals.best_terms(  # These broadcast to (centre, tolerance, bin, offer).
            blocks,
            privacies,
            np.arange(CENTRES // 2 + 1)[:, None, None, None] / CENTRES,
            np.array(TOLERANCES)[:, None, None],
            ((np.arange(_BINS)[:, None] + 0.5) * _BIN_WIDTH) ** 2,
        )
        terms = np.stack([best.mass, best.psi, best.toll, best.squares_scale], axis=-1)
        charges = [intervals.sampling_charge(size * BLOCK_ROWS, each, pools.rows) for size, each in OFFERS]
        return cls(
            questions=int(questions),
            shifting=DEMANDS[demand],
            budgets=np.array([_read_range("privacy", privacy) / UNIT, _read_range("compute", compute)]),
            costs=np.array([charges, blocks], np.int64),
            terms=terms.reshape(-1, _OFFER_COUNT, 4),
            centres=np.rint(np.minimum(pools.centres, 1 - pools.centres) * CENTRES).astype(np.int64),
            squares=pools.squares,
        )


def _read_range(name: str, value: Any) -> Floats:
    """The least and the most of a budget that is given as one number or as two."""
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or not all(map(is_finite, ends)) or not 0 < ends[0] <= ends[1] <= 1e9:
        raise PrivgymError(
            f"{name} must be a budget above 0 and at most 1e9, or a range of them, not {value!r}"
        )
    return np.array(ends, np.float64)


@compiled
def _episode_draw(episode: _Episode, draw: int) -> float:
    """A uniform number that the scenario decides."""
    return keyed_uniform(episode.scenario, 0, draw)


@compiled
def _question_draw(episode: _Episode, draw: int) -> float:
    """A uniform number that the scenario and the current question decide."""
    return keyed_uniform(episode.scenario, episode.question + 1, draw)


@compiled
def _begin_question(episode: _Episode, market: Market, question: int) -> None:
    """Move on to a question. What it is depends on the scenario alone, and not on what was done before."""
    episode.question = question
    chances = _STEADY
    if episode.is_shifting:
        is_late = question >= market.questions * (0.25 + 0.5 * _episode_draw(episode, _SHIFT_TIME_DRAW))
        rush_is_late = _episode_draw(episode, _SHIFT_WAY_DRAW) < 0.5
        chances = _RUSH if is_late == rush_is_late else _CALM
    draw = _question_draw(episode, _VALUE_DRAW)
    episode.value_index = int(draw > chances[0]) + int(draw > chances[1])
    episode.tolerance_index = int(_question_draw(episode, _TOLERANCE_DRAW) * len(TOLERANCES))
    episode.kind = int(_question_draw(episode, _KIND_DRAW) * _KINDS)
    episode.source = int(_episode_draw(episode, _SOURCE_DRAWS + episode.kind) * len(market.centres))
    episode.centre = market.centres[episode.source]
    episode.batches = 0
    episode.need = THRESHOLD
    episode.question_mean, episode.question_variance = _PRIOR
    value = VALUES[episode.value_index]
    episode.total_value += value
    episode.recent_value += (value - episode.recent_value) * max(0.15, 1 / (question + 1))


@compiled
def _draw_budget(episode: _Episode, market: Market, resource: int, draw: int) -> int:
    least, most = market.budgets[resource]
    return int(least + (most - least) * _episode_draw(episode, draw))


@compiled
def _restart(
    episodes: _Episodes, market: Market, index: NDArray[np.intp], scenarios: Floats, first: NDArray[np.int64]
) -> None:
    """Start the episodes in `index`, each with its scenario and at its `first` question."""
    for at in range(len(index)):
        episode = episodes[index[at]]
        episode.scenario = scenarios[at]
        episode.privacy = _draw_budget(episode, market, PRIVACY, _PRIVACY_DRAW)
        episode.compute = _draw_budget(episode, market, COMPUTE, _COMPUTE_DRAW)
        episode.is_shifting = _episode_draw(episode, _SHIFTS_DRAW) < market.shifting
        episode.earned = episode.total_value = episode.recent_value = episode.answered = 0
        for kind in range(_KINDS):
            episode.kind_means[kind], episode.kind_variances[kind] = _PRIOR
        _begin_question(episode, market, first[at])


@compiled
def _affords(episode: _Episode, market: Market, offer: int) -> bool:
    costs = market.costs
    return bool(costs[PRIVACY, offer] <= episode.privacy and costs[COMPUTE, offer] <= episode.compute)


@compiled
def _terms_row(episode: _Episode) -> int:
    """The row of the market's terms for the question's centre, tolerance and believed standard deviation.

    The belief is from this question's releases alone, so that the oracle can treat the questions apart.
    """
    deviation_bin = min(int(math.sqrt(episode.question_mean) / _BIN_WIDTH), _BINS - 1)
    return int((episode.centre * len(TOLERANCES) + episode.tolerance_index) * _BINS + deviation_bin)


@compiled
def _gain(episode: _Episode, terms: Floats, offer: int, squares: float) -> float:
    """An offer's gain if it releases this sum of squares. `terms` is the episode's row of the market's."""
    tolerance = TOLERANCES[episode.tolerance_index]
    return float(gain(terms[offer, _MASS], terms[offer, _PSI], terms[offer, _TOLL], tolerance, squares))


@compiled
def _buy(episode: _Episode, market: Market, offer: int) -> None:
    """Pay for a batch, release its sum of squares, and update the question's need and both beliefs."""
    terms = market.terms[_terms_row(episode)]
    blocks = market.costs[COMPUTE, offer]
    noise_scale = terms[offer, _NOISE_SCALE]
    episode.privacy -= market.costs[PRIVACY, offer]
    episode.compute -= blocks

    draw = _BATCH_DRAWS + 2 * episode.batches  # One picks from the pool, and the next makes the noise.
    pick = int(_question_draw(episode, draw) * market.squares.shape[2])
    signed = 2 * _question_draw(episode, draw + 1) - 1
    squares = market.squares[episode.source, offer // len(RELEASE_PRIVACIES), pick]
    squares += noise_scale * math.copysign(math.log(1 - abs(signed)), signed)  # Laplace noise.

    episode.need -= _gain(episode, terms, offer, squares)
    episode.batches += 1
    belief = Belief(episode.question_mean, episode.question_variance)
    episode.question_mean, episode.question_variance = learn(belief, squares, blocks, noise_scale)
    kind = episode.kind
    belief = Belief(episode.kind_means[kind], episode.kind_variances[kind])
    episode.kind_means[kind], episode.kind_variances[kind] = learn(belief, squares, blocks, noise_scale)


@compiled
def _step(episodes: _Episodes, market: Market, actions: Actions, over: Masks, rewards: Floats) -> None:
    for at in range(len(episodes)):
        if over[at]:
            continue
        episode = episodes[at]
        offer = actions[at] - 1
        if offer >= 0 and _affords(episode, market, offer):
            _buy(episode, market, offer)
            if episode.need <= 0:
                rewards[at] = VALUES[episode.value_index]
                episode.earned += rewards[at]
                episode.answered += 1
            elif episode.batches < MOST_BATCHES:
                continue  # The question stays open.
        if episode.question + 1 < market.questions:
            _begin_question(episode, market, episode.question + 1)
        else:
            episode.question = market.questions
            episode.need = THRESHOLD  # The last observation divides by it.
            over[at] = True


@compiled
def _forecast(episode: _Episode, market: Market, terms: Floats, offer: int) -> tuple[float, float]:
    """The mean and the variance of an offer's gain, from what was released on this kind of question."""
    blocks = market.costs[COMPUTE, offer]
    noise_scale = terms[offer, _NOISE_SCALE]
    squares = blocks * episode.kind_means[episode.kind]
    mean = _gain(episode, terms, offer, squares + noise_scale / 4)
    variance = terms[offer, _PSI] ** 2 * (blocks**2 * episode.kind_variances[episode.kind] + noise_scale**2)
    return mean, variance


@compiled
def _forecasts(episodes: _Episodes, market: Market, means: Floats, variances: Floats) -> None:
    for at in range(len(episodes)):
        terms = market.terms[_terms_row(episodes[at])]
        for offer in range(_OFFER_COUNT):
            means[at, offer], variances[at, offer] = _forecast(episodes[at], market, terms, offer)


@compiled
def _observe(episodes: _Episodes, market: Market, out: Observations) -> None:
    """Write each episode's observation into its row of `out`, which must be zeros."""
    for at in range(len(episodes)):
        episode = episodes[at]
        seen = out[at]
        privacy = episode.privacy * UNIT
        compute = episode.compute
        questions_left = market.questions - episode.question
        questions_met = min(episode.question + 1, market.questions)
        seen[Field.PRIVACY] = privacy / (privacy + 0.1)
        seen[Field.COMPUTE] = compute / (compute + 30_000)
        seen[Field.PRIVACY_PER_QUESTION] = privacy / (privacy + 0.005 * (questions_left + 1))
        seen[Field.COMPUTE_PER_QUESTION] = compute / (compute + 1200 * (questions_left + 1))
        seen[Field.QUESTIONS_LEFT] = questions_left / market.questions
        seen[Field.IS_SHIFTING] = episode.is_shifting
        seen[Field.RECENT_VALUE] = episode.recent_value / VALUES[-1]
        seen[Field.MEAN_VALUE] = episode.total_value / questions_met / VALUES[-1]
        seen[Field.VALUE + episode.value_index] = 1
        seen[Field.TOLERANCE + episode.tolerance_index] = 1
        seen[Field.HAS_ONE_BATCH] = episode.batches > 0
        seen[Field.HAS_TWO_BATCHES] = episode.batches > 1
        seen[Field.NEED] = min(episode.need / THRESHOLD / 2, 1)
        seen[Field.DEVIATION] = min(3 * math.sqrt(episode.kind_means[episode.kind]), 1)
        seen[Field.UNCERTAINTY] = math.sqrt(episode.kind_variances[episode.kind] / _PRIOR.variance)
        terms = market.terms[_terms_row(episode)]
        progress_per_gain = 0.5 / episode.need
        for offer in range(_OFFER_COUNT):
            mean, variance = _forecast(episode, market, terms, offer)
            margin = mean - episode.need
            seen[Field.FINISH_SCORES + offer] = 0.5 + 0.5 * margin / math.sqrt(margin**2 + variance)
            seen[Field.PROGRESS + offer] = min(max(mean * progress_per_gain, 0), 1)


@compiled
def _masks(episodes: _Episodes, market: Market, out: Masks) -> None:
    for at in range(len(episodes)):
        out[at, 0] = True  # A drop is always on offer.
        for offer in range(_OFFER_COUNT):
            out[at, offer + 1] = _affords(episodes[at], market, offer)


@compiled
def _info(episodes: _Episodes, out: Floats) -> None:
    privacy_left, compute_left, question, answered, earned = out
    for at in range(len(episodes)):
        episode = episodes[at]
        privacy_left[at] = episode.privacy * UNIT
        compute_left[at] = episode.compute
        question[at] = episode.question
        answered[at] = episode.answered
        earned[at] = episode.earned


class Situation(NamedTuple):
    """What a scripted allocator is told, unscaled, with a row for each episode. None of it is hidden."""

    privacy: Floats
    """What is left, in units."""
    compute: Floats
    """What is left, in blocks."""
    questions_left: Floats
    """Counting the current one."""
    value: Floats
    """That of the current question."""
    batches: Floats
    """Those bought for the current question."""
    need: Floats
    """The gain that the current question still lacks."""
    gains: Floats
    """The forecast gain of each offer."""
    gain_variances: Floats
    affordable: Masks
    """Whether both budgets allow each offer."""
    costs: NDArray[np.int64]
    """The market's, which are the same for all episodes."""


class Allocations(Batch):
    """Episodes of budget allocation in one market."""

    secrets = ("scenario",)
    info_keys = ("privacy_left", "compute_left", "question", "answered", "earned")

    def __init__(self, market: Market, count: int) -> None:
        self.market = market
        self._episodes = np.zeros(count, _EPISODE)
        self.over = np.ones(count, np.bool_)

    @classmethod
    def of(
        cls, market: Market, scenarios: Floats, questions: NDArray[np.int64] | None = None
    ) -> "Allocations":
        """Episodes that have already started.

        Args:
            market: their settings.
            scenarios: a number in [0, 1) for each episode.
            questions: the question at which each starts, with both budgets whole. By default, the first.
        """
        started = cls(market, len(scenarios))
        first = np.zeros(len(scenarios), np.int64) if questions is None else questions
        _restart(started._episodes, market, np.arange(len(scenarios)), scenarios, first)
        started.over[:] = False
        return started

    @property
    def scenario(self) -> float:
        """The first episode's scenario."""
        return float(self._episodes["scenario"][0])

    def copies(self, index: NDArray[np.intp]) -> "Allocations":
        """Independent copies of the episodes in `index`, as they stand. An episode may be chosen twice."""
        copies = Allocations(self.market, 0)
        copies._episodes = self._episodes[index]
        copies.over = self.over[index]
        return copies

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        _restart(self._episodes, self.market, index, secrets[0], np.zeros(len(index), np.int64))
        self.over[index] = False

    def step(self, actions: Actions) -> Floats:
        rewards = np.zeros(len(self.over))
        choices = read_choices(actions, len(rewards), _OFFER_COUNT + 1)
        _step(self._episodes, self.market, choices, self.over, rewards)
        return rewards

    def observe(self) -> Observations:
        observations = np.zeros((len(self.over), OBSERVATION_SIZE), np.float32)
        _observe(self._episodes, self.market, observations)
        return observations

    def masks(self) -> Masks:
        masks = np.empty((len(self.over), _OFFER_COUNT + 1), np.bool_)
        _masks(self._episodes, self.market, masks)
        return masks

    def info(self) -> Floats:
        values = np.empty((len(self.info_keys), len(self.over)))
        _info(self._episodes, values)
        return values

    def situation(self) -> Situation:
        """What a scripted allocator may know of each episode."""
        episodes = self._episodes
        gains, gain_variances = np.empty((2, len(self.over), _OFFER_COUNT))
        _forecasts(episodes, self.market, gains, gain_variances)
        return Situation(
            privacy=episodes["privacy"].astype(np.float64),
            compute=episodes["compute"].astype(np.float64),
            questions_left=np.maximum(self.market.questions - episodes["question"], 1.0),
            value=np.array(VALUES)[episodes["value_index"]],
            batches=episodes["batches"].astype(np.float64),
            need=episodes["need"].copy(),
            gains=gains,
            gain_variances=gain_variances,
            affordable=self.masks()[:, 1:],
            costs=self.market.costs,
        )
