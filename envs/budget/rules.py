"""The rules of budget allocation, beyond those in `episodes`. This seeded simulator protects nothing.

To answer a question, the agent buys batches of sampled blocks from BPMiner. An offer is a size of batch
together with the privacy of its release.

BPMiner's confidence interval is within the tolerance once the gains of its batches add up to a threshold
(see `privgym.mining.intervals`). So a question's progress is one number, its need: the gain that it still
lacks. A gain depends on the data only through the batch's noisy sum of squares, which is taken from a pool
that was drawn beforehand (see questions.py). The same sums update a belief about the variance of that kind of
question, from which the gain of each offer is forecast.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, record_type
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, read_whole
from privgym.envs.batch import read_choices
from privgym.envs.budget import prices
from privgym.envs.budget.episodes import (
    CHANCE,
    COMPUTE_COST,
    COMPUTE_DRAW,
    EPISODE_FIELDS,
    OWN_DRAWS,
    PRIVACY_COST,
    PRIVACY_DRAW,
    SHIFT_SPAN,
    SHIFT_START,
    SHIFTS_DRAW,
    BudgetEpisodes,
    Episode,
    Episodes,
    Situation,
    affords,
    episode_draw,
    is_rush,
    laplace_draw,
    pay,
    question_draw,
    read_demand,
    read_range,
    rough_normal_below,
)
from privgym.envs.budget.sources import BATCH_BLOCKS, BLOCK_ROWS, CENTRES, Pools
from privgym.mining import intervals
from privgym.mining.intervals import UNIT, Belief, gain, learn
from privgym.mining.purchases import MOST_PURCHASES

RELEASE_PRIVACIES = (0.1, 0.3, 0.9)
OFFERS = tuple((blocks, privacy) for blocks in BATCH_BLOCKS for privacy in RELEASE_PRIVACIES)
"""The blocks and the release privacy of each offer. Action a buys OFFERS[a − 1], and action 0 is a drop."""

VALUES = (1.0, 3.0, 9.0)
TOLERANCES = (0.015, 0.025, 0.04)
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

_DEMAND_SPREAD = 2.5  # The demand of n questions may be off by a factor of e^(this/√n).
_PRIVACY_LOT = 1e7  # A privacy of 0.01, in units.
_COMPUTE_LOT = 1e3  # In blocks.

# The draws of a question. The last starts a series, for each batch.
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
        *EPISODE_FIELDS,
        ("batches", np.int64),
        ("kind", np.int64),
        ("value_index", np.int64),  # In VALUES.
        ("tolerance_index", np.int64),  # In TOLERANCES.
        ("centre", np.int64),  # As in the market's `centres`.
        ("need", np.float64),  # The gain that the question still lacks.
        ("question_mean", np.float64),  # With the next, a Belief from this question's releases alone.
        ("question_variance", np.float64),
        ("recent_value", np.float64),  # A moving average of the questions' values.
        ("total_value", np.float64),  # Of all the questions so far.
        ("kind_means", np.float64, _KINDS),  # With the next, a Belief from all the releases on each kind.
        ("kind_variances", np.float64, _KINDS),
        ("source", np.int64),  # The pool that the question's batches come from. It is hidden from the agent.
    ]
)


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
        shifting = read_demand(demand)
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
            shifting=shifting,
            budgets=np.array([read_range("privacy", privacy) / UNIT, read_range("compute", compute)]),
            costs=np.array([charges, blocks], np.int64),
            terms=terms.reshape(-1, _OFFER_COUNT, 4),
            centres=np.rint(np.minimum(pools.centres, 1 - pools.centres) * CENTRES).astype(np.int64),
            squares=pools.squares,
        )


@compiled
def _value_index(episode: Episode) -> int:
    chances = _STEADY
    if episode.is_shifting:
        chances = _RUSH if is_rush(episode) else _CALM
    draw = question_draw(episode, _VALUE_DRAW)
    return int(draw > chances[0]) + int(draw > chances[1])


@compiled
def _begin_question(episode: Episode, market: Market, question: int) -> None:
    """Move on to a question. What it is depends on the scenario alone, and not on what was done before."""
    episode.question = question
    episode.value_index = _value_index(episode)
    episode.tolerance_index = int(question_draw(episode, _TOLERANCE_DRAW) * len(TOLERANCES))
    episode.kind = int(question_draw(episode, _KIND_DRAW) * _KINDS)
    episode.source = int(episode_draw(episode, OWN_DRAWS + episode.kind) * len(market.centres))
    episode.centre = market.centres[episode.source]
    episode.batches = 0
    episode.need = THRESHOLD
    episode.question_mean, episode.question_variance = _PRIOR
    episode.value = VALUES[episode.value_index]
    episode.total_value += episode.value
    episode.recent_value += (episode.value - episode.recent_value) * max(0.15, 1 / (question + 1))


@compiled
def _draw_budget(episode: Episode, market: Market, resource: int, draw: int) -> int:
    least, most = market.budgets[resource]
    return int(least + (most - least) * episode_draw(episode, draw))


@compiled
def _restart(
    episodes: Episodes, market: Market, index: NDArray[np.intp], scenarios: Floats, first: NDArray[np.int64]
) -> None:
    """Start the episodes in `index`, each with its scenario and at its `first` question."""
    for at in range(len(index)):
        episode = episodes[index[at]]
        episode.scenario = scenarios[at]
        episode.questions = market.questions
        episode.privacy = _draw_budget(episode, market, PRIVACY, PRIVACY_DRAW)
        episode.compute = _draw_budget(episode, market, COMPUTE, COMPUTE_DRAW)
        episode.is_shifting = episode_draw(episode, SHIFTS_DRAW) < market.shifting
        episode.earned = episode.total_value = episode.recent_value = episode.answered = 0
        for kind in range(_KINDS):
            episode.kind_means[kind], episode.kind_variances[kind] = _PRIOR
        _begin_question(episode, market, first[at])


@compiled
def _affords(episode: Episode, market: Market, offer: int) -> bool:
    return affords(episode, market.costs[PRIVACY, offer], market.costs[COMPUTE, offer])


@compiled
def _terms_row(episode: Episode) -> int:
    """The row of the market's terms for the question's centre, tolerance and believed standard deviation.

    The belief is from this question's releases alone, so that the oracle can treat the questions apart.
    """
    deviation_bin = min(int(math.sqrt(episode.question_mean) / _BIN_WIDTH), _BINS - 1)
    return int((episode.centre * len(TOLERANCES) + episode.tolerance_index) * _BINS + deviation_bin)


@compiled
def _gain(episode: Episode, terms: Floats, offer: int, squares: float) -> float:
    """An offer's gain if it releases this sum of squares. `terms` is the episode's row of the market's."""
    tolerance = TOLERANCES[episode.tolerance_index]
    return float(gain(terms[offer, _MASS], terms[offer, _PSI], terms[offer, _TOLL], tolerance, squares))


