"""The rules of budget allocation. A seeded simulator: it protects nothing."""

import math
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

NOISE_LEVELS = (0.1, 0.3, 0.9)
OFFERS = tuple((blocks, privacy) for blocks in BATCH_BLOCKS for privacy in NOISE_LEVELS)
"""Action 0 drops the question, and action a buys OFFERS[a − 1]: so many blocks, at that privacy a release."""

VALUES = (1.0, 3.0, 9.0)
TOLERANCES = (0.015, 0.025, 0.04)
DEMANDS = ("steady", "shifting", "mixed")
MOST_BATCHES = 3
MOST_QUESTIONS = 200
THRESHOLD = intervals.threshold(0.05)

_KINDS, _OFFERS = 6, len(OFFERS)
_STEADY, _CALM, _RUSH = (0.6, 0.9), (0.85, 0.98), (0.2, 0.6)  # Cumulative chances of the values.
_PRIOR = Belief(0.02, 0.025**2)
_BINS = 24  # Of the believed variance, evenly in its root. A weight need not be the best one to be valid.
_BIN_WIDTH = 0.36 / _BINS
OBSERVATION_SIZE = 19 + 2 * _OFFERS
VALUE_SEEN, BEGUN_SEEN = 8, 14
"""Where an observation has the one-hot value, and whether a batch was bought for the question."""

_EPISODE = record_type(
    [
        *((name, np.int64) for name in ("privacy", "compute", "question", "batches", "answered")),
        *((name, np.int64) for name in ("kind", "worth", "tolerance", "centre", "shifting")),
        *((name, np.float64) for name in ("need", "own_mean", "own_variance", "earned", "recent", "offered")),
        ("means", np.float64, _KINDS),
        ("variances", np.float64, _KINDS),
        ("scenario", np.float64),  # This and the source are hidden from the agent.
        ("source", np.int64),
    ]
)


