"""The budgets and decisions of one allocation episode, as text or as a picture."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from privgym.envs.budget.rules import OFFERS, VALUES, Allocations, Market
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
    """The blocks and the release privacy of each batch."""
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

    @classmethod
    def played(cls, market: Market, scenario: float, choose: Callable[[Allocations], Any]) -> "Decisions":
        """Play an episode, and record its decisions.

        Args:
            market: the environment's settings.
            scenario: the number in [0, 1) that fixes the episode.
            choose: takes the episode, and returns its next action as an array, or None to stop early.
        """
        episode = Allocations.of(market, np.array([scenario]))
        start = before = episode.situation()
        decisions = []
        bought = []
        while not episode.over[0] and (action := choose(episode)) is not None:
            earned = episode.step(action)[0]
            after = episode.situation()
            if after.compute < before.compute:
                bought.append(OFFERS[action.item() - 1])
            if episode.over[0] or not after.batches[0]:  # The question is decided.
                outcome = _ANSWERED if earned else _LOST if bought else _DROPPED
                budgets = after.privacy[0] * UNIT, after.compute[0]
                decisions.append(Decision(before.value[0], tuple(bought), outcome, *budgets))
                bought = []
            before = after
        return cls(market.questions, (start.privacy[0] * UNIT, start.compute[0]), tuple(decisions))

    def _summary(self) -> str:
        earned = sum(each.value for each in self.decisions if each.outcome == _ANSWERED)
        privacy, compute = self.budgets
        return f"earned {earned:g}, with budgets of {privacy:.3g} privacy and {compute:,.0f} blocks"

    def text(self) -> str:
        lines = [f"{len(self.decisions)} of {self.questions} questions; {self._summary()}"]
        lines.append("question value privacy left blocks left  decision (blocks at privacy)")
        for number, each in enumerate(self.decisions, 1):
            bought = ", ".join(f"{blocks} at {privacy}" for blocks, privacy in each.bought)
            lines.append(
                f"{number:8} {each.value:5g} {each.privacy:12.4f} {each.compute:11,.0f}  {each.outcome}"
                + (f": {bought}" if bought else "")
            )
        return "\n".join(lines) + "\n"

    def figure(self, title: str = "") -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 4.8), dpi=100, layout="constrained")
        top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
        left = np.array([self.budgets, *((each.privacy, each.compute) for each in self.decisions)])
        for column, name, colour in zip(
            (left / left[0]).T, ("privacy", "compute"), ("#0072b2", "#e69f00"), strict=True
        ):
            top.step(np.arange(len(left)), column, where="post", color=colour, label=f"{name} left")
        for outcome, (marker, colour) in _MARKERS.items():
            points = [
                (at, each.value) for at, each in enumerate(self.decisions, 1) if each.outcome == outcome
            ]
            bottom.plot(*np.reshape(points, (-1, 2)).T, marker, color=colour, label=outcome)
        top.set(ylim=(0, 1.04), ylabel="share of the budget")
        top.set_title(f"{title}\n{self._summary()}".strip(), parse_math=False)
        bottom.set(
            xlim=(0, self.questions + 1), ylim=(0, 10), yticks=VALUES, xlabel="question", ylabel="value"
        )
        add_legend(figure, loc="outside lower center", ncols=5, columnspacing=1)
        return figure
