"""The training loop: roll out, evaluate, and keep the best policy and a checkpoint in a run folder.

A run can be killed at any moment. Each file is written atomically, the best policy before the checkpoint.
Since a rollout's seeds depend only on the run's seed and the rollout's number, a resumed on-policy run
repeats the rollouts that were lost, and ends as if it had never stopped.
"""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

from privgym.agents import tensor_files
from privgym.agents.training import logs, run_folder
from privgym.agents.training.history import Progress
from privgym.agents.training.search_trainer import SearchTrainer
from privgym.agents.training.settings import Settings
from privgym.agents.training.trainer import Trainer
from privgym.core.errors import StorageError
from privgym.core.importing import import_function
from privgym.core.numbers import read_whole
from privgym.envs.registration import env_class

_CHECKPOINT_SECONDS = 2.0  # Between checkpoints, unless the policy improves or the run ends.


def _trainer_class(settings: Settings) -> type[Trainer[Any]]:
    """The environment's own trainer, or SearchTrainer if a subclass has changed the rules that it trusts."""
    own = cast(type[Trainer[Any]], import_function(settings.table["trainer"]))
    if own.trusts_batch and not env_class(settings.env_id).has_valid_shortcuts():
        return SearchTrainer
    return own


def _load_checkpoint(
    run: run_folder.RunFolder,
) -> tuple[tensor_files.Tensors, dict[str, Any], list[Progress]]:
    """The checkpoint's tensors, its record, and the history in that record."""
    try:
        tensors, record = run.load(run_folder.CHECKPOINT)
    except StorageError as error:
        raise StorageError(f"{error}. Delete it to train again; the best policy is kept") from error
    progress_type = _trainer_class(run.settings).progress_type
    return tensors, record, [progress_type(**entry) for entry in record["history"]]


def _save_checkpoint(run: run_folder.RunFolder, trainer: Trainer[Any], history: list[Progress]) -> None:
    trainer.save_others(run.path)
    tensors, record = trainer.state()
    run.save(run_folder.CHECKPOINT, tensors, record | {"history": [asdict(entry) for entry in history]})


def read_history(run: run_folder.RunFolder) -> list[Progress]:
    """The run's history, which is in its checkpoint if it has one."""
    return _load_checkpoint(run)[2] if run.has(run_folder.CHECKPOINT) else []


def train(
    settings: Settings,
    folder: str | Path,
    steps: int | None = None,
    report: Callable[[list[Progress]], None] = lambda history: None,
) -> list[Progress]:
    """Train an agent until its trainer says that it is finished, as when it passes the audit.

    Args:
        settings: from `Settings.create`.
        folder: a new or empty folder, which will keep the best policy. If it holds this run already, the run
            goes on from its checkpoint.
        steps: give up after the rollout that reaches so many. By default, the environment's own limit.
        report: gets the history on resuming, and after each rollout.

    Returns:
        The history, with an entry for each rollout since the run began.

    Raises:
        StorageError: if the folder holds another run or other files, is in use, or is damaged.
        PrivgymError: if `steps` is not a positive whole number.
    """
    steps = settings.table["steps"] if steps is None else read_whole("steps", steps, least=1)
    with run_folder.claim(Path(folder), settings) as run:
        trainer = _trainer_class(settings)(settings)
        history: list[Progress] = []
        if run.has(run_folder.CHECKPOINT):
            tensors, record, history = _load_checkpoint(run)
            trainer.restore(tensors, record)
        best = None
        if history or run.has(run_folder.POLICY):  # The best policy outlives a deleted checkpoint.
            _, record = run.load(run_folder.POLICY)
            best = trainer.progress_type(**record["progress"])
        if history:
            report(history)
            if trainer.finished(history) or history[-1].steps >= steps:
                return history

        with logs.tensorboard(run.path / run_folder.LOGS, history[-1].steps if history else 0) as log:
            saved_at = time.monotonic()
            done = False
            while not done:
                latest = trainer.rollout(history)
                history.append(latest)
                log(latest, trainer.model.logger.name_to_value)
                improved = best is None or latest.rank > best.rank
                if improved:
                    best = latest
                    run.save(run_folder.POLICY, trainer.model.policy.state_dict(), {"progress": asdict(best)})
                done = trainer.finished(history) or latest.steps >= steps
                if done or improved or time.monotonic() > saved_at + _CHECKPOINT_SECONDS:
                    _save_checkpoint(run, trainer, history)
                    saved_at = time.monotonic()
                report(history)
    return history
