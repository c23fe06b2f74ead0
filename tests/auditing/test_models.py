"""Noise, partial watching and several dimensions."""

import json
import zlib
from collections import defaultdict
from functools import cache
from itertools import product

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.image import imread

import privgym
from privgym import PrivgymError, Problem, StrategyError, load_strategy
from privgym.auditing.sampling import betting_bound
from privgym.auditing.walk import Walk
from privgym.baselines import strategies_for
from privgym.baselines.search.models import MODELS, least_queries
from privgym.figures import queries_figure
from privgym.search.noise import WithNoise

DISCRETE, NOISY, MULTI = (f"privgym/{name}Search-v0" for name in ("Discrete", "Noisy", "Multi"))


def brute_force(strategy, cells, length):
    """Accuracy and leak from a table of every cell, every pattern of errors and every set of seen steps.

    All queries, ε and δ must lie on a grid of `cells` cells. A run makes at most `length` queries.
    """
    problem = strategy.problem
    noise, watched, dimensions = float(problem.noise), float(problem.watched), problem.dimensions
    views, accuracy = defaultdict(lambda: np.zeros((cells,) * dimensions)), 0.0

    def patterns(chance):
        every = product((False, True), repeat=length) if 0 < chance < 1 else [(bool(chance),) * length]
        return [(each, np.prod([chance if bit else 1 - chance for bit in each])) for each in every]

    for cell, (errors, chance) in product(np.ndindex((cells,) * dimensions), patterns(noise)):
        target, flips = (np.array(cell) + 0.5) / cells, iter(errors)
        run = strategy.run(lambda query, axis=0: (target[axis] >= query) != next(flips))  # noqa: B023
        accuracy += chance * (abs(run.estimate - target).max() < problem.epsilon / 2) / cells**dimensions
        asked = list(zip(run.queries, run.axes or [0] * length, strict=False))
        for seen, weight in patterns(watched):
            view = tuple(each if bit else None for each, bit in zip(asked, seen, strict=False))
            views[view][cell] += chance * weight / cells**dimensions
    window = (round(problem.delta * cells),) * dimensions
    sums = (np.lib.stride_tricks.sliding_window_view(each, window) for each in views.values())
    return accuracy, sum(each.sum(axis=tuple(range(dimensions, 2 * dimensions))).max() for each in sums)


def wanderer(seed, cells, length, dimensions=1):
    """A strategy whose queries, stop and estimate are arbitrary functions of the responses."""

    @cache
    def middles_of(draw):
        return (np.random.default_rng(draw).integers(cells, size=dimensions) + 0.5) / cells

    def search(ask):
        state = seed
        for _ in range(length):
            draw = zlib.crc32(str(state).encode())
            if draw % 11 == 0:
                break
            state = state, ask((draw // 7 % (cells - 1) + 1) / cells, draw // 1000 % dimensions)
        middles = middles_of(zlib.crc32(str(state).encode()))
        return tuple(middles) if dimensions > 1 else middles[0]

    return search


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "model", [{"noise": 0.2}, {"watched": 0.3}, {"watched": 0}, {"dimensions": 2}, {"dimensions": 3}]
)
def test_each_audit_agrees_with_brute_force_on_arbitrary_functions(model, seed):
    problem = Problem("1/6", "1/3", 2, **model)
    strategy = load_strategy(wanderer(seed, 6, 5, problem.dimensions), problem)
    found = privgym.audit(strategy)
    assert found.exact and (found.accuracy, found.leak) == pytest.approx(
        brute_force(strategy, 6, found.queries)
    )


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("replicated-bisection", Problem("1/4", "1/4", 2, noise=0.1, accuracy=0.9)),
        ("two-phase", Problem("1/8", "1/4", 2, noise=0.01)),
        ("probabilistic-bisection", Problem("1/4", "1/2", 2, noise=0.1, accuracy=0.8)),
        ("replicated-probabilistic-bisection", Problem("1/4", "1/4", 2, noise=0.05, accuracy=0.8)),
        ("two-stage-probabilistic-bisection", Problem("1/8", "1/4", 2, noise=0.05, accuracy=0.7)),
        ("two-phase", Problem("1/16", "1/4", 2, watched=0.4)),
        ("two-phase", Problem("1/8", "1/4", 4, dimensions=2)),
    ],
)
def test_the_baselines_audits_agree_with_brute_force(name, problem):
    strategy = load_strategy(name, problem)
    found = privgym.audit(strategy)
    assert found.exact and found.accurate and found.queries == strategy.planned_queries
    assert (found.accuracy, found.leak) == pytest.approx(
        brute_force(strategy, int(1 / problem.epsilon), found.queries)
    )


