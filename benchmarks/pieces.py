"""Measure training in the piece game, in CPU seconds on one thread, and draw the manual's episode.

python benchmarks/pieces.py [readme reference learned stock coins ablation picture]
"""

import statistics
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
from matplotlib.figure import Figure
from sb3_contrib import MaskablePPO
from timing import row, run_parts, table

import privgym
from privgym.agents import AuditCallback, ExactAdversary, NativeVecEnv, Settings, train, use_one_thread
from privgym.agents.games import ladders
from privgym.agents.games.table import GAMES
from privgym.agents.training import every_target, piece_features, pieces_policy
from privgym.baselines import strategies_for
from privgym.baselines.search.models import least_queries, two_phase_queries
from privgym.baselines.search.reference import REFERENCE, at_fine_epsilon
from privgym.envs import PieceSearch
from privgym.envs.pieces.rules import BLOCKS, Seen

README = privgym.Problem("1/64", "1/16", 4)
MOST_SECONDS = 300
FIRST_PASS = {"patience": 0}


def trained(problem, seed, folder, steps=None, **choices):
    """Train for at most MOST_SECONDS. Returns the first pass's steps and seconds, and all the seconds."""
    started = time.process_time()
    passes = []

    def note(history):
        if history[-1].passed:
            passes.append((history[-1].steps, time.process_time() - started))
        elif time.process_time() > started + MOST_SECONDS:
            raise TimeoutError

    with suppress(TimeoutError):
        train(Settings.create(problem, "pieces", seed=seed, **choices), folder, steps, note)
    return *(passes or [(None, None)])[0], time.process_time() - started


def verdict(folder, problem=None):
    """The agent's queries if the audit passes it, and otherwise why not."""
    try:
        found = privgym.audit(folder, problem, samples=1)
    except privgym.StrategyError:
        return "fails"
    return found.queries if found.passed else f"fails: accuracy {found.accuracy:.3f}, leak {found.leak:.3f}"


def shown(seconds):
    return "" if seconds is None else f"{seconds:.0f}"


def readme():
    table("seed", "queries", "s to pass", "queries at 2⁻³²", "s in all")
    for seed in range(60, 80):
        with tempfile.TemporaryDirectory() as folder:
            _, first, total = trained(README, seed, folder)
            row(seed, verdict(folder), shown(first), verdict(folder, at_fine_epsilon(README)), shown(total))


def reference(problems=REFERENCE):
    """Each problem has one seed of its own: 20, plus its place in the list."""
    table("ε", "δ", "L", "lower bound", "planned", "two-phase", "agent", "s")
    for problem in problems:
        with tempfile.TemporaryDirectory() as folder:
            *_, total = trained(problem, 20 + REFERENCE.index(problem), folder, hyperparameters=FIRST_PASS)
            planned = strategies_for(problem)["planned"](problem).planned_queries
            known = least_queries(problem), planned, two_phase_queries(problem)
            row(problem.epsilon, problem.delta, problem.level, *known, verdict(folder), shown(total))


def learned(seeds=range(80, 85)):
    table("seed", "queries", "s")
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            *_, total = trained(README, seed, folder, adversary="learned", hyperparameters=FIRST_PASS)
            row(seed, verdict(folder), shown(total))


def stock():
    """MaskablePPO and MlpPolicy with their own defaults, on 8 copies, with no ladder, for 50,000 steps."""
    table("adversary", "seed", "passes", "steps", "accuracy", "leak")
    for name in ("learned-counts", "exact"):
        for seed in range(3):
            adversary = ExactAdversary() if name == "exact" else name
            env = NativeVecEnv("pieces", 8, seed, epsilon="1/16", delta="1/8", level=2, adversary=adversary)
            audits = AuditCallback()
            callbacks = [audits, adversary.callback()] if name == "exact" else [audits]
            MaskablePPO("MlpPolicy", env, n_steps=256, seed=seed).learn(50_000, callbacks)
            best = max(audits.history, key=lambda entry: entry.rank)
            row(name, seed, best.passed, f"{best.steps:,}", f"{best.accuracy:.3f}", f"{best.leak:.3f}")


def coins():
    table("seed", "accuracy", "leak", "method", "s")
    for seed in range(90, 93):
        with tempfile.TemporaryDirectory() as folder:
            *_, total = trained(privgym.Problem("1/16", "1/8", 3), seed, folder, queries=7)
            found = privgym.audit(folder)
            row(seed, found.accuracy, f"{found.leak:.4f}", found.method, shown(total))


