"""The estimators' coverage and cost, and the speed of `privgym.mine`.

python benchmarks/mining.py [coverage cost sizes speed]
"""

import json
import tempfile
from pathlib import Path

import duckdb
import numpy as np
from matplotlib.figure import Figure
from timing import row, run_parts, seconds, table, with_peak

import privgym
from privgym.baselines.estimators import SIMULATED, simulate
from privgym.core.tables import reading as tables
from privgym.mining.statistics import Mean, Quantile, Share

BOUNDS, TOLERANCE, RUNS = (-60, 180), 4.8, 1000

with tables.flights_file() as path:
    DELAYS = tables.read_column(path, "arr_delay", tables.Dialect())


def runs(values, statistic, tolerance=TOLERANCE, count=RUNS, **options):
    return [simulate(values, statistic, tolerance, seed=seed, spend=1000, **options) for seed in range(count)]


def covered(found, truth):
    return f"{sum(each.met and each.low <= truth <= each.high for each in found):,}"


def mean_of(found, figure):
    return np.mean([getattr(each, figure) for each in found])


def coverage():
    random, rows = np.random.default_rng(0), len(DELAYS)
    table("table", "mean", "share above 15", "median", "privacy of the mean", "rows read for the mean")
    for name, values in {
        "flights": DELAYS,
        "skewed: log-normal(2, 1.5)": random.lognormal(2, 1.5, rows),
        "two-point: 3% at 180, the rest at −60": np.where(random.random(rows) < 0.03, 180.0, -60.0),
        "flights, 80% emptied": np.where(random.random(rows) < 0.8, np.nan, DELAYS),
        "flights, first 500 rows": DELAYS[:500],
    }.items():
        filled, means = values[~np.isnan(values)].clip(*BOUNDS), runs(values, Mean(BOUNDS))
        row(
            name,
            covered(means, filled.mean()),
            covered(runs(values, Share(above=15), 0.02), (filled > 15).mean()),
            covered(runs(values, Quantile(0.5, BOUNDS)), np.median(filled)),
            f"{mean_of(means, 'privacy_spent'):.2g}",
            f"{mean_of(means, 'rows_read'):,.0f}",
        )


def cost():
    table("estimator", "privacy spent", "rows read", f"covered, of {RUNS:,}")
    for name in SIMULATED:
        found = runs(DELAYS, Mean(BOUNDS), estimator=name)
        privacy, rows = mean_of(found, "privacy_spent"), mean_of(found, "rows_read")
        row(f"`{name}`", f"{privacy:.2g}", f"{rows:,.0f}", covered(found, np.nanmean(DELAYS.clip(*BOUNDS))))


def sizes():
    """Draws docs/cost.png, on tables that are resampled from flights."""
    counts, figure = (
        np.geomspace(1e3, 1e7, 9).astype(int),
        Figure(figsize=(9, 4.2), dpi=110, layout="constrained"),
    )
    whole, plots = np.random.default_rng(0).choice(DELAYS, counts[-1]), figure.subplots(1, 2)
    styles = {
        "bpminer": "o-",
        "whole-table": "x--",
        "gupt": "+:",
        "winsorized": "s:",
        "bpminer-classic": "v-.",
    }
    for name, style in styles.items():
        found = [runs(whole[:count], Mean(BOUNDS), count=3, estimator=name) for count in counts]
        for axes, field in zip(plots, ("privacy_spent", "rows_read"), strict=True):
            label = name + " (does not cover)" * ("classic" in name)
            axes.loglog(counts, [mean_of(each, field) for each in found], style, label=label)
            axes.set(xlabel="rows in the table", ylabel=field.replace("_", " "))
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    figure.suptitle("The cost of a mean to within 2% of its range")
    figure.savefig(Path(__file__).parent.parent / "docs" / "cost.png")


PEAK = """
import json, sys, privgym
privgym.mine(sys.argv[1], **json.loads(sys.argv[2]))
"""
MEAN = {"column": "delay", "statistic": "mean", "bounds": BOUNDS, "tolerance": TOLERANCE}
MEDIAN = MEAN | {"statistic": "median"}
SHARE = {"column": "origin", "statistic": "share", "equals": "JFK", "tolerance": 0.02}
PLAIN = "id, delay, ['JFK', 'LGA', 'EWR'][id % 3 + 1] AS origin"
NOTE = "CASE WHEN id % {} = 0 THEN 'late,' || chr(10) || 'then diverted' ELSE 'ok' END AS note"
FILES = {  # The suffix, the columns, DuckDB's options for writing, and the questions.
    "CSV": ("csv", PLAIN, "", (MEAN, MEDIAN, SHARE)),
    "CSV, every number distinct": ("csv", "id, delay + hash(id) / 2 ** 64 AS delay", "", (MEAN,)),
    "CSV, every cell quoted": ("csv", PLAIN, "(FORCE_QUOTE *)", (MEAN, SHARE)),
    "CSV, a line break in 1% of rows": ("csv", f"{PLAIN}, {NOTE.format(100)}", "", (MEAN,)),
    "CSV, a line break in every row": ("csv", f"{PLAIN}, {NOTE.format(1)}", "", (MEAN,)),
    "CSV, gzipped": ("csv.gz", PLAIN, "", (MEAN,)),
    "Parquet": ("parquet", PLAIN, "", (MEAN, MEDIAN, SHARE)),
}


def speed():
    """On 10 million rows: the best of five turns, against DuckDB fetching the column as an array."""
    table("file", "statistic", "DuckDB's read, s", "`mine`, s", "ratio", "peak memory, MB")
    rows = {"id": np.arange(10**7), "delay": np.random.default_rng(0).choice(DELAYS, 10**7)}  # noqa: F841
    for name, (suffix, columns, options, questions) in FILES.items():
        with tempfile.TemporaryDirectory() as folder:
            file = f"{folder}/big.{suffix}"
            duckdb.sql(f"COPY (SELECT {columns} FROM rows) TO '{file}' {options}")
            for question in questions:
                arguments = question | {"ledger": f"{folder}/ledger"}
                (peak,) = with_peak(PEAK, file, json.dumps(arguments))
                read, mined = np.min([race(file, arguments) for _ in range(5)], axis=0)
                statistic = "share of a text" if question is SHARE else question["statistic"]
                row(name, statistic, f"{read:.2f}", f"{mined:.2f}", f"{mined / read:.2f}", f"{peak:.0f}")


def race(file, arguments):
    return (
        seconds(lambda: duckdb.connect().sql(f"SELECT {arguments['column']} FROM '{file}'").fetchnumpy()),
        seconds(lambda: privgym.mine(file, **arguments)),
    )


if __name__ == "__main__":
    run_parts(coverage, cost, sizes, speed)
