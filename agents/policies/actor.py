"""A Stable-Baselines3 policy as a batched function of the transcript and the bracket.

The exact adversary and the audit ask what a policy would do in states that no environment is in. Where the
rules give the observation from the transcript and the learner's bracket alone, `Actor` builds the
observations itself, and puts a whole batch through the network. Its methods take `transcripts`, shaped (rows,
queries so far), and the brackets' ends `low` and `high`, with a row each.

A policy has two modes. The greedy mode takes the best action, and the sampled mode draws one, as in training.
The chance that the sampled mode asks a query comes from:

- the softmax over the actions, for PPO, MaskablePPO and A2C on a grid;
- the ε-greedy rule, for DQN;
- the Gaussian's mass on the interval of actions that round to the query, for real actions. If queries are not
  rounded, that interval is a point, and the density stands for the chance.

A policy is "readable" if it is one of those, so that these chances can be worked out.
"""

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

from privgym.core.numbers import Actions, Floats, Observations
from privgym.envs.search.rules import RealRules, Rules

_BATCH_ROWS = 4096  # Observations in one pass through the network.
_NEAR_TIE = 2e-5  # Far more than rounding can move a score between a batched pass and a single one.


def is_readable(policy: object) -> bool:
    """Whether the policy has no memory, and action probabilities that Actor can work out."""
    if isinstance(policy, SACPolicy):
        return not policy.actor.use_sde
    if isinstance(policy, ActorCriticPolicy):
        return not (policy.use_sde or isinstance(policy, RecurrentActorCriticPolicy))
    return isinstance(policy, MaskableActorCriticPolicy | DQNPolicy)


class Network:
    """A readable policy as a batched function of raw observations. Calling it is an `ActionModel`.

    Args:
        policy: the policy. It is put in evaluation mode, and is not copied.
        exploration: the rate of a DQN's random actions.
        normalizer: the VecNormalize between the observation and the policy, if there is one.
    """

    def __init__(self, policy: Any, exploration: float = 0.0, normalizer: VecNormalize | None = None) -> None:
        self.policy = policy
        policy.set_training_mode(False)
        self.takes_masks = isinstance(policy, MaskableActorCriticPolicy)
        self._exploration = exploration
        self._normalizer = normalizer

    def normalized(self, observations: Observations) -> Any:
        """The observations as the policy sees them."""
        return observations if self._normalizer is None else self._normalizer.normalize_obs(observations)

    @torch.no_grad()
    def scores(self, observations: Observations, **masks: Any) -> torch.Tensor:
        """Each discrete action's value, or the log of its probability. The greedy mode takes the highest."""
        tensor = torch.as_tensor(self.normalized(observations), device=self.policy.device)
        scores: torch.Tensor
        if isinstance(self.policy, DQNPolicy):
            scores = self.policy.q_net(tensor)
        else:
            scores = self.policy.get_distribution(tensor, **masks).distribution.logits
        return torch.as_tensor(scores, device="cpu")

    def log_probabilities(self, observations: Observations, **masks: Any) -> torch.Tensor:
        """The log of each discrete action's probability in the sampled mode."""
        scores = self.scores(observations, **masks)
        if isinstance(self.policy, DQNPolicy):
            best: torch.Tensor = torch.nn.functional.one_hot(scores.argmax(dim=1), scores.shape[1]).double()
            return torch.log(best * (1 - self._exploration) + self._exploration / scores.shape[1])
        return scores.double()

    def __call__(self, observations: Observations) -> Floats:
        return self.log_probabilities(observations).exp().numpy()


