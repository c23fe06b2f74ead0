"""A policy for the relative environment, in which one small network scores every part.

Replication treats all the parts of a group alike. With shared weights that is one thing to learn, where a
plain network must learn it again for each part. The network also gets each part's place in the region, which
is what lets it choose an order that does not depend on the target.
"""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import Discrete
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import nn

from privgym.envs.relative.rules import GROUP, PART_FEATURES, SHARED_FEATURES, SPARE

# GROUP is 1/2 for a group of L parts. The step to the next larger group is small, and must outweigh the order
# of L places, so that side is stretched more.
_SMALL_GROUP_SCALE = 8
_LARGE_GROUP_SCALE = 32


class _PartScores(nn.Module):
    """Each part's logit, from its own features, its place, and the features that all parts share."""

    def __init__(self, parts: int, units: int, order_scale: float | None) -> None:
        super().__init__()
        self.order_scale = order_scale or parts / 2
        self.own = nn.Linear(PART_FEATURES + 1, units, bias=False)
        self.shared = nn.Linear(SHARED_FEATURES, units)
        self.score = nn.Linear(units, 1, bias=False)
        self.order = nn.Parameter(torch.zeros(1))  # How much a later place is preferred.
        for weights in (self.own.weight, self.shared.weight, self.shared.bias):
            nn.init.uniform_(weights, -0.35, 0.35)
        self.score.weight.data *= 0.1
        self.places: torch.Tensor
        self.register_buffer("places", torch.linspace(-1, 1, parts), persistent=False)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        blocks = list(observations[:, :-SHARED_FEATURES].chunk(PART_FEATURES, dim=1))
        group = blocks[GROUP] - 0.5
        blocks[GROUP] = group * torch.where(group < 0, _LARGE_GROUP_SCALE, _SMALL_GROUP_SCALE)
        own = torch.stack([*blocks, self.places.expand_as(group)], dim=2)
        shared = observations[:, None, -SHARED_FEATURES:].clone()
        shared[..., SPARE] = 2 * shared[..., SPARE] - 1
        logits: torch.Tensor = self.score((self.own(own) + self.shared(shared)).relu_())[..., 0]
        return logits + self.order * self.places * self.order_scale


class PartsPolicy(ActorCriticPolicy):
    """Stable-Baselines3's policy for PPO or A2C, with that network as its actor.

    Args:
        part_units: the hidden units of that network.
        order_scale: the factor on the learned preference for later places. By default it is half the parts.
            At a large L that preference then outgrows all else, and the agent only ever asks one part.
        net_arch: the critic's hidden layers.
    """

    def __init__(
        self,
        *arguments: Any,
        part_units: int = 16,
        order_scale: float | None = None,
        net_arch: Sequence[int] = (64, 64),
        **options: Any,
    ) -> None:
        options["net_arch"] = {"pi": [], "vf": list(net_arch)}
        super().__init__(*arguments, **options)
        assert isinstance(self.action_space, Discrete)
        self._own_arguments = {"part_units": part_units, "order_scale": order_scale, "net_arch": net_arch}
        self.action_net = _PartScores(int(self.action_space.n), part_units, order_scale)
        self.optimizer = self.optimizer_class(self.parameters(), **self.optimizer.defaults)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        """What Stable-Baselines3 saves beside the weights."""
        parameters: Any = super()._get_constructor_parameters()
        return {**parameters, **self._own_arguments}
