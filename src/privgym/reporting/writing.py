"""Writing a report's files."""

import base64
import re
from pathlib import Path
from typing import Any

import jinja2

from privgym.baselines import bounds
from privgym.benchmarking.scores import RESAMPLES, Results
from privgym.core.errors import StorageError
from privgym.core.files import write_atomically
from privgym.core.numbers import share
from privgym.reporting import verdicts
from privgym.reporting.charts import Chart, charts
from privgym.reporting.sheets import sheets

PAGE = "report.html"
_FIGURES = re.compile(r'title="(figures/[a-z0-9-]+\.pdf)"')
_MARK = '<meta name="generator" content="privgym">'
_SEEDS_SHOWN = 3


def write_report(results: Results, folder: Path, own: bool = True) -> Path:
    """Write the page, CSV files and figures. Outside the results' `own` folder, replace only a report."""
    if folder.exists() and not folder.is_dir():
        raise StorageError(f"{folder} is a file, and a report needs a folder")
    drawn, tables = list(charts(results)), sheets(results)
    files = {PAGE: _page(results, drawn, [name for name in tables if tables[name]]).encode(), **tables}
    files |= {f"figures/{chart.name}.pdf": chart.pdf for chart in drawn}
    earlier = (folder / PAGE).read_text("utf-8", "replace") if (folder / PAGE).is_file() else ""
    for path in (folder / name for name in files):
        if not (own or _MARK in earlier) and path.exists():
            raise StorageError(f"{path} is in the way of the report: move it, or choose another folder")
    (folder / "figures").mkdir(parents=True, exist_ok=True)
    for name, content in (dict.fromkeys(_FIGURES.findall(earlier), b"") | files).items():
        if content:
            write_atomically(folder / name, content)
        else:  # What the earlier report had must not pass for part of this one.
            (folder / name).unlink(missing_ok=True)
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
            problem = heading.problem
            rules = {"noisy": bool(problem.noise), "level": problem.level} if problem else {}
            problems.append({"name": name, "players": players, **rules})
    return problems


def _page(results: Results, drawn: list[Chart], tables: list[str]) -> str:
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
        bounds=bounds,
        charts=drawn,
        tables=tables,
        runs=results.run_rows(),
        episodes=_episodes(results),
        resamples=RESAMPLES,
        versions=sorted(versions - {""}),
    )
