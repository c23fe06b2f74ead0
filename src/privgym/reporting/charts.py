"""The report's figures."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from privgym.baselines.search.models import least_queries, model_of
from privgym.benchmarking.records import Json
from privgym.benchmarking.scores import Results
from privgym.colours import colours_of
from privgym.core.files import slug
from privgym.core.numbers import share
from privgym.figures import shorten
from privgym.reporting.verdicts import baseline_rows, shortfall

_GREY = "#8a8f98"
_LABEL_SHARE = 0.05  # Of a curve's width, which the label of a budget takes.
STYLE: Any = {
    "text.parse_math": False,  # Users' names stay text.
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "svg.fonttype": "none",  # The browser has glyphs that Matplotlib lacks.
    "svg.hashsalt": "privgym",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class Chart(NamedTuple):
    """One figure of a report.

    Attributes:
        section: the section of the page that shows it.
        name: the stem of its file.
        alt: its description, for screen readers.
        svg: the picture for the page.
        pdf: the picture for the folder `figures/`.
    """

    section: str
    name: str
    alt: str
    svg: bytes
    pdf: bytes


class _Bar(NamedTuple):
    name: str
    length: float
    note: str
    colour: str
    filled: bool


def charts(results: Results) -> Iterator[Chart]:
    """Draw each problem's baselines and learning curves, and then the means. Empty figures are left out."""
    with matplotlib.rc_context(STYLE):
        for name in results.problems:
            suffix = f"-{slug(name)}" if len(results.problems) > 1 else ""
            if figure := _baselines_figure(results, name):
                yield _chart("against", f"against{suffix}", f"{name}: agents and baselines", figure)
            if figure := _curves_figure(results, name):
                yield _chart("curves", f"curves{suffix}", f"{name}: learning curves", figure)
        if len(results.run_rows()) > 1 and (figure := _scores_figure(results)):
            yield _chart("scores", "scores", "Interquartile means with their intervals", figure)


def _saved(figure: Figure, form: str, date_key: str) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=form, metadata={date_key: None})
    return content.getvalue()


def as_pdf(figure: Figure) -> bytes:
    """A figure as a PDF file with no date, so that equal figures give equal files."""
    return _saved(figure, "pdf", "CreationDate")


def _chart(section: str, name: str, alt: str, figure: Figure) -> Chart:
    svg = _saved(figure, "svg", "Date")
    figure.set_layout_engine("none")
    return Chart(section, name, alt, svg, as_pdf(figure))


def _colour(results: Results, name: str) -> str:
    return colours_of([*results.algorithms, name])[name]


def _panel(title: str, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.4, height), layout="constrained")
    figure.suptitle(textwrap.fill(shorten(title, 180), 70), x=0.01, ha="left", weight="bold", size=10)
    return figure, figure.subplots()


def _search_bars(results: Results, problem: str) -> Iterator[_Bar]:
    """The queries of each algorithm and baseline: the fewest of any run that passes, or else the most."""
    for algorithm in results.algorithms:
        runs = [run for run in results.runs(problem, algorithm) if run.status != "skipped"]
        passing = [run.findings["queries"] for run in runs if run.passed]
        if used := [run.findings["queries"] for run in runs if run.status == "done"]:
            queries = min(passing) if passing else max(used)
            note = str(queries)
            if len(runs) > 1:
                note += f", {len(passing)}/{len(runs)} pass"
            elif not passing:
                note += ", does not pass"
            yield _Bar(algorithm, queries, note, _colour(results, algorithm), bool(passing))
    for row in baseline_rows(results, problem):
        note = f"{row['queries']:.4g}"
        if not row["passed"]:
            note += f", {shortfall(row)}"
        yield _Bar(row["strategy"], row["queries"], note, _colour(results, row["strategy"]), row["passed"])


def _allocation_bars(results: Results, problem: str) -> Iterator[_Bar]:
    """Each algorithm's and each baseline's share of the oracle's value."""
    for algorithm, each in results.by_problem[problem].items():
        yield _Bar(algorithm, each.score.iqm, share(each.score.iqm), _colour(results, algorithm), True)
    for row in baseline_rows(results, problem):
        earned = row["share_of_oracle"]
        yield _Bar(row["strategy"], earned, share(earned), _GREY, row["strategy"] != "oracle")


