"""The audited strategy is the one that really runs: hidden state, environments, normalisers and floats."""

import functools
import os
import random
import re
import threading
from decimal import Decimal
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from planted import replicated
from sb3_contrib import ARS, QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

import privgym
from privgym import PrivgymError, Problem, StrategyError, audit, from_policy
from privgym.agents import AuditCallback, ExactAdversary, NativeVecEnv, PolicyAdversary, SequenceAdversary
from privgym.envs import IDS, DiscreteSearch

PUBLIC, GRID, NOISY = IDS["public"], IDS["discrete"], IDS["noisy"]
SMALL = {"epsilon": "1/16", "delta": "1/8", "level": 2}
NOISY_PUBLIC = {"epsilon": "1/8", "delta": "1/4", "level": 2, "queries": 5, "view": "public"}
MODULE_GENERATOR = np.random.default_rng(0)


def two_phase(seen):
    """On the public environment: split in the open while two regions fit, then divide, then split."""
    return 4 if seen[7] and not seen[9] else 0


def first_offered(seen, action_masks):
    return np.flatnonzero(action_masks)[0]


def from_the_module():
    return MODULE_GENERATOR.random()


class Explorer:
    generator = random.Random(0)

    def draw(self):
        return self.generator.random()


def torch_draws():
    generator = torch.Generator()
    return lambda: float(torch.rand((), generator=generator))


def counts():
    count = iter(range(10**9))
    return lambda: 1.0 if next(count) < 10**8 else 0.0


def from_a_python_generator():
    def numbers(source):
        while True:
            yield source.random()

    return functools.partial(next, numbers(np.random.RandomState(0)))


SOURCES = {
    "closure": (lambda: np.random.default_rng(0).random, "a generator of its own"),
    "module": (lambda: from_the_module, "a generator of its own"),
    "class": (lambda: Explorer().draw, "a generator of its own"),
    "torch": (torch_draws, "a generator of its own"),
    "yield": (from_a_python_generator, "a generator of its own"),
    "count": (counts, "keeps state from run to run"),
}


@pytest.mark.parametrize(("make", "cause"), SOURCES.values(), ids=SOURCES)
def test_state_is_refused_however_rarely_it_matters(make, cause):
    draw, honest = make(), replicated(Problem())
    subjects = [
        from_policy(lambda seen: 1 if draw() < 1e-12 else two_phase(seen), gym.make(PUBLIC, epsilon="2^-32")),
        from_policy(lambda seen: 1 if draw() < 1e-12 else 8, gym.make(GRID, **SMALL)),
        from_policy(lambda seen: 1 if draw() < 1e-12 else 3, gym.make(NOISY, **NOISY_PUBLIC)),
        privgym.load_strategy(lambda ask: 0.5 if draw() < 1e-12 else honest(ask), Problem()),
    ]
    for strategy in subjects:
        with pytest.raises(StrategyError, match=rf"{cause} \(draw\)"):
            audit(strategy)


def test_randomness_that_leaves_no_trace_is_caught_at_one_call_in_a_thousand():
    """The chance that one of these escapes is below one in a million."""

    def rarely():
        return int.from_bytes(os.urandom(4)) < 2**32 / 1000

    honest = replicated(Problem("1/8", "1/4", 2))
    subjects = [
        from_policy(lambda seen: 7 if rarely() else two_phase(seen), gym.make(PUBLIC)),
        from_policy(lambda seen: 7 if rarely() else 8, gym.make(GRID, **SMALL)),
        privgym.load_strategy(lambda ask: 2.0 if rarely() else honest(ask), Problem("1/8", "1/4", 2)),
    ]
    for strategy in subjects:
        with pytest.raises(StrategyError, match="does not repeat itself"):
            audit(strategy)


def test_harmless_state_keeps_the_certificate_and_the_method_has_a_bound():
    env, lock = gym.make(PUBLIC, epsilon="2^-32"), threading.Lock()
    model = MaskablePPO("MlpPolicy", env, seed=0)
    cached, weights = functools.cache(two_phase), torch.ones(3, requires_grad=True)

    def policy(seen):
        with lock:
            assert env.action_space.n == len(env.unwrapped.moves) and env.unwrapped.problem.level == 4
            if seen[7]:
                model.predict(seen, deterministic=True)
            return cached(tuple(seen)) * weights[0].long()

    found = audit(from_policy(policy, env))
    assert found.passed and found.queries == 117
    assert re.fullmatch(r"certificate of .*; 15,0\d\d steps agreed .* 1 step in 1,08\d", found.method)
    assert "agreed" not in audit("two-phase", Problem()).method


