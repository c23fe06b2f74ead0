import json
import zlib
from fractions import Fraction
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import privgym
from privgym import PrivgymError, Problem, StrategyError, load_strategy
from privgym.auditing.auditor import exact_audit
from privgym.auditing.certificate import certify
from privgym.auditing.walk import Walk
from privgym.baselines import STRATEGIES, least_leak, planned
from privgym.baselines.search.models import least_queries
from privgym.baselines.search.reference import HELD_OUT, REFERENCE, at_fine_epsilon
from privgym.search.public_strategy import Branch, PublicStrategy

PUBLIC = "privgym/PublicSearch-v0"
BEST_KNOWN = [9, 11, 10, 12, 12, 16, 18, 17, 13, 21, 17, 25, 24, 26, 21, 31, 25, 30, 31, 25, 41, 33, 33, 41]


def walked(strategy):
    """The audit that knows nothing of public state: it runs the strategy once for each leaf."""
    return exact_audit(list(Walk(strategy, 10**9)), strategy.problem)


def assert_agree(proof, found):
    assert (proof.queries, proof.passed) == (found.queries, found.passed)
    assert (proof.accuracy, proof.leak) == pytest.approx((found.accuracy, found.leak), abs=1e-9)


def two_phase_queries(problem):
    return STRATEGIES["two-phase"](problem).planned_queries


def random_policy(seed):
    def policy(observation, action_masks):
        draw = zlib.crc32(observation.tobytes(), seed)
        offered = np.flatnonzero(action_masks | (draw % 13 == 0))
        return offered[draw // 13 % len(offered)]

    return policy


def two_phase_policy(observation):
    return 4 if observation[7] and not observation[9] else 0


@st.composite
def problems(draw):
    level = draw(st.integers(1, 8))
    delta = Fraction(draw(st.integers(1, 3)), draw(st.integers(3 * level + 1, 6 * level + 8)))
    return Problem(delta / Fraction(draw(st.integers(2, 14)), 2), delta, level)


@given(problems(), st.integers(0, 1000), st.integers(0, 12))
def test_the_audited_leak_never_exceeds_the_environments_own(problem, seed, spare):
    env, policy = (
        gym.make(PUBLIC, **problem.to_json(), queries=problem.bisections + spare).unwrapped,
        random_policy(seed),
    )
    strategy = privgym.from_policy(policy, env)
    leaves, own, accuracy, shortfall = list(Walk(strategy, 10**9)), 0, 0, 0
    for leaf in leaves:
        (observation, _), over, total = env.reset(options={"target": (leaf.low + leaf.high) / 2}), False, 0
        while not over:
            observation, reward, over, _, info = env.step(policy(observation, env.action_masks()))
            total += reward
        if leaf.high - leaf.low > 1e-12:
            assert (info["queries"], info["estimate"]) == pytest.approx((leaf.queries, leaf.estimate))
        own, accuracy = (
            own + (leaf.high - leaf.low) * info["leak"],
            accuracy + (leaf.high - leaf.low) * info["accuracy"],
        )
        shortfall += (leaf.high - leaf.low) * min(1 - total, 1)
    found = exact_audit(leaves, problem)
    assert found.leak <= own + 1e-9 and found.accuracy == pytest.approx(accuracy)
    assert found.leak <= 1 / problem.level + shortfall + 1e-9
    assert_agree(certify(strategy, 10**6), found)


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("two-phase", Problem("2^-16", "1/16", 2)),
        ("planned", Problem("2^-13", "1/16", 3)),
        ("replicated-bisection", Problem("1/1000", "1/17", 5)),
        ("bisection", Problem("1/300", "1/299", 2)),
        ("dense", Problem("2/75", "0.07", 4)),
    ],
)
def test_the_certificate_agrees_with_the_tree_walk(name, problem):
    strategy = load_strategy(name, problem)
    assert_agree(certify(strategy, 10**5), walked(strategy))


