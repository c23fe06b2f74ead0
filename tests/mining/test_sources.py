import json
import os
import shutil
import sqlite3
import tempfile
import tracemalloc
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import feather
from scipy.stats import chisquare

import privgym
from privgym import PrivgymError
from privgym.baselines.estimators import simulate
from privgym.core.tables import Dialect
from privgym.core.tables.reading import open_table
from privgym.mining.ledger import Account
from privgym.mining.mechanisms import GRID, SimulatedCurator, grid_sum
from privgym.mining.statistics import BlockFunction, Mean

AGES = np.where(np.arange(60_000) % 10, 20.0 + np.arange(60_000) % 41, np.nan)
MEAN = {"bounds": (0, 100), "tolerance": 5, "confidence": 1 - 1e-6, "budget": 100}


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("privgym.mining.estimates.LARGE_TABLE", 1000)
    monkeypatch.setattr("privgym.core.tables.sqlite_files._COUNTED_IDS", 1000)


def database(rows, schema="CREATE TABLE t (id INTEGER PRIMARY KEY, age)", name="t.sqlite"):
    with closing(sqlite3.connect(name)) as opened, opened:
        opened.executescript(schema)
        opened.executemany("INSERT INTO t VALUES (?, ?)", rows)
    return name


def write(name, cells):
    if name.endswith(".npy"):
        np.save(name, np.rec.fromarrays([np.arange(len(cells)), cells], names="id,Age"))
    elif name.endswith(".sqlite"):
        database(enumerate(cells.tolist()))
    else:
        compression = "lz4" if name.endswith(".feather") else "uncompressed"
        feather.write_feather(pa.table({"Age": cells}), name, compression=compression, chunksize=7000)
    return name


@pytest.mark.parametrize("estimator", ["bpminer", "whole-table"])
@pytest.mark.parametrize("name", ["t.npy", "t.sqlite", "t.arrow", "t.feather"])
def test_each_source_gives_the_tables_own_value(name, estimator):
    found = privgym.mine(write(name, AGES), "age", estimator=estimator, **MEAN)
    assert found.met and found.low <= np.nanmean(AGES) <= found.high and found.estimator == estimator


@pytest.mark.parametrize("name", ["t.npy", "t.sqlite", "t.arrow", "t.feather"])
@pytest.mark.parametrize("cells", [np.arange(20_000.0), np.arange(20_000).astype(str)])
def test_each_source_reads_the_rows_that_were_drawn(name, cells):
    rows = np.random.default_rng(0).integers(20_000, size=500)
    with open_table(write(name, cells), Dialect(empty=[str(rows[0])])) as file:
        column = file.column("age")
        np.testing.assert_equal(column[rows], np.where(rows == rows[0], np.nan, rows))
        assert np.nansum(np.concatenate(list(column.chunks()))) == 20_000 * 19_999 / 2 - rows[0]
        assert np.flatnonzero(file.column("age", "17")[:] == 1).tolist() == [17]


IDS = {
    "runs and gaps": [start + step for start in range(-9000, 9000, 30) for step in range(start % 7 + 1)],
    "far clusters": [*range(-(2**63), -(2**63) + 500), *range(1500), 2**62, 2**63 - 1],
    "hashes": np.random.default_rng(0).integers(2**62, size=2000).tolist(),
}


@pytest.mark.parametrize("case", IDS)
def test_draws_are_uniform_and_the_rows_are_never_overstated_whatever_the_gaps(case):
    ids = IDS[case]
    with open_table(database(zip(ids, range(len(ids)), strict=True)), Dialect()) as file:
        column = file.column("age")
        drawn = column.sample(SimulatedCurator(0, 0).draw, 20 * len(ids))
        assert chisquare(np.bincount(drawn.astype(int), minlength=len(ids))).pvalue > 1e-4
        assert 0.6 * len(ids) < column.least_rows <= len(column) == len(ids)
        assert np.isfinite(column.draw_cost) == (case != "hashes")


def test_sampling_a_database_does_work_that_does_not_grow_with_it(monkeypatch):
    connect, steps = sqlite3.connect, []

    def counting(*arguments, **options):
        opened = connect(*arguments, **options)
        opened.set_progress_handler(lambda: steps.append(1), 1000)
        return opened

    for rows in (100_000, 400_000):
        database(((2 * row, row % 100) for row in range(rows)), name=f"{rows}.db")
    monkeypatch.setattr("sqlite3.connect", counting)
    work = []
    for rows in (100_000, 400_000):
        steps.clear()
        assert privgym.mine(f"{rows}.db", "age", bounds=(0, 100), tolerance=6).estimator == "bpminer"
        work.append(len(steps))
    assert max(work) < 2 * min(work) and max(work) < 400


