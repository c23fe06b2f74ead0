import csv
import json
import shutil
from pathlib import Path

import pytest

import privgym
from privgym import Problem
from privgym.figures import agent_figure

STORED = Path(__file__).parents[1] / "data" / "run-v1"


def swept(cli, *arguments):
    status, out, err = cli("sweep", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def test_a_sweep_over_epsilon_has_the_audits_figures_and_the_bounds(cli):
    result = swept(cli, "two-phase", "bisection", "--values", "2^-32, 1/64")
    rows = [(row["strategy"], row["queries"], row["leak"], row["optimal"]) for row in result["rows"]]
    assert rows[:2] == [("two-phase", 13, 0.25, True), ("two-phase", 117, 0.25, True)]
    assert rows[2:] == [("bisection", 6, 1, False), ("bisection", 32, 1, False)]
    assert [each["best_lower"] for each in result["bounds"]] == [13, 117]
    table, figure = map(Path, result["files"])
    assert figure.read_bytes().startswith(b"%PDF")
    with table.open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["epsilon"], first["queries"]) == ("0.015625", "13")


def test_a_sweep_over_the_level(cli):
    rows = swept(cli, "replicated-bisection", "--vary", "level", "--values", "1,2,4")["rows"]
    assert [(row["level"], row["queries"], row["leak"]) for row in rows] == [
        (1, 6, 1),
        (2, 11, 0.5),
        (4, 19, 0.25),
    ]


def test_no_strategy_leaks_less_than_the_bound_for_its_queries():
    result = privgym.sweep(problem=Problem("1/16", "1/8", 2), vary="queries").to_json()
    least = {each["queries"]: each["leak_lower"] for each in result["bounds"]}
    assert all(row["leak"] >= least[row["queries"]] for row in result["rows"])
    optimum = {row["queries"]: row["leak"] for row in result["rows"] if row["strategy"] == "least-leak"}
    assert optimum[6] == least[6] == 3 / 8


def test_a_relative_run_is_a_line_and_a_run_of_the_grid_a_point(cli):
    assert cli("train", "--epsilon", "1/16", "--delta", "1/8", "--level", 2, "--out", "mine")[0] == 0
    shutil.copytree(STORED, "=grid")
    result = swept(cli, "mine", "=grid", "--values", "1/16,2^-20")
    rows = [(row["strategy"], row["queries"], row["passed"]) for row in result["rows"]]
    assert rows == [("mine", 5, True), ("mine", 37, True), ("=grid", 5, True)]
    assert "\n=grid" not in Path(result["files"][0]).read_text("utf-8")

    axes = agent_figure(privgym.compare("mine")).axes[0]
    labels = [text.get_text().strip() for text in axes.get_legend().get_texts()]
    assert labels == ["trained agent", "Replicated Bisection", "two-phase", "best lower bound", "L·log(1/ε)"]
    assert dict(zip(*axes.lines[0].get_data(), strict=True)).items() >= {6: 9, 32: 61}.items()


def test_a_file_of_the_users_is_not_replaced(cli):
    table = Path(swept(cli, "two-phase", "--values", "1/64")["files"][0])
    swept(cli, "two-phase", "--values", "1/128")
    table.write_text("mine")
    status, _, err = cli("sweep", "two-phase", "--values", "1/64")
    assert status == 2 and "in the way" in err and table.read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--vary", "delta"), "cannot vary 'delta'"),
        (("--vary", "level", "--values", "2,x"), "whole numbers, not 'x'"),
        (("--values", "1/64,1/2"), "epsilon"),
        (("--values", ","), "from 1 to 256 values"),
        (("nothing",), "unknown strategy 'nothing'"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, arguments, cause):
    status, _, err = cli("sweep", *arguments)
    assert status == 2 and cause in err and not list(Path().iterdir())