@pytest.mark.parametrize(
    ("name", "leak", "private"),
    [("two-phase", 1 / 7, True), ("replicated-bisection", 1 / 7, True), ("bisection", 1, False)],
)
def test_the_audit_gives_a_verdict_at_any_epsilon(name, leak, private):
    found = privgym.audit(name, Problem("2^-40", 0.05, 7))
    assert (found.exact, found.accurate, found.leak, found.private) == (True, True, leak, private)
    assert "certificate" in found.method and found.scores_sampled


def test_the_certificate_sees_a_leak_of_one_part_in_a_billion():
    problem = Problem("2^-40", Fraction(1, 16) + Fraction(1, 2**70), 4)
    strategy = STRATEGIES["two-phase"](Problem("2^-40", "1/16", 4))
    strategy.problem = problem
    assert privgym.audit(strategy).private is False


def test_a_policy_with_hidden_state_or_bad_branches_gets_no_certificate():
    env, random = gym.make(PUBLIC, epsilon="2^-20"), np.random.default_rng(0)
    with pytest.raises(StrategyError, match="does not repeat"):
        privgym.audit(
            privgym.from_policy(lambda seen: two_phase_policy(seen) if random.random() < 0.97 else 6, env)
        )

    class Outside(PublicStrategy):
        units, first_memory = 4, 0

        def branches(self, pieces, memory):
            return [Branch((0,), ((0, 5),), 1)]

    with pytest.raises(StrategyError, match="cut only inside"):
        privgym.audit(Outside("outside", Problem()))


@pytest.mark.parametrize("level", [2, 3, 8, 16])
def test_the_environment_holds_two_phase_at_any_epsilon(level):
    coarse, fine = (
        gym.make(PUBLIC, epsilon=epsilon, delta=0.03, level=level) for epsilon in (0.001, "2^-40")
    )
    assert (coarse.observation_space, coarse.action_space) == (fine.observation_space, fine.action_space)
    for env in (coarse, fine):
        strategy = privgym.from_policy(two_phase_policy, env)
        found, run = privgym.audit(strategy), strategy.run(lambda query: query <= 0.3141)
        assert found.passed and found.queries == two_phase_queries(found.problem) == len(run.queries)
        assert abs(run.estimate - 0.3141) <= found.problem.epsilon / 2


def test_wrappers_are_part_of_a_public_policy():
    env = gym.wrappers.FrameStackObservation(gym.make(PUBLIC), 2)
    found = privgym.audit(privgym.from_policy(lambda frames: two_phase_policy(frames[-1]), env))
    assert found.passed and found.queries == 13


def test_rendering_shows_the_queries_that_the_moves_asked():
    env = gym.make(PUBLIC, render_mode="ansi")
    observation, over = env.reset(options={"target": 0.3})[0], False
    while not over:
        observation, _, over, _, _ = env.step(two_phase_policy(observation))
    shown = [float(line.split()[-1]) for line in env.render().splitlines()[1:14]]
    assert shown == list(load_strategy("two-phase", Problem()).run(lambda query: query <= 0.3).queries)


@pytest.mark.parametrize(
    ("delta", "leaks"),
    [("1/4", ["1", "3/4", "1/2", "1/2", "1/2"]), ("1/8", ["1", "1/2", "3/8", "3/8", "1/4", "1/4"])],
)
def test_least_leak_gives_the_known_values_and_attains_them(delta, leaks):
    for queries, leak in enumerate(map(Fraction, leaks), 4):
        optimum = least_leak(Problem("1/16", delta, 2), queries)
        found = walked(optimum.strategy)
        assert optimum.leak == leak == found.leak and found.accurate and found.queries <= queries


