import errno
import json
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from pyarrow import csv, parquet

import privgym
from privgym import StorageError
from privgym.mining.ledger import Account

STORED = Path(__file__).parents[1] / "data" / "ledger-v1.sqlite"
MEAN = ("--column", "age", "--bounds", 0, 100, "--tolerance", 2)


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
    parquet.write_table(csv.read_csv(table), "people.parquet")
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
from privgym.mining.ledger import Account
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

    monkeypatch.setattr("privgym.mining.mechanisms.LedgerCurator._noise", crash)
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


def test_a_ledger_needs_no_hard_links(monkeypatch, tmp_path):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr("os.link", refuse)
    ledger = tmp_path / "stick" / "ledger"
    assert Account(ledger).charge(7, "test")
    assert Account(ledger).balance.spent == 7
    assert list(ledger.parent.iterdir()) == [ledger]


def test_a_slower_creator_leaves_the_first_ones_ledger_alone(monkeypatch, tmp_path):
    ledger = tmp_path / "ledger"

    def lock_after_a_rival(*arguments, **options):
        monkeypatch.setattr("privgym.mining.ledger.FileLock", FileLock)
        Account(ledger).charge(5, "rival")
        return FileLock(*arguments, **options)

    monkeypatch.setattr("privgym.mining.ledger.FileLock", lock_after_a_rival)
    assert Account(ledger).charge(7, "test")
    assert Account(ledger).balance.spent == 12


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_names_the_ledger(exists, monkeypatch, tmp_path):
    ledger = tmp_path / "ledger"
    if exists:
        Account(ledger).charge(5, "test")
    connect = sqlite3.connect

    def connect_without_room(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 1")
        return database

    with monkeypatch.context() as patch:
        patch.setattr("sqlite3.connect", connect_without_room)
        with pytest.raises(StorageError, match=f"{re.escape(str(ledger))} cannot be written: .*disk is full"):
            Account(ledger).charge(7, "a purpose that needs a new page" * 500)
    assert Account(ledger).balance.spent == (5 if exists else 0)


@pytest.mark.parametrize("estimator", ["bpminer", "gupt"])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda block: block.mena(), "AttributeError.*mena"),
        (lambda block: block[:, 1].mean(), "IndexError"),
        (lambda block, weight: 1, "TypeError.*weight"),
        (lambda block: 1 / 0, "ZeroDivisionError"),
        (lambda block: sys.exit(), "SystemExit"),
        (lambda block: None, "NoneType, not a number"),
        (lambda block: "text", "str, not a number"),
        (lambda block: 2 * block, "ndarray, not a number"),
        (lambda block: np.nan, "returned NaN"),
    ],
)
def test_a_function_that_always_fails_costs_nothing(function, cause, estimator):
    with pytest.raises(privgym.PrivgymError, match=cause):
        privgym.mine(np.ones(10**5), None, function, bounds=(0, 9), tolerance=2, estimator=estimator)
    assert not Account().path.exists()


def test_block_rows_is_only_for_a_function():
    for statistic, options in (("mean", {"bounds": (0, 1)}), ("share", {"above": 0})):
        with pytest.raises(privgym.PrivgymError, match="takes no block_rows"):
            privgym.mine(np.ones(10**4), None, statistic, block_rows=10, tolerance=0.1, **options)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (b"Leeds;30\nYork;40\n", ("--no-header", "--column", 1, "--separator", ";", "--equals", "leeds")),
        (b"'a,b',x\n'c,d',y\n", ("--no-header", "--column", 2, "--quote", "'", "--equals", "x")),
        (b'"a,x\nb",y\n', ("--no-header", "--column", 2, "--quote", "none", "--equals", "x")),
        (b'"a\\"",x\nb,y\n', ("--no-header", "--column", 1, "--escape", "\\", "--equals", 'a"')),
        (b'x,a"\ny,b\n', ("--no-header", "--column", 1, "--no-multiline", "--equals", "x")),
        (b'x,"a\nb,c"\ny,d\n', ("--no-header", "--column", 1, "--multiline", "--equals", "x")),
        (b"x\ry\n", ("--no-header", "--column", 1, "--equals", "x")),
        (b"O\x92Neil\nAnn\n", ("--no-header", "--column", 1, "--encoding", "cp1252", "--equals", "O’Neil")),
        (b"NA\nEU\n", ("--no-header", "--column", 1, "--no-default-empty", "--equals", "NA")),
        (b"x\ny\nNA\n?\n", ("--no-header", "--column", 1, "--empty", "?", "--equals", "x")),
    ],
)
def test_each_file_option_reaches_the_reader(cli, content, options):
    Path("t.csv").write_bytes(content * 4000)
    found = mined(
        cli, "t.csv", "--statistic", "share", "--tolerance", 0.04, "--confidence", 0.999999, *options
    )
    assert found["low"] <= 0.5 <= found["high"]


def test_the_command_starts_without_the_table_library():
    code = "import sys, privgym.cli; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (b"SECRET,4242\nb,1\n", MEAN, "no column 'age'"),
        (b"id,age\n1,SECRET\n", MEAN, "line 2.*text that is no number"),
        (b"id,age\n" + b"1,2\n" * 50_000 + b"1,SECRET\n", MEAN, "line 50002"),
        (b"id,age\n" + b"1,2\n" * 50_000 + b"1,2,SECRET\n", MEAN, "2 fields, but line 50002 has 3"),
        (b"id,age\n1,2\n1,2,SECRET\n3,4\n", MEAN, "same number of fields"),
        (b"id;age\n1;4242,5\n2;1,5\n", MEAN, "--decimal-comma"),
        (
            b"id;age\n1;4242,5\n",
            ("--column", "age", "--statistic", "share", "--equals", 1.5, "--tolerance", 0.1),
            "comma",
        ),
        (b"Age,,\nid,age,y\n1,2,3\n", MEAN, "title.*--skip-rows"),
        (
            b"id,age\n" + b"1,10\n" * 100 + b"id,age,y\n" + b"1,90,SECRET\n" * 300,
            MEAN,
            "line 102 has 3",
        ),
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
        (b"age\n1\n", (*MEAN, "--encoding", "base64"), "encoding must be"),
        (b"age\n1\n", (*MEAN, "--quote", "ab"), "quote must be"),
        (b"age\n1\n", (*MEAN, "--separator", '"'), "separator must be"),
        (
            b"age\n1\n",
            ("--column", "age", "--statistic", "share", "--equals", "NA", "--tolerance", 0.1),
            "--no-default-empty",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_quotes_no_cell_and_costs_nothing(cli, content, options, cause):
    Path("t.csv").write_bytes(content)
    code, out, err = cli("mine", "t.csv", *options)
    assert code == 2 and not out and "SECRET" not in err and "4242" not in err and not Account().path.exists()
    assert re.search(cause, err), err


def test_a_typo_that_only_some_blocks_reach_costs_nothing():
    with pytest.raises(privgym.PrivgymError, match="AttributeError.*mena"):
        privgym.mine(
            np.ones(300_000), None, lambda b: b.mena() if b.min() > 5 else 0, bounds=(0, 9), tolerance=1
        )
    assert not Account().path.exists()