class Market(NamedTuple):
    """Everything that stays the same from episode to episode."""

    questions: int
    shifting: float
    """The chance that an episode's demand shifts."""
    budgets: Floats
    """The ranges of privacy, in units, and of compute, in blocks."""
    costs: NDArray[np.int64]
    """The privacy units and the blocks of each offer."""
    terms: Floats
    """By centre, tolerance and variance, then by offer: mass, ψ, toll, and the squares' noise scale."""
    centres: NDArray[np.int64]
    squares: Floats

    @classmethod
    def of(cls, pools: Pools, demand: str, questions: int, privacy: Any, compute: Any) -> "Market":
        if demand not in DEMANDS:
            raise PrivgymError(f"unknown demand {demand!r}: choose from {', '.join(DEMANDS)}")
        if read_whole("questions", questions, least=1) > MOST_QUESTIONS:
            raise PrivgymError(f"an episode has at most {MOST_QUESTIONS:,} questions, not {questions}")
        blocks, levels = np.array(OFFERS).T
        terms = intervals.best_terms(
            blocks,
            levels,
            np.arange(CENTRES // 2 + 1)[:, None, None, None] / CENTRES,
            np.array(TOLERANCES)[:, None, None],
            ((np.arange(_BINS)[:, None] + 0.5) * _BIN_WIDTH) ** 2,
        )
        charges = [intervals.sampling_charge(k * BLOCK_ROWS, level, pools.rows) for k, level in OFFERS]
        return cls(
            int(questions),
            {"steady": 0.0, "shifting": 1.0, "mixed": 0.5}[demand],
            np.array([_read_range("privacy", privacy) / UNIT, _read_range("compute", compute)]),
            np.array([charges, blocks], np.int64),
            np.stack([terms.mass, terms.psi, terms.toll, terms.squares_scale], -1).reshape(-1, _OFFERS, 4),
            np.rint(np.minimum(pools.centres, 1 - pools.centres) * CENTRES).astype(np.int64),
            pools.squares,
        )


def _read_range(name: str, value: Any) -> Floats:
    ends = list(value) if isinstance(value, list | tuple) else [value, value]
    if len(ends) != 2 or not all(map(is_finite, ends)) or not 0 < ends[0] <= ends[1] <= 1e9:
        raise PrivgymError(
            f"{name} must be a budget above 0 and at most 1e9, or a range of them, not {value!r}"
        )
    return np.array(ends, np.float64)


@compiled
def _pose(episode: Any, market: Market, question: int) -> None:
    """Move on to a question. It depends on the scenario alone, and not on what was done before."""
    scenario, chances = episode.scenario, _STEADY
    if episode.shifting:
        late = question >= market.questions * (0.25 + 0.5 * keyed_uniform(scenario, 0, 3))
        chances = _RUSH if late == (keyed_uniform(scenario, 0, 4) < 0.5) else _CALM
    draw = keyed_uniform(scenario, question + 1, 0)
    episode.worth = int(draw > chances[0]) + int(draw > chances[1])
    episode.tolerance = int(keyed_uniform(scenario, question + 1, 1) * len(TOLERANCES))
    episode.kind = int(keyed_uniform(scenario, question + 1, 2) * _KINDS)
    episode.source = int(keyed_uniform(scenario, 0, 5 + episode.kind) * len(market.centres))
    episode.centre = market.centres[episode.source]
    episode.question, episode.batches, episode.need = question, 0, THRESHOLD
    episode.own_mean, episode.own_variance = _PRIOR
    episode.offered += VALUES[episode.worth]
    episode.recent += (VALUES[episode.worth] - episode.recent) * max(0.15, 1 / (question + 1))


@compiled
def _restart(episodes: Any, market: Market, index: Any, scenarios: Floats, questions: Any) -> None:
    for at in range(len(index)):
        episode, scenario, budgets = episodes[index[at]], scenarios[at], market.budgets
        episode.scenario = scenario
        episode.privacy = int(budgets[0, 0] + (budgets[0, 1] - budgets[0, 0]) * keyed_uniform(scenario, 0, 0))
        episode.compute = int(budgets[1, 0] + (budgets[1, 1] - budgets[1, 0]) * keyed_uniform(scenario, 0, 1))
        episode.shifting = keyed_uniform(scenario, 0, 2) < market.shifting
        episode.earned = episode.offered = episode.recent = episode.answered = 0
        for kind in range(_KINDS):
            episode.means[kind], episode.variances[kind] = _PRIOR
        _pose(episode, market, questions[at])


@compiled
def _affords(episode: Any, market: Market, offer: int) -> bool:
    return bool(market.costs[0, offer] <= episode.privacy and market.costs[1, offer] <= episode.compute)


@compiled
def _row(episode: Any) -> int:
    """The row of the market's terms. It follows from this question's releases alone, as the oracle needs."""
    variance = min(int(math.sqrt(episode.own_mean) / _BIN_WIDTH), _BINS - 1)
    return int((episode.centre * len(TOLERANCES) + episode.tolerance) * _BINS + variance)


@compiled
def _buy(episode: Any, market: Market, offer: int) -> None:
    terms, blocks = market.terms[_row(episode)], market.costs[1, offer]
    mass, psi, toll, scale = terms[offer, 0], terms[offer, 1], terms[offer, 2], terms[offer, 3]
    episode.privacy -= market.costs[0, offer]
    episode.compute -= blocks
    pick = keyed_uniform(episode.scenario, episode.question + 1, 3 + 2 * episode.batches)
    noise = 2 * keyed_uniform(episode.scenario, episode.question + 1, 4 + 2 * episode.batches) - 1
    squares = market.squares[episode.source, offer // len(NOISE_LEVELS), int(pick * market.squares.shape[2])]
    squares += scale * math.copysign(math.log(1 - abs(noise)), noise)
    episode.need -= gain(mass, psi, toll, TOLERANCES[episode.tolerance], squares)
    episode.batches += 1
    own, kind = Belief(episode.own_mean, episode.own_variance), episode.kind
    episode.own_mean, episode.own_variance = learn(own, squares, blocks, scale)
    shared = Belief(episode.means[kind], episode.variances[kind])
    episode.means[kind], episode.variances[kind] = learn(shared, squares, blocks, scale)


@compiled
def _step(episodes: Any, market: Market, actions: Any, over: Masks, rewards: Floats) -> None:
    for at in range(len(episodes)):
        episode, offer = episodes[at], actions[at] - 1
        if over[at]:
            continue
        if offer >= 0 and _affords(episode, market, offer):
            _buy(episode, market, offer)
            if episode.need <= 0:
                rewards[at] = VALUES[episode.worth]
                episode.earned += rewards[at]
                episode.answered += 1
            elif episode.batches < MOST_BATCHES:
                continue
        if episode.question + 1 < market.questions:
            _pose(episode, market, episode.question + 1)
        else:
            episode.question, episode.need, over[at] = market.questions, THRESHOLD, True


@compiled
def _forecast(episode: Any, market: Market, terms: Any, offer: int) -> tuple[float, float]:
    """The mean and the variance of an offer's gain, from what was released on this kind of question."""
    blocks, psi, scale = market.costs[1, offer], terms[offer, 1], terms[offer, 3]
    squares = blocks * episode.means[episode.kind]
    mean = gain(terms[offer, 0], psi, terms[offer, 2], TOLERANCES[episode.tolerance], squares + scale / 4)
    return mean, psi**2 * (blocks**2 * episode.variances[episode.kind] + scale**2)


@compiled
def _forecasts(episodes: Any, market: Market, out: Floats) -> None:
    for at in range(len(episodes)):
        terms = market.terms[_row(episodes[at])]
        for offer in range(_OFFERS):
            out[0, at, offer], out[1, at, offer] = _forecast(episodes[at], market, terms, offer)


@compiled
def _observe(episodes: Any, market: Market, out: Observations) -> None:
    for at in range(len(episodes)):
        episode, seen = episodes[at], out[at]
        left, privacy, compute = market.questions - episode.question, episode.privacy * UNIT, episode.compute
        seen[0], seen[1] = privacy / (privacy + 0.1), compute / (compute + 30_000)
        seen[2] = privacy / (privacy + 0.005 * (left + 1))
        seen[3] = compute / (compute + 1200 * (left + 1))
        seen[4], seen[5] = left / market.questions, episode.shifting
        seen[6] = episode.recent / VALUES[-1]
        seen[7] = episode.offered / min(episode.question + 1, market.questions) / VALUES[-1]
        seen[VALUE_SEEN + episode.worth] = seen[11 + episode.tolerance] = 1
        seen[BEGUN_SEEN], seen[15] = episode.batches > 0, episode.batches > 1
        seen[16] = min(episode.need / THRESHOLD / 2, 1)
        seen[17] = min(3 * math.sqrt(episode.means[episode.kind]), 1)
        seen[18] = math.sqrt(episode.variances[episode.kind] / _PRIOR.variance)
        terms, scale = market.terms[_row(episode)], 0.5 / episode.need
        for offer in range(_OFFERS):
            mean, variance = _forecast(episode, market, terms, offer)
            margin = mean - episode.need
            seen[19 + offer] = 0.5 + 0.5 * margin / math.sqrt(margin**2 + variance)
            seen[19 + _OFFERS + offer] = min(max(mean * scale, 0), 1)


@compiled
def _masks(episodes: Any, market: Market, out: Masks) -> None:
    for at in range(len(episodes)):
        out[at, 0] = True
        for offer in range(_OFFERS):
            out[at, offer + 1] = _affords(episodes[at], market, offer)


@compiled
def _info(episodes: Any, out: Floats) -> None:
    for at in range(len(episodes)):
        episode = episodes[at]
        out[0, at], out[1, at], out[2, at] = episode.privacy * UNIT, episode.compute, episode.question
        out[3, at], out[4, at] = episode.answered, episode.earned


class Situation(NamedTuple):
    """What a scripted allocator is told: the observation's numbers, in their own units."""

    privacy: Floats
    """In units."""
    compute: Floats
    questions_left: Floats
    """Counting the current one."""
    value: Floats
    batches: Floats
    """Those bought for the current question."""
    need: Floats
    """The gain that the current question still lacks."""
    gains: Floats
    gain_variances: Floats
    affordable: Masks
    costs: NDArray[np.int64]


class Allocations(Batch):
    """Episodes of budget allocation."""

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
        """An episode for each scenario. With `questions`, each starts there, with both budgets whole."""
        batch, index = cls(market, len(scenarios)), np.arange(len(scenarios))
        _restart(batch._episodes, market, index, scenarios, 0 * index if questions is None else questions)
        batch.over[:] = False
        return batch

    @property
    def scenario(self) -> float:
        """That of the first episode."""
        return float(self._episodes["scenario"][0])

    def copies(self, index: NDArray[np.intp]) -> "Allocations":
        """A batch of copies of the chosen episodes."""
        batch = Allocations(self.market, 0)
        batch._episodes, batch.over = self._episodes[index], self.over[index]
        return batch

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        _restart(self._episodes, self.market, index, secrets[0], np.zeros(len(index), np.int64))
        self.over[index] = False

    def step(self, actions: Actions) -> Floats:
        rewards = np.zeros(len(self.over))
        _step(
            self._episodes, self.market, read_choices(actions, len(rewards), _OFFERS + 1), self.over, rewards
        )
        return rewards

    def observe(self) -> Observations:
        observations = np.zeros((len(self.over), OBSERVATION_SIZE), np.float32)
        _observe(self._episodes, self.market, observations)
        return observations

    def masks(self) -> Masks:
        masks = np.empty((len(self.over), _OFFERS + 1), np.bool_)
        _masks(self._episodes, self.market, masks)
        return masks

    def info(self) -> Floats:
        figures = np.empty((len(self.info_keys), len(self.over)))
        _info(self._episodes, figures)
        return figures

    def situation(self) -> Situation:
        episodes, forecasts = self._episodes, np.empty((2, len(self.over), _OFFERS))
        _forecasts(episodes, self.market, forecasts)
        return Situation(
            privacy=episodes["privacy"].astype(np.float64),
            compute=episodes["compute"].astype(np.float64),
            questions_left=np.maximum(self.market.questions - episodes["question"], 1.0),
            value=np.array(VALUES)[episodes["worth"]],
            batches=episodes["batches"].astype(np.float64),
            need=episodes["need"].copy(),
            gains=forecasts[0],
            gain_variances=forecasts[1],
            affordable=self.masks()[:, 1:],
            costs=self.market.costs,
        )
