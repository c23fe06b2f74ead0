"""A training run: PPO from nothing, judged after each rollout, kept in a run folder."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from privgym.agents import logs, runs, storage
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


def _trainer(settings: Settings) -> type[Trainer[Any]]:
    return _TRAINERS.get(settings.kind, SearchTrainer)


def _checkpoint(run: runs.RunFolder) -> tuple[storage.Tensors, dict[str, Any], list[Progress]]:
    try:
        tensors, record = run.load(runs.CHECKPOINT)
    except StorageError as error:
        raise StorageError(f"{error}. Delete it to train again; the best policy is kept") from error
    return tensors, record, [_trainer(run.settings).entry(**entry) for entry in record["history"]]


def read_history(run: runs.RunFolder) -> list[Progress]:
    """The run's history, which is in its checkpoint if it has one."""
    return _checkpoint(run)[2] if run.has(runs.CHECKPOINT) else []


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
    with runs.claim(Path(folder), settings) as run, ExitStack() as stack:
        trainer = _trainer(settings)(settings)
        history: list[Progress] = []
        if run.has(runs.CHECKPOINT):
            tensors, record, history = _checkpoint(run)
            trainer.restore(tensors, record)
        stored = history or run.has(runs.POLICY)
        kept = trainer.entry(**run.load(runs.POLICY)[1]["progress"]) if stored else None
        if history:
            report(history)
        done = bool(history) and (trainer.finished(history) or history[-1].steps >= steps)
        if done:
            return history
        log = stack.enter_context(logs.tensorboard(run.path / runs.LOGS, history[-1].steps if history else 0))
        saved = time.monotonic()
        while not done:
            history.append(trainer.rollout(history))
            log(history[-1], trainer.model.logger.name_to_value)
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
