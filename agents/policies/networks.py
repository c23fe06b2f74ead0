"""Reading the distribution of actions out of a Stable-Baselines3 policy.

A policy has two modes. The greedy mode takes the best action, and the sampled mode draws one, as in training.
The chance that the sampled mode asks a query comes from:

- the softmax over the actions, for PPO, MaskablePPO and A2C on a grid;
- the ε-greedy rule, for DQN;
- the Gaussian's mass on the interval of actions that round to the query, for real actions. If queries are not
  rounded, that interval is a point, and the density stands for the chance.

A policy is "readable" if it is one of those, so that these chances can be worked out. The functions here take
such a policy, and a batch of observations as it sees them.
"""

import math
from typing import Any

import numpy as np
import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy

from privgym.core.numbers import Floats, Masks


def is_readable(policy: object) -> bool:
    """Whether the policy has no memory, and action probabilities that can be worked out."""
    if isinstance(policy, SACPolicy):
        return not policy.actor.use_sde
    if isinstance(policy, ActorCriticPolicy):
        return not (policy.use_sde or isinstance(policy, RecurrentActorCriticPolicy))
    return isinstance(policy, MaskableActorCriticPolicy | DQNPolicy)


def scores(policy: Any, observations: Any, action_masks: Masks | None = None) -> Any:
    """Each discrete action's value, or the log of its probability. The greedy mode takes the highest."""
    tensor = torch.as_tensor(observations, device=policy.device)
    if isinstance(policy, DQNPolicy):
        return policy.q_net(tensor).cpu()
    masks = {"action_masks": action_masks} if isinstance(policy, MaskableActorCriticPolicy) else {}
    return policy.get_distribution(tensor, **masks).distribution.logits.cpu()


def log_probabilities(policy: Any, exploration: float, observations: Any, **masks: Any) -> Any:
    """The log of each discrete action's probability. `exploration` is the rate of a DQN's random actions."""
    found = scores(policy, observations, **masks)
    if isinstance(policy, DQNPolicy):
        best = torch.nn.functional.one_hot(found.argmax(dim=1), found.shape[1]).double()
        found = torch.log(best * (1 - exploration) + exploration / found.shape[1])
    return found.double().numpy()


def _gaussian(policy: Any, observations: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The mean and standard deviation of a real action, before any squashing."""
    tensor = torch.as_tensor(observations, device=policy.device)
    if isinstance(policy, SACPolicy):
        mean, log_deviation, _ = policy.actor.get_action_dist_params(tensor)
        deviation = log_deviation.exp()
    else:
        normal = policy.get_distribution(tensor).distribution
        mean = normal.loc
        deviation = normal.scale
    return mean[:, 0].cpu().double(), deviation[:, 0].cpu().double()


def real_quantiles(policy: Any, observations: Any, share: float) -> Floats:
    """The real actions below which this share of the sampled mode's actions lie."""
    mean, deviation = _gaussian(policy, observations)
    drawn = mean + deviation * torch.special.ndtri(torch.tensor(share, dtype=torch.float64))
    return np.asarray(drawn.tanh() if policy.squash_output else drawn)


def log_real_mass(policy: Any, observations: Any, ranges: tuple[Floats, Floats]) -> Floats:
    """The log of the chance that each real action lies in its range, or of its density if that is a point."""
    mean, deviation = _gaussian(policy, observations)
    ends = torch.as_tensor(np.stack(ranges))
    if policy.squash_output:  # The Jacobian of tanh is equal for all brackets, so it is left out.
        ends = torch.where(ends.isfinite(), ends.atanh(), ends)
        ends[0].clamp_(max=9.0)  # Beyond this, tanh is 1 in single precision.
        ends[1].clamp_(min=-9.0)
    return _log_normal_mass((ends[0] - mean) / deviation, (ends[1] - mean) / deviation, deviation).numpy()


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
