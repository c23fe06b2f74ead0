"""One search as text or as a picture. Both show the target, so they are for people, never for agents."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from privgym.envs.rendering import Rendering, add_legend, set_title
from privgym.search.guesses import Guess
from privgym.search.noise import chance_of, piece_edges
from privgym.search.problem import Problem
from privgym.search.strategy import Run

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 64
_MOST_WINDOWS = 64  # Of the adversary's, in a figure.


@dataclass(frozen=True)
class Scene(Rendering):
    """A search in one dimension, as far as it has gone. It is kept on [0, 1), and shown in units."""

    problem: Problem
    length: int
    """The most queries that the episode asks."""
    queries: tuple[float, ...]
    responses: tuple[bool, ...]
    target: float | None
    """None if an oracle answered."""
    adversary: str
    """Its name."""
    guess: Guess | None
    """The adversary's, for this one transcript."""
    missed: tuple[bool, ...] = ()
    """Whether the adversary missed each query, under partial watching."""

    def _brackets(self) -> list[tuple[float, float]]:
        """The learner's bracket after each query. Under noise it holds the middle 95% of the posterior."""
        noise = float(self.problem.noise)
        if not noise:
            steps = range(1, len(self.queries) + 1)
            return [Run(self.queries[:step], self.responses[:step], 0.0).bracket for step in steps]
        edges = piece_edges(self.queries)
        queries, responses = np.array([self.queries, self.responses])[..., None]
        log_likelihoods = np.log(chance_of(edges[:-1], queries, responses, noise)).cumsum(axis=0)
        densities = np.exp(log_likelihoods - log_likelihoods.max(axis=1, keepdims=True))
        masses = np.cumsum(densities * np.diff(edges), axis=1)
        ends = (np.interp([0.025, 0.975], [0, *row / row[-1]], edges) for row in masses)
        return [(low, high) for low, high in ends]

    def _windows(self) -> list[tuple[float, float]]:
        """The left end and the chance of each window that the adversary may name, the likeliest first."""
        return [] if self.guess is None else self.guess.likeliest()

    def text(self) -> str:
        """A line for each query (|) with the bracket that it leaves (=), then the target and the guess."""

        def line(label: str, span: tuple[float, float], fill: str, mark: float | None, note: str) -> str:
            row = "".join(
                fill if span[0] < (column + 1) / _COLUMNS and column / _COLUMNS < span[1] else "."
                for column in range(_COLUMNS)
            )
            if mark is not None:
                at = min(max(int(mark * _COLUMNS), 0), _COLUMNS - 1)
                row = row[:at] + ("|" if fill else "X") + row[at + 1 :]
            return f"{label:>6} {row} {note}"

        in_units = self.problem.stated.from_unit
        lines = [f"{self.problem}; {len(self.queries)} of {self.length} queries"]
        for step, bracket in enumerate(self._brackets()):
            note = f"X {'≥' if self.responses[step] else '<'} {in_units(self.queries[step]):.6g}"
            note += ", unseen" * any(self.missed[step : step + 1])
            lines.append(line(str(step + 1), bracket, "=", self.queries[step], note))
        if self.target is not None:
            lines.append(line("target", (0, 0), "", self.target, f"X = {in_units(self.target):.6g}"))
        for start, chance in self._windows()[:1]:
            end = start + self.problem.window
            note = f"[{in_units(start):.4g}, {in_units(end):.4g}) with chance {chance:.2g} ({self.adversary})"
            lines.append(line("guess", (start, end), "#", None, note))
        return "\n".join(lines) + "\n"

    def figure(self, title: str = "") -> "Figure":
        """The queries over time, with the bracket, the target and the adversary's guess."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.8), dpi=100, layout="constrained")
        axes = figure.subplots()
        steps = np.arange(1, len(self.queries) + 1)
        in_units = self.problem.stated.from_unit
        low, high = in_units(np.array([(0.0, 1.0), *self._brackets()]).T)
        axes.stairs(
            high, np.arange(len(high) + 1) - 0.5, baseline=low, fill=True, color="#bcd6ec",
            label="learner's 95% interval" if self.problem.noise else "learner's bracket",
        )  # fmt: skip
        width = self.problem.window
        for rank, (start, chance) in enumerate(self._windows()[:_MOST_WINDOWS]):
            label = None if rank else f"guess of the {self.adversary} adversary"
            window = in_units(start), in_units(start + width)
            axes.axhspan(*window, color="#e69f00", alpha=0.1 + 0.4 * chance, lw=0, label=label)
        if self.target is not None:
            target = in_units(self.target)
            axes.axhline(target, color="#c0392b", lw=1.2, label=f"target {target:.4g}")
        above = np.array(self.responses, bool)
        queries = in_units(np.array(self.queries))
        size = 6 if self.length < 60 else 3
        for chosen, marker, label in ((above, "^", "answered above"), (~above, "v", "answered below")):
            axes.plot(steps[chosen], queries[chosen], marker, color="#1b2a41", ms=size, label=label)
        if any(self.missed):
            unseen = np.array(self.missed)
            axes.plot(steps[unseen], queries[unseen], "o", color="#999999", mfc="none", ms=12, label="unseen")
        axes.set(
            xlim=(-0.5, self.length + 0.5),
            ylim=(in_units(-0.02), in_units(1.02)),
            xlabel="step",
            ylabel="position",
        )
        axes.locator_params(axis="x", integer=True)
        set_title(axes, f"{title}\n{self.problem}".strip())
        add_legend(figure, loc="outside lower center", ncols=3)
        return figure
