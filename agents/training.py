"""A training run: PPO from nothing, judged after each rollout, kept in a run folder."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from privgym.agents import runs
from privgym.agents.allocating import BudgetTrainer
from privgym.agents.history import Progress, best_of
from privgym.agents.noisy_trainer import NoisyTrainer
from privgym.agents.public_trainer import GeneralTrainer, PublicTrainer
from privgym.agents.search_trainer import SearchTrainer
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer
from privgym.core.errors import StorageError
from privgym.core.numbers import read_whole

_TRAINERS: dict[str, type[Trainer[Any]]] = {
    "public": PublicTrainer,
    "general": GeneralTrainer,
    "noisy": NoisyTrainer,
    "budget": BudgetTrainer,
}
_CHECKPOINT_SECONDS = 2.0


def train(
    settings: Settings,
    folder: str | Path,
    steps: int | None = None,
    report: Callable[[list[Progress]], None] = lambda history: None,
) -> list[Progress]:
    """Train until the run reaches its aim, or for `steps`, and return the history.

    The folder keeps the policy with the best score. If it holds this run already, the run goes on from its
    checkpoint as if it had never stopped. `report` gets the history on resuming and after each rollout.
    """
    steps = settings.default_steps if steps is None else read_whole("steps", steps, least=1)
    with runs.claim(Path(folder), settings) as run:
        trainer = _TRAINERS.get(settings.kind, SearchTrainer)(settings)
        history: list[Progress] = []
        if run.has(runs.CHECKPOINT):
            try:
                tensors, record = run.load(runs.CHECKPOINT)
            except StorageError as error:
                raise StorageError(f"{error}. Delete it to train again; the best policy is kept") from error
            trainer.restore(tensors, record)
            history = [trainer.entry(**entry) for entry in record["history"]]
        stored = history or run.has(runs.POLICY)
        kept = trainer.entry(**run.load(runs.POLICY)[1]["progress"]) if stored else None
        if history:
            report(history)
        saved = time.monotonic()
        while not (history and (trainer.finished(history) or history[-1].steps >= steps)):
            history.append(trainer.rollout(history))
            if improved := kept is None or best_of([kept, history[-1]]) is not kept:
                kept = history[-1]
                run.save(runs.POLICY, trainer.model.policy.state_dict(), {"progress": asdict(kept)})
            done = trainer.finished(history) or history[-1].steps >= steps
            if done or improved or time.monotonic() > saved + _CHECKPOINT_SECONDS:
                trainer.save_others(run.path)
                tensors, record = trainer.state()
                run.save(runs.CHECKPOINT, tensors, record | {"history": [asdict(each) for each in history]})
                saved = time.monotonic()
            report(history)
    return history