class Actor:
    """A readable policy under an environment's rules.

    Args:
        network: the policy, as a `Network`. A `ProbabilityFunction` serves for the sampled mode on a grid.
        rules: what gives its observations and masks, and turns its actions into queries.
        use_masking: whether a policy that takes action masks gets them.
    """

    def __init__(self, network: Any, rules: Rules, use_masking: bool = True) -> None:
        self.rules = rules
        self.masked = use_masking and network.takes_masks
        self.is_network = isinstance(network, Network)
        self._network: Network = network

    @property
    def policy(self) -> Any:
        """The Stable-Baselines3 policy."""
        return self._network.policy

    def _masks(self, transcripts: Floats) -> dict[str, Any]:
        """The keyword argument with the policy's masks, if it gets any."""
        return {"action_masks": self.rules.masks(transcripts)} if self.masked else {}

    def _observe(self, transcripts: Floats, low: Floats, high: Floats) -> Any:
        return self._network.normalized(self.rules.observe(transcripts, low, high))

    def greedy(self, transcripts: Floats, low: Floats, high: Floats) -> Floats:
        """The next queries of the policy's greedy mode."""
        observations = self._observe(transcripts, low, high)
        actions, _ = self.policy.predict(observations, deterministic=True, **self._masks(transcripts))
        return self.rules.to_queries(actions, len(low))

    def greedy_batch(self, transcripts: Floats, low: Floats, high: Floats) -> Floats:
        """Exactly what `greedy` would give for each row on its own, but mostly in one pass.

        A network rounds a batch differently from a single row, which can flip a near tie. A real search sends
        one row at a time, so the rows with a near tie are done again that way.
        """
        rules = self.rules
        count = len(low)
        if isinstance(rules, RealRules):
            observations = self._observe(transcripts, low, high)
            actions = self.policy.predict(observations, deterministic=True)[0].astype(np.float64)
            queries = rules.to_queries(actions - _NEAR_TIE / 10, count)
            tied = queries != rules.to_queries(actions + _NEAR_TIE / 10, count)
        else:
            observations = rules.observe(transcripts, low, high)
            top_two = self._network.scores(observations, **self._masks(transcripts)).topk(2)
            best, second = top_two.values.numpy().T
            queries = rules.to_queries(top_two.indices[:, 0].numpy(), count)
            tied = best - second < _NEAR_TIE * (10 + abs(best))
        for row in np.flatnonzero(tied):
            alone = slice(row, row + 1)
            queries[alone] = self.greedy(transcripts[alone], low[alone], high[alone])
        return queries

    def sample(self, transcripts: Floats, low: Floats, high: Floats, uniform: Floats) -> Floats:
        """The next queries of the sampled mode, by the inverse CDF at a uniform number in (0, 1) for each."""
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
        batches = (slice(first, first + _BATCH_ROWS) for first in range(0, len(queries), _BATCH_ROWS))
        return np.concatenate(
            [self._log_chance(transcripts[at], low[at], high[at], queries[at]).numpy() for at in batches]
        )

    def _log_chance(self, transcripts: Floats, low: Floats, high: Floats, queries: Floats) -> torch.Tensor:
        if not isinstance(self.rules, RealRules):
            actions = torch.as_tensor(self.rules.to_actions(queries))
            return self._categorical(transcripts, low, high)[torch.arange(len(queries)), actions]
        mean, deviation = self._gaussian(transcripts, low, high)
        ends = torch.as_tensor(np.stack(self.rules.action_range(queries)))
        if self.policy.squash_output:  # The Jacobian of tanh is equal for all brackets, so it is left out.
            ends = torch.where(ends.isfinite(), ends.atanh(), ends)
            ends[0].clamp_(max=9.0)  # Beyond this, tanh is 1 in single precision.
            ends[1].clamp_(min=-9.0)
        return _log_normal_mass((ends[0] - mean) / deviation, (ends[1] - mean) / deviation, deviation)

    def _categorical(self, transcripts: Floats, low: Floats, high: Floats) -> torch.Tensor:
        """The log of each action's probability."""
        observations = self.rules.observe(transcripts, low, high)
        return self._network.log_probabilities(observations, **self._masks(transcripts))

    @torch.no_grad()
    def _gaussian(self, transcripts: Floats, low: Floats, high: Floats) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and standard deviation of the action, before any squashing."""
        tensor = torch.as_tensor(self._observe(transcripts, low, high), device=self.policy.device)
        if isinstance(self.policy, SACPolicy):
            mean, log_deviation, _ = self.policy.actor.get_action_dist_params(tensor)
            deviation = log_deviation.exp()
        else:
            normal = self.policy.get_distribution(tensor).distribution
            mean = normal.loc
            deviation = normal.scale
        return mean[:, 0].cpu().double(), deviation[:, 0].cpu().double()


def _log_normal_mass(low: torch.Tensor, high: torch.Tensor, deviation: torch.Tensor) -> torch.Tensor:
    """The log of a standard normal's mass on [low, high].

    Where low = high, it is the log of the density of the action, whose standard deviation is `deviation`.
    """
    # A wide interval takes a difference of CDFs. It is mirrored into the lower tail, where they are precise.
    mirrored = low + high > 0
    log_upper = torch.special.log_ndtr(torch.where(mirrored, -low, high))
    log_lower = torch.special.log_ndtr(torch.where(mirrored, -high, low))
    wide = log_upper + (-(log_lower - log_upper).expm1()).log()
    # That would cancel on a narrow one, which takes the density times its width.
    log_density = -(low**2) / 2 - math.log(2 * math.pi) / 2
    narrow = log_density + torch.where(high > low, (high - low).log(), -deviation.log())
    return torch.where(high - low > 1e-6, wide, narrow)