def test_a_search_function_may_remember_what_it_worked_out_and_may_play_an_environment():
    known, env = {}, gym.make(GRID, **SMALL)

    def search(ask):
        env.reset(options={"oracle": ask})
        over, info = False, {"estimate": 0.5}
        while not over:
            _, _, over, _, info = env.step(known.setdefault(info["estimate"], int(info["estimate"] * 16)))
        return info["estimate"]

    found = audit(search, Problem(**SMALL))
    assert (found.accurate, found.leak) == (True, 1) and "runs agreed on replay" in found.method


@pytest.mark.parametrize(
    ("env_id", "arguments", "plan"), [(PUBLIC, {}, (0, 0, 0, 0, 4, 7)), (NOISY, NOISY_PUBLIC, (3, 0, 3, 4))]
)
def test_a_policy_that_counts_its_steps_is_audited_as_it_plays(env_id, arguments, plan):
    env, step = gym.make(env_id, **arguments), 0
    first = env.reset()[0]

    def policy(seen):
        nonlocal step
        step = 1 if np.array_equal(seen, first) else step + 1
        return plan[min(step, len(plan)) - 1]

    strategy = from_policy(policy, env)
    for target in np.arange(0.01, 1, 0.07):
        asked = []
        seen, over = env.reset(options={"oracle": lambda q: asked.append(q) or target >= q})[0], False  # noqa: B023
        while not over:
            seen, _, over, _, _ = env.step(policy(seen))
        assert strategy.run(lambda query: target >= query).queries == tuple(asked)  # noqa: B023
    found = audit(strategy)
    assert found.exact and not found.private and (env_id == NOISY or (found.accuracy, found.leak) == (1, 1))


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: gym.make(PUBLIC), lambda env: env.unwrapped.action_masks()),
        (lambda: gym.make(PUBLIC), lambda env: len(env.unwrapped.actions)),
        (lambda: gym.make(GRID), lambda env: env.unwrapped.episode.targets),
        (lambda: gym.make(GRID), lambda env: env.np_random.random()),
        (lambda: gym.make(NOISY, **NOISY_PUBLIC), lambda env: env.get_wrapper_attr("action_masks")()),
        (lambda: gym.wrappers.RecordEpisodeStatistics(gym.make(GRID)), lambda env: env.episode_lengths),
        (lambda: gym.make_vec(PUBLIC, 2), lambda env: env.unwrapped.action_masks()),
        (lambda: NativeVecEnv(GRID, 2), lambda env: env.env_method("action_masks")),
        (lambda: make_vec_env(PUBLIC, 2), lambda env: env.env_method("action_masks")),
    ],
)
def test_a_policy_that_reads_an_environment_is_refused(make, read):
    env = make()
    kind = type(env)

    def policy(seen):
        read(env)
        return 0

    for passed in (env, make()):
        with pytest.raises(StrategyError, match="reads its own environment.*`action_masks` parameter"):
            audit(from_policy(policy, passed))
    assert type(env) is kind and env.reset() is not None


class ShowsBracket(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.base = env.unwrapped

    def observation(self, observation):
        return np.array([self.base.episode.low[0], self.base.episode.high[0]])


def test_a_wrapper_reads_the_copy_of_its_environment_or_is_refused():
    def bisect(seen):
        return int(seen.mean() * 16)

    env = gym.make(GRID, **SMALL)
    strategy = from_policy(bisect, ShowsBracket(env))
    assert audit(strategy).accurate and privgym.play(strategy, env, seed=0).info["accuracy"] == 1
    outside = gym.wrappers.TransformObservation(env, lambda seen: env.unwrapped.episode.low, None)
    with pytest.raises(StrategyError, match="reads its own environment"):
        audit(from_policy(bisect, outside))


class Skews(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed, options={"target": 0.1})


class Rejects(gym.Wrapper):
    def reset(self, **arguments):
        while True:
            result = self.env.reset(**arguments)
            if self.unwrapped.episode.targets[0] < 0.98:
                return result


class Overwrites(gym.Wrapper):
    def reset(self, **arguments):
        result = self.env.reset(**arguments)
        self.unwrapped.episode.targets = self.unwrapped.episode.targets**2
        return result


class Reseeds(gym.Wrapper):
    def reset(self, **arguments):
        return self.env.reset(seed=0)


class SkewedSubclass(DiscreteSearch):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed, options={"target": self.np_random.random() / 2})


