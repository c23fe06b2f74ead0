"""An actor-critic for the piece game that learns from every target which fits a transcript.

One pass of `PiecesPolicy` gives the choice of a learner in any piece, so one episode can teach it about all
of them. The real target and the policy's coins decide the queries. Each piece's term of the policy gradient
is then weighted by the chance that the target is there, given those queries. That has the same mean as the
gradient from the real target alone, and less variance.

As an attempt goes on, the loss turns from a gentle form into the game's own:

| share of the attempt | the adversary's success is                | a missing halving costs  | entropy    |
|----------------------|-------------------------------------------|--------------------------|------------|
| 0 to 0.3             | the log of its belief near the target     | a third at first, rising | is free    |
| 0.3 to 0.7           | a mixture                                 | all, from 0.5 on         | costs more |
| 0.7 to 1             | the game's: that its window has the target | all                      | costs most |

The logarithm has a slope even where the learner is sure to be caught. A high cost of misses at the start
drives it to plain bisection. And a policy with entropy hides in its own coins, which its greedy mode lacks.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from privgym.agents.adversaries.exact import ExactAdversary
from privgym.agents.training.piece_features import describe
from privgym.agents.training.pieces_policy import OWN, PieceNetwork
from privgym.core.numbers import Floats, Masks, Observations
from privgym.envs.pieces.episodes import MISS_COST, PieceEpisodes
from privgym.envs.pieces.rules import (
    BELIEF,
    BITS,
    CUT_COUNT,
    LOW,
    NOWHERE,
    SHARES,
    SOURCE,
    WIDTH,
    Integers,
    Slots,
    halvings_needed,
    must_halve,
)

_MOST_RATIO = 30.0  # In a trace, of a move's chance from one piece to its mean chance.
_MOST_MISSING = 4  # The halvings that a piece which was given up is charged for, at most.
_LEAST_NEARBY = 0.01  # Keeps the logarithm finite.


class _Step(NamedTuple):
    """One move in each search. An array of two axes has a row for each search and a column for each slot.

    The *sides* are the pieces that the move leaves, before any is given up. Each stays in its column, but the
    right side of the cut goes to the last one.
    """

    observations: Observations
    moves: Integers
    is_free: Masks
    """Whether the policy chooses the move of a learner in each slot, and not the rules."""
    posterior: Floats
    """The learner's own, from the queries before the move."""
    ratios: Floats
    """The move's chance from each slot, over its mean chance. They are 0 once the real target is given up."""
    shares: Floats
    """Each side's share of the piece that it came from."""
    missing: Floats
    """The halvings that each side would lack in the end, if it were given up."""
    sources: Integers
    """For each slot after the move, the column of its side, or −1 if it is empty."""


