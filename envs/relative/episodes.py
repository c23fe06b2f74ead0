"""A batch of episodes of the relative game, with its rewards and the adversary's belief.

A query at depth k shows everyone the first k halvings of the learner's offset, and no policy can act on the
others. So the targets that a transcript leaves possible lie at one offset in each part, and the posterior is
one weight for each part. An adversary that knows the policy updates those weights by Bayes' rule, exactly,
and at a cost that does not grow as the transcript does. The counting adversary does so with its own model.
"""

import numpy as np
from numpy.typing import NDArray

from privgym.baselines.search.counting import CountingAdversary
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.relative.counting import PartFollower
from privgym.envs.relative.rules import RelativeRules, Searches
from privgym.envs.search.episodes import Episodes, Game
from privgym.search.adversary import Guess, softmax
from privgym.search.windows import overlap


class RelativeEpisodes(Episodes):
    """The return is minus the halvings still needed, minus `penalty` times log(L·p) if that is positive.

    p is the adversary's belief in the learner's part. For an adversary that has no posterior it is its
    success, which is asked for once, after the last query.
    """

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
        assert isinstance(game.rules, RelativeRules)
        self._rules = game.rules
        self._layout = game.rules.layout

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        count = len(self.over)
        self.searches = Searches(self._layout, self._rules.queries, count)
        self._belief = np.zeros(count)
        adversary = self.game.adversary
        self._weighs_parts = adversary.knows_policy or isinstance(adversary, CountingAdversary)
        if self._weighs_parts:
            self._weights = np.full((count, self._layout.parts), 1 / self._layout.parts)
        if isinstance(adversary, CountingAdversary):
            self._follower = PartFollower(adversary, self.searches)

    def queries_for(self, actions: Actions) -> Floats:
        queries: Floats = self.searches.aim(actions) / self._layout.cells
        return queries

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        adversary, searches = self.game.adversary, self.searches
        in_region = shown.shape[1] > self._layout.forced
        if adversary.knows_policy and in_region:
            self._weights = searches.reweigh(self._weights, adversary.action_probabilities)
        elif self._weighs_parts and in_region:
            self._follower.reweigh(self._weights)
        searches.advance(responses)
        self.low, self.high = searches.brackets / self._layout.cells
        if self._weighs_parts:
            if in_region:
                covered = self._covered()
                everyone = np.arange(len(responses))
                self._belief = self._weights.take(everyone * self._layout.parts + searches.owns)
                self.success = covered * self._chances(covered).take(searches.owns * len(everyone) + everyone)
            return
        if not searches.left:
            self._belief = self.success = adversary.success(shown, self.low, self.high, self._rules.problem)
        if in_region and hasattr(adversary, "posterior"):
            edges, density = adversary.posterior(shown)
            width = 1 / (self._layout.parts << self._layout.forced)
            starts = (searches.brackets[0] >> self._layout.rounds) * width
            self._belief = (density * overlap(starts[:, None], width, edges[:, :-1], edges[:, 1:])).sum(
                axis=1
            )

    def _teach(self, adversary: CountingAdversary) -> None:
        self._follower.teach()

    def _covered(self) -> Floats:
        """The share of what is still possible in one part that a window can hold."""
        shares: Floats = np.minimum(self._rules.problem.window / self.searches.public_widths(), 1)
        return shares

    def _chances(self, covered: Floats) -> Floats:
        """The chance that the adversary puts its window in each part, with a column for each episode."""
        adversary = self.game.adversary
        masses = np.multiply(self._weights.T, covered, order="C")
        return softmax(masses, adversary.sharpness, isinstance(adversary, CountingAdversary))

    def guess(self) -> Guess | None:
        layout = self._layout
        if not self._weighs_parts:
            return super().guess()
        if len(self.responses) <= layout.forced:
            return None
        _, low, width = self._rules.decode(self.transcripts[0].tolist())
        middles = (low + width / 2 + (np.arange(layout.parts) << layout.rounds)) / layout.cells
        window = self._rules.problem.window
        return Guess(middles[None] - window / 2, self._chances(self._covered()).T[:1], window)

    def _earned(self) -> Floats:
        """Until the end, only the halvings count that the queries left, at L a halving, cannot pay for."""
        level = self._layout.level
        low, high = self.searches.brackets
        needed = np.maximum(np.log2(high - low) - self.searches.left / level, 0)
        earned: Floats = -needed - self._penalty * np.log2(np.maximum(level * self._belief, 1))
        return earned

    def observe(self) -> Observations:
        return self.searches.observe()