@pytest.mark.parametrize(("delta", "level", "noise"), [("1/2", 2, 0.1), ("3/8", 2, 0.05), ("1/3", 3, 0.03)])
def test_the_two_stage_bound_is_above_the_exact_leak_and_close_to_it(delta, level, noise):
    problem = Problem(f"1/{4 * level}", delta, level, noise=noise, accuracy=0.6)
    strategy = load_strategy("two-stage-probabilistic-bisection", problem)
    found = privgym.audit(strategy)
    assert found.exact and found.leak <= strategy.leak_upper_bound < found.leak + 0.06


def hashed_policy(observation, action_masks):
    offered = np.flatnonzero(action_masks)
    return offered[zlib.crc32(observation.tobytes()) % len(offered) * (observation[7] < 0.8)]


@pytest.mark.parametrize(
    "name", ["replicated-probabilistic-bisection", "two-stage-probabilistic-bisection", "agent"]
)
def test_a_listeners_posterior_is_that_of_summing_over_every_error(name):
    problem = Problem("1/8", "1/4", 2, noise=0.05, accuracy=0.7)
    env = gym.make(NOISY, **problem.to_json(), queries=8, view="public")
    strategy = privgym.from_policy(hashed_policy, env) if name == "agent" else load_strategy(name, problem)

    def on_cells(pieces):
        masses = np.array(
            [sum(each[2] for each in pieces if each[0] <= at < each[1]) for at in np.arange(0.5, 8) / 8]
        )
        return masses / masses.sum()

    for seed in range(3):
        random = np.random.default_rng(seed)
        queries = strategy.run(lambda query: random.random() < 0.5).queries  # noqa: B023
        summed = [leaf[1:4] for leaf in Walk(WithNoise(strategy), 10**9, queries)]
        assert on_cells(strategy.posterior(queries)) == pytest.approx(on_cells(summed))


def test_the_public_views_bound_is_no_less_than_the_audited_leak():
    arguments = {"epsilon": "1/8", "delta": "1/4", "level": 2, "noise": 0.15, "queries": 8, "view": "public"}
    found, env = (
        privgym.audit(privgym.from_policy(hashed_policy, gym.make(NOISY, **arguments))),
        gym.make_vec(NOISY, 4000, **arguments),
    )
    observations, _ = env.reset(seed=0)
    for _ in range(8):
        observations, *_, infos = env.step(
            [hashed_policy(*each) for each in zip(observations, env.action_masks(), strict=True)]
        )
    assert found.exact and 0.3 < found.leak < infos["leak"].mean() + 0.01
    assert found.accuracy == pytest.approx(infos["accuracy"].mean(), abs=0.015)


def test_the_learner_sees_its_own_posterior_and_errors_come_at_the_stated_rate():
    env = gym.make(NOISY, epsilon="1/4", delta="1/4", level=2, noise=0.2, queries=3)
    env.reset(options={"oracle": lambda query: query < 0.6})
    posterior = [env.step(action) for action in (2, 3)][-1][0][:4]
    assert posterior == pytest.approx(np.array([0.16, 0.16, 0.64, 0.16]) / 1.12)
    many = gym.make_vec(NOISY, 5000, noise=0.2)
    many.reset(seed=0, options={"target": 0.9})
    assert (many.step(np.full(5000, 32))[-1]["estimate"] < 0.5).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("model", "name", "queries", "leak"),
    [
        ({"noise": 0.1}, "replicated-bisection", 161, 0.249),
        ({"watched": 0.5}, "two-phase", 17, 0.25),
        ({"dimensions": 2}, "two-phase", 20, 0.25),
    ],
)
def test_each_model_has_a_private_and_accurate_script(model, name, queries, leak):
    found = privgym.audit(name, Problem("1/128", "1/16", 4, **model))
    assert found.passed and found.exact and (found.queries, round(found.leak, 3)) == (queries, leak)


def test_votes_do_not_keep_two_phase_private_and_nor_does_replicating_the_median():
    problem = Problem("1/128", "1/16", 4, noise=0.1)
    assert 0.25 < privgym.audit("two-phase", problem).leak < 0.251
    found = privgym.audit("replicated-probabilistic-bisection", problem, samples=100)
    assert found.private is False and found.leak_interval[0] > 0.5 and found.accurate is None


