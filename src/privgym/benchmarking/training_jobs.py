"""Training runs as jobs for the benchmark's workers.

A run folder's files travel with its job and come back with the result, so a cluster needs no shared disk.
Training resumes from them, as it does for `privgym train`.
"""

import base64
from pathlib import Path

from privgym.agents import Settings, use_one_thread
from privgym.agents.training import loop, modes, run_folder
from privgym.agents.training.history import Progress
from privgym.benchmarking.records import Job, Key, Result
from privgym.benchmarking.suite import Entry, env_source
from privgym.core.files import write_atomically

# In the order of writing: a checkpoint counts on the files before it.
_FILES = run_folder.MANIFEST, run_folder.POLICY, modes.SAMPLED, run_folder.ADVERSARY, run_folder.CHECKPOINT


def _pack(folder: Path) -> dict[str, str]:
    paths = (folder / name for name in _FILES)
    return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths if path.exists()}


def _unpack(files: dict[str, str], folder: Path) -> None:
    for name in _FILES:
        if name in files:
            write_atomically(folder / name, base64.b64decode(files[name]))
        elif files and name == modes.SAMPLED:  # More training has made the greedy mode the better one.
            (folder / name).unlink(missing_ok=True)


def _would_go_on(settings: Settings, history: list[Progress]) -> bool:
    return loop.next_budget(settings, settings.make_env(), history) is not None


def is_unfinished(folder: Path, settings: Settings) -> bool:
    """Whether a run would go on, if it were given more steps."""
    return _would_go_on(settings, loop.read_history(run_folder.RunFolder(folder)))


def job_for(folder: Path, settings: Settings, steps: int | None, env: str) -> Job | None:
    """The job that trains a run up to so many steps, or None if it is finished. It makes a new run's folder.

    Args:
        folder: the run's.
        settings: the run's.
        steps: when to give up. By default, at the environment's own limit.
        env: the environment as the user named it, with any file that registers it.

    Raises:
        StorageError: if the folder holds anything else, is in use, or is damaged.
    """
    steps = steps or settings.table["steps"]
    with run_folder.claim(folder, settings) as run:
        history = loop.read_history(run)
        if history and not (_would_go_on(settings, history) and history[-1].steps < steps):
            return None
        return Job(
            key=Key(problem=str(folder), algorithm="training", seed=settings.seed),
            entry=Entry(env=settings.env_id, steps=steps),
            env_source=env_source(env, Path()),
            run_files=_pack(folder),
        )


def train_packed(files: dict[str, str], steps: int, folder: Path) -> dict[str, str]:
    """On a worker, train a job's run in a new folder, and return its files."""
    use_one_thread()
    folder.mkdir()
    _unpack(files, folder)
    loop.train(run_folder.RunFolder(folder).settings, folder, steps)
    return _pack(folder)


def keep(result: Result, folder: Path, settings: Settings) -> None:
    """Put what a job trained into its run folder."""
    with run_folder.claim(folder, settings):
        _unpack(result.findings, folder)
