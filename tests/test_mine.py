import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import pytest

import privgym
from privgym import StorageError
from privgym.core.ledger import Account
from privgym.core.tables import Dialect, read_column

STORED = Path(__file__).parent / "data" / "ledger-v1.sqlite"
MEAN = ("--column", "age", "--bounds", 0, 100, "--tolerance", 2)
CELLS = [31.5, np.nan, 7, 52]


@pytest.fixture
def table(tmp_path):
    rows = (f"{index},{20 + index % 41},{'Paris' if index % 4 else 'Oslo'}\n" for index in range(4100))
    (tmp_path / "people.csv").write_text("id,age,city\n" + "".join(rows))
    return tmp_path / "people.csv"


def mined(cli, *arguments, status=0):
    code, out, err = cli("mine", *arguments, "--json")
    assert code == status, err
    return json.loads(out)


def test_each_statistic_from_csv_and_parquet(cli, table):
    duckdb.read_csv(str(table)).write_parquet("people.parquet")
    sure = ("--confidence", 0.999999, "--budget", 100)
    for file, options, truth in [
        (table, MEAN, 40),
        ("people.parquet", MEAN, 40),
        (table, (*MEAN, "--statistic", "median"), 40),
        (table, (*MEAN, "--statistic", "quantile", "--quantile", 0.9), 56),
        (table, ("--column", "age", "--statistic", "share", "--above", 50, "--tolerance", 0.02), 10 / 41),
        (
            "people.parquet",
            ("--column", "age", "--statistic", "share", "--equals", "20.0", "--tolerance", 0.02),
            1 / 41,
        ),
        (table, ("--column", "city", "--statistic", "share", "--equals", "oslo", "--tolerance", 0.02), 0.25),
    ]:
        found = mined(cli, file, *options, *sure)
        assert found["low"] <= truth <= found["high"] and found["low"] < found["estimate"] < found["high"]
        assert found["rows_read"] > 0 < found["privacy_spent"]


def test_a_function_of_a_block_of_an_array():
    found = privgym.mine(
        np.tile([[1, 3], [5, 7]], (200_000, 1)),
        None,
        np.mean,
        bounds=(0, 8),
        tolerance=0.4,
        confidence=1 - 1e-6,
    )
    assert found.low <= 4 <= found.high and "blocks of 10 rows" in found.covers


def test_the_budget_lasts_across_folders_names_and_added_rows(cli, table, monkeypatch, tmp_path):
    first = mined(cli, table, *MEAN)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    Path("renamed.csv").write_text(table.read_text() + "9,30,Rome\n")
    second = mined(cli, "renamed.csv", *MEAN)
    assert first["estimate"] != second["estimate"]
    assert second["privacy_left"] == pytest.approx(
        1 - first["privacy_spent"] - second["privacy_spent"], abs=1e-12
    )
    other = mined(cli, table, *MEAN, "--account", "other")
    assert other["privacy_left"] == pytest.approx(1 - other["privacy_spent"])
    shown = json.loads(cli("ledger", "--json")[1])
    assert shown["privacy_left"] == second["privacy_left"] and "renamed.csv" in shown["charges"][1]["purpose"]
    assert shown["other_accounts"] == ["other"]


def test_only_the_ledger_command_raises_a_budget(cli, table):
    mined(cli, table, *MEAN, "--budget", 0.5)
    code, _, err = cli("mine", table, *MEAN, "--budget", 0.6)
    assert code == 2 and "cannot raise" in err
    assert mined(cli, table, *MEAN)["privacy_left"] < 0.5
    assert (
        mined(cli, table, *MEAN, "--budget", 0.4)["privacy_left"] < 0.4
        and Account().balance.budget == 4 * 10**8
    )
    assert "budget set to 2" in cli("ledger", "--set-budget", 2)[1]
    assert 1.5 < mined(cli, table, *MEAN)["privacy_left"] < 2


def test_a_call_spends_a_share_unless_told_otherwise(cli, table):
    tight = ("--column", "age", "--bounds", 0, 100, "--tolerance", 0.3)
    code, _, err = cli("mine", table, *tight)
    assert code == 2 and "out of reach" in err and "may spend 0.25" in err and not Account().path.exists()
    assert 0.25 < mined(cli, table, *tight, "--spend", 0.9)["privacy_spent"] <= 0.9


def test_running_out_gives_the_wider_interval_and_says_so(cli):
    Path("sparse.csv").write_text("id,age\n" + "1,40\n1,\n1,\n1,\n1,\n" * 400)
    code, out, err = cli("mine", "sparse.csv", *MEAN, "--json")
    found = json.loads(out)
    assert code == 3 and "ran out" in err and not found["met"] and found["privacy_spent"] <= 0.25
    assert 4 < found["high"] - found["low"] < 60


