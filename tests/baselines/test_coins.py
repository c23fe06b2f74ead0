"""The planner with coins and its certificate, against enumeration in fractions and planted faults."""

from collections import defaultdict
from dataclasses import replace
from fractions import Fraction
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import privgym
from privgym import Problem, StrategyError
from privgym.auditing.beliefs import observe
from privgym.auditing.certificate import certify
from privgym.auditing.tally import pieces_of
from privgym.auditing.walk import Walk
from privgym.baselines import planned
from privgym.baselines.bounds import sharper_lower
from privgym.baselines.search.coin_combs import coin_comb, dropping_queries, halving_queries
from privgym.baselines.search.coin_planner import planned_with_coins
from privgym.baselines.search.combs import Comb, Split, Teeth
from privgym.baselines.search.reference import REFERENCE, at_fine_epsilon
from privgym.search.coin_rounds import Draw, Round
from privgym.search.coins import Coins
from privgym.search.windows import Density

STATES = 10**5


class Scripted(Coins):
    """Follows a script, and then takes the first outcome, and lists the scripts of the others."""

    def __init__(self, script, pending):
        self.script, self.pending, self.taken, self.chance = script, pending, (), Fraction(1)

    def draw(self, outcomes, bias):
        assert bias is None
        self.chance /= outcomes
        if len(self.taken) >= len(self.script):
            self.pending += [(*self.taken, other) for other in range(1, outcomes)]
        self.taken = (
            self.script[: len(self.taken) + 1] if len(self.taken) < len(self.script) else (*self.taken, 0)
        )
        return self.taken[-1]


def enumerated(strategy, cells):
    """Queries, accuracy, leak and cover, from a run on every cell with every fall of the coins.

    Every query must be a multiple of 1/cells, and so must δ.
    """
    problem = strategy.problem
    window = int(problem.delta * cells)
    assert window == problem.delta * cells
    masses = defaultdict(lambda: defaultdict(Fraction))
    accuracy = 0
    for cell in range(cells):
        target, pending = (cell + 0.5) / cells, [()]
        while pending:
            coins = Scripted(pending.pop(), pending)
            run = strategy.run(target.__ge__, coins=coins)
            masses[run.queries][cell] += coins.chance / cells
            accuracy += coins.chance / cells * (abs(run.estimate - target) < problem.epsilon / 2)
    assert all(abs(query * cells - round(query * cells)) < 1e-9 for each in masses for query in each)

    def heaviest(row):
        return max(sum(mass for cell, mass in row.items() if 0 <= cell - first < window) for first in row)

    def cover(left):
        return 1 + cover([cell for cell in left if cell >= min(left) + window]) if left else 0

    return (
        max(map(len, masses)),
        accuracy,
        sum(map(heaviest, masses.values())),
        min(map(cover, masses.values())),
    )


def figures(strategy):
    proof = certify(strategy, STATES)
    return proof.queries, proof.accuracy, proof.leak, proof.cover


def one_region(teeth, kept, cells, window, fault=None):
    """A single comb with coins, for a window of so many cells. `fault` changes the draws of each round."""
    units = teeth * cells
    problem = Problem(Fraction(1, units), Fraction(window, units), kept)

    @cache
    def with_fault(current):
        draws = [draw._replace(then=with_fault(draw.then)) for draw in current.draws]
        return replace(current, draws=tuple(fault(draws) if draws else ()))

    first = coin_comb(teeth, kept, cells, 1)
    return Comb("planted", problem, units, with_fault(first) if fault else first, 0)


def biased(draws):
    """One draw is twice as likely as it should be, wherever the learner has a choice."""
    return [draws[0], *draws] if len(draws) > 2 else draws


def never_at_an_end(draws):
    """The first and the last of the kept teeth are only decoys, unless the learner has no other choice."""
    inner = {part for draw in draws for part in draw.kept[1:-1]}
    ends = [{draw.kept[0], draw.kept[-1]} & inner for draw in draws]
    return [
        draw._replace(open_to=tuple(set(draw.kept) - each)) for draw, each in zip(draws, ends, strict=True)
    ]


# Teeth, those that are kept, the cells of a tooth, and the cells of a window.
SOUND = [(4, 3, 4, 4), (5, 3, 2, 2), (10, 7, 2, 2), (9, 5, 2, 2), (3, 3, 6, 4), (4, 3, 10, 6), (2, 2, 14, 8)]


