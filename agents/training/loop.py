"""The training loop: roll out, evaluate, and keep the best policy and a checkpoint in a run folder.

It serves every game. What differs between them is in `privgym.agents.games.table`.

A run can be killed at any moment. Each file is written atomically, the best policy before the checkpoint.
A rollout's seeds depend only on the run's seed and the rollout's number, and an on-policy rollout starts its
episodes afresh. So a checkpoint needs no state of a generator or an environment: a resumed run repeats the
rollouts that were lost, and ends as if it had never stopped. Where episodes go on from one rollout to the
next, a resumed run starts new ones.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from privgym.agents import tensor_files
from privgym.agents.adversaries.learned import LearnedAdversary
from privgym.agents.training import logs, modes, run_folder
from privgym.agents.training.cycles import Cycles
from privgym.agents.training.history import Progress, best_of
from privgym.agents.training.learner import Learner
from privgym.agents.training.settings import Settings
from privgym.baselines.search.models import least_queries
from privgym.core.errors import explaining
from privgym.core.numbers import read_whole

_CHECKPOINT_SECONDS = 2.0  # Between checkpoints, unless the policy improves or the run ends.


def _load_checkpoint(
    run: run_folder.RunFolder,
) -> tuple[tensor_files.Tensors, dict[str, Any], list[Progress]]:
    """The checkpoint's tensors, its record, and the history in that record."""
    with explaining(after=". Delete it to train again; the best policy is kept"):
        tensors, record = run.load(run_folder.CHECKPOINT)
    return tensors, record, [Progress(**entry) for entry in record["history"]]


def _save_checkpoint(run: run_folder.RunFolder, learner: Learner, history: list[Progress]) -> None:
    if isinstance(learner.adversary, LearnedAdversary):
        learner.adversary.save(run.path / run_folder.ADVERSARY)
    tensors, record = learner.state()
    run.save(run_folder.CHECKPOINT, tensors, record | {"history": [entry.to_json() for entry in history]})


def next_budget(settings: Settings, env: Any, history: list[Progress]) -> dict[str, int] | None:
    """The budget of the next rollout, as `Learner.learn` takes it, or None if the run is finished.

    A policy that passes, but not at a much finer ε, is trained for `patience` steps more. A run that lowers
    its queries then tries one fewer, until it reaches the lower bound or goes too long without a new pass.
    """
    patience = settings.queries_patience
    if not history or not (best := best_of(history)).passed:
        return {"queries": env.queries} if patience is not None else {}
    waited = history[-1].steps - best.steps
    queries = best.queries or env.queries
    if best.transfers is False and waited < settings.hyperparameters.get("patience", 0):
        return {"queries": queries} if patience is not None else {}
    if patience is not None and waited < patience and queries > least_queries(env.problem):
        return {"queries": queries - 1}
    return None


def read_history(run: run_folder.RunFolder) -> list[Progress]:
    """The run's history, which is in its checkpoint if it has one."""
    return _load_checkpoint(run)[2] if run.has(run_folder.CHECKPOINT) else []


def train(
    settings: Settings,
    folder: str | Path,
    steps: int | None = None,
    report: Callable[[list[Progress]], None] = lambda history: None,
) -> list[Progress]:
    """Train an agent until it passes the audit or, if the run lowers its queries, passes with no fewer.

    If the greedy mode never passes, the run keeps a sampled mode in its place where that is the better
    strategy. `privgym.load_strategy(folder)` gives the mode that was kept.

    Args:
        settings: from `Settings.create`.
        folder: a new or empty folder, which will keep the best policy. If it holds this run already, the run
            goes on from its checkpoint.
        steps: give up after the rollout that reaches so many. By default, the environment's own limit.
        report: gets the history on resuming, and after each rollout.

    Returns:
        The history, with an entry on the greedy mode for each rollout since the run began.

    Raises:
        StorageError: if the folder holds another run or other files, is in use, or is damaged.
        PrivgymError: if `steps` is not a positive whole number.
    """
    steps = settings.table["steps"] if steps is None else read_whole("steps", steps, least=1)
    game = settings.game
    turns = settings.hyperparameters.get("evaluate_every", 1)
    learner = Learner(settings)  # Before a folder is made, which would keep hyperparameters that fail.
    with run_folder.claim(Path(folder), settings) as run:
        model = learner.model
        cycles = Cycles(model, learner.env, settings.hyperparameters, settings.table["steps"])
        history: list[Progress] = []
        if run.has(run_folder.CHECKPOINT):
            tensors, record, history = _load_checkpoint(run)
            learner.restore(tensors, record)
        best = None
        if history or run.has(run_folder.POLICY):  # The best policy outlives a deleted checkpoint.
            best = Progress(**run.load(run_folder.POLICY)[1]["progress"])
        if history:
            report(history)
        latest = history[-1] if history else Progress(score=0)
        budget = next_budget(settings, learner.env, history)
        if budget is None or latest.steps >= steps:
            return history

        with logs.tensorboard(run.path / run_folder.LOGS, latest.steps) as log:
            saved_at = time.monotonic()
            while budget is not None and latest.steps < steps:
                # Learn.
                started = time.monotonic()
                model.set_random_seed(learner.seed("rollout", len(history)))
                restarted = cycles.start_if_due(history)
                share = cycles.set_schedules(latest.steps)
                taken = sum(learner.learn(budget, len(history) * turns + at, share) for at in range(turns))

                # Evaluate the greedy policy.
                latest = replace(
                    game.evaluate(model.policy, learner.env, settings.seed),
                    steps=latest.steps + taken,
                    seconds=latest.seconds + time.monotonic() - started,
                    restarted=restarted,
                    adversary_success=learner.successes.take_mean() if game.whole_episodes else None,
                    queries=budget.get("queries"),
                )
                history.append(latest)
                log(latest, model.logger.name_to_value)
                budget = next_budget(settings, learner.env, history)

                # Keep the best policy, and a checkpoint.
                if improved := best is None or game.keeps_latest or latest.rank > best.rank:
                    best = latest
                    run.save(run_folder.POLICY, model.policy.state_dict(), {"progress": best.to_json()})
                is_last = budget is None or latest.steps >= steps
                if is_last:  # Before the checkpoint, so that a run which is killed here does it on resuming.
                    modes.choose_mode(run, modes.Stored(model.policy.state_dict(), latest))
                if is_last or improved or time.monotonic() > saved_at + _CHECKPOINT_SECONDS:
                    _save_checkpoint(run, learner, history)
                    saved_at = time.monotonic()
                report(history)
    return history
