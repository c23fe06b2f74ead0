import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom
from test_estimators import proven_loss

import privgym
from privgym.api import buying
from privgym.baselines.allocation.allocators import ALLOCATORS, earnings, scenarios
from privgym.core.tables import Dialect
from privgym.core.tables.columns import as_column
from privgym.core.tables.reading import flights_file, open_table
from privgym.core.tables.table import Table
from privgym.envs.budget.markets import started
from privgym.envs.budget.workloads import Workload
from privgym.mining.answers import Answer
from privgym.mining.intervals import UNIT
from privgym.mining.ledger import Account
from privgym.mining.mechanisms import GRID, SimulatedCurator
from privgym.mining.purchases import PASS
from privgym.mining.quantile_windows import CHOICE_SHARE
from privgym.mining.questions import columns_for, read_questions
from privgym.mining.releases import release_for

FLIGHTS_QUESTIONS = Path(__file__).parents[2] / "docs" / "flights-questions.csv"
RANDOM = np.random.default_rng(0)
TABLE = {
    "edge": np.full(20_000, 0.85),
    "sparse": np.where(RANDOM.random(20_000) < 0.5, np.nan, RANDOM.beta(0.3, 1, 20_000)),
    "steps": RANDOM.integers(0, 11, 20_000) / 10,
}
BOUNDS = {"low": 0, "high": 1}
QUESTIONS = [
    {"name": "edge", "column": "edge", "tolerance": 0.05, **BOUNDS},
    {"name": "mean", "column": "sparse", "tolerance": 0.06, "value": 2, **BOUNDS},
    {"name": "share", "column": "sparse", "statistic": "share", "above": 0.1, "tolerance": 0.08},
    {"name": "median", "column": "sparse", "statistic": "median", "tolerance": 0.1, **BOUNDS},
    {"name": "top", "column": "steps", "statistic": "quantile", "quantile": 0.7, "tolerance": 0.1, **BOUNDS},
]
FILLED = TABLE["sparse"][~np.isnan(TABLE["sparse"])]
TRUTHS = [0.85, FILLED.mean(), (FILLED > 0.1).mean(), np.median(FILLED), 0.7]


def play(asked, columns, choose, privacy, seed, rows=10**12, confidence=0.95):
    curator = SimulatedCurator(round(privacy / UNIT), seed)
    return buying.buy_answers(asked, columns, choose, curator, rows, confidence, lambda *_: True)


def test_each_interval_covers_although_the_allocator_chooses_when_to_stop():
    asked, random = read_questions(QUESTIONS), np.random.default_rng(1)
    columns = [as_column(TABLE[each.selection.column]) for each in asked]

    def restless(episode):
        """Buys at random, and stops as soon as a released interval misses."""
        now = episode.episodes[0]
        is_missed = not now.low <= TRUTHS[now.question] <= now.high
        return np.array([0 if is_missed else random.choice(np.flatnonzero(episode.masks()[0])[1:])])

    runs = [play(asked, columns, restless, 100, seed, confidence=0.8) for seed in range(1000)]
    misses = []
    for question, truth in zip(asked, TRUTHS, strict=True):
        answers = [run[question.name] for run in runs if run[question.name].low is not None]
        misses.append(sum(not each.low <= truth <= each.high for each in answers))
        met = [each for each in answers if each.met]
        assert len(met) > 700 and all(each.high - each.low <= 2 * question.tolerance for each in met)
    assert 20 < max(misses) <= binom.ppf(0.999, 1000, 0.2)


@pytest.mark.parametrize("action", [6, 12])
def test_a_window_without_the_quantile_is_seldom_vouched_for(action, monkeypatch):
    """Half the cells are at each end, so every window has a margin of 0, which is the worst case."""
    asked = read_questions([{"column": "x", "statistic": "median", "tolerance": 0.2, **BOUNDS}])
    columns = [as_column(np.arange(40_000) % 2 * 1.0)]

    def vouched():
        once = lambda episode: np.array([0 if episode.episodes[0].batches else action - 4])  # noqa: E731
        return sum(play(asked, columns, once, 9, seed)["question 1"].met for seed in range(300))

    assert vouched() <= 1
    original = SimulatedCurator._noise
    monkeypatch.setattr(SimulatedCurator, "_noise", lambda self: 20 * original(self))
    assert vouched() > binom.ppf(0.999, 300, 0.05)


