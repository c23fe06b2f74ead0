"""TensorBoard logs of a training run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from privgym.agents.training.history import Progress
from privgym.core.files import naming


@contextmanager
def tensorboard(folder: Path, steps: int) -> Iterator[Callable[[Progress, Mapping[str, Any]], None]]:
    """A function that logs an entry and the update's figures, if TensorBoard is installed.

    A run that resumes after `steps` hides what it had logged beyond them.
    """
    if not find_spec("tensorboard"):
        yield lambda entry, update: None
        return
    from torch.utils import tensorboard as library

    make: Any = library.SummaryWriter
    with naming(folder):
        writer = make(folder, purge_step=steps + 1, flush_secs=5)

    def log(entry: Progress, update: Mapping[str, Any]) -> None:
        judged = {f"greedy/{name}": value for name, value in asdict(entry).items() if name != "steps"}
        with naming(folder):
            for name, value in (judged | dict(update)).items():
                writer.add_scalar(name, value, entry.steps)

    try:
        yield log
    finally:
        with naming(folder):
            writer.close()
