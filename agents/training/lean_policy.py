"""MaskablePPO's policy with a faster action distribution.

The stock distribution normalises its logits three times for each masked batch. This one keeps the raw scores,
and normalises only when probabilities are needed. CONTRIBUTING.md has the gain.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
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


class DistinctRowsPolicy(LeanPolicy):
    """A LeanPolicy whose updates run the networks once for each distinct observation and mask of a batch.

    The gradients are the same. It is faster where many episodes pass through the same states, as in the
    public game, which has no positions in its observations.
    """

    def evaluate_actions(
        self, obs: Any, actions: torch.Tensor, action_masks: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        if action_masks is None:
            return super().evaluate_actions(obs, actions)
        rows = np.hstack([obs, action_masks])
        # Sorting one weighted sum for each row is far quicker than sorting the rows.
        sums = rows @ np.sin(np.arange(1, rows.shape[1] + 1))
        _, firsts, copies = map(torch.from_numpy, np.unique(sums, return_index=True, return_inverse=True))
        latent_pi, latent_vf = self.mlp_extractor(obs.index_select(0, firsts))
        distribution = _MaskedCategorical(self.action_net(latent_pi))
        distribution.apply_masking(action_masks.index_select(0, firsts))
        values = self.value_net(latent_vf).index_select(0, copies)
        log_probs = distribution.logits.flatten().index_select(0, copies * action_masks.shape[1] + actions)
        return values, log_probs, distribution.entropy().index_select(0, copies)
