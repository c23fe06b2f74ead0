"""Take each aid of the relative game away in turn, and count the seeds that still pass the audit.

python benchmarks/ablation_relative.py

Nothing is tuned again for an aid that is missing. It takes about four minutes of one core.
"""

import statistics
import tempfile
from dataclasses import replace

import numpy as np
import torch
from stable_baselines3.common.torch_layers import FlattenExtractor
from timing import row, table

import privgym
from privgym.agents import PartsPolicy, Settings, train, use_one_thread
from privgym.agents.games import ladders
from privgym.agents.games.table import GAMES
from privgym.agents.training.history import best_of
from privgym.envs import RelativeSearch, register
from privgym.envs.relative.episodes import RelativeEpisodes
from privgym.envs.relative.rules import PART_FEATURES, SHARED_FEATURES

STEPS = 60_000
SEEDS = range(1000, 1005)
COARSE = privgym.Problem("1/64", "1/16", 4)
FINE = privgym.Problem("2^-32", "1/16", 4)


class OwnGapOnly(FlattenExtractor):
    """In place of the marks of the groups, shows only which parts the learner's bracket lies in."""

    def forward(self, observations):
        parts = (observations.shape[1] - SHARED_FEATURES) // PART_FEATURES
        marks, rest = observations[:, :parts], observations[:, parts:]
        is_own = marks == marks.amax(dim=1, keepdim=True)
        return torch.cat([torch.where(is_own, 0.5 + 1 / 8, 0.5 - 1 / 32), rest], dim=1)  # ±1 once scaled.


class UnmarkedPolicy(PartsPolicy):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, features_extractor_class=OwnGapOnly, **options)


class OneQueryAHalving(RelativeEpisodes):
    """Shapes the reward as if a halving cost one query, and not L. The return is the same."""

    def _earned(self):
        low, high = self.searches.brackets
        left, needed = self.searches.left, np.log2(high - low)
        usual = np.minimum(left / self._layout.level - needed, 0)
        return super()._earned() - usual + np.minimum(left - needed, 0)


def game(name, episodes=RelativeEpisodes, **changes):
    """Register the relative game under another name, with other episodes or changes to its training."""

    class Changed(RelativeSearch):
        def batch(self, count):
            return episodes(self.game, count)

        def as_strategy(self, name, policy):  # It still holds, since no move has changed.
            return super().as_strategy(name, policy)

    Changed.name = name
    register(Changed, f"{name}-v0")
    GAMES[Changed] = replace(GAMES[RelativeSearch], **changes)
    return name


def without(name, settings):
    """The settings with one hyperparameter left out."""
    kept = {each: value for each, value in settings.hyperparameters.items() if each != name}
    return replace(settings, hyperparameters=kept)


def ablations():
    """By the aid that is missing, the settings of its runs."""
    unmarked = game("unmarked", policy=f"{__name__}:UnmarkedPolicy")
    unshaped = game("unshaped", OneQueryAHalving)
    no_ladder = game("no-ladder", ladder=ladders.own_problem)
    return {
        "nothing": Settings.create(COARSE, "relative"),
        "the group marks": Settings.create(COARSE, unmarked),
        "actions that copy the offset": Settings.create(COARSE, "discrete"),
        "shaping at L queries a halving": Settings.create(COARSE, unshaped),
        "`PartsPolicy`": without("part_units", Settings.create(COARSE, "relative")),
        "the exact adversary": Settings.create(COARSE, "relative", adversary="learned-counts"),
        "the negative entropy bonus": Settings.create(COARSE, "relative", hyperparameters={"ent_coef": 0.0}),
        "nothing, at ε = 2⁻³²": Settings.create(FINE, "relative"),
        "the coarse ladder, at ε = 2⁻³²": Settings.create(FINE, no_ladder),
    }


def outcome(settings):
    """The steps to the first pass, or None, and the audited score of the best policy."""
    with tempfile.TemporaryDirectory() as folder:
        best = best_of(train(without("patience", settings), folder, STEPS))
    return best.steps if best.passed else None, best.score


if __name__ == "__main__":
    use_one_thread()
    table("taken away", f"pass, of {len(SEEDS)}", "thousands of steps to pass, by seed", "median score")
    for aid, settings in ablations().items():
        steps, scores = zip(*(outcome(replace(settings, seed=seed)) for seed in SEEDS), strict=True)
        by_seed = ", ".join(f"{each / 1000:.0f}" if each else "–" for each in steps)
        row(aid, sum(map(bool, steps)), by_seed, f"{statistics.median(scores):.2f}")
