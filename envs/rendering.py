"""One episode as text or as a picture. Both show the target, so they are for people, never for agents."""

import textwrap
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TITLE_WIDTH = 85  # In characters.


def add_legend(figure: "Figure | Axes", **placement: Any) -> None:
    """Add a legend whose labels are never read as mathematics, since users' names may contain a $."""
    for text in figure.legend(frameon=False, **placement).get_texts():
        text.set_parse_math(False)


class Rendering(ABC):
    """An episode so far, in each render mode."""

    @abstractmethod
    def text(self) -> str:
        """The "ansi" mode."""

    @abstractmethod
    def figure(self, title: str = "") -> "Figure":
        """A Matplotlib figure, with `title` above its own heading."""

    def pixels(self) -> NDArray[np.uint8]:
        """The "rgb_array" mode: the figure, shaped (height, width, 3)."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        pixels, (width, height) = FigureCanvasAgg(self.figure()).print_to_buffer()  # type: ignore[no-untyped-call]
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3].copy()


def set_title(axes: "Axes", title: str) -> None:
    """Give a plot a title that stays text, in lines that fit. Matplotlib's own wrapping reads $ as math."""
    axes.set_title(
        "\n".join(textwrap.fill(line, _TITLE_WIDTH) for line in title.splitlines()), parse_math=False
    )