def _baselines_figure(results: Results, name: str) -> Figure | None:
    """A bar for each agent and baseline on one problem. A bar that would dwarf the rest is cut off."""
    heading = results.problems[name]
    bars = list(_search_bars(results, name) if heading.problem else _allocation_bars(results, name))
    if not bars:
        return None
    figure, axes = _panel(name, 1.2 + 0.24 * len(bars))
    widest = 1.0
    if problem := heading.problem:
        lines = {"best lower bound": (float(least_queries(problem)), "--")}
        for bound in model_of(problem).bounds.values():
            if bound.kind == "asymptote":
                lines[f"{bound.title}, an asymptote"] = bound.value(problem) or 0, ":"
        widest = max(heading.queries or 1, *(value for value, _ in lines.values()))
        widest = max([widest, *(bar.length for bar in bars if bar.length <= 2 * widest)])
        for label, (value, style) in lines.items():
            axes.axvline(value, color="black", ls=style, lw=1, label=f"{label}: {value:.4g}")
        axes.locator_params(axis="x", integer=True)
        figure.legend(loc="outside lower center", ncols=2, frameon=False)
    for position, bar in enumerate(bars):
        axes.barh(position, bar.length, 0.65, color=bar.colour, ec=bar.colour, fill=bar.filled)
        axes.text(1.02, position, bar.note, va="center", size=8, transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(bars)), [shorten(bar.name) for bar in bars])
    axes.set(xlim=(0, 1.05 * widest), ylim=(len(bars) - 0.4, -0.6))
    axes.set_xlabel("queries (filled: accurate and private)" if problem else "share of the oracle's value")
    return figure


def _mark_changes(axes: Axes, curve: list[Json]) -> dict[str, Line2D]:
    """Draw a line at each restart and each new budget of queries. Returns one of each kind, by its label."""
    lines = {}
    budgets = []  # The step from which each holds, and its queries.
    for before, point in pairwise(curve):
        if point.get("restarted"):
            lines["restart from new weights"] = axes.axvline(before["steps"], color="black", ls=":", lw=1)
        if point.get("queries") != before.get("queries"):
            lines["new budget of queries"] = axes.axvline(before["steps"], color=_GREY, ls="--", lw=0.7)
            budgets.append((before["steps"], point["queries"]))
    free_below = math.inf  # Labels go from the right, and one that would overlap the last is left out.
    for steps, queries in [(0, curve[0]["queries"]), *budgets][::-1] if budgets else ():
        if steps <= free_below:
            axes.text(steps, 1.01, str(queries), size=8, va="bottom", transform=axes.get_xaxis_transform())
            free_below = steps - _LABEL_SHARE * curve[-1]["steps"]
    return lines


def _curves_figure(results: Results, name: str) -> Figure | None:
    """A learning curve for each seed. The policy that was scored gets a dot, or a star if it passed."""
    figure, axes = _panel(name, 3.1)
    lines: dict[str, Line2D] = {}  # One of each algorithm, for the legend.
    scores = [0.0, 1.0]  # All that the vertical axis must show.
    for algorithm in results.algorithms:
        for run in (run for run in results.runs(name, algorithm) if run.curve):
            steps, values = zip(*((point["steps"], point["score"]) for point in run.curve), strict=True)
            colour = _colour(results, algorithm)
            scores += values
            (lines[algorithm],) = axes.plot(steps, values, color=colour, lw=1.1, alpha=0.85)
            lines |= _mark_changes(axes, run.curve)
            scored = steps.index(run.steps) if run.steps in steps else 0
            axes.plot(
                steps[scored],
                values[scored],
                "*" if run.passed else ".",
                color=colour,
                ms=9 if run.passed else 5,
            )
    if not lines:
        return None
    axes.set(
        xlabel="steps", ylabel=results.curve_label, xlim=(0, None), ylim=(min(scores), 1.05 * max(scores))
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    labels = [shorten(each) for each in lines]
    columns = 4 if max(map(len, labels)) < 14 else 2
    figure.legend(lines.values(), labels, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _scores_figure(results: Results) -> Figure | None:
    """A panel for each group, with each algorithm's interquartile mean and its confidence interval."""
    groups = {name: row for name, row in results.by_group.items() if row}
    if not groups:
        return None
    sizes = [len(row) + 0.4 for row in groups.values()]
    figure = Figure(figsize=(7.2, 0.6 + 0.4 * len(sizes) + 0.26 * sum(sizes)), layout="constrained")
    panels = figure.subplots(len(sizes), sharex=True, height_ratios=sizes, squeeze=False)[:, 0]
    for axes, (name, row) in zip(panels, groups.items(), strict=True):
        for position, (algorithm, each) in enumerate(row.items()):
            iqm, low, high = each.score
            colour = _colour(results, algorithm)
            if low is not None and high is not None:
                axes.barh(position, high - low, 0.6, low, color=colour, alpha=0.45)
            axes.plot([iqm, iqm], [position - 0.3, position + 0.3], color=colour, lw=2)
            axes.text(
                1.02, position, str(each.score), va="center", size=8, transform=axes.get_yaxis_transform()
            )
        axes.set_yticks(range(len(row)), [shorten(each) for each in row])
        axes.set(xlim=(-0.01, 1.01), ylim=(len(row) - 0.3, -0.7))
        axes.set_title(name, loc="left")
        axes.grid(axis="x", color="#e5e5e5")
        axes.set_axisbelow(True)
    panels[-1].set_xlabel("interquartile mean of the score, with its 95% interval")
    return figure
