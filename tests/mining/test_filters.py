"""Filters and counts: the right rows from every kind of table, and nothing told of them for free."""

import json
import sqlite3
from contextlib import closing
from itertools import groupby
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

import privgym
from privgym import PrivgymError
from privgym.api.buying import buy_answers
from privgym.core.tables.reading import open_table
from privgym.mining.estimates import estimate
from privgym.mining.filters import Selection, read_where
from privgym.mining.intervals import UNIT
from privgym.mining.ledger import Account
from privgym.mining.mechanisms import GRID, SimulatedCurator
from privgym.mining.questions import columns_for, read_questions

RANDOM = np.random.default_rng(0)
ROWS = 20_000
PEOPLE = pd.DataFrame({"sex": RANDOM.choice(["F", "M", ""], ROWS), "age": RANDOM.integers(18, 80, ROWS)})
PEOPLE["pay"] = np.where(
    RANDOM.random(ROWS) < 0.1, np.nan, PEOPLE.age / 2 + 40 * (PEOPLE.sex == "M") + RANDOM.uniform(0, 9, ROWS)
)
WHERE = "sex=f and age>=30 and age<60"
MATCHES = (PEOPLE.sex == "F") & (PEOPLE.age >= 30) & (PEOPLE.age < 60)
PAY = PEOPLE.pay[MATCHES].dropna()
BOUNDS = {"low": 0, "high": 100}
QUESTIONS = [
    {"column": "pay", "tolerance": 4, **BOUNDS},
    {"column": "pay", "statistic": "median", "tolerance": 4, **BOUNDS},
    {"column": "pay", "statistic": "share", "above": 35, "tolerance": 0.05},
    {"column": "age", "statistic": "share", "equals": 40, "tolerance": 0.05},
    {"statistic": "count", "tolerance": 500},
    {"column": "pay", "statistic": "count", "tolerance": 100},
]
TRUTHS = [
    PAY.mean(),
    PAY.median(),
    (PAY > 35).mean(),
    (PEOPLE.age[MATCHES] == 40).mean(),
    MATCHES.sum(),
    len(PAY),
]
FILTERED = [each | {"where": WHERE} for each in QUESTIONS]
COUNTS = [(None, WHERE), ("pay", WHERE), ("sex", None), (None, None)]


def saved(suffix, frame=PEOPLE):
    name = f"t.{suffix}"
    if suffix == "frame":
        return frame
    if suffix == "lists":
        return frame.to_dict("list")
    if suffix == "db":
        with closing(sqlite3.connect(name)) as database, database:
            frame.to_sql("t", database, index=False, if_exists="replace")
            database.execute("UPDATE t SET rowid = -3 * rowid")  # Gaps, which some draws fall into.
    elif suffix == "npy":
        np.save(name, frame.to_records(index=False, column_dtypes={"sex": "U1"}))
    else:
        getattr(frame, f"to_{suffix.replace('arrow', 'feather')}")(name)
    return name


@pytest.fixture(autouse=True)
def in_a_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("where", "conditions"),
    [
        ("sex=F", ["sex = F"]),
        (" sex == F AND age > 30.5 ", ["sex = F", "age > 30.5"]),
        ("a>=-1; b<=1e3 & c=x, d=y && e<2", ["a >= -1", "b <= 1e3", "c = x", "d = y", "e < 2"]),
        ("land=Trinidad and Tobago and unit=R&D", ["land = Trinidad and Tobago", "unit = R&D"]),
        ("name=O'Neil, Ann", ["name = O'Neil, Ann"]),
        ("'a<b'=\">50K and x=1\" and code='2.50'", ['a<b = ">50K and x=1"', "code = '2.50'"]),
        (["sex=F", "age<9"], ["sex = F", "age < 9"]),
        ({"sex": "F and M", "age": "> 30", "pay": ">50K"}, ["sex = F and M", "age > 30", "pay = >50K"]),
        ({1: 1e-5, "ill": True}, ["1 = 0.00001", "ill = True"]),
    ],
)
def test_the_ways_to_write_a_filter(where, conditions):
    assert list(map(str, read_where(where))) == conditions


@pytest.mark.parametrize(
    "where",
    [
        *("", "sex", "sex=", "=F", "sex!=F", "sex<>F", "sex=F or sex=M", "sex=F age>3", "30<age<60"),
        *("age>old", "age>1,000", "age>nan", "sex=F and weight>3", "sex>3", "sex=NA", 5, [5]),
        *({"sex": ["F", "M"]}, {"sex": None}, {"age": np.nan}, {"age": ">1,5"}),
        *("sex=F or M", "sex=F|M", "sex=F,M", "sex=F;", "sex=F and", "sex='F", "sex=F and age"),
        *("sex=F AND Age between 30 and 40", "sex=F, not pay", "sex=F & pay is null and age>3"),
        *({"sex": "!=F"}, {"sex": "<>F"}, {"sex": "=F"}, {"age": ">=30 and <40"}),
    ],
)
def test_a_filter_that_could_be_misread_costs_nothing(where):
    with pytest.raises(PrivgymError):
        privgym.mine(PEOPLE, "pay", where=where, bounds=(0, 100), tolerance=9)
    assert not Account().path.exists()