CHARGER = """
import sys
from privgym.core.ledger import Account
account = Account(sys.argv[1], budget=float(sys.argv[2]))
while account.charge(7, "test"):
    print(flush=True)
"""


def chargers(ledger, budget):
    command = [sys.executable, "-c", CHARGER, ledger, str(budget)]
    return [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(4)]


def test_processes_at_once_never_overspend(tmp_path):
    paid = sum(len(each.communicate()[0].splitlines()) for each in chargers(tmp_path / "ledger", 1e-6))
    assert (paid, Account(tmp_path / "ledger").balance.spent) == (142, 994)


def test_killed_processes_lose_no_charge(tmp_path):
    running = chargers(tmp_path / "ledger", 1)
    while not (tmp_path / "ledger").exists():
        time.sleep(0.01)
    for each in running:
        time.sleep(0.2)
        each.kill()
    told = sum(len(each.communicate()[0].splitlines()) for each in running)
    assert 0 < told <= Account(tmp_path / "ledger").balance.spent / 7 <= told + 4


def test_a_charge_is_stored_before_its_release(table, monkeypatch):
    def crash(self):
        raise KeyboardInterrupt

    monkeypatch.setattr("privgym.core.releases.Keeper._noise", crash)
    with pytest.raises(KeyboardInterrupt):
        privgym.mine(table, "age", bounds=(0, 100), tolerance=2)
    assert Account().balance.spent > 0


def test_a_stored_version_1_ledger_opens_whole(tmp_path):
    ledger = shutil.copy(STORED, tmp_path)
    assert Account(ledger).balance == (10**9, 300) and Account(ledger, "survey").balance == (5 * 10**8, 5)
    assert [row[1:] for row in Account(ledger).history()] == [(100, "first"), (200, "second")]


def edited(sql):
    def damage(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(sql)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"not a ledger" * 50),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        edited("UPDATE accounts SET spent = 0"),
        edited("UPDATE accounts SET budget = 2 * budget"),
        edited("DELETE FROM accounts"),
        edited("DELETE FROM charges WHERE units = 200"),
        edited("DROP TABLE charges"),
        edited("PRAGMA user_version = 2"),
    ],
)
def test_a_damaged_ledger_is_refused_and_left_alone(damage, table, tmp_path):
    damage(ledger := Path(shutil.copy(STORED, tmp_path)))
    before = ledger.read_bytes()
    with pytest.raises(StorageError, match="ledger.* (damaged|version 2)"):
        privgym.mine(table, "age", bounds=(0, 100), tolerance=2, ledger=ledger)
    assert ledger.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "dialect"),
    [
        ("id,age\n1,31.5\n2,\n3,7\n4,52\n", {}),
        ("\ufeffid;AGE\r\n1;31.5\r\n2;NA\r\n3;7\r\n4;52", {}),
        ("id\t Age \n1\t 31.5\n2\t n/a \n3\t7\n4\t5.2e1\n", {}),
        ('id|age\n"a|\nb"|"31.5"\n2|null\n3|7\n4|52\n', {}),
        ("Survey of 2024\n\nid,age\n1,31.5\n\n2,NA\n3,7\n4,52\n\n\n", {"skip_rows": 1}),
        ("\n\nid,age\n1,31.5\n2,NA\n3,7\n4,52\n", {}),
        ("id;age\n1;31,5\n2;-99\n3;7\n4;52\n", {"decimal_comma": True, "empty": ["-99,0"]}),
        ("id,age\n#1,31.5\n'2,\n3',7\n4,52\n", {}),
        ("age\n31.5\n\n7\n52\n", {}),
        ("Survey,\n,\nid,age\n1,31.5\n2,\n3,7\n4,52\n", {"skip_rows": 2}),
        ("id;age\n1;31,5\n2;\n3;7\n4;52\n", {"decimal_comma": True}),
        ("id,age\n1,31.5\n2,-999.0\n3,7\n4,52\n", {"empty": ["-999", "it's missing"]}),
        ("id,age\né,31.5\n2,\n3,7\n4,52\n", {"encoding": "latin-1"}),
        ("id\tage\né\t31.5\n2\t\n3\t7\n4\t52\n", {"encoding": "utf-16"}),
    ],
)
def test_files_as_people_save_them_read_alike(content, dialect, tmp_path):
    (tmp_path / "t1.csv").write_text("age\n99\n")
    (tmp_path / "t[1].csv").write_text(content, dialect.get("encoding", "utf-8"), newline="")
    np.testing.assert_equal(read_column(tmp_path / "t[1].csv", "age", Dialect(**dialect)), CELLS)