class SetsOptions(VecEnvWrapper):
    def reset(self):
        self.venv.set_options({"target": 0.3})
        return self.venv.reset()

    def step_wait(self):
        return self.venv.step_wait()


@pytest.mark.parametrize(
    "make",
    [
        *(lambda each=each: each(gym.make(GRID, **SMALL)) for each in (Skews, Rejects, Overwrites, Reseeds)),
        lambda: Skews(gym.make(PUBLIC)),
        lambda: SkewedSubclass(**SMALL),
        lambda: SetsOptions(NativeVecEnv(GRID, 2, **SMALL)),
    ],
)
def test_a_layer_that_changes_how_targets_are_drawn_is_refused(make):
    with pytest.raises(StrategyError, match="changes how episodes are drawn"):
        audit(from_policy(first_offered, make()))


class DropsOptions(DiscreteSearch):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


def test_a_subclass_that_drops_the_options_is_still_asked():
    assert audit(from_policy(first_offered, DropsOptions(**SMALL))).queries == 5


class Jitters(gym.ActionWrapper):
    generator = np.random.default_rng(0)

    def action(self, action):
        return 0 if self.generator.random() < 1e-12 else action


@pytest.mark.parametrize("wrap", [Jitters, lambda env: gym.wrappers.StickyAction(env, 1e-12)])
def test_a_random_wrapper_is_refused(wrap):
    with pytest.raises(StrategyError, match="draws on"):
        audit(from_policy(PPO("MlpPolicy", wrap(gym.make(GRID, **SMALL)), seed=0)))


class Glitches(gym.ActionWrapper):
    def action(self, action):
        return 15 - action if int.from_bytes(os.urandom(4)) < 2**32 / 1000 else action


@pytest.mark.parametrize("sample", [False, True])
def test_a_stock_network_behind_a_users_wrapper_gets_the_whole_replay(sample):
    """The network's outputs are remembered, but the wrappers make every step."""
    model = PPO("MlpPolicy", Glitches(gym.make(GRID, **SMALL, adversary="prior")), seed=0)
    model.policy.action_net.weight.data *= 1e9  # Its sampled mode then has a small tree too.
    with pytest.raises(StrategyError, match="does not repeat itself"):
        audit(from_policy(model, sample=sample))
    steady = gym.wrappers.TransformAction(
        gym.make(GRID, **SMALL, adversary="prior"), lambda at: 15 - at, None
    )
    assert "15,000 steps agreed" in audit(from_policy(model, steady, sample=sample)).method


def trained(algorithm, env):
    options = {PPO: {"n_steps": 16}, DQN: {"learning_starts": 16, "buffer_size": 500}, ARS: {"n_delta": 2}}
    return algorithm("MlpPolicy", env, seed=0, **options[algorithm]).learn(200)


def bare():
    return NativeVecEnv(GRID, 4, **SMALL)


def used(env, steps):
    env.reset()
    for _ in range(steps):
        env.step(np.full(4, 8))
    return env


@pytest.mark.parametrize("algorithm", [PPO, DQN, ARS])
def test_a_model_that_has_lost_its_normaliser_is_refused(algorithm, tmp_path):
    env = VecNormalize(bare())
    model = trained(algorithm, env)
    model.save(file := tmp_path / "model")
    env.save(tmp_path / "normaliser")
    lost = [
        (algorithm.load(file), bare()),
        (algorithm.load(file, bare()), None),
        (algorithm.load(file), VecNormalize(bare(), norm_obs=False)),
        (algorithm.load(file), VecNormalize(bare())),
        (algorithm.load(file, VecNormalize(bare())), None),
        (algorithm.load(file, used(VecNormalize(bare()), 0), force_reset=False), None),
    ]
    if algorithm is not ARS:
        lost.append((algorithm.load(file, used(VecNormalize(bare()), 5)), None))
        lost.append((algorithm.load(file), frozen := used(VecNormalize(bare()), 5)))
        frozen.training = False
    for loaded, given in lost:
        with pytest.raises(PrivgymError, match="VecNormalize"):
            from_policy(loaded, given)
    restored = algorithm.load(file, VecNormalize.load(tmp_path / "normaliser", bare()))
    assert audit(from_policy(restored)) == audit(from_policy(model))