@pytest.mark.parametrize(
    "where",
    ["x='65 or age'", "x=“65 or age”", "x = ‘65 or age’ and age>0", {"x": "65 or age"}, "y='R and age'"],
)
def test_a_doubtful_value_is_taken_in_quotation_marks(where):
    with open_table({"x": ["65 or age", "65"], "y": ["R and age", "R"], "age": [1, 1]}) as table:
        assert Selection(None, None, read_where(where), True).open(table)[:].tolist() == [1, 0]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow", "db", "frame", "lists"])
def test_a_date_matches_however_the_table_stores_it(suffix):
    days = pd.DataFrame({"day": pd.to_datetime(["2020-01-31", "2020-02-01"])})
    with open_table(saved(suffix, days)) as table:
        assert sorted(Selection(None, None, read_where("day=2020-01-31"), True).open(table)[:]) == [0, 1]


def test_a_function_under_a_filter_must_say_what_an_empty_block_is_worth():
    options = {"where": "sex=F", "bounds": (0, 10), "tolerance": 0.5, "confidence": 0.999999, "budget": 100}
    for function in (np.std, np.nanmean):
        with pytest.raises(PrivgymError, match="an empty block"):
            privgym.mine(PEOPLE, "age", function, **options)
    assert not Account().path.exists()
    found = privgym.mine(PEOPLE, "age", lambda block: np.sum(block > 0), **options)
    assert found.met and found.low < 10 * (PEOPLE.sex == "F").mean() < found.high


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow", "npy", "db", "frame", "lists"])
def test_every_kind_of_table_gives_the_matching_rows_in_a_pass_and_in_a_sample(suffix):
    with open_table(saved(suffix)) as table:
        column = Selection("pay", where=read_where(WHERE)).open(table)
        drawn = column.sample(SimulatedCurator(0, 0).draw, 4000)
        assert np.sort(column[:])[: len(PAY) + 1] == pytest.approx([*sorted(PAY), np.nan], nan_ok=True)
        counts = [
            Selection(name, None, read_where(where), True).open(table)[:].sum() for name, where in COUNTS
        ]
    assert counts == [MATCHES.sum(), len(PAY), (PEOPLE.sex != "").sum(), ROWS]
    drawn = drawn[~np.isnan(drawn)]
    assert np.isin(drawn, PAY).all() and len(drawn) / 4000 == pytest.approx(len(PAY) / ROWS, abs=0.03)


def test_the_function_the_command_and_the_file_agree(cli):
    sure = ("--confidence", 0.999999, "--budget", 100, "--json")
    pd.DataFrame(FILTERED).assign(comment="mine").to_csv("q.csv", index=False, sep=";", decimal=",")
    listed = json.loads(cli("mine", saved("csv"), "--questions", "q.csv", *sure)[1])["answers"]
    where = ("--where", "sex=F", "--where", "age>=30 and age<60")
    mean = json.loads(
        cli("mine", "t.csv", *where, "--column", "pay", "--bounds", 0, 100, "--tolerance", 2, *sure)[1]
    )
    count = json.loads(cli("mine", "t.csv", *where, "--statistic", "count", "--tolerance", 50, *sure)[1])
    women = privgym.mine(PEOPLE, statistic="count", where={"sex": "F"}, tolerance=50, confidence=0.999999)
    filled = privgym.mine(PEOPLE.pay, statistic="count", tolerance=50, confidence=0.999999)
    truths = [*TRUTHS, PAY.mean(), MATCHES.sum(), (PEOPLE.sex == "F").sum(), PEOPLE.pay.count()]
    for found, truth in zip([*listed, mean, count, women.to_json(), filled.to_json()], truths, strict=True):
        assert found["met"] and found["low"] <= truth <= found["high"]
    assert count["covers"] == "the number of rows where sex = F and age >= 30 and age < 60"
    assert "where sex = F" in cli("ledger")[1]
    assert "--where cannot be used" in cli("mine", "t.csv", "--questions", "q.csv", *where)[2]


def test_an_array_takes_no_filter_and_a_count_no_bounds():
    with pytest.raises(PrivgymError, match="no filter"):
        privgym.mine(PEOPLE.pay, where="age>3", bounds=(0, 100), tolerance=9)
    for options, cause in [
        ({"bounds": (0, 9)}, "no --bounds"),
        ({"tolerance": 0}, "above 0"),
        ({}, "below 10000"),
    ]:
        with pytest.raises(PrivgymError, match=cause):
            privgym.mine(PEOPLE, statistic="count", where="age>3", **{"tolerance": ROWS} | options)