def test_an_audit_that_is_out_of_reach_gives_sound_bounds():
    problem = Problem("1/64", "1/16", 4, watched=0.2)
    exact, rough = (privgym.audit("bisection", problem, effort=effort) for effort in (10**7, 4000))
    assert (
        exact.exact
        and rough.leak_is_bound
        and rough.leak_interval[0] < exact.leak < rough.leak_interval[1] < 1
    )
    fine = Problem("2^-30", "1/16", 4, watched=0.5)
    assert [privgym.audit(name, fine).private for name in ("two-phase", "bisection")] == [True, False]
    noisy = load_strategy(wanderer(0, 6, 9), Problem("1/6", "1/3", 2, noise=0.2))
    low, high = privgym.audit(noisy, effort=0, samples=100).leak_interval
    assert low <= privgym.audit(noisy).leak <= high


def test_a_noiseless_script_is_audited_with_the_noise_that_it_meets():
    strategy = privgym.baselines.planned(Problem("1/4", "1/2", 2, noise=0.3))
    found = privgym.audit(strategy)
    assert found.accuracy == pytest.approx(0.7**2) == brute_force(strategy, 4, found.queries)[0]
    assert privgym.audit(strategy, effort=0, samples=200).accurate is False


def test_a_random_policy_on_the_public_view_is_refused():
    env, random = (
        gym.make(NOISY, epsilon="1/8", delta="1/4", level=2, queries=15, view="public"),
        np.random.default_rng(1),
    )
    for _ in range(5):
        with pytest.raises(StrategyError, match="does not repeat"):
            privgym.audit(privgym.from_policy(lambda seen: 4 if random.random() < 0.3 else 3, env), effort=0)


def test_an_adversary_who_sees_nothing_can_only_guess():
    found = privgym.audit("bisection", Problem("2^-13", watched=0))
    assert (found.exact, found.leak, found.private) == (True, 1 / 16, True)


def test_the_product_certificate_agrees_with_the_walk():
    problem = Problem("1/72", "1/9", 6, dimensions=2)
    certified, walked = (privgym.audit("planned", problem, certificate=each) for each in (True, False))
    assert "certificate" in certified.method and "walk" in walked.method
    assert (certified.queries, certified.passed, certified.leak) == (
        walked.queries,
        True,
        pytest.approx(walked.leak),
    )
    assert privgym.audit("two-phase", Problem("2^-30", "1/4", 16, dimensions=4)).leak == 1 / 16


def test_the_betting_bound_holds_and_is_tight_for_steady_samples():
    random = np.random.default_rng(0)
    below = [betting_bound(1.0 * (random.random(60) < 0.2), 0.05) < 0.2 for _ in range(300)]
    assert np.mean(below) <= 0.05 and 0.245 < betting_bound(np.full(4000, 0.245), 1e-6) < 0.249


def test_the_neutral_settings_give_exactly_the_basic_model():
    neutral = Problem("1/16", "1/8", 4, noise=0, watched=1, dimensions=1)
    assert neutral == Problem("1/16", "1/8", 4) and neutral.to_json().keys() == {"epsilon", "delta", "level"}
    basic, *others = (
        gym.make(name, **neutral.to_json(), **more)
        for name, more in [(DISCRETE, {}), (DISCRETE, {"watched": 1}), (MULTI, {"dimensions": 1})]
    )
    strategy = load_strategy("two-phase", neutral)
    assert all(privgym.play(strategy, env, seed=3) == privgym.play(strategy, basic, seed=3) for env in others)
    quiet, plain = (
        privgym.play(strategy, env, seed=0, target=0.3)
        for env in (gym.make(NOISY, **neutral.to_json(), noise=0), gym.make(DISCRETE, **neutral.to_json()))
    )
    assert quiet.run == plain.run and quiet.info.items() <= plain.info.items()


@pytest.mark.parametrize("adversary", privgym.baselines.ADVERSARIES)
@pytest.mark.parametrize(("env_id", "model"), [(DISCRETE, {"watched": 0.4}), (MULTI, {"dimensions": 2})])
def test_the_environments_adversary_scores_as_in_the_audit(env_id, model, adversary):
    problem = Problem("1/16", "1/8", 4, **model)
    env, strategy = (
        gym.make(env_id, **problem.to_json(), adversary=adversary),
        load_strategy("two-phase", problem),
    )
    played = [privgym.play(strategy, env, seed=seed).info for seed in range(300)]
    found = privgym.audit(strategy)
    assert all(info["accuracy"] == 1 for info in played) and found.adversaries[adversary] <= found.leak + 0.03
    assert np.mean([info["adversary_success"] for info in played]) == pytest.approx(
        found.adversaries[adversary], abs=0.07
    )


