"""The adversary that an agent trains against, and what it adds to a checkpoint."""

from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from privgym.agents.adversaries.by_name import LEARNED, fixed_adversary
from privgym.agents.adversaries.exact import SHARPNESS, ExactAdversary
from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.adversaries.piece_imitation import PieceImitator
from privgym.agents.tensor_files import Tensors
from privgym.agents.training.settings import Settings
from privgym.baselines.search.counting import CountingAdversary
from privgym.core.errors import PrivgymError
from privgym.core.streams import stream
from privgym.envs import PieceSearch
from privgym.search.adversary import Adversary


def make_opponent(settings: Settings, env: Any) -> tuple[Adversary | None, list[BaseCallback]]:
    """A run's adversary on the environment that the agent learns on, and the callbacks that keep it up."""
    name = settings.adversary
    hyperparameters = settings.hyperparameters
    sharpness = hyperparameters.get("sharpness", SHARPNESS)
    if name == ExactAdversary.name:
        exact = ExactAdversary(sharpness)
        return exact, [exact.callback()]
    if name == PieceImitator.name and isinstance(env, PieceSearch):
        if "algorithm" in hyperparameters:
            raise PrivgymError(
                f"in the piece game, {name} serves only the default algorithm: use learned-counts"
            )
        imitator = PieceImitator(
            env.rules.choices, int(stream("adversary", settings.seed).integers(2**63)), sharpness
        )
        return imitator, [imitator.callback()]
    if name in LEARNED:
        learned = LEARNED[name](env.problem, settings.seed, sharpness)
        updates = hyperparameters.get("adversary_updates", 16)
        return learned, [learned.callback(hyperparameters["copies"], updates)]
    if name == CountingAdversary.name:
        return CountingAdversary(), []
    return fixed_adversary(name, env.problem) if name else None, []


def own_counts_of(env: Any) -> CountingAdversary | None:
    """What an environment has learned by itself, apart from the run's adversary, if anything."""
    return env.own_counts if isinstance(env, PieceSearch) and env.own_counts.episodes else None


def state_of(adversary: Adversary | None, prefix: str = "counts") -> tuple[Tensors, Any]:
    """What an adversary has learned, as tensors and a JSON record. Counts are named after `prefix`."""
    if isinstance(adversary, CountingAdversary):
        arrays, record = adversary.state()
        return {f"{prefix}.{name}": torch.from_numpy(array) for name, array in arrays.items()}, record
    return adversary.state() if isinstance(adversary, LearnedAdversary | PieceImitator) else ({}, None)


def restore(adversary: Adversary | None, tensors: Tensors, record: Any, prefix: str = "counts") -> None:
    """Load what `state_of` gave."""
    if record and isinstance(adversary, CountingAdversary):
        arrays = {name.removeprefix(f"{prefix}."): tensor.numpy() for name, tensor in tensors.items()}
        adversary.restore(arrays, record)
    elif record and isinstance(adversary, LearnedAdversary | PieceImitator):
        adversary.restore(tensors, record)
