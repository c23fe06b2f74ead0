"""Showing a comparison: its table on the console, and its pictures in a folder."""

import hashlib
import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from rich.console import Console

from privgym.api.allocation import AllocatorComparison
from privgym.api.comparison_rows import comparison_table
from privgym.api.comparisons import Comparison
from privgym.commands.tables import allocator_table
from privgym.core.errors import StorageError
from privgym.core.files import write_atomically

_SOFTWARE = "privgym"


def show(
    comparison: Comparison | AllocatorComparison,
    figures: dict[str, Figure],
    folder: Path,
    console: Console,
    named: Sequence[str] = (),
) -> dict[str, Any]:
    """Print a comparison's table, and save its pictures.

    Args:
        comparison: of strategies or of allocators. The latter adds a picture of one episode.
        figures: the pictures, by the stem of their file.
        folder: where they go. They replace privgym's earlier pictures, unless those have been edited.
        console: where the table goes.
        named: the adversaries that keep a column beside trained attackers.

    Returns:
        The comparison as JSON, with the paths of the `pictures`.

    Raises:
        StorageError: if any other file has a picture's name. Nothing is written then.
    """
    if isinstance(comparison, Comparison):
        console.print(comparison_table(comparison.problem, comparison.rows, named), soft_wrap=False)
    else:
        console.print(allocator_table(comparison), soft_wrap=False)
        figures = {"episode": comparison.example.figure(comparison.rows[0].strategy), **figures}
    pictures = {folder / f"{name}.png": _png(figure) for name, figure in figures.items()}
    for path in pictures:
        if os.path.lexists(path) and not _is_earlier_picture(path):
            raise StorageError(
                f"{path} is in the way, and is not as privgym drew it: move it, or change --out"
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in pictures.items():
        write_atomically(path, content)
    console.print(f"Pictures: {', '.join(map(str, pictures))}")
    return comparison.to_json() | {"pictures": list(map(str, pictures))}


def _png(figure: Figure) -> bytes:
    """The picture, tagged as privgym's. Editors keep tags, so a checksum of its pixels goes with it."""
    drawn, content, tags = io.BytesIO(), io.BytesIO(), PngInfo()
    figure.savefig(drawn, format="png", pil_kwargs={"compress_level": 0})
    with Image.open(drawn) as image:
        tags.add_text("Software", _SOFTWARE)
        tags.add_text("Checksum", _checksum(image))
        image.save(content, "png", pnginfo=tags, dpi=image.info["dpi"])
    return content.getvalue()


def _checksum(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()


def _is_earlier_picture(path: Path) -> bool:
    """Whether the file has privgym's tag, and still fits the checksum, which earlier pictures may lack."""
    try:
        with Image.open(path) as image:
            is_tagged = str(image.info.get("Software")) == _SOFTWARE
            return is_tagged and image.info.get("Checksum") in (None, _checksum(image))
    except OSError:
        return False