def without_belief():
    """The policy sees every piece as equally likely."""

    def describe(observations):
        seen = observations.reshape(len(observations), BLOCKS, -1).copy()
        is_used = seen[:, Seen.BELIEF] > 0
        seen[:, Seen.BELIEF] = is_used / is_used.sum(axis=1, keepdims=True)
        seen[:, Seen.SHARE] = is_used / 2
        return piece_features.describe(seen)

    return patch.multiple(pieces_policy, describe=describe), patch.multiple(every_target, describe=describe)


def without_pairs():
    """The policy knows its own piece, but has no preference for a sibling or a side."""
    scores = pieces_policy.PieceNetwork.scores

    def own_only(self, features):
        found = scores(self, features)
        return found * found.new_tensor([1, 1, 0, 0])[:, None, None]

    return (patch.object(pieces_policy.PieceNetwork, "scores", own_only),)


def with_one_target():
    """Only the real target's term of the gradient counts, and a trace follows its side of each cut."""
    update = every_target.EveryTarget.train

    def train_on_one(self):
        steps = self._steps
        for at, step in enumerate(steps):
            own = np.pad(step.observations.reshape(self.n_envs, BLOCKS, -1)[:, Seen.OWN], ((0, 0), (0, 1)))
            share = np.take_along_axis(steps[at - 1].shares, steps[at - 1].sources, 1) if at else 1
            steps[at] = step._replace(posterior=own * share, ratios=own / share)
        update(self)

    return (patch.object(every_target.EveryTarget, "train", train_on_one),)


def without_ladder():
    game = GAMES[PieceSearch]
    return (patch.dict(GAMES, {PieceSearch: type(game)(**vars(game) | {"ladder": ladders.own_problem})}),)


def ablation():
    """One attempt of 180,000 steps on the README's problem, for seeds 50 to 54."""
    cases = {
        "nothing": ({}, {}, tuple),
        "the belief in the observation": ({}, {}, without_belief),
        "the preferences for a sibling and a side": ({}, {}, without_pairs),
        "the floor, so that only overflow gives a piece up": ({"floor": 0}, {}, tuple),
        "learning from every possible target": ({}, {}, with_one_target),
        "the ladder": ({}, {}, without_ladder),
        "the gentle start": ({}, {"gentle_start": False}, tuple),
        "the cost on entropy": ({}, {"entropy_cost": 0.0}, tuple),
    }
    table("taken away", "pass, of 5", "median steps of those")
    for name, (arguments, changes, patches) in cases.items():
        passes = []
        for seed in range(50, 55):
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                for each in patches():
                    stack.enter_context(each)
                changed = FIRST_PASS | changes
                passes.append(trained(README, seed, folder, 180_000, hyperparameters=changed, **arguments)[0])
        steps = [each for each in passes if each]
        row(name, len(steps), f"{statistics.median(steps):,.0f}" if steps else "")


def picture(target=0.655):
    """One episode of `make run`'s agent, as docs/pieces.png."""
    with tempfile.TemporaryDirectory() as folder:
        trained(README, 0, folder)
        agent = privgym.load_strategy(folder)
    queries = agent.run(target.__ge__).queries
    others = [agent.run(((cell + 0.5) / 64).__ge__).queries for cell in range(64)]
    beliefs = np.array(
        [[each[:asked] == queries[:asked] for each in others] for asked in range(len(queries) + 1)]
    )
    figure = Figure(figsize=(9, 4.6), dpi=110, layout="constrained")
    asked, believed = figure.subplots(1, 2, sharey=True)
    steps = np.arange(1, len(queries) + 1)
    asked.plot(queries, steps, "|", color="#1b2a41", ms=13, mew=2)
    asked.set(
        title="The agent's queries",
        ylabel="queries so far",
        ylim=(len(queries) + 0.5, -0.5),
        yticks=[0, *steps],
    )
    extent = 0, 1, len(queries) + 0.5, -0.5
    image = believed.imshow(
        beliefs / beliefs.sum(axis=1, keepdims=True), cmap="Oranges", aspect="auto", extent=extent, vmax=0.25
    )
    believed.set_title("The best adversary's belief")
    figure.colorbar(image, label="chance of each cell of width ε")
    for axes in (asked, believed):
        axes.axvline(target, color="#0072b2", lw=1, label="the target")
        axes.set(xlim=(0, 1), xlabel="position")
    asked.legend(loc="lower left")
    figure.savefig(Path(__file__).parent.parent / "docs/pieces.png")


if __name__ == "__main__":
    use_one_thread()
    run_parts(readme, reference, learned, stock, coins, ablation, picture)
