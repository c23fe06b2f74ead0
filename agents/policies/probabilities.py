"""A user's function from observations to action probabilities, which any library can provide."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from privgym.agents.policies.greedy import GreedyPolicy
from privgym.core.numbers import Floats, Observations


class ProbabilityFunction:
    """Stands where a `Network` does, for the sampled mode of such a function. Calling it is an `ActionModel`.

    Args:
        function: takes a batch of observations and, if it has the parameter, `action_masks`. It returns a row
            of probabilities for each observation, as an array or a tensor.
        name: what errors call it.
        choices: the number of actions.
        options: as for `GreedyPolicy`.
    """

    def __init__(self, function: Callable[..., Any], name: str, choices: int, **options: Any) -> None:
        self._policy = GreedyPolicy(function, name, choices=choices, **options)
        self.takes_masks = self._policy.masked

    def __call__(self, observations: Observations, action_masks: Any = None) -> Floats:
        return self._policy.probabilities(observations, action_masks)

    def log_probabilities(self, observations: Observations, **masks: Any) -> torch.Tensor:
        """The log of each action's probability."""
        return torch.from_numpy(np.ascontiguousarray(self(observations, **masks))).log()