def first_purchase(question, offer, rows):
    (asked,) = read_questions([{"column": "x", "tolerance": 0.2, **question}])
    episode = started(Workload.of([asked], table_rows=rows, privacy=1e3), np.zeros(1))
    return asked, episode.episodes[0], episode.purchase(offer)


class Exact(SimulatedCurator):
    """Draws each row once, and keeps each exact sum in multiples of its noise's scale."""

    def __init__(self):
        super().__init__(0, 0)
        self.sums = []

    def draw(self, rows, count):
        return np.arange(count)

    def release(self, total, scale):
        self.sums.append(total / GRID / scale)
        return 0.0


CELLS = st.sampled_from([np.nan, -np.inf, 0, 0.3, 0.5, 1, 7])


@given(CELLS, CELLS, CELLS, st.integers(0, 17), st.sampled_from(["mean", "median"]), st.floats(0, 1))
def test_one_row_moves_the_sums_by_no_more_than_is_charged(cell, other, rest, offer, statistic, centre):
    rows = 30_000
    asked, inquiry, purchase = first_purchase({"statistic": statistic, **BOUNDS}, offer, rows)
    if statistic == "mean":
        episode = started(Workload.of([asked], table_rows=rows, privacy=1e3), np.zeros(1))
        inquiry = episode.episodes[0]
        inquiry.centre = centre
        purchase = episode.purchase(offer)
    curators = Exact(), Exact()
    for first, curator in zip((cell, other), curators, strict=True):
        release_for(
            as_column(np.r_[first, np.full(rows - 1, rest)]), asked.statistic, inquiry, purchase, curator
        )
    moves = abs(np.subtract(*(each.sums for each in curators)))
    loss = moves.sum() if statistic == "mean" else 2 * moves[:-1].max() + moves[-1]
    if purchase.method != PASS:
        loss = purchase.rows * np.log1p(np.expm1(loss) / rows)
    assert loss <= purchase.charge * UNIT
    if {cell, other} == {0, 1}:
        assert loss > CHOICE_SHARE / 3 * purchase.charge * UNIT


@pytest.mark.parametrize("noise", [1, 0.1])
@pytest.mark.parametrize(
    ("statistic", "offer", "rows", "changed"),
    [("mean", 1, 40, 1), ("mean", 1, 40, np.nan), ("mean", 12, 60, 1), ("median", 1, 40, 1)],
)
def test_neighbouring_tables_lose_no_more_privacy_than_is_charged(statistic, offer, rows, changed, noise):
    asked, inquiry, purchase = first_purchase({"statistic": statistic, **BOUNDS}, offer, rows)
    purchase = purchase._replace(scale=noise * purchase.scale)
    outputs = []
    for side, cell in enumerate((0, changed)):
        column, curator = as_column(np.r_[cell, np.zeros(rows - 1)]), SimulatedCurator(0, side)
        releases = [release_for(column, asked.statistic, inquiry, purchase, curator) for _ in range(2500)]
        outputs.append(
            np.array([each.total - each.filled / 2 * np.isnan(changed) + each.margin for each in releases])
        )
    loss = proven_loss(*outputs)
    assert loss <= purchase.charge * UNIT if noise == 1 else loss > purchase.charge * UNIT


@given(st.lists(st.integers(0, 20), min_size=1, max_size=30), st.sampled_from([0.1, 0.5, 0.75]))
def test_a_margin_is_positive_only_if_its_window_holds_the_quantile(cells, level):
    question = {"statistic": "quantile", "quantile": level, "low": 0, "high": 20, "tolerance": 2}
    asked = first_purchase(question, 0, 100)[0]
    margins = np.array(asked.statistic.margins([np.array([*cells, np.nan])], asked.scaled_tolerance))
    step, truth = 20 / (len(margins) + 3), np.quantile(cells, level, method="inverted_cdf")
    assert all(
        window * step <= truth <= (window + 4) * step + 1e-9 for window in np.flatnonzero(margins > GRID / 99)
    )
    assert margins.max() > -GRID / 99


