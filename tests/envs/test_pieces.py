from collections import defaultdict
from fractions import Fraction

import gymnasium as gym
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

import privgym
from privgym import PrivgymError, Problem, StrategyError
from privgym.agents import ExactAdversary, NativeVecEnv
from privgym.envs import PieceSearch, two_player
from privgym.envs.pieces.rules import BELIEF, BLOCKS, LOW, WIDTH, Seen
from privgym.search.public_strategy import Branch, PublicStrategy
from privgym.search.windows import Density

PIECES = "privgym/PieceSearch-v0"
SMALL = {"epsilon": "1/16", "delta": "1/8", "level": 2}


def blocks(observation):
    return observation.reshape(BLOCKS, -1)


def bisect(observation):
    return 4 * int(blocks(observation)[Seen.OWN].argmax())


def replicate(observation):
    """Two-phase for δ = 1/16 and L = 4: its own piece down to 2δ, then the widest, by side below δ."""
    seen = blocks(observation)
    own = seen[Seen.OWN].argmax()
    if seen[Seen.SIZE, own] > 0.59:
        return 4 * int(own)
    is_open = seen[Seen.NEED] > 0
    other_side = (seen[Seen.SIDE] != seen[Seen.SIDE, own]) & (seen[Seen.WIDE] == 0)
    return 4 * int(np.lexsort((other_side, -seen[Seen.SIZE].round(4), ~is_open))[0])


def own_first(observation):
    """The same queries, in an order that gives the learner's piece away."""
    seen = blocks(observation)
    own = seen[Seen.OWN].argmax()
    return 4 * int(own) if seen[Seen.SIZE, own] == seen[Seen.SIZE].max() else replicate(observation)


def arbitrary(seed, slots, sharpness=3.0):
    """A policy's probabilities, from random weights. It prefers its own piece a little."""
    weights = np.random.default_rng(seed).normal(size=(slots * BLOCKS, slots * 4))

    def probabilities(observations, action_masks):
        own = observations.reshape(len(observations), BLOCKS, slots)[:, Seen.OWN].repeat(4, axis=1)
        chances = np.exp(sharpness * (np.sin(observations @ weights) + own / 2)) * action_masks
        return chances / chances.sum(axis=1, keepdims=True)

    return probabilities


def test_the_spaces_do_not_depend_on_epsilon():
    coarse, fine = (gym.make(PIECES, epsilon=epsilon) for epsilon in ("1/64", "2^-32"))
    assert (coarse.observation_space, coarse.action_space) == (fine.observation_space, fine.action_space)
    assert fine.unwrapped.queries == 117