@pytest.mark.parametrize("estimator", ["auto", "whole-table"])
def test_an_array_is_never_copied(estimator):
    huge = np.broadcast_to(np.int8(40), 10**10 if estimator == "auto" else 10**7)
    simulate(huge[:1000], Mean((0, 100)), 2, seed=0)
    tracemalloc.start()
    found = simulate(huge, Mean((0, 100)), 2, estimator=estimator, confidence=0.999, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.low <= 40 <= found.high and peak < 5e6


def test_auto_samples_only_where_that_saves_work(monkeypatch):
    def chosen(table, *column, **options):
        return privgym.mine(table, *column, bounds=(0, 100), tolerance=10, budget=100, **options).estimator

    ages = np.tile(AGES, 20)
    Path("t.csv").write_text("age\n" + "40\n" * len(AGES))
    for sampled in (ages, write("t.npy", ages), write("t.arrow", ages), write("t.sqlite", AGES)):
        assert chosen(sampled, *["age"] * isinstance(sampled, str)) == "bpminer"
    for scanned in (["t.csv", "age"], [write("t.feather", ages), "age"], [AGES.tolist()], ["t.sqlite", "id"]):
        assert chosen(*scanned) == "whole-table"
        assert chosen(*scanned, estimator="bpminer") == "bpminer"
    assert simulate(AGES.tolist(), BlockFunction(np.max, (0, 99)), 9, estimator="auto").estimator == "bpminer"
    monkeypatch.setattr("privgym.mining.estimates.LARGE_TABLE", 10**7)
    assert chosen(ages) == "whole-table"


@pytest.mark.parametrize("kind", [np.float64, np.float32])
@pytest.mark.parametrize("bounds", [(0, 100), (-0.3, 0.7), (1e15, 1e15 + 1), (-1e-200, 1e-200)])
def test_the_quick_pass_sums_as_the_general_one_and_no_cell_passes_the_bounds(bounds, kind):
    mean = Mean(bounds)
    cells = np.array([*np.linspace(*bounds, 50), np.inf, -np.inf, np.nan, 1e30], kind)
    for cell in cells[:, None]:
        total, filled = mean.totals([cell])
        assert 0 <= total <= GRID and filled == GRID * (not np.isnan(cell[0]))
        assert abs(total - grid_sum([np.nan_to_num(mean.scaled(cell), nan=0.5)])) <= 1
    assert mean.totals([cells]) == mean.totals(cells[:, None])


def test_names_stay_text_in_sql(cli):
    table, column = 'x"; DROP TABLE t; --', "a\" FROM t --'?"
    quoted = [name.replace('"', '""') for name in (table, column)]
    schema = 'CREATE TABLE t (id, age); CREATE TABLE "{}" ("{}", rowid, value, key)'.format(*quoted)
    name = database([(1, 2)], schema, "odd ?#%.db")
    with closing(sqlite3.connect(name)) as opened, opened:
        opened.executemany(f'INSERT INTO "{quoted[0]}" VALUES (?, 7, 0, 0)', [(40,)] * 30_000)
    before = Path(name).read_bytes()
    options = (
        "--bounds",
        0,
        100,
        "--tolerance",
        9,
        "--confidence",
        0.999999,
        "--estimator",
        "bpminer",
        "--json",
    )
    found = json.loads(cli("mine", name, "--table", table.upper(), "--column", column, *options)[1])
    assert found["low"] <= 40 <= found["high"] and found["estimator"] == "bpminer"
    assert "give --table" in cli("mine", name, "--column", "age", *options)[2]
    assert "no column" in cli("mine", name, "--table", "t", "--column", "age + 1", *options)[2]
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE TABLE t (id PRIMARY KEY, age) WITHOUT ROWID; CREATE VIEW v AS SELECT * FROM t",
        "CREATE TABLE t (id, age); CREATE VIEW v AS SELECT * FROM t",
    ],
)
def test_each_cell_of_a_database_is_read_by_itself(schema):
    cells = [1, 2.5, " 3 ", None, "NA", b"4", "true", 12345678901234567]
    with open_table(database(enumerate(cells), schema)) as file:
        np.testing.assert_equal(file.column("age")[:7], [1, 2.5, 3, np.nan, np.nan, 4, 1])
        assert np.flatnonzero(file.column("age", "12345678901234567")[:] == 1).tolist() == [7]