def test_filtered_intervals_cover_at_their_confidence():
    asked = read_questions(FILTERED)
    with open_table(PEOPLE) as table:
        columns = columns_for(asked, table)
    listed = [
        privgym.simulate_questions(PEOPLE, FILTERED, spend=9, confidence=0.8, seed=seed)
        for seed in range(100)
    ]
    for at, (question, column, truth) in enumerate(zip(asked, columns, TRUTHS, strict=True)):
        runs = [each.answers[at] for each in listed]
        for estimator, count in (("whole-table", 100), ("bpminer", 10)):
            request = (column, question.statistic, question.tolerance, 0.8, estimator)
            runs += [estimate(*request, SimulatedCurator(10**10, seed)) for seed in range(count)]
        met = [each for each in runs if each.met]
        assert len(met) > 200 and all(each.high - each.low <= 2 * question.tolerance for each in met)
        assert sum(not each.low <= truth <= each.high for each in met) <= binom.ppf(0.999, len(met), 0.2)


class Replayed(SimulatedCurator):
    """Gives the releases of an earlier run if it has one, and keeps each exact sum over its noise's scale."""

    def __init__(self, earlier=None):
        super().__init__(10**11, 0)
        self.earlier, self.releases, self.sums, self.scales, self.charges = earlier, [], [], [], []

    def _store(self, units):
        self.charges.append(units)
        return True

    def release(self, total, scale):
        self.sums.append(total / GRID / scale)
        self.scales.append(scale)
        own = super().release(total, scale)
        self.releases.append(self.earlier.releases[len(self.releases)] if self.earlier else own)
        return self.releases[-1]


ROW = st.tuples(
    st.sampled_from(["F", "M", None]), st.sampled_from([20, 40, None]), st.sampled_from([-5, 50, 1e9, None])
)


@given(ROW, ROW, st.lists(ROW, min_size=1, max_size=4), st.sampled_from(FILTERED), st.booleans())
def test_neighbouring_tables_differ_only_in_releases_and_by_no_more_than_is_charged(
    row, other, rest, question, is_listed
):
    """With the same releases, all else that a user sees is the same, down to each charge."""
    (asked,) = read_questions([question])
    curators, results = [], []
    for first in (row, other):
        curator = Replayed(*curators)
        rows = [first, *rest * (1200 // len(rest))]
        with open_table(dict(zip(PEOPLE, map(list, zip(*rows, strict=True)), strict=True))) as table:
            (column,) = columns_for([asked], table)
        if is_listed:
            passes = lambda episode: np.array([5])  # noqa: E731
            pay = lambda question, units, answer, curator=curator: curator._store(units)  # noqa: E731
            results.append(buy_answers([asked], [column], passes, curator, 10**9, 0.95, pay))
        else:
            results.append(estimate(column, asked.statistic, asked.tolerance, 0.95, "auto", curator))
        curators.append(curator)
    assert results[0] == results[1] and curators[0].charges == curators[1].charges != []
    moves = abs(np.subtract(*(each.sums for each in curators)))
    loss = 0.0
    for _, at_this_scale in groupby(zip(curator.scales, moves, strict=True), key=lambda each: each[0]):
        moved = [move for _, move in at_this_scale]
        loss += 2 * max(moved) if len(moved) > 20 else sum(moved)  # Of many windows, only the best is shown.
    assert loss <= sum(curator.charges) * UNIT


@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow", "npy", "db"])
def test_nothing_that_is_free_tells_whether_any_row_matches(suffix, monkeypatch):
    monkeypatch.setattr("privgym.mining.estimates.LARGE_TABLE", 1000)
    monkeypatch.setattr("privgym.mining.mechanisms.LedgerCurator.release", lambda self, total, scale: 900.0)
    name = saved(suffix)

    def outcome(value, column="pay", **options):
        try:
            found = privgym.mine(name, column, where={"sex": value}, budget=100, **options)
        except PrivgymError as error:
            return str(error)
        return found.to_json() | {"covers": None, "privacy_left": None}

    for options in (
        {"bounds": (0, 100), "tolerance": 20},
        {"bounds": (0, 100), "tolerance": 0.001, "spend": 0.1},
        {"statistic": "count", "tolerance": 99},
    ):
        assert outcome("F", **options) == outcome("X", **options)
    refusals = {outcome(value, "sex", bounds=(0, 9), tolerance=1) for value in "FMX"}
    assert len(refusals) == 1 and "no number" in refusals.pop()


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_a_misspelt_value_does_not_spend_the_whole_allowance(statistic):
    (asked,) = read_questions(
        [{"column": "pay", "statistic": statistic, "where": "sex=female", "tolerance": 4, **BOUNDS}]
    )
    with open_table(PEOPLE) as table:
        (column,) = columns_for([asked], table)
    runs = [
        estimate(column, asked.statistic, 4, 0.95, "auto", SimulatedCurator(10**9, seed))
        for seed in range(20)
    ]
    assert not any(each.met for each in runs) and np.median([each.privacy_spent for each in runs]) < 1 / 3


def test_the_workload_environment_takes_filters_and_counts():
    for settings in ({"public_table": Path(saved("csv"))}, {"table_rows": (10**4, 10**6)}):
        env = gym.make("privgym/BudgetWorkload-v0", workload=FILTERED, privacy=50, **settings)
        env.reset(seed=0)
        over = False
        while not over:
            observation, _, over, _, info = env.step(6)
            assert observation in env.observation_space
        assert info["answered"] == len(FILTERED)
