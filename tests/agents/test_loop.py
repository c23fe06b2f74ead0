"""The options of the training loop, and the choice of a game."""

import json
import warnings
from dataclasses import replace

import pytest

import privgym
from privgym import PrivgymError, Problem
from privgym.agents import Settings, train
from privgym.agents.games.ladders import Rung
from privgym.agents.games.table import GAMES
from privgym.agents.training.history import Progress
from privgym.agents.training.prospects import why_hopeless
from privgym.envs import PublicSearch, RelativeSearch

SMALL = Problem("1/32", "1/16", 2)
OPTIONS = ("--epsilon", "1/32", "--delta", "1/16", "--level", 2)


def timeless(history):
    return [replace(each, seconds=0) for each in history]


def change_row(monkeypatch, kind, **changes):
    monkeypatch.setitem(GAMES, kind, replace(GAMES[kind], **changes))


@pytest.mark.parametrize("env", ["relative", "public"])
def test_the_least_queries_fall_from_replicated_bisections_and_the_run_resumes(env, tmp_path):
    settings = Settings.create(SMALL, env, queries="least")
    history = train(settings, tmp_path / "whole")
    first, least = (privgym.audit(name, SMALL).queries for name in ("replicated-bisection", "two-phase"))
    assert first > least + 1
    assert sorted({each.queries for each in history if each.passed}) == list(range(least, first + 1))
    kept = privgym.audit(tmp_path / "whole")
    assert kept.passed and kept.queries == least
    train(settings, tmp_path / "broken", next(each.steps for each in history if each.queries < first))
    assert timeless(train(settings, tmp_path / "broken")) == timeless(history)


def test_a_budget_that_fails_is_given_up_and_the_last_that_passed_is_kept(tmp_path, monkeypatch):
    change_row(
        monkeypatch,
        PublicSearch,
        evaluate=lambda policy, env, seed: Progress(score=1, passed=env.queries > 7),
    )
    small = {"copies": 4, "minibatches": 1, "queries_patience": 400}
    history = train(Settings.create(SMALL, "public", queries="least", hyperparameters=small), tmp_path)
    assert [each.queries for each in history] == [9, 8, 7, 7, 7]
    assert privgym.load_strategy(tmp_path).planned_queries == 8


def test_the_command_reports_the_least_queries_and_keeps_them_apart_from_a_fixed_budget(cli):
    command = ("train", *OPTIONS, "--out", "run", "--json", "--queries")
    status, out, err = cli(*command, "least")
    result = json.loads(out)
    assert status == 0 and result["least_queries"] == result["rows"][0]["queries"] == 6
    assert "The least budget that passed is 6 queries, from 9" in " ".join(err.split())
    assert "holds another run" in cli(*command, 9)[2]
    assert "a whole number or 'least'" in cli(*command, "fewest")[2]


@pytest.mark.parametrize(
    ("problem", "env", "cause"),
    [
        (SMALL, "discrete", "depend on its queries"),
        (SMALL, "continuous", "depend on its queries"),
        (None, "public", "one search problem"),
        (None, "budget", "applies only to"),
    ],
)
def test_the_least_queries_are_refused_where_no_agent_can_lower_them(problem, env, cause):
    with pytest.raises(PrivgymError, match=cause):
        Settings.create(problem, env, queries="least")


def test_rungs_join_in_each_attempt_take_turns_and_keep_their_episodes(tmp_path, monkeypatch):
    played = []

    def note(model, share):
        searches = getattr(model.env.batch, "searches", None)
        played.append((share, model.env.batch.game.rules.queries, searches and searches.left))

    change_row(
        monkeypatch,
        RelativeSearch,
        ladder=lambda env, adversary, seed: [Rung({"queries": 5}), Rung({"queries": 7}, joins=0.5)],
        schedule=note,
        evaluate=lambda policy, env, seed: Progress(score=0),
        whole_episodes=False,
        continues_episodes=True,
    )
    settings = Settings.create(SMALL, "relative", hyperparameters={"copies": 2, "rollout_steps": 2})
    cycles = {"cycle_steps": 32, "attempt_growth": 0, "evaluate_every": 4}
    history = train(replace(settings, hyperparameters=settings.hyperparameters | cycles), tmp_path, 80)
    assert [each.restarted for each in history] == [False, False, True, False, True]
    assert played[1:4] == [(0, 5, 3), (0, 5, 1), (0, 5, 4)]
    assert played[4:8] == [(0.5, 5, 2), (0.5, 7, None), (0.5, 5, 5), (0.5, 7, 5)]
    assert {queries for _, queries, _ in played[8:12]} == {5}


@pytest.mark.parametrize(
    ("arguments", "chosen", "env", "cause"),
    [
        ({}, {}, "Relative", None),
        ({}, {"mask": "all"}, "Discrete", "takes no mask"),
        ({"watched": 0.5}, {}, "Discrete", "takes no watched"),
        ({"noise": 0.1}, {}, "Noisy", "takes no accuracy or noise"),
        ({}, {"algorithm": "MaskablePPO"}, "Discrete", "does not fit the relative"),
    ],
)
def test_python_and_the_command_choose_one_game_and_say_why(arguments, chosen, env, cause, cli, monkeypatch):
    ran = []
    monkeypatch.setattr(
        "privgym.commands.progress.train_and_compare", lambda settings, *_: ran.append(settings) or {}
    )
    options = [word for name, value in (arguments | chosen).items() for word in (f"--{name}", value)]
    status, out, _ = cli("train", *OPTIONS, *options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        settings = Settings.create(Problem("1/32", "1/16", 2, **arguments), **chosen)
    assert status == 0 and ran == [settings] and env in settings.env_id
    for said in (" ".join(out.split()), "".join(str(each.message) for each in caught)):
        assert cause in said if cause else not said


def test_the_advice_names_only_training_that_is_known_to_pass(tmp_path):
    problem = Problem("1/100", "1/10", 3)
    advice = why_hopeless(Settings.create(problem, "discrete"))
    assert "--env relative" in advice and "--queries" not in advice
    assert "--env" not in why_hopeless(Settings.create(replace(problem, watched=0.9), "discrete", queries=7))


@pytest.mark.parametrize("level", [17, 20, 33, 64])
def test_a_large_level_stays_relative_and_starts_at_lower_levels_in_the_same_spaces(level):
    problem = Problem("1/1024", "1/256", level)
    settings = Settings.create(problem)
    env = settings.make_env()
    assert env.name == "relative" and env.queries <= privgym.audit("two-phase", problem).queries
    rungs = [settings.make_env(**rung.changes) for rung in settings.game.ladder(env, "exact", 0)]
    assert [rung.problem.level for rung in rungs] == [4, 8, 16, level]
    assert all(rung.observation_space == env.observation_space for rung in rungs)
    assert RelativeSearch("1/1024", "1/256", level).action_space.n <= 64


def test_a_level_past_the_relative_games_falls_to_the_grid_and_says_why():
    with pytest.warns(UserWarning, match="uses the discrete environment.*level of at most 64, not 65"):
        Settings.create(Problem("1/128", "1/128", 65), queries=127)