def test_an_allocator_sees_nothing_of_the_table_but_releases(monkeypatch):
    monkeypatch.setattr(SimulatedCurator, "release", lambda self, total, scale: 9000.0)
    seen = {}
    for name, table in (("own", TABLE), ("empty", dict.fromkeys(TABLE, np.full(20_000, np.nan)))):
        seen[name] = []
        choose = lambda observations, name=name: seen[name].append(observations) or np.array([8])  # noqa: E731
        privgym.simulate_questions(table, QUESTIONS, spend=1, allocator=choose, seed=0)
    assert len(seen["own"]) >= 5 and np.array_equal(seen["own"], seen["empty"])


def test_on_flights_the_default_beats_asking_in_order_and_the_environment_predicts_it():
    asked = read_questions(FLIGHTS_QUESTIONS)
    with flights_file() as path, open_table(path) as table:
        columns = columns_for(asked, table)
        env = gym.make(
            "privgym/BudgetWorkload-v0", public_table=path, workload=FLIGHTS_QUESTIONS, privacy=0.03, rows=2e6
        )
    values = []
    for name in (buying.DEFAULT_ALLOCATOR, "first-come"):
        choose, _ = buying.find_allocator(name)
        runs = [play(asked, columns, choose, 0.03, seed, 2 * 10**6).values() for seed in range(6)]
        values.append(np.mean([sum(each.value for each in run if each.met) for run in runs]))
        predicted = earnings(choose, env.unwrapped.market, scenarios("test", 0, 100)).mean()
        assert predicted == pytest.approx(values[-1], rel=0.1)
    assert values[0] > 1.5 * values[1]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(TABLE).to_csv("t.csv", index=False)
    pd.DataFrame(QUESTIONS).fillna({"value": 1}).to_csv("q.csv", index=False)
    return "t.csv", "q.csv"


@pytest.mark.parametrize("allocator", [*ALLOCATORS, "pretrained", "auto"])
def test_the_command_keeps_to_both_limits_and_says_what_each_cost(cli, files, allocator):
    options = ("--allocator", allocator, "--spend", 0.03, "--rows", 30_000, "--json")
    code, out, err = cli("mine", "t.csv", "--questions", "q.csv", *options)
    found = json.loads(out)
    answers = found["answers"]
    assert code == (0 if found["value"] else 3) and [each["name"] for each in answers] == [
        q["name"] for q in QUESTIONS
    ]
    assert 0 < found["rows_read"] == sum(each["rows_read"] for each in answers) <= 30_000
    assert Account().balance.spent * UNIT == pytest.approx(sum(each["privacy_spent"] for each in answers))
    assert (
        1 - found["privacy_left"] == pytest.approx(found["privacy_spent"]) and found["privacy_spent"] <= 0.03
    )
    assert json.loads(cli("ledger", "--json")[1])["answers"] == [each for each in answers if each["bought"]]
    assert f"{allocator} answered" in err


def test_auto_spends_no_more_than_re_solving_of_an_ample_allowance():
    auto, script = (
        privgym.simulate_questions(TABLE, QUESTIONS, spend=100, seed=0, **named)
        for named in ({"allocator": "auto"}, {})
    )
    assert script.allocator == "re-solving"
    assert auto.value == 6 and auto.privacy_spent == script.privacy_spent < 0.2


def test_every_kind_of_table_gives_the_tables_own_values(files):
    frame = pd.DataFrame(TABLE).assign(city=pd.array(["Oslo", "Rome", None, "rome"] * 5000))
    frame.to_feather("t.arrow", compression="uncompressed")
    with closing(sqlite3.connect("t.db")) as database:
        frame.to_sql("t", database)
    asked = [*QUESTIONS, {"column": "CITY", "statistic": "share", "equals": "Rome", "tolerance": 0.05}]
    for table in (frame, {name: cells.tolist() for name, cells in frame.items()}, "t.arrow", "t.db"):
        found = privgym.mine_questions(table, asked, confidence=1 - 1e-7, budget=100)
        for answer, truth in zip(found.answers, [*TRUTHS, 2 / 3], strict=True):
            assert answer.low <= truth <= answer.high if answer.met else answer.name in ("median", "top")


