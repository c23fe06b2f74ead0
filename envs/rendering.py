"""One episode as text or as a picture. Both show the target, so they are for people, never for agents."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def add_legend(figure: "Figure", **placement: Any) -> None:
    """A legend in which users' names stay text, and are never read as mathematics."""
    for text in figure.legend(frameon=False, **placement).get_texts():
        text.set_parse_math(False)


class View(ABC):
    """An episode so far, in each render mode."""

    @abstractmethod
    def text(self) -> str: ...

    @abstractmethod
    def figure(self, title: str = "") -> "Figure": ...

    def pixels(self) -> NDArray[np.uint8]:
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        pixels, (width, height) = FigureCanvasAgg(self.figure()).print_to_buffer()  # type: ignore[no-untyped-call]
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 4)[..., :3].copy()
