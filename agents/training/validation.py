"""Playing a batch of episodes greedily, for a quick figure between audits."""

from typing import Any

import numpy as np

from privgym.agents.policies.policy import Policy
from privgym.core.numbers import Floats
from privgym.core.streams import stream


def play_greedily(policy: Any, batch: Any) -> tuple[Floats, Floats]:
    """Play every episode of a batch to its end, from the same secrets on each call.

    Args:
        policy: one with discrete actions and no memory.
        batch: a `Batch` that has masks. It is restarted.

    Returns:
        The batch's last `info`, with a row for each key, and each episode's return.
    """
    batch.restart(np.ones_like(batch.over), stream("validation", 0))
    choose = Policy(policy)
    returns = np.zeros(len(batch.over))
    while not batch.over.all():
        playing = ~batch.over
        actions = np.zeros(len(returns), np.int64)
        actions[playing] = choose.act(batch.observe()[playing], batch.masks()[playing])[0]
        returns += batch.step(actions)
    return batch.info(), returns


def mean_accuracy_and_leak(policy: Any, batch: Any) -> tuple[float, float]:
    """The means of those figures over a public or noisy batch that the greedy policy plays.

    In the noisy environment's own view, the adversary's success stands in the place of the leak.
    """
    _, accuracy, leak, *_ = play_greedily(policy, batch)[0]
    return float(accuracy.mean()), float(leak.mean())