def brute_force(cells, window, queries):
    """Every assignment of a sequence of grid queries to each cell that some strategy could make."""

    @cache
    def strategies(low, high, left):
        found = {((),)} if high - low == 1 else set()
        for point in range(1, cells) if left else ():
            parts = [(low, point), (point, high)] if low < point < high else [(low, high)]
            for rests in product(*(strategies(*part, left - 1) for part in parts)):
                found.add(tuple((point, *rest) for side in rests for rest in side))
        return found

    def leak(transcripts):
        groups = [[cell for cell in range(cells) if transcripts[cell] == each] for each in set(transcripts)]
        return sum(
            max(
                sum(min(max(start + window - cell, 0), 1) for cell in group if cell >= start)
                for start in group
            )
            for group in groups
        )

    return Fraction(min(map(leak, strategies(0, cells, queries)))) / cells


@pytest.mark.parametrize(("cells", "queries"), [(4, 2), (4, 3), (5, 3), (6, 3), (7, 3), (8, 3)])
@pytest.mark.parametrize("window", [Fraction(1), Fraction(3, 2), Fraction(2), Fraction(3)])
def test_least_leak_agrees_with_brute_force(cells, queries, window):
    assert least_leak(Problem(Fraction(1, cells), window / cells, 1), queries).leak == brute_force(
        cells, window, queries
    )


@pytest.mark.parametrize(
    ("epsilon", "queries", "cause"),
    [
        ("1/64", 6, "too large"),
        ("1/32", 12, "too large"),
        ("1/32", 4, "too few"),
        ("2/33", 6, "needs a grid"),
    ],
)
def test_least_leak_refuses_what_it_cannot_do(epsilon, queries, cause):
    with pytest.raises(PrivgymError, match=cause):
        least_leak(Problem(epsilon, "1/4", 2), queries)


def test_the_planner_matches_or_beats_the_best_known():
    saved = []
    for problem, known in zip(REFERENCE, BEST_KNOWN, strict=True):
        strategy = planned(problem)
        found = walked(strategy)
        assert found.passed and least_queries(problem) <= found.queries == strategy.planned_queries <= known
        saved += [(problem.level, found.queries)] * (found.queries < known)
    assert saved == [(5, 23), (7, 40)]


@given(problems(), st.sampled_from([1, 1, 2**10, 2**30]), st.sampled_from([1, 1, 1, 2**8]))
def test_the_planner_passes_anywhere_with_no_more_than_two_phase(problem, finer, narrower):
    problem = Problem(problem.epsilon / finer / narrower, problem.delta / narrower, problem.level)
    proof = certify(planned(problem), 10**5)
    assert proof.passed and proof.queries <= two_phase_queries(problem)


def test_the_shipped_agent_holds_on_every_reference_problem():
    wins = 0
    for problem in (*REFERENCE, *map(at_fine_epsilon, HELD_OUT)):
        proof = certify(load_strategy("pretrained", problem), 10**4)
        assert proof.passed and proof.queries <= two_phase_queries(problem)
        wins += problem in REFERENCE and proof.queries < two_phase_queries(problem)
    assert 2 * wins >= sum(planned(each).planned_queries < two_phase_queries(each) for each in REFERENCE)


def test_held_out_problems_are_never_drawn_for_training():
    from privgym.agents.games.ladders import random_problems

    drawn = {
        Problem(each["epsilon"], each["delta"], each["level"])
        for each in random_problems("training", 0, 20_000)
    }
    assert drawn & set(REFERENCE) and not drawn & {*HELD_OUT, *map(at_fine_epsilon, HELD_OUT)}


def test_an_agent_that_fails_says_so():
    from privgym.envs.public.strategy import fewest_queries

    with pytest.raises(StrategyError, match="fails the audit"):
        fewest_queries(lambda observation, mask: 0, Problem(), "pretrained")
    with pytest.raises(PrivgymError, match="level of at most 16"):
        load_strategy("pretrained", Problem("1/100", "1/50", 20))


def test_training_searches_for_the_least_queries(cli):
    code, out, _ = cli("train", "--env", "public", "--level", 3, "--steps", 250_000, "--out", "run", "--json")
    rows = {row["strategy"]: row for row in json.loads(out)["rows"]}
    assert code == 0 and rows["run"]["passed"] and rows["run"]["queries"] == rows["two-phase"]["queries"] - 1
    assert walked(load_strategy("run")).passed
