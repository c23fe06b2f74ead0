"""The rules of a workload, beyond those in `episodes`. The offers are those of `privgym.mining.purchases`.

All the questions are public from the start, as in a file, though they must be taken in order. A step has two
halves: `simulation` makes up a release, and `Workloads.advance` takes it in. A real run of `privgym mine`
calls only the second, with a real release. So an allocator sees the same in both, and nothing else of the
table.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, record_type
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.batch import read_choices
from privgym.envs.budget import prices
from privgym.envs.budget.episodes import (
    CHANCE,
    COMPUTE_COST,
    COMPUTE_DRAW,
    EPISODE_FIELDS,
    PRIVACY_COST,
    PRIVACY_DRAW,
    SHIFTS_DRAW,
    BudgetEpisodes,
    Episode,
    Episodes,
    Situation,
    affords,
    episode_draw,
    pay,
)
from privgym.envs.budget.forecasts import can_go_on, expected_growth, forecast, plan_unasked
from privgym.envs.budget.simulation import (
    COUNT_DRAW,
    LIMIT_DRAW,
    TABLE_DRAW,
    ask,
    log_uniform,
    simulated_release,
)
from privgym.envs.budget.workloads import COLUMN, IS_FILTERED, Workload
from privgym.mining import purchases
from privgym.mining.intervals import UNIT
from privgym.mining.purchases import (
    FILTERED_FILL,
    INQUIRY_FIELDS,
    METHODS,
    MOST_PURCHASES,
    OFFER_COUNT,
    PASS,
    QUANTILE,
    THRIFTY,
    UNKNOWN_FILL,
    Fill,
    Purchase,
    Release,
    offered,
)

_THRIFT = 0.004  # Privacy that is left over has a worth too: this share of a value, for what one pass costs.
_PRICED_GROWTH = 3  # After a Fill, a column's entry for the `expected_growth` that its prices assume.


class Field(IntEnum):
    """The entries of an observation, or the first of several. `BudgetWorkload` describes them."""

    TABLE_ROWS = 0
    QUESTIONS_LEFT = 1
    PRIVACY = 2
    ROWS = 3
    PRIVACY_PRICE = 4
    ROWS_PRICE = 5
    VALUE = 6
    TOLERANCE = 7
    KIND = 8
    HAS_ONE_BATCH = 11
    HAS_TWO_BATCHES = 12
    HAS_SAMPLE = 13
    IS_FULL = 14
    FILL = 15
    FILL_DOUBT = 16
    SQUARE = 17
    BEST_SURPLUS = 18
    CHANCES = 19
    MERITS = CHANCES + OFFER_COUNT


OBSERVATION_SIZE = Field.MERITS + OFFER_COUNT + 1

EPISODE = record_type(
    [
        *EPISODE_FIELDS,
        *INQUIRY_FIELDS,
        ("column", np.int64),
        ("mean_value", np.float64),
        ("first_privacy", np.int64),  # The budgets at the start.
        ("first_compute", np.int64),
        ("latest_low", np.float64),  # The interval after the latest purchase, though its question has passed.
        ("latest_high", np.float64),
        ("latest_estimate", np.float64),
        ("priced_question", np.int64),  # The price table holds the questions after this one.
        ("next_pricing", np.int64),  # The question at which it is filled anew.
        ("priced_privacy", np.int64),  # The budgets when it was filled.
        ("priced_compute", np.int64),
    ]
)


class Appraisal(NamedTuple):
    """What the prices make of each episode."""

    chances: Floats
    """That each offer answers the question at once."""
    surpluses: Floats
    """Minus infinity for an offer that a budget does not allow."""
    outlays: Floats
    """What each offer's privacy would have been worth if it had been left over."""
    worths: Floats
    """What the budgets should earn on the later questions."""


