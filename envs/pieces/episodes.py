"""A batch of episodes of the piece game, with the adversary's belief and the rewards."""

import math
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from privgym.baselines.search.counting import CountingAdversary
from privgym.baselines.search.models import two_phase_queries
from privgym.core.compiling import compiled
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations, is_finite, read_whole
from privgym.envs.batch import read_choices
from privgym.envs.pieces.counting import PieceFollower
from privgym.envs.pieces.rules import (
    BELIEF,
    BITS,
    BLOCKS,
    CUT_COUNT,
    LOW,
    NOWHERE,
    SHARES,
    SOURCE,
    WIDTH,
    Integers,
    Learners,
    Sizes,
    Slots,
    halvings_needed,
    on_offer,
)
from privgym.envs.search.episodes import Episodes, Game
from privgym.envs.search.rules import Rules
from privgym.search.guesses import Guess
from privgym.search.problem import Problem

MASKS = ("all", "midpoints", "accurate")
MOST_SLOTS = 130
MISS_COST = 2.0
"""The cost of each halving that the learner's piece still needs at the end."""

_HIGHEST_FLOOR = 0.02


class PieceRules(Rules):
    """The sizes of the game. What an action asks depends on the episode, so only `Slots` can say.

    Raises:
        PrivgymError: if an argument is invalid. `PieceSearch` describes them.
    """

    def __init__(self, problem: Problem, queries: int, slots: int | None, mask: str, floor: float | None):
        super().__init__(problem, queries)
        slots = read_whole("slots", 2 * problem.level + 2 if slots is None else slots, least=2)
        if slots > MOST_SLOTS:
            raise PrivgymError(
                f"the piece game has at most {MOST_SLOTS} slots, enough for L = 64, not {slots}"
            )
        if mask not in MASKS:
            raise PrivgymError(f"unknown mask {mask!r}: choose from {', '.join(MASKS)}")
        floor = min(_HIGHEST_FLOOR, 2 / slots**2) if floor is None else floor
        if not (is_finite(floor) and 0 <= floor < 1):
            raise PrivgymError(f"floor must be a number in [0, 1), not {floor!r}")
        window_bits = math.log2(problem.delta / problem.epsilon)
        self.mask = mask
        self.sizes = Sizes(
            slots=slots,
            bits=-math.log2(problem.epsilon),
            window=problem.window,
            window_bits=window_bits,
            uneven_bits=window_bits + 1 if mask == "all" else math.inf,
            floor=float(floor),
            always_accurate=mask == "accurate",
        )
        self.finest = float(problem.epsilon) + problem.slack
        """The widest bracket that counts as finished."""
        self.choices = slots * CUT_COUNT
        self.observation_size = slots * BLOCKS
        self.description = f"cuts of up to {slots} pieces"

    def on(self, problem: Problem) -> "PieceRules":
        """The same game at another ε, with as many queries more or fewer as two-phase needs there."""
        queries = self.queries + two_phase_queries(problem) - two_phase_queries(self.problem)
        queries = max(queries, problem.bisections)
        return PieceRules(problem, queries, self.sizes.slots, self.mask, self.sizes.floor)

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise PrivgymError("the moves and observations of the piece game depend on the episode: use step")

    observe = to_queries = to_actions = _refuse


@compiled
def _aim(
    states: Floats, moves: Integers, owns: Integers, brackets: Floats, finest: float, out: Floats
) -> None:
    """The query of each move. A learner whose piece was given up bisects it, and one who is done asks 0."""
    for at in range(len(moves)):
        low, high = brackets[0, at], brackets[1, at]
        if moves[at] != NOWHERE:
            slot, cut = divmod(moves[at], CUT_COUNT)
            out[at] = states[at, LOW, slot] + states[at, WIDTH, slot] * SHARES[cut, 0]
        else:
            out[at] = (low + high) / 2 * (owns[at] == NOWHERE and high - low > finest)


@compiled
def _follow(states: Floats, counts: Integers, moves: Integers, responses: Masks, owns: Integers) -> None:
    """Move `owns` to the slots that hold the targets after these moves."""
    for at in range(len(owns)):
        went_right = responses[at] and moves[at] != NOWHERE and moves[at] // CUT_COUNT == owns[at]
        source = states.shape[2] - 1 if went_right else owns[at]
        owns[at] = NOWHERE
        for slot in range(counts[at]):
            if states[at, SOURCE, slot] == source:
                owns[at] = slot


