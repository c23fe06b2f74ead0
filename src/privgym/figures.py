"""The pictures of a comparison, a sweep and a training run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import cycle, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from privgym.api.comparisons import Comparison
from privgym.api.sweeps import Point, Sweep, sweep
from privgym.auditing.beliefs import observe
from privgym.auditing.tally import weigh
from privgym.baselines import strategies_for
from privgym.baselines.search.adversaries import STRONGEST, load_adversary
from privgym.baselines.search.models import least_queries, model_of
from privgym.colours import colours_of
from privgym.core.errors import PrivgymError
from privgym.core.numbers import floor_log2
from privgym.envs.rendering import add_legend, set_title
from privgym.envs.search.plane import Plane
from privgym.envs.search.rendering import Scene
from privgym.search.adversary import Adversary
from privgym.search.guesses import Guess
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy
from privgym.search.transcripts import HIDDEN
from privgym.search.units import unscaled

if TYPE_CHECKING:
    from privgym.agents.training.history import Progress

_BOUND_COLOURS = ("#d55e00", "#e69f00", "#8c564b", "#7b3294", "#666600", "#1b2a41", "#000000")
_BOUND_LINES = {"lower": "--", "other": "--", "upper": ":", "asymptote": "-."}
_STYLES = {"planned": "x", "planned-with-coins": "+"}  # They often lie on two-phase's line.
_MARKERS = "*DPXsv"
_FAILURE: dict[str, Any] = {"marker": "x", "ls": "none", "ms": 9, "mew": 2, "zorder": 4, "clip_on": False}
_TITLES = {"replicated-bisection": "Replicated Bisection"}


def _new_figure(panels: int = 1) -> tuple[Figure, Axes]:
    """A figure with panels above one another, and the lowest of them."""
    figure = Figure(figsize=(9, 5.2), dpi=110, layout="constrained")
    figure.subplots(panels, sharex=True)
    return figure, figure.axes[-1]


def _bits_label(problem: Problem) -> str:
    return "log₂(1/ε)" if problem.is_unit else f"log₂({problem.show(problem.span)}/ε)"


def _nearby_problems(problem: Problem) -> list[Problem]:
    """The problem with ε doubled up to δ, and halved up to six times. The finest is last."""
    problems = []
    for halvings in range(
        -floor_log2(problem.delta / problem.epsilon), 2 if problem.noise else 3 if problem.prior else 7
    ):
        with suppress(PrivgymError):  # That ε is out of the model's range.
            problems.append(replace(problem, epsilon=problem.epsilon / Fraction(2) ** halvings))
    return problems


def queries_figure(comparison: Comparison) -> Figure:
    """Plot queries against log(1/ε), at the comparison's δ and L.

    Each baseline and each bound is a line. Each strategy that was given is a marker at its own ε, which is
    filled if it passed the audit.
    """
    problem = comparison.problem
    problems = _nearby_problems(problem)
    bits = [math.log2(1 / each.unit.epsilon) for each in problems]
    own_bits = math.log2(1 / problem.unit.epsilon)
    scripted = strategies_for(problem)
    bounds = [bound for bound in model_of(problem).bounds.values() if bound.kind != "cover"]
    least = [least_queries(each) for each in problems]

    figure, axes = _new_figure()
    colours = colours_of(row.strategy.name for row in comparison.rows)
    for name, make in scripted.items():
        audit = next(row.audit for row in reversed(comparison.rows) if row.strategy.name == name)
        counts = np.array([make(each).planned_queries for each in problems], float)
        leaks = (audit and audit.private is False) or (counts < least).any()
        label = f"{name} (not private)" if leaks else name
        axes.plot(bits, counts, _STYLES.get(name, ".-"), color=colours[name], label=label)

    # The chart is as high as Replicated Bisection, and as any bound that is at most three times that.
    tallest = scripted.get("replicated-quantiles", scripted["replicated-bisection"])
    replicated = tallest(problems[-1]).planned_queries or 0
    heights = [replicated, *(bound.value(problems[-1]) or 0 for bound in bounds)]
    top = 1.1 * max(height for height in heights if height <= 3 * replicated)
    for bound, colour in zip(bounds, cycle(_BOUND_COLOURS)):
        values = np.array([bound.value(each) for each in problems], float)
        if not np.isnan(values).all():
            label = bound.title.replace("*", "(other terms)")
            if np.nanmax(values) <= 0:
                label += " (not positive here)"
            if np.nanmin(values) > top:
                label += " (off the chart)"
            axes.plot(bits, values, _BOUND_LINES[bound.kind], color=colour, lw=1.2, label=label)

    given = [(row.strategy.name, row.audit) for row in comparison.rows if row.strategy.name not in scripted]
    for index, (name, audit) in enumerate(given):
        assert audit is not None
        top = max(top, 1.1 * audit.queries)
        axes.plot(
            own_bits,
            audit.queries,
            _MARKERS[index % len(_MARKERS)],
            color=colours[name],
            ms=9 if index else 13,
            mfc=None if audit.passed else "none",
            label=f" {shorten(name)}\n {audit.finding}",
            zorder=3 if index else 4,  # The first is never hidden by another with as many queries.
        )
    axes.axvline(own_bits, color="#dddddd", zorder=0)
    axes.set(xlabel=_bits_label(problem), ylabel="queries", ylim=(0, top))
    set_title(axes, f"Queries at {str(problem).partition(', ')[2]}".replace(", prior", "\nprior"))
    add_legend(figure, loc="outside right center")
    return figure


def sweep_figure(swept: Sweep) -> Figure:
    """Plot a sweep: a line for each strategy, the best lower bound and, if there is one, the asymptote.

    An agent that was trained on several seeds has a line through their median, in a band from the least to
    the most. Against ε or L, those are of the seeds that pass. Against the queries they are of all the seeds,
    and a second panel shows the accuracy. A cross marks each failure.

    Args:
        swept: from `privgym.sweep` or `privgym.train_sweep`.

    Returns:
        A Matplotlib figure.
    """
    heights = ["queries"] if swept.vary != "queries" else ["accuracy", "leak"] if swept.seeds else ["leak"]
    figure, axes = _new_figure(len(heights))
    panels = dict(zip(heights, figure.axes, strict=True))
    if len(panels) > 1:
        level = swept.problem.level
        axes.axhline(1 / level, color="#666666", ls=":", lw=1.2, label=f" private: leak ≤ 1/{level}")
    for height, panel in panels.items():
        for index, (name, colour) in enumerate(colours_of(swept.strategies()).items()):
            size = max(6 - 0.5 * index, 4) if index else 10
            _plot_strategy(panel, swept, name, height, color=colour, marker="osD^vP"[index % 6], ms=size)
        panel.set_ylabel(height)
        panel.spines[["top", "right"]].set_visible(False)
    across = [_position(swept, value) for value in swept.values]
    for (title, line), dashes in zip(swept.lines().items(), cycle(("--", ":"))):
        axes.plot(across, np.array(line, float), dashes, color="black", lw=1.2, label=f" {title}", zorder=3)
    if any(_is_failure(swept, point) for point in swept.points):
        axes.plot([], [], color="black", label=" does not pass", in_layout=False, **_FAILURE)
    for panel in panels.values():
        panel.set_ylim(0, 1.15 if swept.vary == "queries" else None)
    axes.set_xlabel(_bits_label(swept.problem) if swept.vary == "epsilon" else swept.symbol)
    axes.locator_params(axis="x", integer=True)
    set_title(figure.axes[0], swept.title)
    if len(panels) > 1:
        add_legend(figure, handles=axes.get_legend_handles_labels()[0], loc="outside right center")
    else:
        add_legend(axes, loc="upper right" if swept.vary == "queries" else "upper left")
    return figure


def _position(swept: Sweep, value: Any) -> float:
    """Where a value of the sweep's axis is drawn."""
    return math.log2(swept.problem.span / value) if swept.vary == "epsilon" else float(value)