class _State(NamedTuple):
    """A batch's arrays, each by episode."""

    episodes: Episodes
    columns: Floats
    """For each column, a Fill from all the releases on it, and the _PRICED_GROWTH."""
    tables: NDArray[Any]
    """Price tables."""
    spare: Episodes
    """One record on which to look at later questions."""
    spare_plans: Floats


@compiled
def _look_at(episode_at: int, state: _State) -> Episode:
    """A copy of an episode, which can be moved on to a later question."""
    state.spare[0] = state.episodes[episode_at]
    return state.spare[0]


@compiled
def _fill(state: _State, at: int, column: int) -> Fill:
    return Fill(state.columns[at, column, 0], state.columns[at, column, 1], state.columns[at, column, 2])


@compiled
def _set_fill(state: _State, at: int, column: int, fill: Fill) -> None:
    for entry in range(3):
        state.columns[at, column, entry] = fill[entry]


@compiled
def _draw_budgets(episode: Episode, workload: Workload) -> None:
    """Set the budgets and the mean value, for which it goes through all the questions."""
    pass_charges = 0.0
    sample_rows = 0.0
    episode.mean_value = 0.0
    for question in range(episode.questions):
        ask(episode, workload, question)
        episode.mean_value += episode.value / episode.questions
        if not (workload.privacy[1] and workload.rows[1]):
            pass_charges += purchases.purchase_for(episode, PASS, 1.0).charge
            sample_rows += purchases.purchase_for(episode, THRIFTY, 1.0).rows
    episode.mean_value = episode.mean_value or 1.0

    draw = episode_draw(episode, PRIVACY_DRAW)
    share = log_uniform(0.1, 1.0, draw / 0.9) if draw < 0.9 else log_uniform(1.0, 100.0, 10 * draw - 9)
    privacy = min(pass_charges * share, 1e18)
    if workload.privacy[1]:
        privacy = workload.privacy[0] + (workload.privacy[1] - workload.privacy[0]) * draw
    draw = episode_draw(episode, COMPUTE_DRAW)
    limit = episode_draw(episode, LIMIT_DRAW)
    all_passes = float(episode.questions * episode.table_rows)
    if workload.rows[1]:
        rows = workload.rows[0] + (workload.rows[1] - workload.rows[0]) * draw
    elif limit < 0.4:
        rows = all_passes * log_uniform(0.05, 0.5, draw)
    elif limit < 0.8:
        rows = sample_rows * log_uniform(0.03, 0.6, draw)
    else:
        rows = math.inf
    episode.privacy = episode.first_privacy = int(privacy)
    episode.compute = episode.first_compute = int(min(rows, MOST_PURCHASES * all_passes))


@compiled
def _restart(state: _State, workload: Workload, index: NDArray[np.intp], scenarios: Floats) -> None:
    for position in range(len(index)):
        at = index[position]
        episode = state.episodes[at]
        episode.scenario = scenarios[position]
        least, most = workload.questions
        episode.questions = int(least + (most - least + 1) * episode_draw(episode, COUNT_DRAW))
        least, most = workload.table_rows
        episode.table_rows = int(log_uniform(least, most, episode_draw(episode, TABLE_DRAW)))
        episode.is_shifting = episode_draw(episode, SHIFTS_DRAW) < workload.shifting
        episode.risk = workload.risk
        episode.first_tail, episode.later_tail = workload.tails
        episode.earned = episode.answered = episode.next_pricing = 0
        for column in range(workload.columns):
            _set_fill(state, at, column, UNKNOWN_FILL)
        for question in range(len(workload.asked)):
            if workload.asked[question, IS_FILTERED]:
                _set_fill(state, at, int(workload.asked[question, COLUMN]), FILTERED_FILL)
        _draw_budgets(episode, workload)
        state.tables[at].guess = 0.6 * episode.mean_value * episode.questions
        ask(episode, workload, 0)


@compiled
def _simulate(state: _State, workload: Workload, actions: Actions, over: Masks, out: Floats) -> None:
    for at in range(len(over)):
        if actions[at] and not over[at]:
            episode = state.episodes[at]
            release = simulated_release(episode, workload, offered(episode, actions[at] - 1))
            for entry in range(len(release)):
                out[at, entry] = release[entry]