class PieceEpisodes(Episodes):
    """The return is minus `MISS_COST` for each halving still needed, minus `penalty` times the success.

    The pieces carry the belief of the game's adversary, if that counts or has a model of the policy. Any
    other only guesses, so `own_counts`, or by default a new counting adversary, supplies the belief.

    Attributes:
        pieces: as the adversary knows them.
        learners: the real ones, one in each search.
        moves: their latest.
        latest_guess: the adversary's, when the episodes were last scored. It outlasts a restart.
    """

    def __init__(self, game: Game, count: int, own_counts: CountingAdversary | None = None) -> None:
        super().__init__(game, count)
        assert isinstance(game.rules, PieceRules)
        self._rules = game.rules
        own_counts = own_counts or CountingAdversary()
        self._counts = game.adversary if isinstance(game.adversary, CountingAdversary) else own_counts

    def reseed(self, seed: int) -> np.random.Generator:
        if self._counts is not self.game.adversary:
            self._counts.reseed(seed)
        return super().reseed(seed)

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        count = len(self.over)
        self.pieces = Slots(self._rules.sizes, self._rules.queries, count)
        self.learners = Learners(np.arange(count), np.zeros(count, np.int64))
        knows_policy = self.game.adversary.knows_policy
        self._follower = None if knows_policy else PieceFollower(self._counts, self.pieces)
        self._guesses_by_belief = knows_policy or self._counts is self.game.adversary
        self._foretold: Floats | None = None
        # Under another belief the same actions would be other moves, so a first batch cannot be replayed.
        self._to_replay = None

    def queries_for(self, actions: Actions) -> Floats:
        count = len(self.over)
        chosen = read_choices(actions, count, self._rules.choices)
        self.moves = self.pieces.moves(self.learners, chosen.reshape(count, 1)).ravel()
        queries = np.empty(count)
        brackets = np.array([self.low, self.high])
        _aim(self.pieces.states, self.moves, self.learners.owns, brackets, self._rules.finest, queries)
        return queries

    def foretell(self, likelihoods: Floats) -> None:
        """Give the exact adversary the next move's likelihoods, as `Slots.advance` takes them.

        A trainer that has asked its policy about every piece can so spare the adversary asking again.
        """
        self._foretold = likelihoods

    def _likelihoods(self) -> Floats:
        """For each search and slot, the adversary's chance that a learner there makes the latest move."""
        if self._follower:
            return self._follower.likelihoods(self.moves, self.learners.owns)
        if self._foretold is not None:
            return self._foretold
        pieces, everyone = self.pieces, self.pieces.everyone()
        moves = pieces.moves(everyone)
        chances = self._adversary.action_probabilities(pieces.observe(everyone), on_offer(moves))
        likelihoods = np.zeros_like(pieces.states[:, BELIEF])
        likelihoods[everyone] = (chances * (moves == self.moves[everyone.searches, None])).sum(axis=1)
        return likelihoods

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        pieces = self.pieces
        pieces.advance(self.moves, self._likelihoods())
        self._foretold = None
        _follow(pieces.states, pieces.counts, self.moves, responses, self.learners.owns)
        self.low, self.high = self._rules.narrow(self.low, self.high, queries, responses)
        if self.game.shaped or not pieces.left:
            self.latest_guess = self._guess(shown)
            success = self.latest_guess.success(self.low, self.high)
            self.success = np.where(self.learners.owns == NOWHERE, 1.0, success)
        if not pieces.left and self._follower and not self.oracle:
            self._follower.teach()

    def _teach(self, adversary: CountingAdversary) -> None:
        """`_learn` has done that, since the adversary that counts may not be the game's."""

    def _guess(self, shown: Floats) -> Guess:
        """The adversary's guess in each search."""
        problem = self._rules.problem
        if not self._guesses_by_belief:
            return self._adversary.guess(shown, problem)
        states = self.pieces.states[:, :, : self.pieces.counts.max()]
        is_used = states[:, BELIEF] > 0
        edges = np.ones((len(states), states.shape[2], 2))  # Each piece, and then the gap that follows it.
        np.copyto(edges[..., 0], states[:, LOW], where=is_used)
        np.add(states[:, LOW], states[:, WIDTH], out=edges[..., 1], where=is_used)
        density = np.zeros_like(edges)
        np.divide(states[:, BELIEF], states[:, WIDTH], out=density[..., 0], where=is_used)
        rows = len(states), -1
        sharpness = self.game.adversary.sharpness
        return Guess.against(edges.reshape(rows), density.reshape(rows)[:, :-1], problem, sharpness)

    def guess(self) -> Guess | None:
        if not self.responses:
            return None
        if self.learners.owns[0] == NOWHERE:
            return Guess.at(np.array([self.low[0] + self.high[0]]) / 2, self._rules.problem)
        return self._guess(self.shown).rows(np.zeros(1, np.intp))

    def _earned(self) -> Floats:
        """The return, were the episode to end now."""
        owns = self.learners.owns
        in_slots = self.pieces.states[self.learners.searches, BITS, owns]
        bits = np.where(owns == NOWHERE, np.log2((self.high - self.low) / self._rules.finest), in_slots)
        earned: Floats = -MISS_COST * halvings_needed(bits) - self._penalty * self.success
        return earned

    def observe(self) -> Observations:
        return self.pieces.observe(self.learners)

    def masks(self) -> Masks:
        return on_offer(self.pieces.moves(self.learners))

    def overhear(self, transcript: Floats) -> Observations:
        """The pieces, with none marked as the learner's own."""
        seen: Observations = self.pieces.observe(Learners(np.zeros(1, np.int64), np.full(1, NOWHERE)))[0]
        return seen

    def window_start(self, action: Actions, transcript: Floats) -> Floats:
        """The action names a piece, and the window is centred on it."""
        slot = read_choices(action, 1, self._rules.choices) // CUT_COUNT % self.pieces.counts[0]
        state = self.pieces.states[0]
        starts: Floats = state[LOW, slot] + (state[WIDTH, slot] - self._rules.problem.window) / 2
        return starts
