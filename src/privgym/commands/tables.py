"""Comparisons and benchmarks as tables for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from privgym.allocation import AllocatorComparison, in_words
from privgym.baselines import ADVERSARIES
from privgym.baselines.search.models import least_queries, model_of
from privgym.comparison import Comparison, Row, standing_in_words
from privgym.core.numbers import share
from privgym.sweeps import Point, Sweep

if TYPE_CHECKING:
    from privgym.benchmarking.records import Result

_SHORT_NAMES = {
    "last-query": "last",
    "proportional": "prop",
    "truncated-proportional": "trunc",
    "densest-window": "dens",
    "prior": "prior",
}


def comparison_table(comparison: Comparison, named: Sequence[str] = ()) -> Group:
    """A comparison as a table with notes. Names are shown as they are, never read as markup.

    Args:
        comparison: its strategies each get a row, and then its bounds.
        named: the adversaries that keep a column beside trained attackers, where the rest are summed up by
            their best. Without attackers, every scored adversary has a column.
    """
    problem = comparison.problem
    rows = comparison.rows
    attacks = next((row.attacks for row in rows if row.attacks), ())
    scored = list(next((row.audit.adversaries for row in rows if row.audit), ADVERSARIES))
    names = list(named) if attacks else scored
    given_labels = iter(_numbered("given", sum(name not in _SHORT_NAMES for name in names)))
    headings = [_SHORT_NAMES.get(name) or next(given_labels) for name in names]
    legend = ", ".join(
        name if label == name else f"{label} = {name}" for name, label in zip(names, headings, strict=True)
    )
    if attacks:
        labels = _numbered("learned", len(attacks))
        headings = [*(each for label in labels for each in (label, "99% interval")), *headings, "fixed"]
        trained = [
            f"{label} = a {attack.adversary.name} adversary trained on each strategy, on "
            f"{attack.episodes:,} fresh episodes"
            for label, attack in zip(labels, attacks, strict=True)
        ]
        legend = "; ".join(filter(None, [*trained, legend, f"fixed = the best of {', '.join(scored)}"]))

    table = Table(title=Text(str(problem)), box=box.SIMPLE_HEAD, padding=(0, 0), show_edge=False)
    table.add_column("", overflow="fold")
    for heading in ("queries", "acc.", "private", "leak", *headings):
        table.add_column(heading, justify="right", no_wrap=True, min_width=len(heading))
    for row in rows:
        style = "green" if row.audit and row.audit.passed else ""
        table.add_row(*(Text(cell, style) for cell in _cells(row, names, len(attacks))))
    table.add_section()
    notes = []
    for bound in model_of(problem).bounds.values():
        value = bound.value(problem)
        table.add_row(bound.title, "–" if value is None else f"{value:.4g}")
        if value is None:
            notes.append(f"{bound.title} applies only where {bound.regime}.")
        elif value <= 0:
            notes.append(f"{bound.title} is not positive here, so it says nothing.")

    return Group(
        table,
        Text(""),
        Text(
            f"acc. = accuracy. leak = the best possible adversary's success, private if ≤ 1/{problem.level}."
        ),
        Text(_standings(comparison)),
        Text(f"Success of weaker adversaries: {legend}."),
        Text(model_of(problem).caveat),
        *map(Text, notes),
        *(Text(note) for row in rows if (note := _note(row))),
    )


def _standings(comparison: Comparison) -> str:
    """The best lower bound, and how far from it each strategy is that passes."""
    problem = comparison.problem
    passing = [
        (row.audit.queries, row.strategy.name) for row in comparison.rows if row.audit and row.audit.passed
    ]
    standings = "; ".join(
        f"{name} is {standing_in_words(problem, queries)}" for queries, name in sorted(passing)
    )
    return f"No accurate and private strategy needs fewer than {least_queries(problem)} queries" + (
        f": {standings}." if standings else "."
    )


def _numbered(label: str, count: int) -> list[str]:
    """So many column headings, which are numbered if there are several."""
    return [label] if count == 1 else [f"{label}{number + 1}" for number in range(count)]


def _cells(row: Row, names: list[str], attackers: int) -> list[str]:
    """One strategy's row. "~" marks a sampled figure, and "≤" a leak that is only an upper bound."""
    audit = row.audit
    if audit is None:
        return [row.strategy.name, f"{row.strategy.planned_queries:.2g}"]
    sampled_mark = "" if audit.exact else "~"
    format_success = "~{:.2f}".format if audit.scores_sampled else share
    successes = [format_success(audit.adversaries[name]) for name in names]
    if attackers:
        learned = [
            cell
            for attack in row.attacks
            for cell in (share(attack.success), "–".join(map(share, attack.interval)))
        ]
        successes = [
            *(learned or ["–", "–"] * attackers),
            *successes,
            format_success(max(audit.adversaries.values())),
        ]
    return [
        row.strategy.name,
        f"{sampled_mark}{audit.queries}",
        sampled_mark + share(audit.accuracy),
        sampled_mark + {True: "yes", False: "no", None: "?"}[audit.private],
        ("≤" if audit.leak_is_bound else sampled_mark) + share(audit.leak),
        *successes,
    ]


