"""Gymnasium environments. Importing this registers their ids."""

from typing import Any

import gymnasium as gym

from privgym.core.errors import PrivgymError
from privgym.envs.audited import AuditedEnv
from privgym.envs.batch import Batch
from privgym.envs.budget import BudgetAllocation, BudgetWorkload
from privgym.envs.noisy import NoisySearch
from privgym.envs.pieces import PieceSearch
from privgym.envs.playing import play
from privgym.envs.public import PublicSearch
from privgym.envs.registration import IDS, make_search, make_unwrapped
from privgym.envs.relative import RelativeSearch
from privgym.envs.relative.wrapper import RelativeActions
from privgym.envs.search import ContinuousSearch, DiscreteSearch, MultiSearch, SearchEnv
from privgym.envs.single import BatchEnv, MaskedEnv

__all__ = [
    "IDS",
    "AuditedEnv",
    "Batch",
    "BatchEnv",
    "BudgetAllocation",
    "BudgetWorkload",
    "ContinuousSearch",
    "DiscreteSearch",
    "MaskedEnv",
    "MultiSearch",
    "NoisySearch",
    "PieceSearch",
    "PublicSearch",
    "RelativeActions",
    "RelativeSearch",
    "SearchEnv",
    "make_search",
    "make_unwrapped",
    "play",
    "register",
]


def register(kind: type[BatchEnv[Any]], env_id: str | None = None) -> None:
    """Register an environment with Gymnasium, with a native vector form, and under its short `name`.

    Args:
        kind: its class.
        env_id: by default, "privgym/<the class's name>-v0".

    Raises:
        PrivgymError: if another environment has its name.
    """
    env_id = env_id or f"privgym/{kind.__name__}-v0"
    if IDS.setdefault(kind.name, env_id) != env_id:
        raise PrivgymError(
            f"{IDS[kind.name]} is named {kind.name!r}: give {kind.__name__} a `name` of its own"
        )
    # A spec is plain JSON only if its entry points are text, which must name something importable.
    entry_point: Any = (
        f"{kind.__module__}:{kind.__name__}" if kind.__module__.startswith("privgym.") else kind
    )
    vector = f"privgym.envs.vector:{kind.name}" if kind.is_batched() else None
    gym.register(env_id, entry_point, vector_entry_point=vector)


for _kind in (
    RelativeSearch,
    PieceSearch,
    DiscreteSearch,
    ContinuousSearch,
    PublicSearch,
    NoisySearch,
    MultiSearch,
    BudgetAllocation,
    BudgetWorkload,
):
    register(_kind)