def _is_failure(swept: Sweep, point: Point) -> bool:
    """Against the queries, a script's line is its least leak, which is not meant to be within the limit."""
    return not point.passed and (swept.vary != "queries" or point.seed is not None)


def _plot_strategy(axes: Axes, swept: Sweep, name: str, height: str, **style: Any) -> None:
    """One strategy's line, band and failures. `height` names the field of its points that is drawn."""
    groups = swept.by_value(name)
    across = [_position(swept, value) for value in groups]
    spreads = []  # The least, the median and the most at each value.
    for position, points in zip(across, groups.values(), strict=True):
        counted = [each for each in points if each.passed or each.seed is None or swept.vary == "queries"]
        heights = [getattr(each, height) for each in counted if each.leak is not None]
        spreads.append(np.quantile(heights or [math.nan], (0, 0.5, 1)))
        failed = [getattr(each, height) or 0 for each in points if _is_failure(swept, each)]
        if failed:  # One that has no figures is marked on the axis.
            axes.plot([position] * len(failed), failed, color=style["color"], **_FAILURE)
        if failed and len(points) > 1 and height != "accuracy":
            note = f"{len(points) - len(failed)}/{len(points)} pass"
            place: dict[str, Any] = {"xytext": (0, 9), "textcoords": "offset points", "ha": "center"}
            axes.annotate(note, (position, max(failed + heights)), color=style["color"], size=8, **place)
    least, median, most = np.reshape(spreads, (-1, 3)).T
    points = [point for group in groups.values() for point in group]
    label = f" {_TITLES.get(name, shorten(name))}"
    if len(swept.seeds) > 1 and any(point.seed is not None for point in points):
        label += f", {len(swept.seeds)} seeds"
        style["lw"] = 4  # So that it shows beneath a script's line.
        axes.fill_between(across, least, most, color=style["color"], alpha=0.2, lw=0)
    label += " (statistical)" * any(point.passed and point.statistical for point in points)
    marked = [not all(_is_failure(swept, each) for each in group) for group in groups.values()]
    axes.plot(across, median, label=label, markevery=marked, **style)


