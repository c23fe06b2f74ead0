"""Write the benchmark's tables and pictures in docs/results.md and the README, from a folder.

privgym benchmark --suite standard --out standard
python benchmarks/standard_page.py standard
"""

import sys
from pathlib import Path

from timing import fill, row, table

from privgym.benchmarking.folder import BenchmarkFolder
from privgym.benchmarking.scores import Results
from privgym.reporting.charts import charts
from privgym.reporting.verdicts import script_in_words

ROOT = Path(__file__).parent.parent


def cells(results, summaries):
    words = {name: ", ".join(filter(None, (each.headline, each.remark))) for name, each in summaries.items()}
    return [words.get(name, "") for name in results.algorithms]


def groups(results):
    table("", "problems", *results.algorithms)
    for group, summaries in results.by_group.items():
        row(group, len(results.groups[group]), *cells(results, summaries))


def grades(results):
    table("problem", "help", "grade", *results.algorithms)
    for name in results.problems:
        row(
            name,
            results.help.get(name, ""),
            results.grades.get(name, ""),
            *cells(results, results.by_problem[name]),
        )


def problems(results):
    table("problem", "what", "best script")
    for name in results.problems:
        row(name, results.problems[name].description, script_in_words(results, name))


def cost(results):
    minutes = sum(each.processor_seconds for each in results.finished.values()) / 60
    table("suite", "runs", "jobs that crashed", "minutes of processor time")
    row(results.title.partition(": ")[2], len(results.run_rows()), len(results.failures), f"{minutes:.0f}")


if __name__ == "__main__":
    found = Results.of(BenchmarkFolder(Path(sys.argv[1])))
    if len(found.finished) < len(found.jobs):
        sys.exit("the benchmark is not finished")
    fill(ROOT / "README.md", [groups], found)
    fill(ROOT / "docs/results.md", [cost, grades, problems], found)
    for chart in charts(found):
        if chart.name in ("curves-grid-64", "curves-budget-shifting"):
            (ROOT / f"docs/{chart.name}.svg").write_bytes(chart.svg)
