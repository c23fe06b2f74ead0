"""Priors in the forms that earlier files have, which are refused as new input."""

import shutil
from pathlib import Path

import pytest

from privgym import PrivgymError, Problem
from privgym.agents import Settings, train
from privgym.benchmarking.suite import load_suite

STORED = Path(__file__).parents[1] / "data" / "priors-v1"
SUITE = """
format = {version}
name = "mine"
version = 1
seeds = [0]

[problems.small]
env = "discrete"
steps = 100
arguments = {{ epsilon = "1/8", delta = "1/8", level = 2, queries = 7, prior = {prior} }}
"""


@pytest.mark.parametrize(("name", "prior"), [("run-weights", "weights:1,3,0,2"), ("run-text", "norm:50,30")])
def test_the_settings_that_started_a_stored_run_still_resume_it(name, prior, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    problem = Problem(5, 10, 2, low=0, high=100, prior=prior)
    settings = Settings.create(problem, "relative", hyperparameters={"layers": [8], "copies": 32})
    assert train(settings, folder, steps=1)[-1].steps >= 3000


@pytest.mark.parametrize(
    ("prior", "name", "cause"),
    [
        ("[1, 3, 2]", "weights(1, 3, 2)", "bin_weights"),
        ('"norm:2,1"', "norm(loc=2)", "mostly outside"),
    ],
)
def test_only_a_suite_of_format_1_may_have_them(prior, name, cause, tmp_path):
    file = tmp_path / "suite.toml"
    file.write_text(SUITE.format(version=1, prior=prior))
    problem, _ = load_suite(str(file))[0].problems["small"].search()
    assert problem.prior.name == name
    file.write_text(SUITE.format(version=2, prior=prior))
    with pytest.raises(PrivgymError, match=cause):
        load_suite(str(file))