def _note(row: Row) -> str:
    """What the table says of a row below it, or "" if there is nothing to add."""
    audit = row.audit
    name = row.strategy.name
    description = row.strategy.description
    if audit is None:
        return f"{name}: not audited, since it makes too many queries."
    parts = []
    if description:
        parts += [description, audit.localization]
    if not audit.exact:
        low, high = audit.leak_interval
        parts.append(f"~ {audit.method}; leak between {low:.3g} and {high:.3g}")
    elif audit.scores_sampled:
        parts.append(f"{audit.method}; ~ from samples")
    return f"{name}: {'; '.join(parts)}." if parts else ""


def sweep_table(swept: Sweep) -> Group:
    """A sweep as a table, with a row for each value, and a column for each strategy and for the bounds."""
    names = swept.strategies()
    points = {(point.strategy, swept.value_of(point)): point for point in swept.points}
    lines = swept.lines()
    table = Table(title=Text(swept.title), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in (swept.symbol, *names, *lines):
        table.add_column(Text(heading), justify="right", overflow="fold")
    for index, value in enumerate(swept.values):
        cells = [_sweep_cell(swept, points.get((name, value))) for name in names]
        heights = [line[index] for line in lines.values()]
        label = swept.problem.show(value) if swept.vary == "epsilon" else str(value)
        table.add_row(label, *cells, *("–" if each is None else f"{each:.4g}" for each in heights))
    if swept.vary == "queries":
        note = "Each cell is the least leak of an accurate version with at most so many queries."
    else:
        note = "Each cell has the queries, and in brackets how many that is above the best lower bound."
    return Group(table, Text(""), Text(f"{note} ~ = from samples."))


def _sweep_cell(swept: Sweep, point: Point | None) -> str:
    if point is None:
        return "–"
    if point.queries is None or point.leak is None:
        return "fails"
    mark = "" if point.exact else "~"
    if swept.vary == "queries":
        return mark + share(point.leak)
    above = point.queries - least_queries(point.problem)
    remark = "does not pass" if not point.passed else f"+{above}" if above else "optimal"
    return f"{mark}{point.queries} ({remark})"


def allocator_table(comparison: AllocatorComparison) -> Group:
    """Allocators as shares of the oracle's value, with their lead over the best scripted one."""
    title = Text(f"{comparison.episodes:,} paired episodes, {in_words(comparison.arguments)}")
    table = Table(title=title, box=box.SIMPLE_HEAD, show_edge=False)
    table.add_column("", overflow="fold")
    for heading in ("value", "% of oracle", "lead, points"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in comparison.rows:
        earned = f"{100 * row.share_of_oracle:.1f} ± {100 * (row.interval[1] - row.share_of_oracle):.1f}"
        lead = f"{100 * row.lead:+.1f} ± {100 * (row.lead_interval[1] - row.lead):.1f}"
        table.add_row(Text(row.strategy), f"{row.value:.1f}", earned, lead)
    notes = (
        f"lead = over {comparison.best_scripted}, the best scripted allocator. ± gives 95% intervals.",
        "The scripted allocators were tuned on other episodes. The oracle knows the future.",
    )
    return Group(table, Text(""), *map(Text, notes))


def job_line(result: "Result") -> str:
    """The line that a benchmark prints when a job ends."""
    if result.status != "done":
        return f"{result.key}: {result.status}. {result.error}".strip()
    parts = [f"score {share(result.score)}", result.findings.get("verdict"), f"{result.steps or 0:,} steps"]
    shown = [] if result.key.algorithm is None else [part for part in parts if part]
    return f"{result.key}: " + "; ".join([*shown, f"{result.seconds:.0f} s"])


def benchmark_table(results: dict[str, Any]) -> Group:
    """What `privgym.benchmark` returned: a row for each problem and algorithm, and the verdict."""
    title = Text(f"{results['suite']['name']}, version {results['suite']['version']}")
    table = Table(title=title, box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("problem", "algorithm"):
        table.add_column(heading, overflow="fold")
    for heading in ("score", "pass", "steps to pass", "failed"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in results["problems"]:
        passed = "" if row["passed"] is None else f"{row['passed']}/{row['runs']}"
        steps = "" if row["steps_to_pass"] is None else f"{row['steps_to_pass']:,.0f}"
        cells = row["scope"], row["algorithm"], share(row["iqm"]), passed, steps, str(row["failed"] or "")
        table.add_row(*map(Text, cells))
    return Group(Text(""), table, Text(""), *map(Text, results["verdict"]))
