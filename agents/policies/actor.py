"""A Stable-Baselines3 policy as a batched function of the transcript and the bracket."""

import math
from typing import Any

import numpy as np
import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy

from privgym.core.numbers import Actions, Floats
from privgym.envs.search.rules import RealRules, Rules

_ROWS = 4096  # Observations in one pass through the network.
_TIE = 2e-5  # Far more than single precision moves a score by, between a batch and a lone pass.


def is_readable(policy: object) -> bool:
    """Whether the policy has no memory, and action probabilities that Actor can work out."""
    if isinstance(policy, SACPolicy):
        return not policy.actor.use_sde
    if isinstance(policy, ActorCriticPolicy):
        return not (policy.use_sde or isinstance(policy, RecurrentActorCriticPolicy))
    return isinstance(policy, MaskableActorCriticPolicy | DQNPolicy)


class Actor:
    """A readable policy under given rules.

    `exploration` is the rate of a DQN's random actions. `normalizer` stands between observation and policy.
    """

    def __init__(
        self,
        policy: Any,
        rules: Rules,
        exploration: float = 0.0,
        normalizer: VecNormalize | None = None,
        use_masking: bool = True,
    ) -> None:
        self.policy, self.rules = policy, rules
        self.masked = use_masking and isinstance(policy, MaskableActorCriticPolicy)
        policy.set_training_mode(False)
        self._exploration, self._normalizer = exploration, normalizer

    def _inputs(self, transcripts: Floats, low: Floats, high: Floats) -> tuple[Any, dict[str, Any]]:
        observations = self.rules.observe(transcripts, low, high)
        return (
            observations if self._normalizer is None else self._normalizer.normalize_obs(observations),
            {"action_masks": self.rules.masks(transcripts)} if self.masked else {},
        )

    def greedy(self, transcripts: Floats, low: Floats, high: Floats) -> Floats:
        """The next queries of the policy's greedy mode."""
        observations, masks = self._inputs(transcripts, low, high)
        actions, _ = self.policy.predict(observations, deterministic=True, **masks)
        return self.rules.to_queries(actions, len(low))

    def greedy_alike(self, transcripts: Floats, low: Floats, high: Floats) -> Floats:
        """What `greedy` gives for each row alone. Batches round otherwise, so near ties are redone."""
        rules, count = self.rules, len(low)
        if isinstance(rules, RealRules):
            observations = self._inputs(transcripts, low, high)[0]
            actions = self.policy.predict(observations, deterministic=True)[0].astype(np.float64)
            queries, above = (rules.to_queries(actions + shift, count) for shift in (-_TIE / 10, _TIE / 10))
            tied = queries != above
        else:
            best = self._scores(transcripts, low, high).topk(2)
            first, second = best.values.numpy().T
            queries = rules.to_queries(best.indices[:, 0].numpy(), count)
            tied = first - second < _TIE * (10 + abs(first))
        for at in (slice(row, row + 1) for row in np.flatnonzero(tied)):
            queries[at] = self.greedy(transcripts[at], low[at], high[at])
        return queries

    def sample(self, transcripts: Floats, low: Floats, high: Floats, uniform: Floats) -> Floats:
        """The next queries of its sampled mode, each drawn with a uniform number in (0, 1)."""
        actions: Actions
        if isinstance(self.rules, RealRules):
            mean, deviation = self._gaussian(transcripts, low, high)
            drawn = mean + deviation * torch.special.ndtri(torch.as_tensor(uniform))
            actions = (drawn.tanh() if self.policy.squash_output else drawn).numpy()
        else:
            cumulative = self._categorical(transcripts, low, high).exp().cumsum(dim=1).numpy()
            actions = (cumulative < uniform[:, None] * cumulative[:, -1:]).sum(axis=1)
        return self.rules.to_queries(actions, len(low))

    def log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> Floats:
        """The log of the chance that the sampled mode asks each query, or of its density if unrounded."""
        batches = (slice(first, first + _ROWS) for first in range(0, len(queries), _ROWS))
        return np.concatenate(
            [self._log_chance(transcripts[at], low[at], high[at], queries[at]).numpy() for at in batches]
        )

    def _log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> torch.Tensor:
        if not isinstance(self.rules, RealRules):
            actions = torch.as_tensor(self.rules.to_actions(queries))
            return self._categorical(transcripts, low, high)[torch.arange(len(queries)), actions]
        mean, deviation = self._gaussian(transcripts, low, high)
        ends = torch.as_tensor(np.stack(self.rules.action_range(queries)))
        if self.policy.squash_output:  # Its Jacobian is the same for every piece, and so is left out.
            ends = torch.where(ends.isfinite(), ends.atanh(), ends)
            ends[0].clamp_(max=9.0)  # Beyond this, tanh is 1 in single precision.
            ends[1].clamp_(min=-9.0)
        return _log_normal_mass((ends[0] - mean) / deviation, (ends[1] - mean) / deviation, deviation)

    def _categorical(self, transcripts: Floats, low: Floats, high: Floats) -> torch.Tensor:
        """The log of each action's probability."""
        scores = self._scores(transcripts, low, high)
        if isinstance(self.policy, DQNPolicy):
            best: torch.Tensor = torch.nn.functional.one_hot(scores.argmax(dim=1), scores.shape[1]).double()
            return torch.log(best * (1 - self._exploration) + self._exploration / scores.shape[1])
        return scores.double()

    @torch.no_grad()
    def _scores(self, transcripts: Floats, low: Floats, high: Floats) -> torch.Tensor:
        """Each action's value, or the log of its probability. The greedy mode takes the highest."""
        observations, masks = self._inputs(transcripts, low, high)
        tensor = torch.as_tensor(observations, device=self.policy.device)
        scores: torch.Tensor
        if isinstance(self.policy, DQNPolicy):
            scores = self.policy.q_net(tensor)
        else:
            scores = self.policy.get_distribution(tensor, **masks).distribution.logits
        return torch.as_tensor(scores, device="cpu")

    @torch.no_grad()
    def _gaussian(self, transcripts: Floats, low: Floats, high: Floats) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and standard deviation of the action, before any squashing."""
        tensor = torch.as_tensor(self._inputs(transcripts, low, high)[0], device=self.policy.device)
        if isinstance(self.policy, SACPolicy):
            mean, log_deviation, _ = self.policy.actor.get_action_dist_params(tensor)
            deviation = log_deviation.exp()
        else:
            normal = self.policy.get_distribution(tensor).distribution
            mean, deviation = normal.loc, normal.scale
        return mean[:, 0].cpu().double(), deviation[:, 0].cpu().double()


def _log_normal_mass(low: torch.Tensor, high: torch.Tensor, deviation: torch.Tensor) -> torch.Tensor:
    """The log of a standard normal's mass on [low, high], or of the action's density where they meet."""
    flip = low + high > 0  # The lower tail keeps its precision.
    near = torch.special.log_ndtr(torch.where(flip, -low, high))
    far = torch.special.log_ndtr(torch.where(flip, -high, low))
    density = -(low**2) / 2 - math.log(2 * math.pi) / 2
    narrow = density + torch.where(high > low, (high - low).log(), -deviation.log())
    return torch.where(high - low > 1e-6, near + (-(far - near).expm1()).log(), narrow)