def _mark_restarts(axes: Axes, history: Sequence["Progress"]) -> None:
    """Draw a line wherever training began again from new weights."""
    steps = [before.steps for before, entry in pairwise(history) if entry.restarted]
    if steps:
        label = "restart from new weights"
        axes.vlines(steps, 0, 1, "#666666", ":", label=label, transform=axes.get_xaxis_transform())


def _mark_passes(axes: Axes, history: Sequence["Progress"]) -> None:
    """Put a star where a policy first passed. In a run that lowers its queries, do so for each budget."""
    firsts = {entry.queries: entry for entry in reversed(history) if entry.passed}
    if not firsts:
        return
    label = "first pass of the audit"
    if None not in firsts:
        most, least = max(filter(None, firsts)), min(filter(None, firsts))
        label += f", with {most} to {least} queries" if most > least else f", with {least} queries"
    steps, scores = zip(*((entry.steps, entry.score) for entry in firsts.values()), strict=True)
    axes.plot(steps, scores, "*", color="#009e73", ms=11, label=label, clip_on=False, zorder=4)
    if beyond := [entry for entry in history if entry.queries and entry.queries not in firsts]:
        label = f"{beyond[0].queries} queries, which did not pass"
        axes.axvspan(steps[0], beyond[-1].steps, color="#666666", alpha=0.1, lw=0, label=label)


def episode_figure(strategy: Strategy, adversary: Adversary | None = None, seed: int = 0) -> Figure:
    """Plot one run on a random target, with an adversary's guess.

    Args:
        strategy: what is run.
        adversary: by default the exact one. In several dimensions, or where the exact posterior is out of
            reach, the default is the strongest scripted one.
        seed: of the target and the strategy's coins.
    """
    problem = strategy.problem.unit
    title = shorten(strategy.name)
    target, run, seen, posteriors = observe(strategy, seed, 0)
    if problem.dimensions > 1:
        return Plane(problem, run, target, adversary or load_adversary(STRONGEST)).figure(title)
    missed = ~np.array(seen, bool)
    if adversary is None and len(posteriors) > len(seen):
        name = "exact"
        guess = Guess.from_start(weigh(posteriors[-1], problem).window_start, problem)
    else:
        adversary = adversary or load_adversary(STRONGEST)
        name = shorten(adversary.name)
        guess = adversary.guess(np.where(missed, HIDDEN, [run.queries]), problem)
    scene = Scene(
        problem, len(run.queries), run.queries, run.responses, target[0], name, guess, tuple(missed)
    )
    return scene.figure(title)