@pytest.mark.parametrize("name", ["t.npy", "t.sqlite", "t.arrow"])
def test_a_bad_cell_is_not_quoted_and_costs_a_pass_nothing(name):
    write(name, np.array(["40"] * 20_000 + ["SECRET"] * 20_000))
    with pytest.raises(PrivgymError, match="no number") as error:
        privgym.mine(name, "age", estimator="whole-table", **MEAN)
    assert "SECRET" not in str(error.value) and not Account().path.exists()
    with pytest.raises(PrivgymError, match="no number.*This call had spent"):
        privgym.mine(name, "age", estimator="bpminer", bounds=(0, 100), tolerance=9)


@pytest.mark.parametrize("name", ["t.npy", "t.sqlite", "t.arrow"])
def test_a_damaged_file_or_a_missing_column_is_named(name):
    content = Path(write(name, AGES)).read_bytes()
    with pytest.raises(PrivgymError, match=f"{name}: it has no column 'weight'"):
        privgym.mine(name, "weight", **MEAN)
    for damaged in (content[: len(content) // 2], b"age\n1\n" * 99):
        Path(name).write_bytes(damaged)
        with pytest.raises(PrivgymError, match=f"{name}: it is damaged"):
            privgym.mine(name, "age", **MEAN)
    assert not Account().path.exists()


def test_npy_files_of_each_shape():
    matrix = np.arange(12, dtype=">i2").reshape(4, 3)
    for array, column in ((matrix, "2"), (np.asfortranarray(matrix), "2"), (matrix[:, 1], None)):
        np.save("t.npy", array)
        with open_table("t.npy", Dialect()) as file:
            assert file.column(column)[np.array([3, 0])].tolist() == [10, 1]
    for array, cause in (
        (matrix, "number from 1 to 3"),
        (np.array([{}]), "objects"),
        (np.ones(0), "no rows"),
    ):
        np.save("t.npy", array)
        with pytest.raises(PrivgymError, match=cause):
            privgym.mine("t.npy", **MEAN)


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE VIEW v AS SELECT * FROM t WHERE age > 30",
        "CREATE VIEW v AS SELECT age / (SELECT max(age) FROM t) AS age FROM t",
        "CREATE VIEW v AS SELECT json_extract('x', age) AS age FROM t",
        "CREATE VIRTUAL TABLE v USING fts5(age, content=t)",
    ],
)
def test_a_view_is_refused_whatever_its_rows(schema):
    messages = set()
    for rows in (0, 5000):
        Path("t.sqlite").unlink(missing_ok=True)
        name = database([(1, 40)] * rows, f"CREATE TABLE t (id, age); {schema}")
        with pytest.raises(PrivgymError, match="view.*--where") as error:
            privgym.mine(name, "age", table_name="V", **MEAN)
        messages.add(str(error.value))
    assert len(messages) == 1 and not Account().path.exists()


def test_a_database_of_views_alone_says_so():
    with closing(sqlite3.connect("t.db")) as opened:
        opened.execute("CREATE VIEW t AS SELECT 40 AS age")
    with pytest.raises(PrivgymError, match="view.*--where"):
        privgym.mine("t.db", "age", **MEAN)