@pytest.mark.parametrize("algorithm", [PPO, DQN, ARS])
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: VecNormalize(env, norm_obs=False)])
def test_a_model_that_saw_raw_observations_loads_with_no_normaliser(algorithm, wrap, tmp_path):
    model = trained(algorithm, env := wrap(bare()))
    model.save(file := tmp_path / "model")
    found = [
        from_policy(algorithm.load(file), bare()),
        from_policy(algorithm.load(file, env), normalizer="none"),
    ]
    assert [audit(each) for each in found] == [audit(from_policy(model))] * 2


@pytest.mark.parametrize("normalized", [True, False])
@pytest.mark.parametrize("algorithm", [A2C, DQN, QRDQN, SAC, TD3])
def test_every_way_of_loading_gives_the_trained_policy_or_asks_the_user(algorithm, normalized, tmp_path):
    def raw():
        return NativeVecEnv(IDS["continuous"] if algorithm in (SAC, TD3) else GRID, 4, **SMALL)

    def fresh(env):
        options = {} if algorithm is A2C else {"learning_starts": 16, "buffer_size": 100}
        return algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [8]}, **options)

    def queries(strategy):
        return [strategy.run(target.__ge__).queries for target in (0.1, 0.4, 0.9)]

    env = VecNormalize(raw()) if normalized else raw()
    model = fresh(env).learn(40)
    model.save(file := tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    moved, copied = algorithm.load(file), fresh(raw())
    moved.set_env(raw())
    copied.set_parameters(str(file))
    algorithm.load(file, raw()).save(tmp_path / "again")
    loaded = [algorithm.load(file, raw()), moved, algorithm.load(tmp_path / "again")]
    traceless = [copied, type(model.policy).load(tmp_path / "policy")]
    expected = queries(from_policy(model))
    for each in [*loaded, *traceless, model.policy]:
        if normalized or each in traceless or (algorithm is not A2C and each in loaded):
            with pytest.raises(PrivgymError, match="VecNormalize"):
                from_policy(each, raw())
            assert queries(from_policy(each, env, normalizer=None if normalized else "none")) == expected
        else:
            assert queries(from_policy(each, raw())) == expected
    if normalized:  # The user's word does not overrule a trace.
        with pytest.raises(PrivgymError, match="was trained under VecNormalize"):
            from_policy(algorithm.load(file), raw(), normalizer="none")
    else:
        other = VecNormalize(raw())
        fresh(other).learn(40)
        with pytest.raises(PrivgymError, match="leave out the VecNormalize"):
            from_policy(algorithm.load(file), other)


def test_a_model_that_has_lost_gymnasiums_normaliser_is_refused(tmp_path):
    trained(PPO, gym.wrappers.NormalizeObservation(gym.make(GRID, **SMALL))).save(file := tmp_path / "model")
    for env in (gym.make(GRID, **SMALL), gym.wrappers.NormalizeObservation(gym.make(GRID, **SMALL))):
        with pytest.raises(PrivgymError, match="normaliser|no statistics"):
            from_policy(PPO.load(file), env)


def test_an_off_policy_model_is_taken_with_the_gymnasium_normaliser_that_it_has_trained_under(tmp_path):
    model = trained(DQN, env := gym.wrappers.NormalizeObservation(gym.make(GRID, **SMALL)))
    assert audit(from_policy(model, env)) == audit(from_policy(model, env, normalizer="none"))
    model.save(file := tmp_path / "model")
    with pytest.raises(PrivgymError, match="nothing shows"):
        from_policy(DQN.load(file, env, force_reset=False))


@pytest.mark.parametrize("with_callbacks", [True, False])
def test_training_without_masks_is_followed(with_callbacks, tmp_path):
    """This policy sweeps up to the target and stops there, but only if no mask holds it back."""
    adversary, audits = ExactAdversary(sharpness=float("inf")), AuditCallback()
    env = NativeVecEnv(
        GRID, 64, 0, queries=15, **SMALL | ({"adversary": adversary} if with_callbacks else {})
    )
    model = MaskablePPO("MlpPolicy", env, n_steps=15, learning_rate=0, policy_kwargs={"net_arch": []})
    weights = model.policy.action_net.weight.data.zero_()
    for cell in range(15):
        weights[cell + 1, 16 + cell] = 128_000 / 2**cell
    model.learn(1, callback=[adversary.callback(), audits] if with_callbacks else None, use_masking=False)
    strategy = from_policy(model)
    assert "mask: all" in strategy.description and audit(strategy).leak == 1
    masked = from_policy(model, use_masking=True)
    assert [each.run(lambda query: True).queries[0] for each in (strategy, masked)] == [1 / 16, 1 / 2]
    if with_callbacks:
        assert audits.history[-1].adversary_success > 0.95 and audits.history[-1].leak == 1
        model.save(tmp_path / "model")
        assert audit(from_policy(MaskablePPO.load(tmp_path / "model"), env)).leak == 1
    model.learn(1, callback=adversary.callback() if with_callbacks else None)
    assert "mask: midpoints" in from_policy(model).description


def test_the_callbacks_serve_an_algorithm_that_tells_them_nothing():
    adversary, audits = PolicyAdversary(Problem(**SMALL), seed=0), AuditCallback(every=100, stop=False)
    model = ARS("LinearPolicy", gym.make(GRID, **SMALL, adversary=adversary), n_delta=4, seed=0)
    model.learn(400, callback=[adversary.callback(episodes=8, updates=1), audits])
    assert len(audits.history) > 2 and audits.history[-1].leak == audit(from_policy(model)).leak
    assert adversary.state()[1]["steps"] == model.num_timesteps // 5 // 8


@pytest.mark.parametrize("kind", [PolicyAdversary, SequenceAdversary])
def test_building_an_adversary_seeds_no_global_generator(kind, monkeypatch):
    seeded, before = [], torch.get_rng_state()
    for device in (torch.cuda, torch.xpu):
        monkeypatch.setattr(device, "manual_seed_all", seeded.append)
    first, second = (kind(Problem(), seed=1).network.state_dict() for _ in range(2))
    assert not seeded and torch.equal(before, torch.get_rng_state())
    assert all(torch.equal(first[name], second[name]) for name in first)


def test_a_vector_environment_that_records_videos_is_taken(tmp_path):
    envs = gym.make_vec(GRID, 2, vectorization_mode="sync", render_mode="rgb_array", **SMALL)
    strategy = from_policy(first_offered, gym.wrappers.vector.RecordVideo(envs, str(tmp_path / "videos")))
    assert strategy.run(lambda query: query <= 0.3).queries[:2] == (0.5, 0.25)


@pytest.mark.parametrize(
    ("model", "pair", "leak"),
    [
        ({"watched": 0.5}, (0.0, -0.0), 0.75),
        ({"noise": 0.25}, (0.0, -0.0), 0.75),
        ({"dimensions": 2}, (0.0, -0.0), 0.5),
        ({"dimensions": 2}, (0.25, 0.25 + 2**-54), 0.5),
        ({"dimensions": 2}, (1.0, 2.0), 0.5),
        ({"dimensions": 2}, (-1.0, 0.0), 0.5),
    ],
)
def test_queries_that_differ_in_any_bit_are_told_apart_in_every_model(model, pair, leak):
    problem = Problem("1/2", "1/2", 2, **model)
    last = problem.dimensions - 1

    def search(ask):
        ask(pair[ask(0.5)], last)
        return (0.5, 0.5) if last else 0.5

    assert audit(search, problem).leak == pytest.approx(leak)
    low, high = audit(search, problem, effort=0, samples=200).leak_interval
    assert low <= leak <= high


def test_the_oracle_gets_each_query_as_it_was_asked():
    asked, queries = [], (1.0, -0.5, 7.0, 0.1, 2**-80)

    def search(ask):
        for query in queries:
            ask(query, 2)
        return 0.5, 0.5, 0.5

    strategy = privgym.load_strategy(search, Problem(dimensions=3))
    run = strategy.run(lambda query, axis: asked.append(query) or query <= 0.5)
    assert run.queries == tuple(asked) == queries
    assert audit(strategy).queries == 5
    with pytest.raises(PrivgymError, match="the query 1.0 does not fit"):
        privgym.play(strategy, gym.make(IDS["multi"], **strategy.problem.to_json()))


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("two-phase", Problem(f"1/{3 * 2**46}", f"1/{3 * 2**46}", 3)),
        ("replicated-bisection", Problem("2^-46", "1/20", 5)),
        ("two-phase", Problem("2^-45", "1/5", 9, dimensions=2)),
        ("two-phase", Problem("2^-45", "1/5", 3, watched=0.5)),
    ],
)
def test_a_problem_whose_queries_floats_cannot_hold_is_refused(name, problem):
    with pytest.raises(PrivgymError, match="floats are too coarse"):
        audit(name, problem)


