"""`learned-policy` in the piece game, where it imitates the learner with a network of the learner's kind.

Once an episode is over and its target is revealed, the adversary can tell what the learner observed at each
step, and the transcript shows what it did. It clones that behaviour, and the game puts the clone through
Bayes' rule as it would the policy itself. The policy's weights and probabilities are never read.
"""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents import tensor_files
from privgym.agents.training.pieces_policy import PieceNetwork
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.pieces.rules import BLOCKS, CUT_COUNT, Seen
from privgym.search.adversary import Adversary, read_sharpness
from privgym.search.guesses import Guess
from privgym.search.problem import Problem

_UNITS = 24
_LEARNING_RATE = 0.02
_UPDATES = 2  # After each rollout.


class PieceImitator(Adversary):
    """Learns the learner's next move from its past episodes. Give its `callback()` to `learn`.

    Args:
        choices: the size of the game's action space.
        seed: of its weights.
        sharpness: as for `ExactAdversary`.
    """

    name = "learned-policy"
    knows_policy = True  # The game needs only a model of it.

    def __init__(self, choices: int, seed: int, sharpness: float) -> None:
        self.sharpness = read_sharpness(sharpness)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self._network = PieceNetwork(choices, _UNITS, 1)
        self._optimizer = torch.optim.Adam(
            self._network.parameters(), _LEARNING_RATE, (0.9, 0.99), fused=True
        )

    @torch.no_grad()
    def action_probabilities(self, observations: Observations, masks: Masks | None = None) -> Floats:
        return self._network.forward_actor(torch.from_numpy(observations)).double().exp().numpy()

    def fit(self, observations: Observations, actions: Actions) -> None:
        """Take a few steps on the cross-entropy of these actions, where the learner had a piece to cut."""
        blocks = observations.reshape(len(observations), BLOCKS, -1)
        slots = actions // CUT_COUNT
        is_choice = blocks[:, Seen.OWN].any(axis=1) & (blocks[np.arange(len(slots)), Seen.NEED, slots] > 0)
        seen, taken = torch.from_numpy(observations[is_choice]), torch.from_numpy(actions[is_choice])
        for _ in range(_UPDATES):
            self._optimizer.zero_grad()
            loss: Any = torch.nn.functional.nll_loss(self._network.forward_actor(seen), taken)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0, foreach=True)
            self._optimizer.step()

    def guess(self, transcripts: Floats, problem: Problem) -> Guess:
        raise PrivgymError("this adversary guesses only inside the piece game, which keeps its belief")

    def callback(self) -> BaseCallback:
        """A callback for `learn`, which fits this adversary to each rollout."""
        return _FitCallback(self)

    def state(self) -> tuple[tensor_files.Tensors, dict[str, Any]]:
        """What a checkpoint holds."""
        return tensor_files.training_state(self._network, self._optimizer, "adversary"), {"kind": self.name}

    def restore(self, tensors: tensor_files.Tensors, record: dict[str, Any]) -> None:
        """Load what `state` gave."""
        tensor_files.restore_training(self._network, self._optimizer, "adversary", tensors)


class _FitCallback(BaseCallback):
    """Collects a rollout's observations and actions."""

    def __init__(self, adversary: PieceImitator) -> None:
        super().__init__()
        self._adversary = adversary
        self._steps: list[tuple[Any, Actions]] = []

    def _on_step(self) -> bool:
        self._steps.append((np.asarray(self.locals["obs_tensor"]), self.locals["actions"]))
        return True

    def _on_rollout_end(self) -> None:
        self._adversary.fit(*map(np.concatenate, zip(*self._steps, strict=True)))
        self._steps = []
