"""Comparisons of allocators, and benchmarks, as tables for the terminal."""

from typing import TYPE_CHECKING, Any

from privgym.agents.games.table import HELP
from privgym.api.allocation import AllocatorComparison, in_words
from privgym.core.numbers import share
from privgym.core.printing import TextTable

if TYPE_CHECKING:
    from privgym.benchmarking.records import Result


def allocator_table(comparison: AllocatorComparison) -> TextTable:
    """Allocators as shares of the oracle's value, with their lead over the best scripted one."""
    title = f"{comparison.episodes:,} paired episodes, {in_words(comparison.arguments)}"
    rows = []
    for row in comparison.rows:
        earned = f"{100 * row.share_of_oracle:.1f} ± {100 * (row.interval[1] - row.share_of_oracle):.1f}"
        lead = f"{100 * row.lead:+.1f} ± {100 * (row.lead_interval[1] - row.lead):.1f}"
        rows.append([row.strategy, f"{row.value:.1f}", earned, lead])
    notes = (
        f"lead = over {comparison.best_scripted}, the best scripted allocator. ± gives 95% intervals.",
        "The scripted allocators were tuned on other episodes. The oracle knows the future.",
    )
    return TextTable(title, [""], ["value", "% of oracle", "lead, points"], rows, notes)


def job_line(result: "Result") -> str:
    """The line that a benchmark prints when a job ends."""
    if result.status != "done":
        return f"{result.key}: " + ("skipped" if result.status == "skipped" else f"crashed. {result.error}")
    parts = [f"score {share(result.score)}", result.findings.get("verdict"), f"{result.steps or 0:,} steps"]
    shown = [] if result.key.algorithm is None else [part for part in parts if part]
    return f"{result.key}: " + "; ".join([*shown, f"{result.seconds:.0f} s"])


def benchmark_table(results: dict[str, Any]) -> TextTable:
    """What `privgym.benchmark` returned: a row for each problem and algorithm, and the verdict."""
    title = f"\n{results['suite']['name']}, version {results['suite']['version']}"
    rows = []
    for row in results["problems"]:
        passed = "" if row["passed"] is None else f"{row['passed']}/{row['runs']}"
        passed += f" (~{row['passed_statistically']})" if row["passed_statistically"] else ""
        above = "" if row["above_bound"] is None else f"{round(row['above_bound'], 1):g}"
        steps = "" if row["steps_to_pass"] is None else f"{row['steps_to_pass']:,.0f}"
        problem = row["scope"]
        names = (
            problem,
            results["help"].get(problem, ""),
            results["grades"].get(problem, ""),
            row["algorithm"],
        )
        crashed = [str(row["failed"])] if row["failed"] else []
        rows.append([*names, passed, above, steps, share(row["iqm"]), *crashed])
    figures = ["pass", "above\nbound", "steps\nto pass", "score"]
    if any(row["failed"] for row in results["problems"]):
        figures.append("crashed")
    meanings = [f"{rank} help: {HELP[rank]}." for rank in HELP if rank in results["help"].values()]
    if any(row["passed_statistically"] for row in results["problems"]):
        meanings.insert(0, "~ marks how many of the passes are statistical verdicts.")
    notes = [*map(str.capitalize, meanings), *results["verdict"]]
    return TextTable(title, ["problem", "help", "grade", "algorithm"], figures, rows, notes)