@compiled
def _release(episode: Episode, market: Market, offer: int) -> None:
    """Release a batch's sum of squares, and update the question's need and both beliefs."""
    terms = market.terms[_terms_row(episode)]
    blocks = market.costs[COMPUTE, offer]
    noise_scale = terms[offer, _NOISE_SCALE]

    draw = _BATCH_DRAWS + 2 * episode.batches  # One picks from the pool, and the next makes the noise.
    pick = int(question_draw(episode, draw) * market.squares.shape[2])
    squares = market.squares[episode.source, offer // len(RELEASE_PRIVACIES), pick]
    squares += noise_scale * laplace_draw(episode, draw + 1)

    episode.need -= _gain(episode, terms, offer, squares)
    episode.batches += 1
    belief = Belief(episode.question_mean, episode.question_variance)
    episode.question_mean, episode.question_variance = learn(belief, squares, blocks, noise_scale)
    kind = episode.kind
    belief = Belief(episode.kind_means[kind], episode.kind_variances[kind])
    episode.kind_means[kind], episode.kind_variances[kind] = learn(belief, squares, blocks, noise_scale)


@compiled
def _step(episodes: Episodes, market: Market, actions: Actions, over: Masks, rewards: Floats) -> None:
    for at in range(len(episodes)):
        if over[at]:
            continue
        episode = episodes[at]
        offer = actions[at] - 1
        if offer >= 0 and _affords(episode, market, offer):
            _release(episode, market, offer)
            privacy, blocks = market.costs[PRIVACY, offer], market.costs[COMPUTE, offer]
            rewards[at], stays_open = pay(episode, privacy, blocks, episode.need <= 0)
            if stays_open:
                continue
        if episode.question + 1 < market.questions:
            _begin_question(episode, market, episode.question + 1)
        else:
            episode.question = market.questions
            episode.need = THRESHOLD  # The last observation divides by it.
            over[at] = True


@compiled
def _forecast(episode: Episode, market: Market, terms: Floats, offer: int) -> tuple[float, float]:
    """The mean and the variance of an offer's gain, from what was released on this kind of question."""
    blocks = market.costs[COMPUTE, offer]
    noise_scale = terms[offer, _NOISE_SCALE]
    squares = blocks * episode.kind_means[episode.kind]
    mean = _gain(episode, terms, offer, squares + noise_scale / 4)
    variance = terms[offer, _PSI] ** 2 * (blocks**2 * episode.kind_variances[episode.kind] + noise_scale**2)
    return mean, variance


@compiled
def _plan(episode: Episode, market: Market, out: Floats) -> None:
    """Write each offer's plan, with its costs in lots: to buy it until the question is answered or lost.

    The gain of a batch is taken to be normal, and the same for every batch of a plan.
    """
    terms = market.terms[_terms_row(episode)]
    for offer in range(_OFFER_COUNT):
        privacy, blocks = market.costs[PRIVACY, offer], market.costs[COMPUTE, offer]
        mean, variance = _forecast(episode, market, terms, offer)
        per_deviation = 1 / math.sqrt(variance)
        chance = 0.0
        batches = 0.0
        for count in range(1, MOST_PURCHASES - episode.batches + 1):
            if chance == 1 or not affords(episode, count * privacy, count * blocks):
                break
            batches += 1 - chance
            chance = max(chance, rough_normal_below((mean - episode.need / count) * per_deviation))
        out[offer, CHANCE] = chance
        out[offer, PRIVACY_COST] = batches * privacy / _PRIVACY_LOT
        out[offer, COMPUTE_COST] = batches * blocks / _COMPUTE_LOT


@compiled
def _plans(episodes: Episodes, market: Market, out: Floats) -> None:
    for at in range(len(episodes)):
        _plan(episodes[at], market, out[at])


@compiled
def _chance_of(chances: tuple[float, float], value_index: int) -> float:
    return (chances[0], chances[1] - chances[0], 1 - chances[1])[value_index]


@compiled
def _rush_to_come(episode: Episode) -> float:
    """Under shifting demand, the expected number of later questions that are in the rush.

    By Bayes' rule over the time and the way of the shift, given the values so far. It changes `question`.
    """
    now = episode.question
    later = episode.questions - 1 - now
    first = math.ceil(SHIFT_START * episode.questions)
    last = math.ceil((SHIFT_START + SHIFT_SPAN) * episode.questions)
    all_odds = 1.0  # The likelihood of the values so far in a rush, over that in a calm.
    for question in range(now + 1):
        episode.question = question
        seen = _value_index(episode)
        all_odds *= _chance_of(_RUSH, seen) / _chance_of(_CALM, seen)
    early_odds = 1.0  # The same for those before the shift.
    total = 0.0
    rush = 0.0
    for shift in range(last + 1):
        if shift >= first:
            after_shift = min(episode.questions - shift, later)
            total += all_odds / early_odds + early_odds
            rush += all_odds / early_odds * after_shift + early_odds * (later - after_shift)
        if shift <= now:
            episode.question = shift
            seen = _value_index(episode)
            early_odds *= _chance_of(_RUSH, seen) / _chance_of(_CALM, seen)
    return rush / total


@compiled
def _price_demand(episode: Episode, market: Market, table: prices.PriceTable, plans: Floats) -> None:
    """Fill a table, in lots, with the expected later questions. It changes the episode, so give it a copy."""
    later = episode.questions - 1 - episode.question
    rush = _rush_to_come(episode) if episode.is_shifting else 0.0
    counts = (
        _expected_count(episode, later, rush, 0),
        _expected_count(episode, later, rush, 1),
        _expected_count(episode, later, rush, 2),
    )
    guess = 0.7 * (counts[0] * VALUES[0] + counts[1] * VALUES[1] + counts[2] * VALUES[2])
    privacy = episode.privacy / _PRIVACY_LOT
    compute = episode.compute / _COMPUTE_LOT
    episode.batches = 0
    episode.need = THRESHOLD
    episode.question_mean, episode.question_variance = _PRIOR
    for _ in range(prices.MOST_GUESSES):
        prices.clear(table, guess, privacy, compute)
        for kind in range(_KINDS):
            for tolerance_index in range(len(TOLERANCES)):
                episode.kind = kind
                episode.tolerance_index = tolerance_index
                _plan(episode, market, plans)
                useful = plans[: prices.keep_useful(plans)]
                for value_index in range(len(VALUES)):
                    prices.add(
                        table, counts[value_index] / (_KINDS * len(TOLERANCES)), VALUES[value_index], useful
                    )
        guess = prices.worth(table, privacy, compute)
        if prices.is_good_guess(table, guess):
            break


@compiled
def _expected_count(episode: Episode, later: int, rush: float, value_index: int) -> float:
    if not episode.is_shifting:
        return later * _chance_of(_STEADY, value_index)
    return rush * _chance_of(_RUSH, value_index) + (later - rush) * _chance_of(_CALM, value_index)


@compiled
def _surpluses(
    episodes: Episodes, copies: Episodes, market: Market, tables: Any, plans: Floats, out: Floats
) -> None:
    table = tables[0]
    for at in range(len(episodes)):
        episode = episodes[at]
        if episode.question == episode.questions or not _affords(episode, market, 0):  # The cheapest offer.
            continue
        _price_demand(copies[at], market, table, plans)
        _plan(episode, market, plans)
        privacy = episode.privacy / _PRIVACY_LOT
        compute = episode.compute / _COMPUTE_LOT
        spread = _DEMAND_SPREAD / math.sqrt(episode.questions - episode.question)
        before = prices.uncertain_worth(table, privacy, compute, spread)
        for offer in range(_OFFER_COUNT):
            if plans[offer, CHANCE]:
                privacy_left = privacy - plans[offer, PRIVACY_COST]
                compute_left = compute - plans[offer, COMPUTE_COST]
                after = prices.uncertain_worth(table, privacy_left, compute_left, spread)
                out[at, offer] = episode.value * plans[offer, CHANCE] - (before - after)


@compiled
def _observe(episodes: Episodes, market: Market, out: Observations) -> None:
    """Write each episode's observation into its row of `out`, which must be zeros."""
    for at in range(len(episodes)):
        episode = episodes[at]
        seen = out[at]
        privacy = episode.privacy * UNIT
        compute = episode.compute
        questions_left = market.questions - episode.question
        questions_met = min(episode.question + 1, market.questions)
        seen[Field.PRIVACY.value] = privacy / (privacy + 0.1)
        seen[Field.COMPUTE.value] = compute / (compute + 30_000)
        seen[Field.PRIVACY_PER_QUESTION.value] = privacy / (privacy + 0.005 * (questions_left + 1))
        seen[Field.COMPUTE_PER_QUESTION.value] = compute / (compute + 1200 * (questions_left + 1))
        seen[Field.QUESTIONS_LEFT.value] = questions_left / market.questions
        seen[Field.IS_SHIFTING.value] = episode.is_shifting
        seen[Field.RECENT_VALUE.value] = episode.recent_value / VALUES[-1]
        seen[Field.MEAN_VALUE.value] = episode.total_value / questions_met / VALUES[-1]
        seen[Field.VALUE + episode.value_index] = 1
        seen[Field.TOLERANCE + episode.tolerance_index] = 1
        seen[Field.HAS_ONE_BATCH.value] = episode.batches > 0
        seen[Field.HAS_TWO_BATCHES.value] = episode.batches > 1
        seen[Field.NEED.value] = min(episode.need / THRESHOLD / 2, 1)
        seen[Field.DEVIATION.value] = min(3 * math.sqrt(episode.kind_means[episode.kind]), 1)
        seen[Field.UNCERTAINTY.value] = math.sqrt(episode.kind_variances[episode.kind] / _PRIOR.variance)
        terms = market.terms[_terms_row(episode)]
        progress_per_gain = 0.5 / episode.need
        for offer in range(_OFFER_COUNT):
            mean, variance = _forecast(episode, market, terms, offer)
            margin = mean - episode.need
            seen[Field.FINISH_SCORES + offer] = 0.5 + 0.5 * margin / math.sqrt(margin**2 + variance)
            seen[Field.PROGRESS + offer] = min(max(mean * progress_per_gain, 0), 1)


class Allocations(BudgetEpisodes):
    """Episodes of budget allocation in one market."""

    compute_unit = "blocks"
    info_keys = ("privacy_left", "compute_left", "question", "answered", "earned")

    def __init__(self, market: Market, count: int) -> None:
        self.market = market
        self.episodes = np.zeros(count, _EPISODE)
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
        _restart(started.episodes, market, np.arange(len(scenarios)), scenarios, first)
        started.over[:] = False
        return started

    def copies(self, index: NDArray[np.intp]) -> "Allocations":
        """Independent copies of the episodes in `index`, as they stand. An episode may be chosen twice."""
        copies = Allocations(self.market, 0)
        copies.episodes = self.episodes.take(index)
        copies.over = self.over[index]
        return copies

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        _restart(self.episodes, self.market, index, secrets[0], np.zeros(len(index), np.int64))
        self.over[index] = False

    def step(self, actions: Actions) -> Floats:
        rewards = np.zeros(len(self.over))
        choices = read_choices(actions, len(rewards), _OFFER_COUNT + 1)
        _step(self.episodes, self.market, choices, self.over, rewards)
        return rewards

    def observe(self) -> Observations:
        observations = np.zeros((len(self.over), OBSERVATION_SIZE), np.float32)
        _observe(self.episodes, self.market, observations)
        return observations

    def masks(self) -> Masks:
        masks = np.ones((len(self.over), _OFFER_COUNT + 1), np.bool_)
        privacy, compute = self.episodes["privacy"][:, None], self.episodes["compute"][:, None]
        masks[:, 1:] = (self.market.costs[PRIVACY] <= privacy) & (self.market.costs[COMPUTE] <= compute)
        return masks

    def describe(self, offer: int) -> tuple[int, float]:
        return OFFERS[offer]

    def situation(self) -> Situation:
        plans = np.empty((len(self.over), _OFFER_COUNT, 3))
        _plans(self.episodes, self.market, plans)
        return self._situation(plans, _PRIVACY_LOT, _COMPUTE_LOT, 1.0)

    def surpluses(self) -> Floats:
        """The later questions are estimated from the values so far, and from the beliefs about each kind."""
        surpluses = np.full((len(self.over), _OFFER_COUNT), -1.0)
        table = np.zeros(1, prices.PRICE_TABLE)
        _surpluses(
            self.episodes, self.episodes.copy(), self.market, table, np.empty((_OFFER_COUNT, 3)), surpluses
        )
        return surpluses