@pytest.mark.parametrize(
    ("cells", "equals", "dialect", "matches"),
    [
        (["ΒΟΛΟΣ", "İzmir"], "ΒΟΛΟΣ", {}, [1, 0]),
        (["ΒΟΛΟΣ", "İzmir"], "İzmir", {}, [0, 1]),
        (["Zu\u0308rich", "ZÜRICH", "Zurich"], "zürich", {}, [1, 1, 0]),
        (["1,50", "15"], "1,5", {"decimal_comma": True}, [1, 0]),
        (["1E5", "100000"], "1E5", {}, [1, 0]),
        (["9007199254740993", "9007199254740992"], "9007199254740993", {}, [1, 0]),
    ],
)
def test_equals_matches_what_a_reader_would(cells, equals, dialect, matches, tmp_path):
    (tmp_path / "t.csv").write_text("id;x\n" + "".join(f"1;{cell}\n" for cell in cells), "utf-8")
    assert read_column(tmp_path / "t.csv", "x", Dialect(**dialect), equals).tolist() == matches


def test_single_precision_numbers_compare_as_they_were_written(tmp_path):
    duckdb.sql("SELECT 0.1::FLOAT AS x FROM range(20000)").write_parquet(file := str(tmp_path / "t.parquet"))
    for table, column in ((file, "x"), (np.full(20_000, 0.1, np.float32), None)):
        assert privgym.mine(table, column, "share", equals=0.1, tolerance=0.03).estimate > 0.8
        assert privgym.mine(table, column, "share", above=0.1, tolerance=0.03).estimate < 0.2


def test_an_array_that_would_be_misread_is_refused():
    for values, options in (
        (np.array([5, "NaT"], "m8[s]"), {}),
        (np.ones(9), {"dialect": Dialect(empty=["1"])}),
    ):
        with pytest.raises(privgym.PrivgymError, match="must be numbers|no column or dialect"):
            privgym.mine(values, bounds=(0, 9), tolerance=1, **options)


def test_names_and_values_stay_text(tmp_path):
    (tmp_path / "t.csv").write_text('id,"a""b.c\'"\n1,x\'); --\n2,y\n')
    assert read_column(tmp_path / "t.csv", "a\"b.c'", Dialect(), equals="x'); --").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"SECRET,4242\nb,1\n", MEAN, "no column 'age'"),
        (b"id,age\n1,SECRET\n", MEAN, "text that is no number, first in row 1"),
        (b"id,age\n" + b"1,2\n" * 50_000 + b"1,SECRET\n", MEAN, "row 50001"),
        (b"id,age\n" + b"1,2\n" * 50_000 + b"1,2,SECRET\n", MEAN, "number of fields.* line 50002"),
        (b"id,age\n1,2\n1,2,SECRET\n3,4\n", MEAN, "same number of fields"),
        (b"id;age\n1;4242,5\n2;1,5\n", MEAN, "--decimal-comma"),
        (
            b"id;age\n1;4242,5\n",
            ("--column", "age", "--statistic", "share", "--equals", 1.5, "--tolerance", 0.1),
            "comma",
        ),
        (b"SECRET,\nid,age\n1,2\n", MEAN, "title.*--skip-rows"),
        (b"SECRET\nid,age\n1,2\n3,4\n", MEAN, "title.*--skip-rows"),
        (b"Age,,\nid,age,y\n1,2,3\n", MEAN, "title.*--skip-rows"),
        (
            b"id,age\n" + b"1,10\n" * 100 + b"id,age,y\n" + b"1,90,SECRET\n" * 300,
            MEAN,
            "number of fields|uneven",
        ),
        (b"id,age\r\n1,2\r\n3,4\n5,6\r\n", MEAN, "mixed line endings"),
        (b"age\n" + b"1\n" * 1000, (*MEAN, "--statistic", "quantile", "--quantile", 0.99), "out of reach"),
        (b"age,Age\n1,4242\n", MEAN, "2 columns named"),
        (b"id,age\nSECRET\xe9,2\n1,\xe9\n", MEAN, "encoding"),
        (b"id,age\n", MEAN, "no rows"),
        (b"", MEAN, "is empty"),
        (b"age\n1\n", ("--column", "age", "--bounds", 9, 1, "--tolerance", 1), "reversed"),
        (b"age\n1\n", ("--column", "age", "--tolerance", 1), "needs --bounds"),
        (b"age\n1\n", (*MEAN, "--above", 3), "takes no --above"),
        (b"age\n1\n", (*MEAN, "--statistic", "mode"), "unknown statistic"),
        (b"age\n1\n", (*MEAN, "--estimator", "bpminer-classic"), "simulation only"),
        (b"age\n1\n", (*MEAN, "--spend", "nan"), "spend must be"),
        (
            b"age\n1\n",
            ("--column", "age", "--statistic", "share", "--equals", "NA", "--tolerance", 0.1),
            "--empty",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_quotes_no_cell_and_costs_nothing(cli, content, options, cause):
    Path("t.csv").write_bytes(content)
    code, out, err = cli("mine", "t.csv", *options)
    assert code == 2 and not out and "SECRET" not in err and "4242" not in err and not Account().path.exists()
    assert re.search(cause, err), err