def test_an_interrupted_runs_answers_are_returned_by_the_next_and_paid_for_once(files, monkeypatch):
    def interrupted():
        def stop_at_the_third(column, statistic, inquiry, *rest):
            if inquiry.question == 2:
                raise KeyboardInterrupt
            return release_for(column, statistic, inquiry, *rest)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("privgym.api.buying.release_for", stop_at_the_third)
            privgym.mine_questions(*files, budget=10)

    interrupted()
    stored, spent = [Answer.of(each) for each in Account().answers()], Account().balance.spent
    again = privgym.mine_questions(*files)
    assert [each.recovered for each in again.answers] == [True, True, False, False, False]
    assert [each.low for each in again.answers[:2]] == [each.low for each in stored]
    assert (Account().balance.spent - spent) * UNIT == pytest.approx(again.privacy_spent)
    assert not any(each.recovered for each in privgym.mine_questions(*files).answers)
    interrupted()
    Path("t.csv").write_text(Path("t.csv").read_text() + "0,0,0\n")
    assert not any(each.recovered for each in privgym.mine_questions(*files).answers)


def test_what_a_killed_run_bought_in_vain_counts_against_the_allowance(files, monkeypatch):
    def killed_at_the_second(column, statistic, inquiry, *rest):
        if inquiry.question == 1:
            raise KeyboardInterrupt
        return release_for(column, statistic, inquiry, *rest)

    pd.DataFrame({"none": np.full(20_000, np.nan), "edge": 0.5}).to_csv("t.csv", index=False)
    asked = [{"column": name, "tolerance": 0.02, **BOUNDS} for name in ["none"] + ["edge"] * 30]
    options = {"spend": 0.2, "budget": 10, "allocator": lambda seen: np.array([2 * (seen[0, 11] == 0)])}
    for _ in range(3):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("privgym.api.buying.release_for", killed_at_the_second)
            privgym.mine_questions("t.csv", asked, **options)
    assert Account().balance.spent * UNIT > 0.04
    assert privgym.mine_questions("t.csv", asked, **options).value > 0
    assert 0.18 < Account().balance.spent * UNIT <= 0.2


@pytest.mark.parametrize("form", [(), ("--json",)])
@pytest.mark.parametrize("step", ["write", "flush"])
def test_answers_that_could_not_be_written_are_not_paid_for_again(cli, files, monkeypatch, form, step):
    def full(*text):
        raise OSError(28, "No space left on device")

    command = ("mine", "t.csv", "--questions", "q.csv", "--budget", 10)
    with monkeypatch.context() as patch:
        patch.setattr("sys.stdout", type("Full", (io.StringIO,), {step: full})())
        assert cli(*command, *form)[0] == 2
    paid = [Answer.of(each) for each in Account().answers()]
    again = json.loads(cli(*command, "--json")[1])["answers"]
    met = [each.name for each in paid if each.met]
    assert met and [each["name"] for each in again if each["recovered"] and each["met"]] == met


@pytest.mark.parametrize("name", ["t.db", "t.arrow"])
@pytest.mark.parametrize("is_large", [False, True])
def test_a_late_bad_cell_costs_nothing_or_loses_no_answer(files, monkeypatch, name, is_large):
    frame = pd.DataFrame({"good": 0.5, "bad": ["0.5"] * 15_000 + ["unknown"] * 15_000})
    frame.to_feather("t.arrow")
    with closing(sqlite3.connect("t.db")) as database:
        frame.to_sql("t", database)
    monkeypatch.setattr("privgym.mining.estimates.LARGE_TABLE", 1000 if is_large else 10**6)
    asked = [{"column": column, "tolerance": 0.1, **BOUNDS} for column in frame]
    options = {"rows": 20_000, "budget": 100, "allocator": lambda seen: np.array([18])}
    with pytest.raises(privgym.PrivgymError, match="question 2.*--empty"):
        privgym.mine_questions(name, asked, **options)
    assert Account().path.exists() == is_large
    again = privgym.mine_questions(name, asked, dialect=Dialect(empty=["unknown"]), **options)
    assert [each.recovered for each in again.answers] == [is_large, False] and again.value == 2


def test_an_answer_is_not_recovered_under_a_marker_that_changes_it(files):
    with pytest.raises(SystemExit):
        privgym.mine_questions(*files, budget=10, deliver=sys.exit)
    found = privgym.mine_questions(*files, dialect=Dialect(empty=["0.85"]))
    assert not any(each.recovered for each in found.answers)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "parquet", "arrow", "npy", "db"])
