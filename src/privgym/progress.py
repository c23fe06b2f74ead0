"""Training from the command line, with its progress on the console."""

import math
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from privgym.agents import Settings, runs, training, use_one_thread
from privgym.agents.history import Progress as Entry
from privgym.agents.history import best_of

_LINE_SECONDS = 5.0


def default_folder(settings: Settings) -> Path:
    """A folder named after the settings, so that the same command finds its run again."""
    kind = settings.env_id.removeprefix("privgym/").partition("Search")[0].lower()
    return Path("runs") / f"{kind}-{runs.fingerprint(settings)[:6]}"


def train_with_progress(settings: Settings, folder: Path, steps: int, console: Console) -> list[Entry]:
    """Train on one thread, with a line every few seconds and, on a terminal, a bar."""
    use_one_thread()
    if (folder / runs.MANIFEST).exists():  # The command has no option for these, so a run keeps its own.
        settings = replace(settings, hyperparameters=runs.RunFolder(folder).settings.hyperparameters)
    env = settings.make_env()
    console.print(
        f"Run {folder}: {env.problem}, {env.rules.queries} queries, adversary: {settings.adversary}"
    )
    resuming, printed = (folder / runs.CHECKPOINT).exists(), -math.inf
    columns = BarColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=steps)

        def report(history: list[Entry]) -> None:
            nonlocal resuming, printed
            now, best = history[-1], best_of(history)
            last = now.passed or now.steps >= steps
            if resuming:
                console.print(
                    f"This run ended at {now.steps:,} steps." if last else f"Resuming at {now.steps:,} steps."
                )
                resuming = False
            bar.update(task, completed=now.steps, description=f"{now.steps:,} of at most {steps:,} steps")
            if last or now.seconds >= printed + _LINE_SECONDS:
                printed = now.seconds
                console.print(f"{now}  best {best.score:.3f}")

        try:
            return training.train(settings, folder, steps, report)
        except KeyboardInterrupt:
            console.print("Interrupted. Repeat the command to resume.")
            raise