def test_nothing_but_the_defaults_depends_on_the_level():
    def episode(level):
        env = gym.make(PIECES, level=level, queries=15, slots=9, penalty=2.5)
        env.action_space.seed(0)
        first = env.reset(seed=0)[0]
        steps = [(*env.step(env.action_space.sample())[:2], env.unwrapped.action_masks()) for _ in range(15)]
        return first, *zip(*steps, strict=True)

    for ours, theirs in zip(episode(2), episode(7), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_action_cuts_its_piece_at_its_fraction_and_one_off_the_mask_takes_the_next():
    env = PieceSearch(epsilon="1/16", delta="1/8", level=2, adversary="prior")
    env.reset(seed=0, options={"target": 0.1})
    for action in (2, 4 + 1, 4 + 3, 4 * 5):  # The third piece cut is too narrow for 3/7. Slot 5 is empty.
        env.step(action)
    np.testing.assert_allclose(env.episode.transcripts[0], [0.4, 0.6, 0.5, 0.45])


@pytest.mark.parametrize("shaped", [False, True])
def test_the_return_is_for_missing_halvings_and_success_alone(shaped):
    env = gym.make(PIECES, queries=6, penalty=5, shaped=shaped)
    for seed in range(10):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        *_, (_, _, _, _, info) = steps = [env.step(env.action_space.sample()) for _ in range(6)]
        missing = max(np.ceil(np.log2((info["high"] - info["low"]) * 64) - 1e-9), 0)
        assert sum(step[1] for step in steps) == pytest.approx(-2 * missing - 5 * info["adversary_success"])
        assert shaped or not any(step[1] for step in steps[:-1])


def test_a_learner_whose_piece_is_given_up_bisects_it_and_is_caught():
    def always_own(observations):
        return np.eye(40)[[bisect(each) for each in observations]]

    env = PieceSearch(adversary=ExactAdversary(policy=always_own))
    env.reset(seed=0, options={"target": 0.9})
    env.step(0)
    observation, *_ = env.step(0)  # Only a learner in the left half would ask 1/4.
    assert not blocks(observation)[Seen.OWN].any() and env.action_masks().sum() == 1
    *_, info = [env.step(7) for _ in range(11)][-1]
    assert env.episode.transcripts[0, 2:8].tolist() == [0.75, 0.875, 0.9375, 0.90625, 0.890625, 0]
    assert (info["accuracy"], info["adversary_success"]) == (1, 1)


@pytest.mark.parametrize("seed", range(3))
def test_the_exact_adversary_shows_the_posterior_that_the_sampled_strategy_runs_on(seed):
    policy = arbitrary(seed, slots=12)
    env = PieceSearch(**SMALL, slots=12, floor=0, adversary=ExactAdversary(policy=policy))
    observation, _ = env.reset(seed=seed)
    random = np.random.default_rng(seed)
    for _ in range(env.queries):
        chances = policy(observation[None], env.action_masks()[None])[0]
        observation, *_ = env.step(random.choice(len(chances), p=chances))
    strategy = privgym.from_policy(policy, env, sample=True)
    posterior = strategy.posterior(tuple(env.episode.transcripts[0].tolist()))
    masses = np.array([(piece.high - piece.low) * piece.density for piece in posterior])
    np.testing.assert_allclose(
        blocks(observation)[Seen.BELIEF, : len(masses)], masses / masses.sum(), rtol=1e-5
    )


def test_the_sampled_audit_is_what_an_adversary_gets_by_counting_runs():
    env = PieceSearch(epsilon="1/8", delta="1/4", level=2, queries=4, mask="accurate", floor=0.2, slots=3)
    strategy = privgym.from_policy(arbitrary(0, slots=3, sharpness=1), env, sample=True)
    audit = privgym.audit(strategy)
    assert audit.exact and audit.accuracy == 1
    cells = defaultdict(lambda: np.zeros(8))
    for seed in range(8000):
        cells[strategy.run(((seed % 8 + 0.5) / 8).__ge__, seed).queries][seed % 8] += 1
    caught = sum((counts[1:] + counts[:-1]).max() for counts in cells.values()) / 8000
    assert audit.leak == pytest.approx(caught, abs=0.025)


@pytest.mark.parametrize(("seed", "slots", "floor"), [(0, 6, 0.02), (1, 3, 0.02), (2, 4, 0.4), (3, 8, 0)])
def test_the_certificate_is_what_a_referee_finds_from_runs_alone(seed, slots, floor):
    """The referee follows both answers to every query. Few slots and a high floor give many pieces up."""
    env = PieceSearch(epsilon="1/20", delta="1/10", level=2, queries=8, slots=slots, floor=floor)
    strategy = privgym.from_policy(arbitrary(seed, slots), env)
    by_transcript, found, target = defaultdict(list), 0, 0.0
    while target < 1:
        run = strategy.run(target.__ge__)
        low, target = run.bracket
        by_transcript[run.queries].append((low, target, 1))
        found += max(min(target, run.estimate + 1 / 40) - max(low, run.estimate - 1 / 40), 0)
    leak = sum(Density(pieces).heaviest_window(0.1)[0] for pieces in by_transcript.values())
    certificate = strategy.certify(1000)
    assert (certificate.accuracy, certificate.leak) == pytest.approx((found, leak))
    assert certificate.queries == max(map(len, by_transcript))


def test_the_greedy_strategy_asks_what_it_does_in_the_game_against_its_own_exact_adversary():
    policy = arbitrary(5, slots=6)

    def greedy(observations, action_masks):
        return np.eye(24)[policy(observations, action_masks).argmax(axis=1)]

    env = PieceSearch(**SMALL, adversary=ExactAdversary(policy=greedy))
    strategy = privgym.from_policy(policy, env)
    for target in np.linspace(0.01, 0.99, 15).tolist():
        observation, _ = env.reset(options={"target": target})
        for _ in range(env.queries):
            observation, *_ = env.step(greedy(observation[None], env.action_masks()[None]).argmax())
        asked = env.episode.transcripts[0]
        np.testing.assert_allclose(strategy.run(target.__ge__).queries, asked[asked > 0])


def test_a_policy_is_certified_at_any_epsilon_and_plays_on_the_real_line():
    strategy = privgym.from_policy(replicate, gym.make(PIECES))
    fine = privgym.load_strategy(strategy, Problem("2^-32", "1/16", 4))
    certificate = fine.certify()
    assert (certificate.passed, certificate.queries, certificate.leak) == (True, 117, Fraction(1, 4))
    for each in (strategy, fine):
        line = gym.make("privgym/ContinuousSearch-v0", resolution=None, **each.problem.to_json())
        assert privgym.play(each, line, seed=1).info["accuracy"] == 1
    with pytest.raises(PrivgymError, match="δ = 1/16"):
        privgym.load_strategy(strategy, Problem("1/64", "1/8", 4))
    with pytest.raises(StrategyError, match="not certified"):
        privgym.load_strategy(privgym.from_policy(bisect, gym.make(PIECES)), fine.problem)


def test_uneven_cuts_play_on_the_real_line():
    strategy = privgym.from_policy(lambda seen: bisect(seen) + 1, gym.make(PIECES))
    line = gym.make("privgym/ContinuousSearch-v0", resolution=None)
    played = privgym.play(strategy, line, target=0.9)
    assert played.run.queries[:2] == (1 / 3, 5 / 9) and played.info["accuracy"] == 1


def test_a_strategy_that_stops_early_is_given_no_decoys():
    bisection = privgym.load_strategy("bisection", Problem())
    with pytest.raises(PrivgymError, match="stopped after 6 of 13 queries"):
        privgym.play(bisection, gym.make(PIECES), seed=0)
    assert privgym.play(bisection, gym.make(PIECES, queries=6), seed=0).info["adversary_success"] > 0.99
    exact = ExactAdversary(policy=lambda seen: np.eye(40)[[bisect(each) for each in seen]])
    env = PieceSearch(adversary=exact)  # It has no other piece left to cut.
    asked = privgym.play(bisection, env, seed=0).run.queries
    assert env.last_episode.queries == (*asked, *[0] * 7)


def test_the_belief_that_a_vector_form_learns_is_its_environments():
    """A wrapped policy is played in a copy of that environment, so it must see there what it trained on."""

    def first_beliefs(env):
        env.reset(options={"oracle": (0.1).__ge__})
        return [blocks(env.step(0)[0])[Seen.BELIEF] for _ in range(2)][-1]

    envs = NativeVecEnv(PIECES, 64, 0, adversary="prior", **SMALL)
    before = first_beliefs(envs.env)
    envs.reset()
    for _ in range(20):
        envs.step(np.zeros(64, int))
    assert before[2] < 0.3 and first_beliefs(envs.env)[2] == pytest.approx(0.5, abs=0.05)


def test_the_default_adversary_learns_to_tell_a_leaky_order_from_a_private_one():
    def late_success(policy):
        env, successes = gym.make(PIECES), []
        for seed in range(300):
            observation, _ = env.reset(seed=seed)
            for _ in range(13):
                observation, _, _, _, info = env.step(policy(observation))
            successes.append(info["adversary_success"])
        return np.mean(successes[200:])

    assert late_success(own_first) > 0.7 > late_success(replicate)


def test_two_branches_may_not_start_with_the_same_query():
    class Same(PublicStrategy):
        units, first_memory = 8, 0

        def branches(self, pieces, memory):
            if memory == 0:
                return [Branch((0,), ((0, 4),), 1)]
            return [Branch((index,), ((0, 2),) * (memory == 1), 2) for index in range(len(pieces))]

    with pytest.raises(StrategyError, match="same query"):
        privgym.audit(Same("same", Problem()))


def test_the_second_player_can_catch_bisection():
    parallel_api_test(two_player.parallel_env("pieces"), num_cycles=40)
    game = two_player.parallel_env("pieces", queries=6)
    observations, _ = game.reset(seed=0)
    for _ in range(6):
        observations, *_ = game.step({"learner": bisect(observations["learner"]), "adversary": 0})
    seen = blocks(observations["adversary"][:-6])
    assert not seen[Seen.OWN].any()
    state = game._env.episode.pieces.states[0]
    holds_last = (state[LOW] < observations["adversary"][-1]) & (state[BELIEF] > 0)
    assert state[WIDTH, slot := np.flatnonzero(holds_last)[-1]] == 1 / 32
    assert game.step({"learner": 0, "adversary": 4 * slot})[1]["adversary"] == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"slots": 1}, "slots"),
        ({"level": 65, "delta": "1/128", "epsilon": "1/256"}, "at most 130 slots"),
        ({"mask": "none"}, "unknown mask"),
        ({"floor": 1}, "floor"),
        ({"prior": "beta:2,2"}, "takes no prior"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(PrivgymError, match=message):
        gym.make(PIECES, **arguments)
