"""Cycles and attempts: the schedules of training, and when it starts again.

Private search is full of local optima. A lone deviation from a private pattern of queries gives the target
away, so a policy that has settled on a flawed pattern is punished for every small step out of it. Where the
hyperparameters ask for it, training therefore runs in cycles, and cycles make up attempts:

    entropy bonus   |-.    |-.    |-.    |-.    |-.    |-.
                    |  `-. |  `-. |  `-. |  `-. |  `-. |  `-.
    cycle           0      1      2      3      4      5
    attempt         |--- first ---|------ second ------|--- third ...

- Within a cycle, the entropy bonus and the model's schedules move from their first values to their last.
- A new cycle scales the logits down by `softening`. That keeps the greedy policy as it is, and makes
  deviations common enough to be tried again.
- Scaling the logits down may not escape a local optimum, so a new attempt starts from new weights. The first
  has `attempt_cycles` cycles, 2 in the picture, and each later one has `attempt_growth` more, by default 1.
"""

import math
from itertools import accumulate
from typing import Any

from stable_baselines3.common.utils import ConstantSchedule

from privgym.agents.games.hyperparameters import Hyperparameters
from privgym.agents.training.algorithms import fresh_policy
from privgym.agents.training.history import Progress


class Cycles:
    """Takes a model through its cycles.

    Args:
        model: a new Stable-Baselines3 model.
        env: one copy of its environment.
        hyperparameters: the run's.
        steps: the length of a cycle, if the hyperparameters give none.
    """

    def __init__(self, model: Any, env: Any, hyperparameters: Hyperparameters, steps: int) -> None:
        self._model = model
        self._env = env
        self._hyperparameters = hyperparameters
        self._steps: int = hyperparameters.get("cycle_steps") or steps
        names = ("lr_schedule", "exploration_schedule")
        self._schedules = {name: getattr(model, name) for name in names if hasattr(model, name)}

    def set_schedules(self, steps: int) -> float:
        """Set the model's schedules and entropy bonus after so many steps. Returns the share of the cycle."""
        share = steps % self._steps / self._steps
        # Each `learn` would run a schedule from its start to its end, so the model gets a constant.
        for name, schedule in self._schedules.items():
            setattr(self._model, name, ConstantSchedule(schedule(1 - share)))
        if "entropy_bonus" in self._hyperparameters:
            first, last = self._hyperparameters["entropy_bonus"]
            self._model.ent_coef = first + (last - first) * share
        return share

    def start_if_due(self, history: list[Progress]) -> bool:
        """Start a cycle if the last rollout ended one. Returns whether the model got new weights."""
        ended, cycle = (steps // self._steps for steps in [0, 0, *(each.steps for each in history[-2:])][-2:])
        policy = self._model.policy
        if cycle > ended and "softening" in self._hyperparameters:
            for weights in policy.action_net.parameters():
                weights.data *= self._hyperparameters["softening"]
        first = self._hyperparameters.get("attempt_cycles", math.inf)
        growth = self._hyperparameters.get("attempt_growth", 1)
        attempt_ends = accumulate(first + growth * attempt for attempt in range(cycle))
        if restarts := any(ended < end <= cycle for end in attempt_ends):
            policy.load_state_dict(fresh_policy(self._hyperparameters, self._env).state_dict())
            policy.optimizer.state.clear()
        return restarts
