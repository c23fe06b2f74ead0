"""MaskablePPO's policy with a faster action distribution.

The stock distribution normalises its logits three times for each masked batch. This one keeps the raw scores,
and normalises only when probabilities are needed. CONTRIBUTING.md has the gain.
"""

from functools import cached_property
from typing import Any, Self

import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

_MASKED_LOGIT = -1e8  # The stock logit of a masked action.


class _MaskedCategorical:
    """The part of a maskable categorical distribution that the policy and `networks.scores` use."""

    def __init__(self, scores: torch.Tensor) -> None:
        self._scores = scores

    def apply_masking(self, masks: Any) -> None:
        self._scores = torch.where(
            torch.as_tensor(masks, dtype=torch.bool).reshape(self._scores.shape), self._scores, _MASKED_LOGIT
        )

    @property
    def distribution(self) -> Self:
        """The stock class keeps its logits in an inner `distribution`, where `networks.scores` looks."""
        return self

    @cached_property
    def logits(self) -> torch.Tensor:
        return self._scores.log_softmax(dim=1)

    def log_prob(self, actions: torch.Tensor) -> torch.Tensor:
        return self.logits.gather(1, actions.long()[:, None])[:, 0]

    def entropy(self) -> torch.Tensor:
        return -(self.logits * self._scores.softmax(dim=1)).sum(dim=1)

    def get_actions(self, deterministic: bool = False) -> torch.Tensor:
        if deterministic:
            return self._scores.argmax(dim=1)
        cumulative = self._scores.softmax(dim=1).cumsum(dim=1)
        return torch.searchsorted(cumulative, (1 - torch.rand(len(cumulative), 1)) * cumulative[:, -1:])[:, 0]


class LeanPolicy(MaskableActorCriticPolicy):
    """A policy with the stock one's weights and probabilities."""

    def _get_action_dist_from_latent(self, latent_pi: torch.Tensor) -> Any:
        return _MaskedCategorical(self.action_net(latent_pi))
