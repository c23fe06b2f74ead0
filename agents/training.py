"""A training run: PPO from nothing, audited after each rollout, kept in a run folder."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from privgym.agents import runs
from privgym.agents.history import Progress, best_of
from privgym.agents.policies import Agent
from privgym.agents.settings import Settings
from privgym.agents.trainer import Trainer, rebuild_actor
from privgym.core.errors import StorageError
from privgym.core.numbers import read_whole

STEPS = 3_000_000
_CHECKPOINT_SECONDS = 2.0


def train(
    settings: Settings,
    folder: str | Path,
    steps: int = STEPS,
    report: Callable[[list[Progress]], None] = lambda history: None,
) -> list[Progress]:
    """Train until a policy is accurate and private, or for `steps`, and return the history.

    The folder keeps the policy with the best score. If it holds this run already, the run goes on from its
    checkpoint as if it had never stopped. `report` gets the history on resuming and after each rollout.
    """
    steps = read_whole("steps", steps, least=1)
    with runs.claim(Path(folder), settings) as run:
        trainer = Trainer(settings)
        history = []
        if run.has(runs.CHECKPOINT):
            try:
                tensors, record = run.load(runs.CHECKPOINT)
            except StorageError as error:
                raise StorageError(f"{error}. Delete it to train again; the best policy is kept") from error
            trainer.restore(tensors, record)
            history = [Progress(**entry) for entry in record["history"]]
        kept = Progress(**run.load(runs.POLICY)[1]["progress"]) if history or run.has(runs.POLICY) else None
        if history:
            report(history)
        saved = time.monotonic()
        while not (history and (history[-1].passed or history[-1].steps >= steps)):
            history.append(trainer.rollout(history))
            if improved := kept is None or best_of([kept, history[-1]]) is not kept:
                kept = history[-1]
                run.save(runs.POLICY, trainer.model.policy.state_dict(), {"progress": asdict(kept)})
            done = history[-1].passed or history[-1].steps >= steps
            if done or improved or time.monotonic() > saved + _CHECKPOINT_SECONDS:
                if trainer.learned:
                    trainer.learned.save(run.path / runs.ADVERSARY)
                tensors, record = trainer.state()
                run.save(runs.CHECKPOINT, tensors, record | {"history": [asdict(each) for each in history]})
                saved = time.monotonic()
            report(history)
    return history


def load_agent(folder: str | Path, sample: bool = False) -> Agent:
    """The best policy of a run folder, as a strategy."""
    run = runs.RunFolder(Path(folder))
    if not (run.has(runs.POLICY) or run.has(runs.CHECKPOINT)):
        raise StorageError(f"{folder} has no {runs.POLICY}: it is damaged, or its first rollout never ended")
    weights, _ = run.load(runs.POLICY)
    return Agent(str(folder), rebuild_actor(run.settings, weights), sample)