@pytest.mark.parametrize("shape", SOUND, ids=str)
def test_the_certificate_is_that_of_enumeration(shape):
    teeth, kept, cells, _ = shape
    strategy = one_region(*shape)
    found = figures(strategy)
    assert found == enumerated(strategy, teeth * cells) and found[1:] == (1, Fraction(1, kept), kept)
    dropped = dropping_queries(frozenset([teeth]), teeth - kept)
    assert found[0] <= kept - 1 + dropped + halving_queries(((cells, kept),))


@pytest.mark.parametrize(
    ("shape", "fault"),
    [
        ((4, 3, 4, 4), biased),
        ((3, 3, 6, 4), biased),
        ((5, 4, 2, 2), never_at_an_end),
        ((4, 3, 4, 5), None),  # The teeth are narrower than δ.
        ((3, 3, 6, 5), None),  # They are wider, but by too little for decoys that go their own ways.
        ((4, 3, 10, 10), None),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_a_planted_fault_gets_its_exact_leak(shape, fault):
    strategy = one_region(*shape, fault)
    found = figures(strategy)
    assert found == enumerated(strategy, shape[0] * shape[2])
    assert found[2] > Fraction(1, shape[1]) and not certify(strategy, STATES).passed


@pytest.mark.parametrize(
    ("shape", "fault"),
    [
        ((4, 3, 2**28, 2**28), biased),
        ((5, 4, 2**28, 2**28), never_at_an_end),
        ((4, 3, 2**28, 2**28 + 1), None),
        ((4, 3, 3 * 2**26, 3 * 2**26), None),
    ],
    ids=lambda each: getattr(each, "__name__", str(each)),
)
def test_planted_faults_are_found_at_a_fine_epsilon(shape, fault):
    found = privgym.audit(one_region(*shape, fault), samples=1)
    assert found.exact and found.accurate and found.private is False


@settings(max_examples=25)
@given(
    st.integers(2, 4),
    st.integers(0, 3),
    st.integers(2, 9),
    st.integers(1, 9),
    st.sampled_from([None, biased]),
)
def test_any_comb_with_coins_is_certified_as_enumeration_finds_it(kept, spare, cells, window, fault):
    strategy = one_region(kept + spare, kept, cells, min(window, cells), fault)
    *found, cover = enumerated(strategy, (kept + spare) * cells)
    assert figures(strategy) in ((*found, cover), (*found, None if window == 1 or fault else cover))


def test_the_certificate_finds_a_search_that_stops_short():
    strategy = one_region(4, 3, 4, 4)
    strategy.problem = Problem("1/32", "1/4", 3)
    assert figures(strategy)[1:3] == (Fraction(1, 2), Fraction(1, 3))


LAST = Round(((1,), (1,)))


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (Round(((2, 7),)), "cut each piece"),
        (Round(((2, 4),), (Draw((0, 1), (0, 1), LAST),)), "open a draw to every part"),
        (Round(((2, 4),), (Draw((0, 1), (0, 1, 2), LAST),)), "keep each part"),
        (
            Round(((2, 4),), tuple(Draw(kept, kept, Round(((), ()))) for kept in ((0, 1), (1, 2)))),
            "show each draw",
        ),
        (Round(((),)), "cutting a single piece"),
    ],
)
def test_rounds_that_the_proof_does_not_cover_are_refused(first, cause):
    with pytest.raises(StrategyError, match=cause):
        privgym.audit(Comb("invalid", Problem("1/6", "1/3", 2), 6, first, 0))


@pytest.mark.parametrize("shape", [(5, 3, 2, 2), (4, 3, 10, 6), (3, 3, 11, 1)], ids=str)
def test_the_posterior_is_that_of_the_walk(shape):
    strategy = one_region(*shape, biased)
    for seed in range(6):
        queries = strategy.run((seed / 6 + 0.01).__ge__, seed).queries
        walked = Density(pieces_of(Walk(strategy, 10**6, queries)))
        given = Density(strategy.posterior(queries))
        for edge in walked.edges:
            assert given.below(edge) / given.below(1) == pytest.approx(walked.below(edge) / walked.below(1))


