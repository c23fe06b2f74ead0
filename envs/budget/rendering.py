"""The budgets and decisions of one allocation episode, as text or as a picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from privgym.envs.budget.episodes import BudgetEpisodes
from privgym.envs.budget.markets import AnyMarket, started
from privgym.envs.rendering import Rendering, add_legend
from privgym.mining.intervals import UNIT

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ANSWERED, _LOST, _DROPPED = "answered", "paid for, not answered", "dropped"
_MARKERS = {_ANSWERED: ("o", "#009e73"), _LOST: ("X", "#d55e00"), _DROPPED: (".", "#999999")}


class Decision(NamedTuple):
    """What became of one question, and the budgets that were left after it."""

    value: float
    bought: tuple[tuple[int, float], ...]
    """The blocks and the release privacy of each batch. In a workload, its rows and its charge."""
    outcome: str
    privacy: float
    compute: float


@dataclass(frozen=True)
class Decisions(Rendering):
    """An episode of so many `questions`, as far as they have been decided."""

    questions: int
    budgets: tuple[float, float]
    """The privacy and the compute that it started with."""
    decisions: tuple[Decision, ...]
    unit: str
    """What the compute budget counts."""

    @classmethod
    def played(
        cls, market: AnyMarket, scenario: float, choose: Callable[[BudgetEpisodes], Any]
    ) -> "Decisions":
        """Play an episode, and record its decisions.

        Args:
            market: the environment's settings.
            scenario: the number in [0, 1) that fixes the episode.
            choose: takes the episode, and returns its next action as an array, or None to stop early.
        """
        episode = started(market, np.array([scenario]))
        now = episode.episodes[0]
        budgets = now.privacy * UNIT, float(now.compute)
        decisions = []
        bought = []
        while not episode.over[0] and (action := choose(episode)) is not None:
            before = episode.episodes.copy()[0]
            offer = episode.describe(max(action.item() - 1, 0))
            episode.step(action)
            if now.compute < before.compute:
                bought.append(offer)
            if now.question > before.question:
                outcome = _ANSWERED if now.answered > before.answered else _LOST if bought else _DROPPED
                decisions.append(
                    Decision(before.value, tuple(bought), outcome, now.privacy * UNIT, now.compute)
                )
                bought = []
        return cls(int(now.questions), budgets, tuple(decisions), episode.compute_unit)

    def _summary(self) -> str:
        earned = sum(each.value for each in self.decisions if each.outcome == _ANSWERED)
        privacy, compute = self.budgets
        return f"earned {earned:.5g}, with budgets of {privacy:.3g} privacy and {compute:,.0f} {self.unit}"

    def text(self) -> str:
        lines = [f"{len(self.decisions)} of {self.questions} questions; {self._summary()}"]
        lines.append(
            f"question   value privacy left {self.unit + ' left':>15}  decision ({self.unit} at privacy)"
        )
        for number, each in enumerate(self.decisions, 1):
            bought = ", ".join(f"{blocks} at {privacy}" for blocks, privacy in each.bought)
            lines.append(
                f"{number:8} {each.value:7.4g} {each.privacy:12.4g} {each.compute:15,.0f}  {each.outcome}"
                + (f": {bought}" if bought else "")
            )
        return "\n".join(lines) + "\n"

    def figure(self, title: str = "") -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.8), dpi=100, layout="constrained")
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
        left = np.array([self.budgets, *((each.privacy, each.compute) for each in self.decisions)])
        for column, name, colour in zip(
            (left / np.maximum(left[0], UNIT)).T, ("privacy", self.unit), ("#0072b2", "#e69f00"), strict=True
        ):
            top.step(np.arange(len(left)), column, where="post", color=colour, label=f"{name} left")
        for outcome, (marker, colour) in _MARKERS.items():
            points = [
                (at, each.value) for at, each in enumerate(self.decisions, 1) if each.outcome == outcome
            ]
            bottom.plot(*np.reshape(points, (-1, 2)).T, marker, color=colour, label=outcome)
        top.set(ylim=(0, 1.04), ylabel="share of the budget")
        top.set_title(f"{title}\n{self._summary()}".strip(), parse_math=False)
        highest = max((each.value for each in self.decisions), default=0) or 1
        bottom.set(xlim=(0, self.questions + 1), ylim=(0, 1.1 * highest), xlabel="question", ylabel="value")
        add_legend(figure, loc="outside lower center", ncols=5, columnspacing=1)
        return figure
