"""The estimators' coverage and cost, and the speed of `privgym.mine`.

python benchmarks/mining.py [coverage cost sizes large speed filters]

`sizes` and `large` write up to 10 GB to a temporary folder.
"""

import json
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure
from pyarrow import feather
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
    for name in list(SIMULATED)[1:]:  # Here "auto" is "whole-table".
        found = runs(DELAYS, Mean(BOUNDS), estimator=name)
        privacy, rows = mean_of(found, "privacy_spent"), mean_of(found, "rows_read")
        row(f"`{name}`", f"{privacy:.2g}", f"{rows:,.0f}", covered(found, np.nanmean(DELAYS.clip(*BOUNDS))))


def write_table(folder, suffix, rows):
    """A file with so many delays, resampled from flights, in the column "delay"."""
    path = Path(folder, f"{rows}.{suffix}")
    part = np.random.default_rng(0).choice(DELAYS, min(rows, 10**6)).astype(np.float32)
    parts = range(rows // len(part))
    if suffix == "sqlite":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE t (delay REAL)")
            database.executemany("INSERT INTO t VALUES (?)", zip(part.tolist()))
            for _ in parts[1:]:
                database.execute("INSERT INTO t SELECT delay FROM t WHERE rowid <= ?", (len(part),))
    elif suffix == "npy":
        cells = np.lib.format.open_memmap(path, "w+", [("delay", np.float32)], (rows,))
        cells["delay"].reshape(len(parts), -1)[:] = part
        cells.flush()
    else:
        batch = pa.record_batch({"delay": part})
        with pa.ipc.new_file(str(path), batch.schema) as file:
            for _ in parts:
                file.write(batch)
    return path


def mined(source, folder, turns=7, clock=time.perf_counter, **options):
    """The best time of a real mean on a file or an array, and its median privacy."""
    options |= {"bounds": BOUNDS, "tolerance": TOLERANCE, "ledger": f"{folder}/ledger", "budget": 1000}
    column = "delay" if isinstance(source, Path) else None
    os.sync()  # Or the ledger would wait for the table to be written.
    found = []
    times = []
    for _ in range(turns):
        started = clock()
        found.append(privgym.mine(source, column, **options))
        times.append(clock() - started)
    return min(times), np.median([each.privacy_spent for each in found])


def sizes():
    """Draws docs/cost.png."""
    figure = Figure(figsize=(9, 4.2), dpi=110, layout="constrained")
    plots = figure.subplots(1, 2)
    for suffix, name, colour, powers in (("npy", ".npy", "#0072b2", 10), ("sqlite", "SQLite", "#d55e00", 8)):
        counts = [10**power for power in range(4, powers)] + [5 * 10**7] * (suffix == "sqlite")
        with tempfile.TemporaryDirectory() as folder:
            files = [write_table(folder, suffix, count) for count in counts]
            for estimator, style, turns in (("auto", "o-", 5), ("whole-table", "x--", 3)):
                found = np.array(
                    [mined(file, folder, turns, time.process_time, estimator=estimator) for file in files]
                )
                for axes, figures in zip(plots, found.T, strict=True):
                    axes.loglog(counts, figures, style, color=colour, label=f"{name}, {estimator}")
    for axes, label in zip(plots, ("processor seconds", "privacy spent"), strict=True):
        axes.set(xlabel="rows in the table", ylabel=label)
    figure.legend(*plots[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("The cost of a mean to within 2% of its range")
    figure.savefig(Path(__file__).parent.parent / "docs" / "cost.png")


def large():
    table("the mean of", "`mine`, s", "against", "its time, s", "ratio", "target")

    def compare(name, ours, peer, theirs, target):
        row(name, f"{ours:.3f}", peer, f"{theirs:.3f}", f"{ours / theirs:.2g}", target)

    with tempfile.TemporaryDirectory() as folder:
        file = write_table(folder, "sqlite", 5 * 10**7)
        with closing(sqlite3.connect(file)) as database:
            own = min(
                seconds(lambda: database.execute("SELECT avg(delay) FROM t").fetchone()) for _ in range(3)
            )
        compare("SQLite, 5·10⁷ rows", mined(file, folder)[0], "its own `avg`", own, 0.05)
        for suffix, target in (("npy", 2), ("arrow", "")):
            files = [write_table(folder, suffix, count) for count in (10**9, 10**7)]
            huge, small = (mined(each, folder)[0] for each in files)
            compare(f"`.{suffix}`, 10⁹ rows", huge, "10⁷ rows", small, target)
        huge, small = (
            mined(np.resize(np.arange(100, dtype=np.int8), count), folder)[0] for count in (10**9, 10**7)
        )
        compare("an array of 10⁹ values", huge, "10⁷ values", small, 2)
        for name, cells in {
            "10⁷ floats": np.resize(np.nan_to_num(DELAYS), 10**7),
            "10⁷ floats, 3% empty": np.resize(DELAYS, 10**7),
            "10⁸ floats": np.resize(np.nan_to_num(DELAYS), 10**8),
            "10⁸ single floats": np.resize(np.nan_to_num(DELAYS).astype(np.float32), 10**8),
        }.items():
            own = min(seconds(cells.mean) for _ in range(7))
            compare(
                f"one pass over {name}", mined(cells, folder, estimator="whole-table")[0], "`np.mean`", own, 5
            )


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
                arguments = question | {"ledger": f"{folder}/ledger", "estimator": "bpminer"}
                (peak,) = with_peak(PEAK, file, json.dumps(arguments))
                read, ours = np.min([race(file, arguments) for _ in range(5)], axis=0)
                statistic = "share of a text" if question is SHARE else question["statistic"]
                row(name, statistic, f"{read:.2f}", f"{ours:.2f}", f"{ours / read:.2f}", f"{peak:.0f}")


def race(file, arguments):
    return (
        seconds(lambda: duckdb.connect().sql(f"SELECT {arguments['column']} FROM '{file}'").fetchnumpy()),
        seconds(lambda: privgym.mine(file, **arguments)),
    )


def filters():
    """A mean with and without a filter, against the same query with no privacy. Each is the best of five."""
    table("file", "rows", "`mine`, ms", "with a filter", "DuckDB or SQLite, ms", "with a filter")

    def milliseconds(call):
        times = []
        for _ in range(5):
            started = time.process_time()
            call()
            times.append(time.process_time() - started)
        return f"{1000 * min(times):.0f}"

    def in_duckdb(file, condition):
        cells = feather.read_table(file, memory_map=True) if file.suffix == ".arrow" else None
        source = f"'{file}'" if cells is None else "cells"
        return duckdb.sql(f"SELECT avg(delay) FROM {source} WHERE {condition}").fetchall()

    def in_sqlite(file, condition):
        with closing(sqlite3.connect(file)) as database:
            return database.execute(f"SELECT avg(delay) FROM t WHERE {condition}").fetchall()

    random = np.random.default_rng(0)
    for rows in (20_000, 2_000_000):
        frame = pd.DataFrame(
            {"delay": random.choice(DELAYS, rows), "origin": random.choice(["JFK", "LGA"], rows)}
        )
        with tempfile.TemporaryDirectory() as folder:
            files = {
                name: Path(folder, f"t.{name.lower()}") for name in ("CSV", "Parquet", "Arrow", "SQLite")
            }
            frame.to_csv(files["CSV"])
            frame.to_parquet(files["Parquet"])
            frame.to_feather(files["Arrow"], compression="uncompressed")
            with closing(sqlite3.connect(files["SQLite"])) as database:
                frame.to_sql("t", database, index=False)
            for name, file in files.items():
                mine = partial(privgym.mine, file, **MEAN, ledger=f"{folder}/ledger", budget=100)
                peer = partial(in_sqlite if name == "SQLite" else in_duckdb, file)
                calls = (
                    mine,
                    partial(mine, where="origin=JFK"),
                    partial(peer, "true"),
                    partial(peer, "origin='JFK'"),
                )
                row(name, f"{rows:,}", *map(milliseconds, calls))


if __name__ == "__main__":
    run_parts(coverage, cost, sizes, large, speed, filters)
