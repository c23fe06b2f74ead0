"""A policy for the piece game, in which one small network scores every piece that the learner might cut.

An action is chosen in two parts:

1. The piece. From public features alone, the network gives each piece a score, and three *preferences*: what
   to add to that score if the piece is the learner's own, if it came from the same cut as the learner's, or
   if it lies on the same side of its cut. So one pass gives the choice of a learner in any piece.
2. The fraction at which it is cut. That comes from a table, by the piece's width, and gives nothing away.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from privgym.agents.training.lean_policy import LeanPolicy
from privgym.agents.training.piece_features import (
    FEATURES,
    FINISHED,
    RECENCY,
    SIDE,
    WIDTH_CLASSES,
    Features,
    describe,
)
from privgym.core.errors import PrivgymError
from privgym.envs.pieces.rules import BLOCKS, CUT_COUNT, Seen

PUBLIC, OWN, SIBLING, SAME_SIDE = range(_SCORES := 4)
"""A piece's score and its preferences."""

_NEVER = -1e4  # The logit of what is not on offer.
_DIRECT_GAIN = 3.0  # These two make the weights that they scale learn faster than the others.
_CUT_GAIN = 2.0
_HALF_AT_FIRST = 0.5  # The logit of the even cut before training, against 0 for each of the others.


def _apply(layer: nn.Linear, columns: torch.Tensor) -> torch.Tensor:
    """A linear layer, on inputs that are columns and not rows."""
    return torch.addmm(layer.bias[:, None], layer.weight, columns)


def _read(observations: torch.Tensor) -> tuple[Features, torch.Tensor, torch.Tensor]:
    """The features of a batch of observations, and the search and the slot of each one's learner."""
    seen = observations.detach().cpu().numpy()
    if seen.min() < 0:
        raise PrivgymError(
            "PiecesPolicy reads the game's own observations, and these were normalised: leave that wrapper "
            "out, or give VecNormalize norm_obs=False"
        )
    features = Features(*(each.to(observations.device) for each in describe(seen)))
    marks = observations.view(len(observations), BLOCKS, -1)[:, Seen.OWN, : len(features.beliefs)]
    return features, torch.arange(len(marks)), marks.argmax(1)


