"""`privgym sweep --train`, and its figure."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import privgym
from privgym import Problem
from privgym.agents import Settings, train
from privgym.agents.training import modes
from privgym.api import trained_sweeps
from privgym.api.sweeps import Point
from privgym.benchmarking import pools, worker
from privgym.colours import colours_of
from privgym.figures import queries_figure, sweep_figure
from privgym.search.strategy import mode_of

SMALL = "--epsilon", "1/16", "--delta", "1/8", "--level", 2


@pytest.fixture
def trained(monkeypatch):
    """Runs jobs in this process, which is quicker, and lists them."""
    jobs = []

    def run(processes, job):
        jobs.append(job)
        return worker.run(job)

    monkeypatch.setattr(pools.Processes, "run", run)
    return jobs


def agents(cli, *arguments, status=0):
    found, out, err = cli("sweep", "--train", "--workers", 1, *SMALL, *arguments, "--json")
    assert found == status, err
    return [row for row in json.loads(out)["rows"] if row["seed"] is not None]


def test_it_trains_each_value_and_seed_and_then_only_what_is_missing(cli, trained):
    rows = agents(cli, "--values", "1/16,2^-20", "--seeds", "3,4")
    assert [(row["seed"], row["queries"], row["optimal"]) for row in rows] == [
        (3, 5, True),
        (4, 5, True),
        (3, 37, True),
        (4, 37, True),
    ]
    assert privgym.audit(rows[2]["run"]).queries == 37 and len(trained) == 4
    assert agents(cli, "--values", "1/16,2^-20", "--seeds", "3,4") == rows and len(trained) == 4
    assert agents(cli, "--values", "1/16", "--seeds", "4,5")[0] == rows[1] and len(trained) == 5


def test_against_the_budget_a_failure_is_kept_and_more_steps_go_on(cli, trained):
    arguments = "--vary", "queries", "--values", "4,5", "--seeds", 0
    assert [row["queries"] for row in agents(cli, *arguments, "--steps", 1)] == [4, 5]
    few, enough = agents(cli, *arguments, "--steps", 10_000)
    assert not few["passed"] and (few["accuracy"] < 1 or few["leak"] > 0.5) and enough["passed"]
    assert "checkpoint.safetensors" in trained[2].run_files


def test_the_least_queries_are_measured(cli, trained):
    (row,) = agents(cli, "--values", "1/16", "--seeds", 0, "--queries", "least")
    assert (row["queries"], row["passed"]) == (5, True)  # Down from Replicated Bisection's 7.


def test_a_crash_is_marked_and_tried_again(cli, trained, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("privgym.agents.training.loop.train", lambda *arguments: 1 / 0)
        (row,) = agents(cli, "--values", "1/16", "--seeds", 0, status=1)
    assert "ZeroDivisionError" in row["error"] and row["leak"] is None
    assert agents(cli, "--values", "1/16", "--seeds", 0)[0]["passed"]


def test_the_figure_has_a_band_of_the_seeds_that_pass_and_a_cross_for_each_other():
    swept = privgym.sweep("two-phase", vary="level", values=[2, 4])
    runs = {2: [(7, True), (9, True), (12, True)], 4: [(13, True), (6, False), (None, False)]}
    points = [
        Point("trained agent", Problem(level=level), queries, 1, queries and 0.25, passed, seed=seed)
        for level, each in runs.items()
        for seed, (queries, passed) in enumerate(each)
    ]
    (axes,) = sweep_figure(replace(swept, points=(*points, *swept.points))).axes
    lines = {line.get_label().strip(): line for line in axes.lines}
    assert list(lines["trained agent, 3 seeds"].get_ydata()) == [9, 13]
    (band,) = axes.collections
    assert set(map(tuple, band.get_paths()[0].vertices)) == {(2, 7), (2, 12), (4, 13)}
    crosses = [tuple(at) for line in axes.lines if line.get_marker() == "x" for at in line.get_xydata()]
    assert crosses == [(4, 6), (4, 0)] and [text.get_text() for text in axes.texts] == ["1/3 pass"]


def test_a_strategy_has_one_colour_in_every_figure():
    def colour(figure):
        return next(line.get_color() for line in figure.axes[0].lines if "two-phase" in line.get_label())

    problem = Problem("1/8", "1/4", 2)
    orders = ["two-phase"], ["bisection", "planned", "two-phase"]
    figures = [sweep_figure(privgym.sweep(*names, problem=problem, values=["1/8"])) for names in orders]
    assert len(set(map(colour, [*figures, queries_figure(privgym.compare(problem=problem))]))) == 1
    assert colours_of(["runs/mine"])["runs/mine"] == colours_of(["PPO", "mine"])["mine"]
    assert len(set(colours_of("abcdefgh").values())) == 8


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--seeds", "0,1"), "--seeds cannot be used with a sweep without --train"),
        (("--train", "--seeds", "0,x"), "whole numbers, not 'x'"),
        (("--train", "--seeds", ","), "at least one"),
        (("--train", "--vary", "queries", "--queries", "least"), "leave out `queries`"),
        (("--train", "--env", "budget"), "plays no search problem"),
        (("--train", "--env", "discrete", "--values", "1/64,2^-32"), "cells"),
        (("--train", "--values", "1/64", "--workers", 0), "workers"),
        (("--train", "nothing"), "unknown strategy"),
    ],
)
def test_bad_input_gets_one_message_and_trains_nothing(cli, arguments, cause):
    status, _, err = cli("sweep", *arguments)
    assert status == 2 and cause in err and not list(Path().iterdir())


def test_a_run_keeps_the_mode_that_training_on_the_worker_chose(cli, trained, monkeypatch):
    def keep_sampled(run, latest):
        run.save(modes.SAMPLED, latest.weights, {"mode": "sampled", "progress": latest.progress.to_json()})

    hopeless = "--vary", "queries", "--values", 4, "--seeds", 0
    # A sampled mode's audit is slow, and beside the point.
    monkeypatch.setattr(trained_sweeps, "measure", lambda agent: Point(agent.name, agent.problem))
    monkeypatch.setattr(modes, "choose_mode", keep_sampled)
    (row,) = agents(cli, *hopeless, "--steps", 1)
    assert mode_of(privgym.load_strategy(row["run"])) == "sampled"
    monkeypatch.setattr(modes, "choose_mode", lambda run, latest: (run.path / modes.SAMPLED).unlink())
    (row,) = agents(cli, *hopeless, "--steps", 1500)
    assert mode_of(privgym.load_strategy(row["run"])) == "greedy"


def test_a_count_is_marked_until_the_search_for_the_least_has_ended(trained, tmp_path):
    def swept(steps):
        return privgym.train_sweep(
            problem=problem, values=["1/16"], seeds=[0], queries="least", steps=steps, out=tmp_path, workers=1
        )

    problem = Problem("1/16", "1/8", 2)
    history = train(Settings.create(problem, queries="least"), tmp_path / "whole")
    early = swept(next(entry.steps for entry in history if entry.passed))
    assert early.points[0].cut_short and "≤7 (+2)" in str(early) and "steps ran out" in str(early)
    late = swept(None)
    assert (late.points[0].queries, late.points[0].cut_short) == (5, False) and "≤" not in str(late)
