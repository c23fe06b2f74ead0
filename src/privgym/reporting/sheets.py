"""The results as CSV."""

import csv
import io
from typing import Any

from privgym.baselines.search.models import model_of
from privgym.benchmarking.scores import Results
from privgym.reporting.verdicts import baseline_rows

_BASELINE_COLUMNS = ("queries", "accuracy", "leak", "cover", "private", "exact", "passed", "share_of_oracle")


def sheets(results: Results) -> dict[str, bytes]:
    """The content of each CSV file that has rows, by its name. docs/report.md lists them."""
    as_json = results.to_json()
    tables = {
        "runs": as_json["runs"],
        "summary": [{"kind": kind, **row} for kind in ("group", "problem") for row in as_json[f"{kind}s"]],
        "curves": [
            key.model_dump() | {name: point.get(name) for name in ("steps", "score", "accuracy", "leak")}
            for key, result in results.finished.items()
            for point in result.curve
        ],
        "baselines": [
            {"problem": name, "strategy": row["strategy"], **{key: row.get(key) for key in _BASELINE_COLUMNS}}
            for name in results.problems
            for row in baseline_rows(results, name)
        ],
        "bounds": [
            {"problem": name, "bound": key, "kind": bound.kind, "queries": bound.value(heading.problem)}
            for name, heading in results.problems.items()
            if heading.problem
            for key, bound in model_of(heading.problem).bounds.items()
        ],
    }
    return {f"{name}.csv": sheet(rows) for name, rows in tables.items() if rows}


def sheet(rows: list[dict[str, Any]]) -> bytes:
    """A CSV file of rows that all have the same keys."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(rows[0].keys())
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: Any) -> Any:
    """Put ' before text that starts with no letter, which a spreadsheet might run or read as a date."""
    return f"'{value}" if isinstance(value, str) and value and not value[0].isalpha() else value