def test_a_verdict_says_how_much_it_puts_down_to_rounding():
    exact, rounded = (audit("two-phase", Problem(*each)) for each in (["2^-48"], ["2^-32", "1/20", 3]))
    assert exact.passed and "rounding" not in exact.method
    assert rounded.passed and "moves its figures by at most 7.2e-07" in rounded.method


def test_samples_show_the_misses_that_coarse_floats_cause():
    width = Fraction(1, 3 * 2**46)
    found = audit("two-phase", Problem(width, width, 3), certificate=False, effort=0, samples=200)
    assert found.accurate is False and 0.98 < found.accuracy < 0.999


@pytest.mark.parametrize(
    "convert",
    [lambda x: Decimal(str(x)), lambda x: np.array([x]), lambda x: torch.tensor([[x]], requires_grad=True)],
)
def test_a_query_or_an_estimate_may_be_a_decimal_or_one_number_in_an_array(convert):
    strategy = privgym.load_strategy(lambda ask: convert(0.75 if ask(convert(0.5)) else 0.25), Problem())
    for response in (np.array([True]), torch.tensor(True), np.True_, 1):
        run = strategy.run(lambda query: response)  # noqa: B023
        assert (run.queries, run.responses, run.estimate) == ((0.5,), (True,), 0.75)