def training_figure(history: Sequence["Progress"], problem: Problem, adversary: str = "training") -> Figure:
    """Plot the training adversary's success, and the greedy policy's leak and accuracy, over training.

    The gap between leak and success is shaded. It is what the adversary misses, or what only the randomness
    of the sampled mode hides. Some games estimate the leak and accuracy from validation episodes, so only a
    star says that the audit passed.

    Args:
        history: that of an `AuditCallback`, or of a run against an adversary.
        problem: the problem that was trained on.
        adversary: the adversary's name, for the legend.

    Returns:
        A Matplotlib figure.
    """
    steps, accuracy, leak, success = np.array(
        [(each.steps, each.accuracy, each.leak, each.adversary_success) for each in history]
    ).T
    figure, axes = _new_figure()
    line = ".-" if len(history) < 50 else "-"
    axes.plot(steps, leak, line, color="#c0392b", label="leak of the greedy policy")
    label = f"success of the {shorten(adversary)} adversary on the sampled policy"
    axes.plot(steps, success, line, color="#e69f00", label=label)
    axes.fill_between(
        steps,
        success,
        leak,
        where=leak > success,
        interpolate=True,
        color="#c0392b",
        alpha=0.12,
        lw=0,
        label="missed, or hidden only by the learner's randomness",
    )
    axes.plot(steps, accuracy, line, color="#0072b2", lw=1, label="accuracy of the greedy policy")
    axes.axhline(1 / problem.level, color="black", ls="--", lw=1, label=f"private: leak ≤ 1/{problem.level}")
    _mark_passes(axes, history)
    _mark_restarts(axes, history)
    axes.set(xlabel="steps", ylabel="probability", xlim=(0, None), ylim=(0, 1.03))
    set_title(axes, str(problem))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    add_legend(figure, loc="outside lower center", ncols=2)
    return figure


def learning_figure(history: Sequence["Progress"], label: str) -> Figure:
    """Plot the score after each rollout, with a star where the policy passed. `label` names the score."""
    figure, axes = _new_figure()
    scores = [each.score for each in history]
    axes.plot([each.steps for each in history], scores, ".-" if len(history) < 50 else "-", color="#0072b2")
    _mark_passes(axes, history)
    _mark_restarts(axes, history)
    if any(entry.passed or entry.restarted for entry in history):
        axes.legend(loc="lower right", frameon=False)
    axes.set(xlabel="steps", ylabel=label, xlim=(0, None), ylim=(0, 1.05 * max(*scores, 1)))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return figure


def agent_figure(comparison: Comparison) -> Figure:
    """The paper's figure for a comparison's first strategy: its queries from ε = 2⁻⁶ to 2⁻³².

    Each of its points is certified. An agent that does not pass, or plays only its own ε, gets the
    `queries_figure` instead.
    """
    row = comparison.rows[0]
    problem = comparison.problem
    carries_over = type(unscaled(row.strategy)).transfer is not Strategy.transfer and problem.model == "basic"
    if not (carries_over and row.audit and row.audit.passed):
        return queries_figure(comparison)
    swept = sweep(row.strategy, "replicated-bisection", "two-phase", problem=problem)
    name = row.strategy.name
    points = (
        each._replace(strategy="trained agent") if each.strategy == name else each for each in swept.points
    )
    return sweep_figure(replace(swept, points=tuple(points)))


def comparison_episode(comparison: Comparison, adversary: Adversary | None, seed: int) -> Figure:
    """An episode of a comparison's first row, or of two-phase if there are only baselines.

    Under a prior, the planner takes two-phase's place.

    It shows the guess of that row's first trained attacker if it has one, and otherwise is as
    `episode_figure` draws it.
    """
    names = [row.strategy.name for row in comparison.rows]
    scripted = list(strategies_for(comparison.problem))
    only_baselines = names[: len(scripted)] == scripted
    shown = comparison.rows[
        names.index("planned" if comparison.problem.prior else "two-phase") if only_baselines else 0
    ]
    adversary = shown.attacks[0].adversary if shown.attacks else adversary
    return episode_figure(shown.strategy, adversary, seed)


def shorten(name: str, most: int = 36) -> str:
    """A name for a figure: printable, and cut to `most` characters by dropping its start."""
    name = "".join(each if each.isprintable() else " " for each in name)
    return name if len(name) <= most else "…" + name[1 - most :]