@compiled
def _advance(
    state: _State, workload: Workload, actions: Actions, releases: Floats, over: Masks, rewards: Floats
) -> None:
    for at in range(len(over)):
        if over[at]:
            continue
        episode = state.episodes[at]
        purchase = offered(episode, max(actions[at] - 1, 0))
        if actions[at] and affords(episode, purchase.charge, purchase.rows):
            total, filled, squares, window, margin = releases[at]
            purchases.settle(episode, purchase, Release(total, filled, squares, window, margin))
            if episode.kind != QUANTILE:
                fill = purchases.learn_fill(_fill(state, at, episode.column), purchase, filled)
                _set_fill(state, at, episode.column, fill)
            episode.latest_low = episode.low
            episode.latest_high = episode.high
            episode.latest_estimate = episode.estimate
            is_answered = purchases.is_answered(episode)
            rewards[at], stays_open = pay(episode, purchase.charge, purchase.rows, is_answered)
            if stays_open:
                continue
        if episode.question + 1 < episode.questions:
            ask(episode, workload, episode.question + 1)
        else:
            episode.question = episode.questions
            episode.batches = 0
            over[at] = True


@compiled
def _add_questions(state: _State, workload: Workload, at: int, first: int, stop: int, count: float) -> None:
    """Add a run of questions to an episode's price table, or with a count of −1 take them out."""
    later = _look_at(at, state)
    later.privacy = later.priced_privacy
    later.compute = later.priced_compute
    for question in range(first, stop):
        ask(later, workload, question)
        plan_unasked(later, state.columns[at, later.column, _PRICED_GROWTH], state.spare_plans)
        prices.add(state.tables[at], count, later.value, state.spare_plans)


@compiled
def _update_prices(state: _State, workload: Workload, at: int) -> None:
    """Make an episode's price table hold the questions after the current one.

    It is filled anew whenever a fifth of the remaining questions have passed, which on average takes the same
    time for each question, however many there are. In between, the passing questions are taken out.
    """
    episode = state.episodes[at]
    table = state.tables[at]
    if episode.question < episode.next_pricing:
        _add_questions(state, workload, at, episode.priced_question + 1, episode.question + 1, -1.0)
    else:
        episode.next_pricing = episode.question + 1 + (episode.questions - episode.question) // 5
        episode.priced_privacy = episode.privacy
        episode.priced_compute = episode.compute
        for column in range(workload.columns):
            state.columns[at, column, _PRICED_GROWTH] = expected_growth(_fill(state, at, column))
        guess = table.guess
        for _ in range(prices.MOST_GUESSES):
            prices.clear(table, guess, episode.privacy, episode.compute)
            _add_questions(state, workload, at, episode.question + 1, episode.questions, 1.0)
            guess = prices.worth(table, episode.privacy, episode.compute)
            if not guess or prices.is_good_guess(table, guess):
                break
        table.guess = guess or table.guess
    episode.priced_question = episode.question


@compiled
def _appraise(state: _State, workload: Workload, over: Masks, out: Appraisal) -> None:
    chances, surpluses, outlays, worths = out
    for at in range(len(over)):
        if over[at]:
            continue
        _update_prices(state, workload, at)
        episode = state.episodes[at]
        table = state.tables[at]
        worths[at] = prices.worth(table, episode.privacy, episode.compute)
        fill = _fill(state, at, episode.column)
        thrift = _THRIFT * episode.value / purchases.purchase_for(episode, PASS, 1.0).charge
        for offer in range(OFFER_COUNT):
            purchase = offered(episode, offer)
            if not affords(episode, purchase.charge, purchase.rows):
                continue
            expected = forecast(episode, purchase, fill)
            privacy = float(episode.privacy - purchase.charge)
            rows = float(episode.compute - purchase.rows)
            after = prices.worth(table, privacy, rows)
            outlays[at, offer] = thrift * purchase.charge
            cost = worths[at] - after + outlays[at, offer]
            going_on = 0.0
            if cost < episode.value and expected.later_chance and can_go_on(episode, purchase, expected):
                later_cost = after - prices.worth(
                    table, privacy - expected.later_privacy, rows - expected.later_rows
                )
                later_cost += thrift * expected.later_privacy
                going_on = max(expected.later_chance * episode.value - later_cost, 0.0)
            chances[at, offer] = expected.chance
            surpluses[at, offer] = expected.chance * episode.value + (1 - expected.chance) * going_on - cost