@pytest.mark.parametrize("env_id", [GRID, PUBLIC, NOISY, IDS["multi"]])
@pytest.mark.parametrize(
    ("oracle", "cause"),
    [
        (lambda *query: 1 / 0, "oracle raised ZeroDivisionError"),
        (lambda *query: None, "True or False, not None"),
        (lambda *query: "no", "True or False, not 'no'"),
        (lambda *query: np.ones(2, bool), "True or False, not array"),
        (0.3, "oracle must be a function"),
    ],
)
def test_an_oracles_fault_is_named_by_environments_and_strategies(env_id, oracle, cause):
    env = gym.make(env_id)
    with pytest.raises(PrivgymError, match=cause):
        env.reset(options={"oracle": oracle})
        env.step(4)
    with pytest.raises(PrivgymError, match=cause):
        privgym.load_strategy("bisection", env.unwrapped.problem).run(oracle)


@pytest.mark.parametrize(
    "env", [gym.make(GRID), gym.make(PUBLIC), gym.make(IDS["continuous"]), gym.make(NOISY, **NOISY_PUBLIC)]
)
@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (lambda seen: seen[999], "mine raised IndexError"),
        (lambda: 0, "mine raised TypeError"),
        (lambda seen: None, "mine returned None"),
        (lambda seen: (np.array([1]), None), r"as in model.predict\(...\)\[0\]"),
        (lambda seen: np.ones(3), "mine returned array"),
        (lambda seen: float("nan"), "mine returned nan"),
    ],
)
def test_a_policys_fault_is_named(env, policy, cause):
    with pytest.raises(StrategyError, match=cause):
        audit(from_policy(policy, env, name="mine"))


@pytest.mark.parametrize("base", [gym.ObservationWrapper, gym.RewardWrapper])
def test_what_a_wrapper_writes_for_the_policy_gets_to_it(base):
    class Tells(base):
        def __init__(self, env, board):
            super().__init__(env)
            self.board = board

        def observation(self, value):
            self.board["may reveal"] = self.unwrapped.action_masks()[7]
            return value

        reward = observation

    board = {"may reveal": False}
    env = Tells(gym.make(PUBLIC), board)
    found = audit(from_policy(lambda seen: 7 if board["may reveal"] else two_phase(seen), env))
    assert (found.queries, found.leak) == (8, 1)


def test_a_policy_may_read_a_data_frame():
    table = pd.DataFrame({"move": [0, 4]})
    policy = from_policy(lambda seen: table["move"].iloc[two_phase(seen) // 4], gym.make(PUBLIC))
    assert audit(policy).passed
