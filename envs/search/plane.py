"""An episode in several dimensions, as text or as a picture of its first two axes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from privgym.envs.rendering import Rendering, add_legend
from privgym.search.adversary import Adversary
from privgym.search.problem import Problem
from privgym.search.strategy import Run
from privgym.search.transcripts import encode_axes, split_by_axis

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Plane(Rendering):
    """A search in several dimensions, so far. The `target` is None if an oracle answered."""

    problem: Problem
    run: Run
    target: tuple[float, ...] | None
    adversary: Adversary
    """It is shown guessing each axis from that axis's queries."""

    def _guess(self) -> list[float]:
        """The low corner of the likeliest window."""
        transcripts = split_by_axis(
            encode_axes(self.run.axes, self.run.queries)[None], self.problem.dimensions
        )
        return [self.adversary.guess(each, self.problem).likeliest()[0][0] for each in transcripts]

    def text(self) -> str:
        run = self.run
        lines = [f"{self.problem}; {len(run.queries)} queries"]
        steps = zip(run.queries, run.responses, run.axes, strict=True)
        for step, (query, above, axis) in enumerate(steps, 1):
            lines.append(f"{step:6} X{axis} {'≥' if above else '<'} {query:.6g}")
        boxes = {
            "box": zip(*run.bracket, strict=True),
            "guess": ((at, at + self.problem.window) for at in self._guess()),
        }
        lines += [
            f"{name:>6} " + " × ".join(f"[{low:.4g}, {high:.4g})" for low, high in box)
            for name, box in boxes.items()
        ]
        if self.target:
            lines.append(f"target ({', '.join(f'{each:.6g}' for each in self.target)})")
        return "\n".join(lines) + "\n"

    def figure(self, title: str = "") -> "Figure":
        from matplotlib.figure import Figure
        from matplotlib.patches import Rectangle

        figure = Figure(figsize=(8, 5.6), dpi=100, layout="constrained")
        axes = figure.subplots()
        low, high = self.run.bracket
        width = self.problem.window
        queries = np.array(self.run.queries)
        query_axes = np.array(self.run.axes)
        axes.vlines(queries[query_axes == 0], 0, 1, color="#1b2a41", lw=0.7, label="queries")
        axes.hlines(queries[query_axes == 1], 0, 1, color="#1b2a41", lw=0.7)
        x, y, *_ = self._guess()
        label = f"guess of the\n{self.adversary.name}\nadversary"
        axes.add_patch(Rectangle((x, y), width, width, color="#e69f00", alpha=0.5, lw=0, label=label))
        sides = high[0] - low[0], high[1] - low[1]
        axes.add_patch(Rectangle(low[:2], *sides, color="#56b4e9", alpha=0.7, lw=0, label="learner's box"))
        if self.target:
            axes.plot(*self.target[:2], "+", color="#c0392b", ms=12, label="target")
        axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="axis 0", ylabel="axis 1", aspect="equal")
        axes.set_title(f"{title}\n{self.problem}".strip(), parse_math=False)
        add_legend(figure, loc="outside right center")
        return figure
