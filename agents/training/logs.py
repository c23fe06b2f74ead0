"""TensorBoard logs of a training run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from privgym.agents.training.history import Progress
from privgym.core.files import naming


@contextmanager
def tensorboard(folder: Path, steps: int) -> Iterator[Callable[[Progress, Mapping[str, Any]], None]]:
    """Yield a function that logs a rollout's progress and the figures of the model's update.

    It does nothing unless TensorBoard is installed. A run that resumes after `steps` hides what it had logged
    beyond them.
    """
    if not find_spec("tensorboard"):
        yield lambda progress, update: None
        return
    from torch.utils import tensorboard as library

    summary_writer: Any = library.SummaryWriter
    with naming(folder):
        writer = summary_writer(folder, purge_step=steps + 1, flush_secs=5)

    def log(progress: Progress, update: Mapping[str, Any]) -> None:
        greedy = {f"greedy/{name}": value for name, value in progress.to_json().items() if name != "steps"}
        with naming(folder):
            for name, value in (greedy | dict(update)).items():
                writer.add_scalar(name, value, progress.steps)

    try:
        yield log
    finally:
        with naming(folder):
            writer.close()
