"""The untrained baseline of the relative game."""

import json

import pytest

import privgym
from privgym import PrivgymError, Problem
from privgym.baselines.search.models import two_phase_queries
from privgym.baselines.search.reference import REFERENCE, at_fine_epsilon
from privgym.benchmarking.judges import judge_of

RULE = "one-line-rule"


def names(rows):
    return [row["strategy"] for row in rows]


@pytest.mark.parametrize("problem", REFERENCE, ids=str)
def test_it_passes_on_the_reference_problems(problem):
    for each in (problem, at_fine_epsilon(problem)):
        found = privgym.audit(RULE, each, samples=1)
        assert found.passed and found.exact and found.queries <= two_phase_queries(each)


def test_it_takes_a_range_and_a_prior_but_no_harder_model():
    prices = Problem(2, 20, 4, low=20, high=500, prior="lognorm:0.5,scale=100")
    assert privgym.audit(RULE, prices).passed
    assert abs(privgym.load_strategy(RULE, prices).run(lambda query: query <= 123).estimate - 123) <= 1
    with pytest.raises(PrivgymError, match="one-line-rule is for the basic model"):
        privgym.audit(RULE, Problem(noise=0.1))


def test_it_stands_beside_agents_of_the_relative_game_and_no_others(cli):
    small = "--epsilon", "1/8", "--delta", "1/4", "--level", 2, "--json"
    assert names(json.loads(cli("compare", "--env", "relative", *small)[1])["rows"])[-1] == RULE
    assert RULE in names(json.loads(cli("train", "--steps", 1, "--out", "run", *small)[1])["rows"])
    assert names(privgym.compare("run", RULE).to_json()["rows"]).count(RULE) == 1
    assert RULE in names(privgym.compare("run").to_json()["rows"])
    problem = {"epsilon": "1/8", "delta": "1/4", "level": 2}
    assert RULE in names(judge_of("relative", problem).baselines()["findings"]["rows"])
    assert RULE not in names(judge_of("discrete", problem).baselines()["findings"]["rows"])
