"""Writing a report's files."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from privgym.agents.games.table import HELP
from privgym.api.comparison_rows import standing_in_words
from privgym.benchmarking.scores import GRADES, RESAMPLES, Results
from privgym.core.numbers import share
from privgym.reporting import verdicts
from privgym.reporting.bounds import explained_bounds
from privgym.reporting.charts import Chart, charts
from privgym.reporting.replacing import PAGE, replace_files
from privgym.reporting.sheets import sheets

_SEEDS_SHOWN = 3


def write_report(results: Results, folder: Path) -> Path:
    """Write the page, the CSV files and the figures, in place of an earlier report.

    Args:
        results: what the report shows.
        folder: where it goes.

    Returns:
        The path of the page.

    Raises:
        StorageError: if a file of the user's is in the way. Nothing is written then.
    """
    drawn = list(charts(results))
    tables = sheets(results)
    figures = {f"figures/{chart.name}.pdf": chart.pdf for chart in drawn}
    replace_files(folder, {PAGE: _page(results, drawn, list(tables)).encode(), **tables, **figures})
    return folder / PAGE


def _episodes(results: Results) -> list[dict[str, Any]]:
    """For each problem, the episodes of each algorithm's first seeds, and those of the best script."""
    problems = []
    for name, heading in results.problems.items():
        players = []
        for algorithm in [*results.algorithms, None]:
            for run in results.runs(name, algorithm)[:_SEEDS_SHOWN]:
                seed = "" if run.key.seed is None else f", seed {run.key.seed}"
                if run.episodes:
                    label = run.findings["shown"] if algorithm is None else algorithm + seed
                    players.append({"name": label, "episodes": run.episodes})
        if players:
            shown: dict[str, Any] = {"name": name, "players": players}
            if problem := heading.problem:
                shown |= {"range": problem.range, "epsilon": float(problem.epsilon), "level": problem.level}
                shown["noisy"] = bool(problem.noise)
            problems.append(shown)
    return problems


def _page(results: Results, drawn: list[Chart], tables: list[str]) -> str:
    """The HTML of the report. It embeds the charts, and only names the CSV files in `tables`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("privgym.reporting", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "share": share,
        "count": lambda value: "–" if value is None else f"{value:,.0f}",
        "picture": lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}",
    }
    versions = {", ".join(map(" ".join, each.versions.items())) for each in results.finished.values()}
    return templates.get_template(PAGE).render(
        results=results,
        verdict=verdicts.verdict(results),
        verdicts=verdicts,
        tasks=verdicts.tasks(results),
        explained_bounds=explained_bounds,
        standing=standing_in_words,
        charts=drawn,
        tables=tables,
        runs=results.run_rows(),
        episodes=_episodes(results),
        help=HELP,
        grades=GRADES,
        resamples=RESAMPLES,
        versions=sorted(versions - {""}),
    )