@pytest.mark.parametrize(
    ("setting", "queries"), [(("1/16", "1/8", 3), 7), (("1/64", "1/16", 3), 11), (("1/128", "1/16", 5), 21)]
)
def test_coins_meet_the_lower_bound_where_the_planner_does_not(setting, queries):
    problem = Problem(*setting)
    strategy = planned_with_coins(problem)
    assert sharper_lower(problem) == queries < planned(problem).planned_queries
    level = problem.level
    assert (
        figures(strategy)
        == enumerated(strategy, int(1 / problem.epsilon))
        == (queries, 1, Fraction(1, level), level)
    )


def test_the_gap_to_the_lower_bound_on_the_reference_problems():
    def gap(problem):
        proof = certify(planned_with_coins(problem), STATES)
        assert proof.passed
        return proof.queries - sharper_lower(problem)

    assert sum(map(gap, REFERENCE)) <= 36
    assert sum(gap(at_fine_epsilon(problem)) for problem in REFERENCE) <= 18


def test_a_plan_can_mix_regions_with_coins_and_without():
    def regions(plan):
        return regions(plan.left) | regions(plan.right) if isinstance(plan, Split) else {type(plan)}

    strategy = planned_with_coins(Problem("1/200", "1/20", 5))
    ((_, plan),) = strategy.first_memory
    assert regions(plan) == {Round, Teeth}
    walked = privgym.audit(strategy, certificate=False)
    assert walked.passed and "walk" in walked.method
    assert (walked.queries, walked.leak) == (25, pytest.approx(float(certify(strategy, STATES).leak)))


@settings(max_examples=15)
@given(
    st.integers(1, 40),
    st.fractions(1, 12, max_denominator=7),
    st.fractions(1, 2, max_denominator=9),
    st.integers(0, 24),
)
def test_it_passes_anywhere_with_no_more_than_the_planner(level, windows, ratio, halvings):
    delta = 1 / (level * windows + 1)
    problem = Problem(delta / ratio / 2**halvings, delta, level)
    strategy = planned_with_coins(problem)
    proof = certify(strategy, STATES)
    assert proof.passed and proof.queries == strategy.planned_queries <= planned(problem).planned_queries


def test_coins_help_where_the_window_is_under_two_cells():
    problem = Problem("1/256", "1/162", 120)
    proof = certify(planned_with_coins(problem), STATES)
    assert proof.passed and proof.queries == 240 < planned(problem).planned_queries


def test_a_high_level_needs_few_states():
    proof = certify(planned_with_coins(Problem("2^-32", "1/1000", 100)), STATES)
    assert proof.passed and proof.queries <= 2311 and proof.states < 1000 and proof.cover == 100


def test_coins_are_not_used_where_floats_could_not_hold_their_queries():
    coarse, fine = (Problem(epsilon, "1/21", 8) for epsilon in ("2^-32", "2^-46"))
    assert planned_with_coins(coarse).planned_queries < planned(coarse).planned_queries
    assert privgym.audit(planned_with_coins(fine), samples=1).passed


@pytest.mark.parametrize(
    "make",
    [
        lambda: one_region(10, 7, 2, 2),
        lambda: one_region(4, 3, 11, 6, biased),
        lambda: planned_with_coins(Problem("1/200", "1/20", 5)),
    ],
)
def test_the_viewers_posterior_after_each_query_is_that_of_a_walk(make):
    strategy = make()
    function = privgym.load_strategy(strategy.play, strategy.problem)
    for index in range(4):
        given, walked = (observe(each, 0, index).posteriors for each in (strategy, function))
        assert len(given) > 1
        for ours, theirs in zip(map(Density, given), map(Density, walked), strict=True):
            shares = [theirs.below(edge) / theirs.below(1) for edge in theirs.edges]
            assert [ours.below(edge) / ours.below(1) for edge in theirs.edges] == pytest.approx(shares)


@pytest.mark.parametrize(
    ("problem", "saved"),
    [
        (Problem("1/16", "1/4", 9, dimensions=2), 4),
        (Problem("1/16", "1/8", 3, watched="1/2"), 1),
        (Problem(10, 40, 3, low=10**9, high=10**9 + 640), 1),
        (Problem("1/32", "1/8", 2, prior="beta:2,2"), 0),
    ],
    ids=str,
)
def test_it_serves_the_other_models_and_ranges(problem, saved):
    strategies = [privgym.load_strategy(name, problem) for name in ("planned", "planned-with-coins")]
    found = privgym.audit(strategies[1], samples=1)
    assert found.passed and found.queries == strategies[0].planned_queries - saved
    assert [each.name for each in strategies] == ["planned", "planned-with-coins"]