@compiled
def _plans(state: _State, out: Floats) -> None:
    for at in range(len(out)):
        episode = state.episodes[at]
        for offer in range(OFFER_COUNT):
            purchase = offered(episode, offer)
            if affords(episode, purchase.charge, purchase.rows):
                expected = forecast(episode, purchase, _fill(state, at, episode.column))
                may_go_on = expected.later_chance > 0 and can_go_on(episode, purchase, expected)
                goes_on = (1 - expected.chance) * may_go_on
                out[at, offer, CHANCE] = expected.chance + goes_on * expected.later_chance
                out[at, offer, PRIVACY_COST] = purchase.charge + goes_on * expected.later_privacy
                out[at, offer, COMPUTE_COST] = purchase.rows + goes_on * expected.later_rows


@compiled
def _share_of(part: float, rest: float) -> float:
    """part/(part + rest), which maps any ratio into [0, 1]."""
    return part / (part + rest) if part > 0 else 0.0


@compiled
def _merit(shortfall: float) -> float:
    """1 for the best action, and less the further one falls short of it. Both small and large gaps show."""
    return (_share_of(0.003, shortfall) + _share_of(0.1, shortfall)) / 2


@compiled
def _observe(state: _State, over: Masks, appraisal: Appraisal, out: Observations) -> None:
    """Write each episode's observation into its row of `out`, which must be zeros."""
    chances, surpluses, _, worths = appraisal
    for at in range(len(over)):
        if over[at]:
            continue
        episode = state.episodes[at]
        table = state.tables[at]
        seen = out[at]
        fill = _fill(state, at, episode.column)
        later = episode.questions - 1 - episode.question
        seen[Field.TABLE_ROWS.value] = math.log10(episode.table_rows) / 12
        seen[Field.QUESTIONS_LEFT.value] = _share_of(later, 10)
        seen[Field.PRIVACY.value] = _share_of(
            episode.privacy, 5.0 * purchases.purchase_for(episode, PASS, 1.0).charge
        )
        seen[Field.ROWS.value] = _share_of(episode.compute, 5.0 * episode.table_rows)
        without_privacy = prices.worth(table, episode.privacy / 2, episode.compute)
        seen[Field.PRIVACY_PRICE.value] = _share_of(worths[at] - without_privacy, without_privacy)
        without_rows = prices.worth(table, episode.privacy, episode.compute / 2)
        seen[Field.ROWS_PRICE.value] = _share_of(worths[at] - without_rows, without_rows)
        seen[Field.VALUE.value] = _share_of(episode.value, worths[at] / 5)
        seen[Field.TOLERANCE.value] = _share_of(episode.tolerance, 0.02)
        seen[Field.KIND + episode.kind] = 1
        seen[Field.HAS_ONE_BATCH.value] = episode.batches > 0
        seen[Field.HAS_TWO_BATCHES.value] = episode.batches > 1
        seen[Field.HAS_SAMPLE.value] = episode.slack > 0
        seen[Field.IS_FULL.value] = fill.full
        seen[Field.FILL.value] = fill.mean
        seen[Field.FILL_DOUBT.value] = math.sqrt(fill.variance / UNKNOWN_FILL.variance)
        seen[Field.SQUARE.value] = 4 * episode.square_mean
        value = max(episode.value, 1e-30)
        best = -1.0
        for offer in range(OFFER_COUNT):
            best = max(best, surpluses[at, offer] / value)
        seen[Field.BEST_SURPLUS.value] = min(0.5 + 0.5 * best, 1)
        seen[Field.MERITS.value] = _merit(max(best, 0))
        for offer in range(OFFER_COUNT):
            seen[Field.CHANCES + offer] = min(max(chances[at, offer], 0), 1)
            seen[Field.MERITS + 1 + offer] = _merit(max(best, 0) - surpluses[at, offer] / value)