@pytest.mark.parametrize(("env_id", "model"), [(DISCRETE, {"watched": 0.4}), (MULTI, {"dimensions": 2})])
def test_the_training_adversary_comes_close_to_the_audit(env_id, model):
    from sb3_contrib import MaskablePPO

    from privgym.agents import ExactAdversary, NativeVecEnv

    adversary = ExactAdversary(sharpness=500)
    env = NativeVecEnv(
        env_id, 1500, seed=0, adversary=adversary, epsilon="1/8", delta="1/4", level=2, queries=6, **model
    )
    agent = MaskablePPO("MlpPolicy", env, seed=0, n_steps=6, batch_size=100)
    agent.policy.action_net.weight.data *= 1e6  # All but deterministic.
    adversary.watch(agent)
    observations = env.reset()
    for _ in range(6):
        observations, *_, infos = env.step(agent.predict(observations, action_masks=env.batch.masks())[0])
    strategy = privgym.from_policy(agent)
    assert sorted(strategy.leaves(10**7)) == sorted(Walk(strategy, 10**7))
    excess = np.mean([info["adversary_success"] for info in infos]) - privgym.audit(strategy).leak
    assert -0.03 < excess < (0.25 if "watched" in model else 0.03)  # Partly watching, it is told more.


@pytest.mark.parametrize(
    "options",
    [
        ("--noise", 0.02, "--queries", 6),
        ("--noise", 0.02, "--queries", 5, "--adversary", "prior"),
        ("--watched", 0.3),
        ("--dimensions", 2, "--noise", 0),
    ],
)
def test_the_commands_serve_each_model(cli, options):
    problem = ("--epsilon", "1/4", "--delta", "1/2", "--level", 2)
    code, out, err = cli("train", *problem, *options, "--steps", 1, "--out", "run", "--json")
    assert code == 0, err
    trained, compared = json.loads(out), json.loads(cli("compare", "run", "--json")[1])
    assert trained["rows"].pop(1)["strategy"] in ("its sampled mode", "its greedy mode")
    assert trained["rows"] == compared["rows"] and all(
        imread(each).std() > 0.05 for each in trained["pictures"]
    )
    assert [row["strategy"] for row in compared["rows"]] == [
        "run",
        *strategies_for(Problem(**compared["problem"])),
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "--noise", 0.1, "--watched", 0.5], "cannot be combined"),
        (["compare", "--noise", 0.9], "chance of a wrong response"),
        (["compare", "--dimensions", 5], "at most 4"),
        (["compare", "--accuracy", 0.9], "1 without"),
        (["compare", "--noise", 0.1, "--epsilon", "2^-20"], "at most 1024 cells"),
        (["compare", "--noise", 0.49], "too much"),
        (["compare", "dense", "--dimensions", 2], "no form for"),
        (["compare", "pretrained", "--noise", 0.1], "no noise"),
        (["compare", "--watched", 0.5, "--adversary", "learned"], "basic model"),
        (["train", "--env", "discrete", "--noise", 0.1], "use noisy"),
        (["train", "--env", "public", "--dimensions", 2], "use multi"),
        (["train", "--env", "continuous", "--watched", 0.5, "--adversary", "learned"], "basic model"),
        (["train", "--noise", 0.1, "--adversary", "exact"], "only learned-counts or a scripted"),
    ],
)
def test_what_is_unsupported_is_refused(cli, arguments, cause):
    code, _, err = cli(*arguments)
    assert code == 2 and cause in err


@pytest.mark.parametrize(
    ("search", "cause"), [(lambda ask: ask(0.5, 2), "axis 2"), (lambda ask: 0.5, "one number for each")]
)
def test_a_function_that_mistakes_the_axes_is_told(search, cause):
    with pytest.raises(StrategyError, match=cause):
        privgym.audit(search, Problem(dimensions=2))
    with pytest.raises(PrivgymError, match="number for each axis"):
        gym.make(MULTI).reset(options={"target": 0.5})


def test_a_model_that_is_missing_from_the_table_is_an_error(monkeypatch):
    monkeypatch.delitem(MODELS, "watched")
    for call in (lambda problem: privgym.audit(lambda ask: 0.5, problem), least_queries, strategies_for):
        with pytest.raises(PrivgymError, match="'watched' is missing from the table"):
            call(Problem(watched=0.5))


def test_every_strategy_of_the_table_is_drawn(monkeypatch):
    def maker(name):
        def make(problem):
            strategy = privgym.baselines.STRATEGIES["two-phase"](problem)
            strategy.name = name
            return strategy

        return make

    for name in "abcd":
        monkeypatch.setitem(MODELS["basic"].strategies, name, maker(name))
    figure = queries_figure(privgym.compare("d", problem=Problem("1/8", "1/4", 2)))
    assert {line.get_label() for line in figure.axes[0].lines} >= set("abcd")
