"""What a released privgym stored opens whole. The files in data/ are never made again.

In data/priors-v1, expected.json has what that privgym asked about the target 37.5, and what its audit found.
"""

import json
import shutil
from pathlib import Path

import pytest

import privgym
from privgym.agents import train
from privgym.agents.training.run_folder import RunFolder
from privgym.benchmarking.folder import BenchmarkFolder
from privgym.benchmarking.scores import Results
from privgym.mining.ledger import Account

DATA = Path(__file__).parent / "data"
PRIORS = DATA / "priors-v1"
EXPECTED = json.loads((PRIORS / "expected.json").read_text())
TARGET = 37.5


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("search")])
def test_a_search_under_each_kind_of_prior_goes_on_with_the_same_queries(name, tmp_path):
    file = shutil.copy(PRIORS / name, tmp_path)
    assert len(privgym.resume(file).responses) == 2
    while (search := privgym.resume(file)).query is not None:
        search.tell(search.query <= TARGET)
        search.save(file)
    assert {"queries": list(search.queries), "estimate": search.estimate} == EXPECTED[name]


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith("run")])
def test_a_run_under_each_kind_of_prior_keeps_its_problem_its_queries_and_its_verdict(name):
    agent = privgym.load_strategy(PRIORS / name)
    found, expected = privgym.audit(agent), EXPECTED[name]
    assert str(agent.problem).startswith(expected["problem"])
    assert list(agent.run(lambda query: query <= TARGET).queries) == expected["queries"]
    assert (found.leak, found.passed) == (pytest.approx(expected["leak"]), expected["passed"])


def test_a_relative_run_keeps_its_queries_and_its_verdict():
    agent = privgym.load_strategy(DATA / "run-v1-relative")
    assert list(agent.run(lambda query: query <= 0.375).queries) == [0.5, 0.25, 0.375, 0.3125, 0.4375]
    assert privgym.audit(agent).passed


@pytest.mark.parametrize("name", ["run-weights", "run-density"])
def test_an_unfinished_relative_run_trains_on_from_its_checkpoint(name, tmp_path):
    folder = shutil.copytree(PRIORS / name, tmp_path / "run")
    settings = RunFolder(folder).settings
    before = train(settings, folder, steps=1)
    after = train(settings, folder, steps=before[-1].steps + 1)
    assert before[-1].steps >= 3000 and after[:-1] == before


def test_a_benchmark_folder_of_version_2_opens():
    results = Results.of(BenchmarkFolder(DATA / "benchmark-v2"))
    scores = {name: each.score.iqm for name, each in results.by_problem["weighted"].items()}
    assert scores == pytest.approx({"MaskablePPO": 0.9375, "random-search": 0.5})
    assert len(results.finished) == len(results.jobs) == 5
    assert "weights(1, 3, 2, 2)" in str(results.problems["weighted"].problem)


def test_a_ledger_keeps_its_answers_and_which_of_them_were_never_delivered(cli):
    ledger = shutil.copy(DATA / "ledger-v1-answers.sqlite", "ledger.sqlite")
    account = Account(ledger)
    assert account.balance.spent == 24_457_446 + 10_286_959
    assert [json.loads(each.content)["name"] for each in account.answers(only_undelivered=True)] == [
        "over 50"
    ]
    status, out, _ = cli("ledger", "--ledger", ledger)
    assert status == 0 and all(text in out for text in ("mean age", "39.58", "over 50", "0.2367"))