class _PerPiece(nn.Module):
    """Some numbers for each piece, from its features and from a summary of all the pieces of its search."""

    def __init__(self, units: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Linear(FEATURES, units)
        self.second = nn.Linear(units, units, bias=False)
        self.summary = nn.Linear(2 * units, units)
        self.last = nn.Linear(units, outputs)

    def forward(self, features: Features) -> torch.Tensor:
        """Shaped (outputs, slots, searches)."""
        beliefs = features.beliefs
        flat = _apply(self.first, features.pieces.flatten(1)).relu_()
        hidden = flat.view(-1, *beliefs.shape)
        summary = torch.cat([(hidden * beliefs.sign()).amax(1), (hidden * beliefs).sum(1)])
        hidden = (self.second.weight @ flat).view_as(hidden) + _apply(self.summary, summary)[:, None]
        return _apply(self.last, hidden.relu_().flatten(1)).view(-1, *beliefs.shape)


class PieceNetwork(nn.Module):
    """The actor and the critic, in the form of Stable-Baselines3's `mlp_extractor`.

    Args:
        choices: the size of the action space.
        actor_units: the width of the actor's two hidden layers.
        critic_units: that of the critic's.
    """

    def __init__(self, choices: int, actor_units: int, critic_units: int) -> None:
        super().__init__()
        self._choices = choices
        self.actor = _PerPiece(actor_units, _SCORES)
        self.actor.first.weight.data *= 1.5
        self.actor.last.weight.data *= 0.1
        self.actor.last.bias.data *= 0
        self.direct = nn.Parameter(torch.zeros(_SCORES, FEATURES))  # A path with no hidden layer.
        self.cuts = nn.Parameter(torch.zeros(WIDTH_CLASSES, CUT_COUNT))
        self.critic = _PerPiece(critic_units, 1)
        self.first_cuts: torch.Tensor
        self.register_buffer("first_cuts", torch.zeros(WIDTH_CLASSES, CUT_COUNT), persistent=False)
        self.first_cuts[:, 0] = _HALF_AT_FIRST
        self.first_cuts[0, 1:] = _NEVER

    def scores(self, features: Features) -> torch.Tensor:
        """Each piece's score and preferences, shaped (4, slots, searches)."""
        scores: torch.Tensor = self.actor(features)
        return scores + ((_DIRECT_GAIN * self.direct) @ features.pieces.flatten(1)).view_as(scores)

    def log_piece_chances(self, features: Features, scores: torch.Tensor) -> torch.Tensor:
        """The log of the chance that a learner cuts each piece, shaped (own slot, slot to cut, searches)."""
        recency, side = features.pieces[RECENCY], features.pieces[SIDE]
        is_own = torch.eye(len(side), device=side.device)[..., None]
        is_sibling = (recency[:, None] == recency).float() - is_own
        is_closed = 1 - features.beliefs.sign() + features.pieces[FINISHED]
        logits = torch.add(scores[PUBLIC], is_closed, alpha=_NEVER).addcmul(is_own, scores[OWN])
        logits = logits.addcmul(is_sibling, scores[SIBLING]).addcmul(side[:, None], side * scores[SAME_SIDE])
        return logits.log_softmax(1)

    def log_cut_chances(self) -> torch.Tensor:
        """The log of the chance of each cut, with a row for each class of width."""
        return torch.add(self.first_cuts, self.cuts, alpha=_CUT_GAIN).log_softmax(1)

    def forward_actor(self, observations: torch.Tensor) -> torch.Tensor:
        """The logits of the actions, for the learner that each observation marks."""
        features, searches, owns = _read(observations)
        pieces = self.log_piece_chances(features, self.scores(features))[owns, :, searches]
        logits = (pieces[..., None] + self.log_cut_chances()[features.width_classes.T]).flatten(1)
        return nn.functional.pad(logits, (0, self._choices - logits.shape[1]), value=2 * _NEVER)

    def forward_critic(self, observations: torch.Tensor) -> torch.Tensor:
        """Those learners' values, as a column."""
        features, searches, owns = _read(observations)
        values: torch.Tensor = self.critic(features)[0, owns, searches, None]
        return values

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(observations), self.forward_critic(observations)


class PiecesPolicy(LeanPolicy):
    """Stable-Baselines3's policy for `PieceSearch-v0`, for PPO, MaskablePPO or A2C.

    It reads the blocks of the observation, which must therefore not be normalised or stacked. Its weights do
    not depend on ε or on the number of slots.

    Args:
        net_arch: two widths: that of the actor's hidden layers, and that of the critic's.
        use_sde: must be false. PPO and A2C pass it.

    Raises:
        PrivgymError: if the spaces are not those of the piece game, or on observations that were normalised.
    """

    mlp_extractor: Any

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        lr_schedule: Any,
        net_arch: Sequence[int] = (24, 24),
        use_sde: bool = False,
        **options: Any,
    ) -> None:
        choices = getattr(action_space, "n", 0)
        if use_sde or observation_space.shape != (choices * BLOCKS / CUT_COUNT,):
            raise PrivgymError("PiecesPolicy is for PieceSearch-v0, with its own observations and no gSDE")
        if not isinstance(net_arch, Sequence) or len(net_arch) != 2:
            raise PrivgymError(f"net_arch is the actor's width and the critic's, and not {net_arch!r}")
        super().__init__(observation_space, action_space, lr_schedule, list(net_arch), **options)

    def _build(self, lr_schedule: Any) -> None:
        widths: Any = self.net_arch
        self.mlp_extractor = PieceNetwork(int(self.action_space.n), *widths)  # type: ignore[attr-defined]
        self.action_net: Any = nn.Identity()
        self.value_net: Any = nn.Identity()
        options: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)