def _to_sides(values: Floats, moves: Integers) -> Floats:
    """Give each side the value of the piece that it came from."""
    sides = values.copy()
    sides[:, -1] = values[np.arange(len(moves)), moves // CUT_COUNT]
    return sides


class EveryTarget(OnPolicyAlgorithm):
    """Stable-Baselines3's on-policy loop, with a batch of whole episodes for each update.

    Args:
        policy: `PiecesPolicy`.
        env: a `NativeVecEnv` of the piece game, whose episodes are at their start.
        learning_rate: it falls to nearly 0 over the last quarter of an attempt.
        gae_lambda: that of generalised advantage estimation.
        entropy_cost: the cost of the policy's entropy at the end of an attempt.
        preference_cost: that of the size of its preferences, which keeps only those that it needs.
        gentle_start: whether the loss starts in its gentle form.
        **options: those of `OnPolicyAlgorithm`.

    Attributes:
        share: how much of the attempt has passed. The training loop sets it.
    """

    policy: Any

    def __init__(
        self,
        policy: Any,
        env: Any,
        learning_rate: float,
        gae_lambda: float,
        entropy_cost: float,
        preference_cost: float,
        gentle_start: bool,
        **options: Any,
    ) -> None:
        options["policy_kwargs"]["optimizer_kwargs"] = {"betas": (0.9, 0.99), "fused": True}
        unused: dict[str, Any] = {"ent_coef": 0.0, "vf_coef": 1.0, "use_sde": False, "sde_sample_freq": -1}
        super().__init__(
            policy, env, learning_rate, gae_lambda=gae_lambda, max_grad_norm=1.0, **unused, **options
        )
        self._entropy_cost = entropy_cost
        self._preference_cost = preference_cost
        self._gentle_start = gentle_start
        self.share = 0.0

    @property
    def _network(self) -> PieceNetwork:
        network: PieceNetwork = self.policy.mlp_extractor
        return network

    def collect_rollouts(
        self, env: Any, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        """Play one episode in each copy, and keep what `train` needs."""
        callback.on_rollout_start()
        batch: PieceEpisodes = env.batch
        pieces = batch.pieces  # The batch gets new ones when the episodes end.
        posterior = pieces.states[:, BELIEF].copy()
        self._steps: list[_Step] = []
        while pieces.left:
            observations: Any = self._last_obs
            actions, moves, likelihoods, is_free = self._choose(batch, observations)
            joint = posterior * likelihoods
            ratios = likelihoods / np.maximum(joint.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            ratios[batch.learners.owns == NOWHERE] = 0
            shares = np.ones_like(posterior)
            cut = np.flatnonzero(moves != NOWHERE)
            shares[cut, moves[cut] // CUT_COUNT], shares[cut, -1] = SHARES[moves[cut] % CUT_COUNT].T
            needs = halvings_needed(_to_sides(pieces.states[:, BITS], moves) + np.log2(shares))

            if isinstance(batch.game.adversary, ExactAdversary):
                batch.foretell(likelihoods)
            self._last_obs, _, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            sources = np.where(pieces.states[:, BELIEF] > 0, pieces.states[:, SOURCE], -1).astype(np.int64)
            missing = np.clip(needs - pieces.left, 0, _MOST_MISSING)
            self._steps.append(
                _Step(observations, moves, is_free, posterior, ratios, shares, missing, sources)
            )
            posterior = np.take_along_axis(_to_sides(joint, moves) * shares, sources, 1) * (sources >= 0)
            posterior /= np.maximum(posterior.sum(axis=1, keepdims=True), np.finfo(float).tiny)
            callback.update_locals(
                {"obs_tensor": observations, "actions": actions, "dones": dones, "infos": infos}
            )
            if not callback.on_step():
                return False
        self._penalty = batch.game.penalty
        self._final_returns = self._returns_by_slot(batch, pieces)
        callback.on_rollout_end()
        return True

    @torch.no_grad()
    def _choose(
        self, batch: PieceEpisodes, observations: Observations
    ) -> tuple[Integers, Integers, Floats, Masks]:
        """Draw the real learners' actions. Also give their moves, and `likelihoods` and `is_free` by slot."""
        network, pieces = self._network, batch.pieces
        features = describe(observations)
        piece_logs = network.log_piece_chances(features, network.scores(features)).numpy()
        searches, owns = batch.learners
        slots = _draw(piece_logs[owns, :, searches])
        cut_logs = network.log_cut_chances().numpy()[features.width_classes.numpy()[slots, searches]]
        actions = slots * CUT_COUNT + _draw(cut_logs)
        moves = pieces.moves(batch.learners, actions[:, None]).ravel()

        # The chance of the fraction is the same from every piece, so it is left out.
        likelihoods = np.zeros((len(moves), pieces.sizes.slots + 1))
        likelihoods[:, : len(piece_logs)] = np.exp(piece_logs[:, moves // CUT_COUNT, searches].T, dtype=float)
        is_forced = must_halve(pieces.states[:, BITS], pieces.left, pieces.sizes)
        is_own = np.arange(likelihoods.shape[1]) == moves[:, None] // CUT_COUNT
        is_over = moves[:, None] == NOWHERE
        return (
            actions,
            moves,
            np.where(is_forced | is_over, is_own | is_over, likelihoods),
            ~(is_forced | is_over),
        )

    def _return(self, nearby: Any, caught: Any, missing: Floats) -> Floats:
        """An episode's return at this point of the attempt, moved up so that a private one is about 0."""
        share = self.share if self._gentle_start else 1.0
        exactness = np.interp(share, (0.3, 0.7), (0, 1))
        gentle = -np.log(self._penalty * nearby + _LEAST_NEARBY)
        miss_cost = MISS_COST * np.interp(share, (0, 0.5), (0.35, 1))
        returns: Floats = (
            (1 - exactness) * gentle + exactness * (1 - self._penalty * caught) - miss_cost * missing
        )
        return returns

    def _returns_by_slot(self, batch: PieceEpisodes, pieces: Slots) -> Floats:
        """The return of each episode that has just ended, had its target been in each slot."""
        lows, widths, beliefs = (pieces.states[:, row] for row in (LOW, WIDTH, BELIEF))
        highs = lows + np.where(beliefs > 0, widths, 1)
        caught = np.stack(
            [batch.latest_guess.success(*ends) for ends in zip(lows.T.copy(), highs.T.copy(), strict=True)], 1
        )
        middles = (lows + highs) / 2
        closeness = np.maximum(1 - abs(middles[:, None] - middles[..., None]) / pieces.sizes.window, 0)
        nearby = (closeness * beliefs[:, None]).sum(axis=2)
        return self._return(nearby, caught, halvings_needed(pieces.states[:, BITS]))

    def _advantages(self, values: Floats) -> Floats:
        """Generalised advantages, shaped like `values`: (steps, searches, slots + 1)."""
        advantages = np.empty_like(values)
        returns = self._final_returns
        for at, step in reversed(list(enumerate(self._steps))):
            sides = self._return(1.0, 1.0, step.missing)  # A side that is given up is caught.
            searches, slots = np.nonzero(step.sources >= 0)
            sides[searches, step.sources[searches, slots]] = returns[searches, slots]
            outcomes = sides * step.shares
            cut = np.flatnonzero(step.moves != NOWHERE)
            outcomes[cut, step.moves[cut] // CUT_COUNT] += outcomes[cut, -1]
            advantages[at] = outcomes - values[at]
            returns = values[at] + self.gae_lambda * np.minimum(step.ratios, _MOST_RATIO) * advantages[at]
        return advantages

    def train(self) -> None:
        """Take one step of gradient descent on the episodes that were played last."""
        network = self._network
        steps = _Step(*map(np.concatenate, zip(*self._steps, strict=True)))
        features = describe(steps.observations)
        used = len(features.beliefs)

        def by_slot(array: Any) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(array[:, :used].T, np.float32))

        values = network.critic(features)[0]
        padded = np.zeros(steps.posterior.shape)
        padded[:, :used] = values.detach().numpy().T
        advantages = self._advantages(padded.reshape(len(self._steps), self.n_envs, -1)).reshape(padded.shape)

        scores = network.scores(features)
        piece_logs = network.log_piece_chances(features, scores)
        slots, cuts = map(torch.from_numpy, np.divmod(np.maximum(steps.moves, 0), CUT_COUNT))
        classes = features.width_classes.gather(0, slots[None])[0]
        chosen = piece_logs.gather(1, slots.expand(used, 1, -1))[:, 0]
        chosen = chosen + network.log_cut_chances().flatten().index_select(0, classes * CUT_COUNT + cuts)
        entropies = -(piece_logs.clamp(min=-30).exp() * piece_logs.clamp(min=-30)).sum(1)

        is_free, posterior = by_slot(steps.is_free), by_slot(steps.posterior)
        weighted_advantages = by_slot(steps.posterior * steps.ratios * advantages)
        loss = -(weighted_advantages * (chosen * is_free + values)).sum()  # For the critic, a squared error.
        loss = loss + self._entropy_cost * self.share * (posterior * is_free * entropies).sum()
        loss = loss + self._preference_cost * (scores[OWN:].abs() * features.beliefs).sum()

        optimizer = self.policy.optimizer
        optimizer.param_groups[0]["lr"] = self.lr_schedule(1) * min(1, 4 * (1.02 - self.share))
        optimizer.zero_grad()
        (loss / len(steps.moves)).backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm, foreach=True)
        optimizer.step()


def _draw(log_chances: Any) -> Integers:
    """An index from each row, by adding Gumbel noise from NumPy's generator, which the model seeds."""
    drawn: Integers = (log_chances + np.random.gumbel(size=log_chances.shape)).argmax(axis=1)
    return drawn