def test_all_answers_are_of_one_version_of_the_file_or_nothing_is_paid(files, monkeypatch, suffix, in_place):
    def write(name, value):
        frame = pd.DataFrame({"a": np.full(20_000, value), "b": value})
        if suffix == "db":
            with closing(sqlite3.connect(name)) as database:
                database.execute("PRAGMA journal_mode = WAL")
                frame.to_sql("t", database, if_exists="replace")
        elif suffix == "npy":
            np.save(name, frame.to_records())
        else:
            getattr(frame, f"to_{suffix.replace('arrow', 'feather')}")(name)

    def then_change(table, name, *rest):
        opened = column(table, name, *rest)
        if name == "a":
            write(f"{'t' if in_place else 'new'}.{suffix}", 0.875)
            os.utime(f"t.{suffix}", (0, 0)) if in_place else os.replace(f"new.{suffix}", f"t.{suffix}")
        return opened

    write(f"t.{suffix}", 0.125)
    column = Table.column
    monkeypatch.setattr(Table, "column", then_change)
    asked = [{"column": name, "tolerance": 0.05, **BOUNDS} for name in "ab"]
    if in_place and suffix != "db":
        with pytest.raises(privgym.PrivgymError, match="changed while it was being read"):
            privgym.mine_questions(f"t.{suffix}", asked)
        assert not Account().path.exists()
    else:
        found = privgym.mine_questions(f"t.{suffix}", asked, confidence=0.9999)
        assert [each.estimate for each in found.answers] == pytest.approx([0.125] * 2, abs=0.1)


RUNNER = """
import numpy as np, privgym
questions = [{"column": "x", "low": 0, "high": 1, "tolerance": 0.1}] * 400
privgym.mine_questions({"x": np.zeros(10_000)}, questions, allocator="first-come", spend=1, ledger="ledger")
"""


def test_runs_at_once_never_overspend_and_a_killed_one_keeps_all_that_it_paid_for(files):
    privgym.simulate_questions(
        TABLE, QUESTIONS, spend=1, allocator="first-come"
    )  # So that it is compiled once.
    running = [subprocess.Popen([sys.executable, "-c", RUNNER], stderr=subprocess.DEVNULL) for _ in range(3)]
    while Account("ledger").balance.spent < 3e8:
        with pytest.raises(subprocess.TimeoutExpired):
            running[0].wait(0.02)
    running[0].kill()
    for each in running:
        each.wait()
    account = Account("ledger")
    paid_for = sum(Answer.of(each).privacy_spent for each in account.answers())
    assert 0.98 < account.balance.spent * UNIT == pytest.approx(paid_for) and account.balance.spent <= 10**9


def test_an_answer_whose_charge_is_refused_is_never_shown(files, monkeypatch):
    def while_another_spends(column, statistic, inquiry, *rest):
        if inquiry.question == 1:
            Account().charge(Account().balance.left, "another process")
        return release_for(column, statistic, inquiry, *rest)

    monkeypatch.setattr("privgym.api.buying.release_for", while_another_spends)
    found = privgym.mine_questions(*files)
    assert [each.low is not None for each in found.answers] == [True] + [
        False
    ] * 4 and found.privacy_left == 0


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--questions", "q.csv", "--column", "edge"), "--column cannot be used"),
        (("--column", "edge", "--rows", 5), "add --questions"),
        (("--column", "edge"), "give --tolerance"),
        (("--questions", "q.csv", "--rows", 0), "rows must be"),
        (("--questions", "q.csv", "--rows", 5), "nothing to buy"),
        (("--questions", "q.csv", "--spend", 1e-8), "nothing to buy"),
        (("--questions", "q.csv", "--allocator", "best"), "unknown allocator"),
        (
            (
                "--questions",
                "q.csv",
                "--allocator",
                Path(privgym.__file__).parent / "agents/pretrained/budget",
            ),
            "--env budget",
        ),
        (("--questions", "missing.csv"), "not a file"),
    ],
)
def test_bad_options_cost_nothing(cli, files, options, cause):
    code, _, err = cli("mine", "t.csv", *options)
    assert code == 2 and cause in err and not Account().path.exists()