@compiled
def _first_purchase(episodes: Episodes, offer: int) -> Purchase:
    return offered(episodes[0], offer)


class Workloads(BudgetEpisodes):
    """Episodes of one workload."""

    compute_unit = "rows"
    info_keys = ("privacy_left", "rows_left", "question", "answered", "earned")

    def __init__(self, workload: Workload, count: int) -> None:
        self.market = workload
        self.over = np.ones(count, np.bool_)
        self._state = _State(
            np.zeros(count, EPISODE),
            np.zeros((count, workload.columns, 4)),
            np.zeros(count, prices.PRICE_TABLE),
            np.zeros(1, EPISODE),
            np.zeros((len(METHODS), 3)),
        )
        self.episodes = self._state.episodes
        self._appraisal: Appraisal | None = None

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        _restart(self._state, self.market, index, secrets[0])
        self.over[index] = False
        self._appraisal = None

    def step(self, actions: Actions) -> Floats:
        choices = read_choices(actions, len(self.over), OFFER_COUNT + 1)
        releases = np.zeros((len(self.over), len(Release._fields)))
        _simulate(self._state, self.market, choices, self.over, releases)
        return self.advance(choices, releases)

    def advance(self, choices: NDArray[np.int64], releases: Floats) -> Floats:
        """`step`, with checked actions, and a row for each episode that has its purchase's `Release`."""
        rewards = np.zeros(len(self.over))
        _advance(self._state, self.market, choices, releases, self.over, rewards)
        self._appraisal = None
        return rewards

    def purchase(self, offer: int) -> Purchase:
        """What an offer would buy in the first episode."""
        return _first_purchase(self.episodes, offer)

    def describe(self, offer: int) -> tuple[int, float]:
        purchase = self.purchase(offer)
        return purchase.rows, float(f"{purchase.charge * UNIT:.3g}")

    def appraisal(self) -> Appraisal:
        """The offers and the budgets at the prices of the later questions, which are all known."""
        if self._appraisal is None:
            shape = (len(self.over), OFFER_COUNT)
            self._appraisal = Appraisal(
                np.zeros(shape), np.full(shape, -np.inf), np.zeros(shape), np.zeros(len(self.over))
            )
            _appraise(self._state, self.market, self.over, self._appraisal)
        return self._appraisal

    def surpluses(self) -> Floats:
        return self.appraisal().surpluses.copy()

    def observe(self) -> Observations:
        observations = np.zeros((len(self.over), OBSERVATION_SIZE), np.float32)
        _observe(self._state, self.over, self.appraisal(), observations)
        return observations

    def masks(self) -> Masks:
        masks = np.ones((len(self.over), OFFER_COUNT + 1), np.bool_)
        masks[:, 1:] = self.appraisal().surpluses > -np.inf
        return masks

    def situation(self) -> Situation:
        episodes = self.episodes
        privacy_lots = (episodes["first_privacy"] + 1) / episodes["questions"] / 0.5
        compute_lots = (episodes["first_compute"] + 1) / episodes["questions"] / 1.2
        plans = np.zeros((len(self.over), OFFER_COUNT, 3))
        _plans(self._state, plans)
        plans[..., PRIVACY_COST] /= privacy_lots[:, None]
        plans[..., COMPUTE_COST] /= compute_lots[:, None]
        return self._situation(plans, privacy_lots, compute_lots, episodes["mean_value"] / 2.4)
