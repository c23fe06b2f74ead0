"""Comparisons of allocators, and benchmarks, as tables for the terminal."""

from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from privgym.api.allocation import AllocatorComparison, in_words
from privgym.core.numbers import share

if TYPE_CHECKING:
    from privgym.benchmarking.records import Result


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
        return f"{result.key}: " + ("skipped" if result.status == "skipped" else f"crashed. {result.error}")
    parts = [f"score {share(result.score)}", result.findings.get("verdict"), f"{result.steps or 0:,} steps"]
    shown = [] if result.key.algorithm is None else [part for part in parts if part]
    return f"{result.key}: " + "; ".join([*shown, f"{result.seconds:.0f} s"])


def benchmark_table(results: dict[str, Any]) -> Group:
    """What `privgym.benchmark` returned: a row for each problem and algorithm, and the verdict."""
    title = Text(f"{results['suite']['name']}, version {results['suite']['version']}")
    table = Table(title=title, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1))
    for heading in ("problem", "grade", "algorithm"):
        table.add_column(heading, overflow="fold")
    for heading in ("pass", "above\nbound", "steps\nto pass", "score", "crashed"):
        table.add_column(heading, justify="right", no_wrap=True)
    for row in results["problems"]:
        passed = "" if row["passed"] is None else f"{row['passed']}/{row['runs']}"
        passed += f" ({row['passed_statistically']} statistical)" if row["passed_statistically"] else ""
        above = "" if row["above_bound"] is None else f"{round(row['above_bound'], 1):g}"
        steps = "" if row["steps_to_pass"] is None else f"{row['steps_to_pass']:,.0f}"
        names = row["scope"], results["grades"].get(row["scope"], ""), row["algorithm"]
        cells = *names, passed, above, steps, share(row["iqm"]), str(row["failed"] or "")
        table.add_row(*map(Text, cells))
    return Group(Text(""), table, Text(""), *map(Text, results["verdict"]))
