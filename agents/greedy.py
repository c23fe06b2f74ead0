"""Running the greedy mode of a policy that has no memory."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from privgym.core.batch import Masks, Observations
from privgym.core.streams import stream


def takes_masks(policy: Callable[..., Any]) -> bool:
    return "action_masks" in inspect.signature(policy).parameters


def greedy_mode(policy: Any, normalizer: Any = None) -> Callable[[Observations, Masks], Any]:
    """A policy without memory, or a function, as a function of observations and masks."""
    act = partial(policy.predict, deterministic=True) if hasattr(policy, "predict") else policy
    masked = takes_masks(act)

    @torch.no_grad()
    def choose(observations: Observations, masks: Masks) -> Any:
        seen = observations if normalizer is None else normalizer.normalize_obs(observations)
        chosen = act(seen, action_masks=masks) if masked else act(seen)
        return chosen if act is policy else chosen[0]

    return choose


def greedy_endings(policy: Any, batch: Any) -> Any:
    """The last `info` of a batch that the greedy policy plays from a fixed start, and then its returns."""
    batch.restart(np.ones_like(batch.over), stream("validation", 0))
    returns = np.zeros(len(batch.over))
    while not batch.over.all():
        playing, actions = ~batch.over, np.zeros(len(returns), np.int64)
        seen, masks = batch.observe()[playing], batch.masks()[playing]
        actions[playing] = policy.predict(seen, deterministic=True, action_masks=masks)[0]
        returns += batch.step(actions)
    return [*batch.info(), returns]
