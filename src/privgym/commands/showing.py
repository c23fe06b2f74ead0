"""Showing a comparison: its table on the console, and its pictures in a folder."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console

from privgym.allocation import AllocatorComparison
from privgym.commands.tables import allocator_table, comparison_table
from privgym.comparison import Comparison


def show(
    comparison: Comparison | AllocatorComparison, figures: dict[str, Figure], folder: Path, console: Console
) -> dict[str, Any]:
    """Print and draw, and return the JSON."""
    if isinstance(comparison, Comparison):
        console.print(comparison_table(comparison), soft_wrap=False)
    else:
        console.print(allocator_table(comparison), soft_wrap=False)
        figures = {"episode": comparison.example.figure(comparison.rows[0].strategy), **figures}
    folder.mkdir(parents=True, exist_ok=True)
    pictures = [str(folder / f"{name}.png") for name in figures]
    for figure, picture in zip(figures.values(), pictures, strict=True):
        figure.savefig(picture)
    console.print(f"Pictures: {', '.join(pictures)}")
    return comparison.to_json() | {"pictures": pictures}
