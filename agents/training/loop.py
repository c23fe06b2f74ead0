"""A training run: a model from nothing, judged after each rollout, kept in a run folder."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from privgym.agents import tensor_files
from privgym.agents.training import logs, run_folder
from privgym.agents.training.history import Progress, best_of
from privgym.agents.training.search_trainer import SearchTrainer
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.core.errors import StorageError
from privgym.core.importing import import_function
from privgym.core.numbers import read_whole
from privgym.envs.registration import env_class

_CHECKPOINT_SECONDS = 2.0


def _trainer(settings: Settings) -> type[Trainer[Any]]:
    """The environment's own trainer, unless a subclass has changed what that one relies on."""
    own = cast(type[Trainer[Any]], import_function(settings.table["trainer"]))
    return SearchTrainer if own.judges_by_batch and not env_class(settings.env_id).is_described() else own


def _checkpoint(run: run_folder.RunFolder) -> tuple[tensor_files.Tensors, dict[str, Any], list[Progress]]:
    try:
        tensors, record = run.load(run_folder.CHECKPOINT)
    except StorageError as error:
        raise StorageError(f"{error}. Delete it to train again; the best policy is kept") from error
    return tensors, record, [_trainer(run.settings).entry(**entry) for entry in record["history"]]


def read_history(run: run_folder.RunFolder) -> list[Progress]:
    """The run's history, which is in its checkpoint if it has one."""
    return _checkpoint(run)[2] if run.has(run_folder.CHECKPOINT) else []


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
    steps = settings.table["steps"] if steps is None else read_whole("steps", steps, least=1)
    with run_folder.claim(Path(folder), settings) as run, ExitStack() as stack:
        trainer = _trainer(settings)(settings)
        history: list[Progress] = []
        if run.has(run_folder.CHECKPOINT):
            tensors, record, history = _checkpoint(run)
            trainer.restore(tensors, record)
        stored = history or run.has(run_folder.POLICY)
        kept = trainer.entry(**run.load(run_folder.POLICY)[1]["progress"]) if stored else None
        if history:
            report(history)
        done = bool(history) and (trainer.finished(history) or history[-1].steps >= steps)
        if done:
            return history
        log = stack.enter_context(
            logs.tensorboard(run.path / run_folder.LOGS, history[-1].steps if history else 0)
        )
        saved = time.monotonic()
        while not done:
            history.append(trainer.rollout(history))
            log(history[-1], trainer.model.logger.name_to_value)
            if improved := kept is None or best_of([kept, history[-1]]) is not kept:
                kept = history[-1]
                run.save(run_folder.POLICY, trainer.model.policy.state_dict(), {"progress": asdict(kept)})
            done = trainer.finished(history) or history[-1].steps >= steps
            if done or improved or time.monotonic() > saved + _CHECKPOINT_SECONDS:
                trainer.save_others(run.path)
                tensors, record = trainer.state()
                run.save(
                    run_folder.CHECKPOINT, tensors, record | {"history": [asdict(each) for each in history]}
                )
                saved = time.monotonic()
            report(history)
    return history