def backwards(first, second):
    return (first < second) - (first > second)


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE TABLE t (id, age); CREATE TABLE u (doc); CREATE INDEX i ON u (json_extract(doc, '$.a'))",
        "CREATE TABLE t (id, age); CREATE TABLE u (doc, a AS (doc ->> 'a'), b AS (own(doc)) STORED)",
        "CREATE TABLE t (id, raw, age AS (json_extract(json_array(raw), '$[0]')))",
        "CREATE TABLE t (id, age, other AS (own(age))); CREATE INDEX i ON t (own(id))",
        "CREATE TABLE t (id COLLATE backwards UNIQUE, age COLLATE backwards); CREATE INDEX i ON t (age)",
        "CREATE TABLE t (id, age); CREATE INDEX i ON t (id COLLATE backwards)",
        "CREATE TABLE t (id, age, UNIQUE (id COLLATE backwards)); CREATE INDEX i ON t (age COLLATE nocase)",
        "CREATE TABLE t (id, age, PRIMARY KEY (id COLLATE backwards)) WITHOUT ROWID",
        "CREATE TABLE t (id PRIMARY KEY, age); CREATE INDEX i ON t (age DESC)",
        "CREATE TABLE t (id COLLATE backwards PRIMARY KEY, age) WITHOUT ROWID; CREATE INDEX i ON t (age)",
    ],
)
def test_a_database_reads_with_its_columns_aligned_whatever_its_indexes_and_formulas(schema):
    with closing(sqlite3.connect("t.db")) as opened, opened:
        opened.create_collation("backwards", backwards)
        opened.create_function("own", 1, str, deterministic=True)
        opened.executescript(schema)
        opened.executemany("INSERT INTO t VALUES (?, ?)", [(str(row), row % 7) for row in range(900)])
    with open_table("t.db", table_name="t") as table:
        ids, ages = (table.column(name)[:] for name in ("id", "age"))
    assert sorted(ids) == list(range(900)) and (ids % 7 == ages).all()


def test_a_formula_that_fails_is_no_damage_and_quotes_no_cell():
    name = database([(1, "SECRET")], "CREATE TABLE t (id, path)")
    database([], "ALTER TABLE t ADD COLUMN age AS (json_extract('1', path))")
    with pytest.raises(PrivgymError, match="formula of a generated column") as error:
        privgym.mine(name, "age", **MEAN)
    assert "SECRET" not in str(error.value)


@contextmanager
def as_a_reader_of(files, mode, folder_mode=0o555):
    """A read-only folder with copies of the files. Root may do anything, so it becomes another user."""
    with tempfile.TemporaryDirectory() as folder:
        for file in files:
            os.chmod(shutil.copy(file, folder), mode)
        os.chmod(folder, folder_mode)
        user = os.geteuid()
        os.seteuid(user or 65534)
        try:
            yield Path(folder)
        finally:
            os.seteuid(user)


@pytest.mark.parametrize("beside", [[], ["t.db-wal"], ["t.db-wal", "t.db-shm"]])
def test_a_database_in_wal_mode_reads_whole_in_a_read_only_folder(beside):
    with closing(sqlite3.connect("t.db")) as opened:
        opened.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (age); INSERT INTO t VALUES (1), (2)")
        if not beside:
            opened.execute("PRAGMA wal_checkpoint")
        with as_a_reader_of(["t.db", *beside], 0o444) as folder, open_table(folder / "t.db") as table:
            assert table.column("age")[:].tolist() == [1, 2]


@pytest.mark.parametrize("modes", [(0o000, 0o555), (0o444, 0o000)])
def test_a_questions_file_that_may_not_be_read(modes):
    Path("q.csv").write_text("statistic,tolerance\ncount,5\n")
    with as_a_reader_of(["q.csv"], *modes) as folder, pytest.raises(PrivgymError, match="Permission denied"):
        privgym.mine_questions({"x": AGES}, folder / "q.csv")


@pytest.mark.parametrize("modes", [(0o000, 0o555), (0o444, 0o000)])
@pytest.mark.parametrize("name", ["t.npy", "t.sqlite", "t.arrow", "t.parquet", "t.csv.gz"])
def test_a_file_that_may_not_be_read_is_not_called_damaged(name, modes):
    with (
        as_a_reader_of([write(name, AGES[:9])], *modes) as folder,
        pytest.raises(PrivgymError, match="[Pp]ermission denied"),
        open_table(folder / name),
    ):
        pass


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("new_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_an_arrow_stream_and_a_categorical_column_as_polars_writes_it(new_writer, compression):
    words = pa.array(["a city with a very long name", "Oslo"], pa.string_view())
    cities = pa.DictionaryArray.from_arrays(pa.array([1, 0, None], pa.uint32()), words)
    batch = pa.record_batch({"id": [1, 2, 3], "city": cities})
    with new_writer("t.arrow", batch.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write(batch)
        file.write(batch)
    for whole_rows in (0, 9):
        with open_table("t.arrow") as table:
            for equals, matches in (("oslo", [1, 0, np.nan]), ("Rome", [0, 0, np.nan])):
                column = table.column("city", equals, whole_rows)
                np.testing.assert_equal(column[:], matches * 2)
                np.testing.assert_equal(column[np.array([3, 1, 5])], matches)
