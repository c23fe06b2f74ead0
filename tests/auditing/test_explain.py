"""`Audit.explain`, against planted faults whose cause is known."""

import copy
import dataclasses
import json
import pickle
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import privgym
from privgym import Problem, audit, load_strategy

FINE = Problem("2^-20", "1/16", 4)
PRICES = Problem(2, 20, 4, low=20, high=500, prior="lognorm:0.5,scale=100")


class Planted(privgym.Strategy):
    """Replicated Bisection, with a wrong estimate on a range, or with one more query that tells the half."""

    def __init__(self, problem, wrong=(0, 0), tells_at=None):
        super().__init__("planted", problem)
        self.inner = load_strategy("replicated-bisection", problem)
        self.wrong, self.tells_at = wrong, tells_at
        self.user_code = None  # Spares the long replays.

    def play(self, ask, coins):
        responses = []

        def asking(query, axis=0):
            if len(responses) + 1 == self.tells_at:
                ask(0.9 if responses[0] else 0.1)
            responses.append(ask(query))
            return responses[-1]

        estimate = self.inner.play(asking, coins)
        return estimate + 0.5 * (self.wrong[0] <= estimate < self.wrong[1])


def test_a_walk_names_the_missed_targets_exactly():
    text = audit(Planted(Problem(), wrong=(0.25, 0.375))).explain()
    assert "chance of 0.125" in text and "are those in [0.25, 0.375)." in text
    assert "middle of the bracket" in text and "jumps" not in text


def test_samples_place_the_misses():
    text = audit(Planted(FINE, wrong=(0.25, 0.5)), effort=0, samples=30).explain()
    ((start, end),) = re.findall(r"random runs showed are scattered over \[(.*?), (.*?)\)\.", text)
    assert 0.25 <= float(start) < 0.3 and 0.45 < float(end) <= 0.5


@pytest.mark.parametrize("step", [14, 18])
@pytest.mark.parametrize("options", [{}, {"effort": 0, "samples": 200}], ids=["walk", "sampled"])
def test_the_jump_is_at_the_planted_query(step, options):
    found = audit(Planted(Problem(), tells_at=step), **options)
    assert f"jumps past the limit at query {step}," in found.explain()


@pytest.mark.parametrize(
    "problem",
    [
        Problem("2^-32"),
        PRICES,
        Problem(noise=0.1),
        Problem(watched=0.5),
        Problem("1/16", "1/8", dimensions=2),
    ],
    ids=lambda problem: problem.model,
)
def test_each_model_gets_a_jump_and_advice_that_passes(problem):
    text = audit("bisection", problem).explain()
    assert "jumps past the limit" in text
    name, queries = re.search(r"the strategy '(.*)' passes with (\d+) queries", text).groups()
    advised = audit(name, problem)
    assert advised.passed and advised.queries == int(queries)
    assert "within the limit" in advised.explain() and "What to try" not in advised.explain()


def test_points_are_in_the_users_units():
    text = audit(lambda ask: 400.0 if ask(260) else 100.0, Problem(2, 20, 4, low=20, high=500)).explain()
    assert "[20, 99), [101, 399) and [401, 500)" in text and "120 times as wide" in text


def test_a_policy_that_hides_in_its_randomness_is_told_so():
    env = gym.make("privgym/RelativeSearch-v0")
    model = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []})
    model.policy.action_net.weight.data = 0.1 * torch.eye(16, 67)  # It leans a little towards its own part.
    text = audit(privgym.from_policy(model, sample=True), samples=8, effort=0).explain()
    assert "Its greedy mode's accuracy is 1, against" in text and "Its leak is 1, against" in text
    assert "hides in its own randomness" in text and "--env relative" in text
    greedy = privgym.from_policy(model)
    assert "Its sampled mode's accuracy is about 0." in audit(greedy).explain()
    only_greedy = privgym.from_policy(lambda seen: np.argmax(seen[:16]), env)
    only_greedy.user_code = None
    assert "Modes" not in audit(only_greedy).explain()


def test_an_audit_stays_plain_data():
    found, again = (audit(Planted(Problem(), tells_at=5)) for _ in range(2))
    assert found.explain() == again.explain()
    assert found == again == pickle.loads(pickle.dumps(found)) == copy.deepcopy(found)
    assert copy.copy(found).explain() == str(found) and "δ-cell" not in str(found)
    assert (
        json.loads(json.dumps(found.to_json()))["cell_queries"] == dataclasses.asdict(found)["cell_queries"]
    )


def test_the_command_and_the_report_explain_only_the_users_failures(cli):
    small = "--epsilon", "1/16", "--delta", "1/8", "--level", 2
    _, out, shown = cli("compare", "bisection", "two-phase", *small, "--json")
    explained = [row["strategy"] for row in json.loads(out)["rows"] if "explanation" in row]
    assert explained == ["bisection"] and shown.count("jumps past the limit at query 4") == 1
    page = privgym.report("bisection", "report", problem=Problem("1/16", "1/8", 2)).read_text("utf-8")
    assert "Why it does not pass" in page and "jumps past the limit at query 4" in page
