"""A batch of episodes of the relative game, with its rewards and the adversary's belief.

A query at depth k shows everyone the first k halvings of the learner's offset, and no policy can act on the
others. So the targets that a transcript leaves possible lie at one offset in each part, and the posterior is
one weight for each part. An adversary that knows the policy updates those weights by Bayes' rule, exactly,
and at a cost that does not grow as the transcript does. The counting adversary does so with its own model.

Under a prior those weights are the likelihoods, and each is multiplied by the prior's mass at that offset.
"""

import numpy as np
from numpy.typing import NDArray

from privgym.baselines.search.counting import CountingAdversary
from privgym.core.numbers import Actions, Floats, Masks, Observations
from privgym.envs.relative.counting import PartFollower
from privgym.envs.relative.layout import group_sizes
from privgym.envs.relative.rules import RelativeRules, Searches
from privgym.envs.search.episodes import Episodes, Game
from privgym.search.guesses import Guess, softmax
from privgym.search.priors import Prior
from privgym.search.windows import overlap

_LEAST_MASS = 1e-200  # In place of 0, for a target that was fixed where the prior has none.


class RelativeEpisodes(Episodes):
    """The return is minus the halvings still needed, minus `penalty` times log(L·p) if that is positive.

    p is the adversary's belief in the learner's part. For an adversary that has no posterior it is its
    success, which is asked for once, after the last query.

    Under a prior, L·p becomes p divided by the belief that replication in the part's group would leave.
    """

    def __init__(self, game: Game, count: int) -> None:
        super().__init__(game, count)
        assert isinstance(game.rules, RelativeRules)
        self._rules = game.rules
        self._layout = game.rules.layout
        sizes = group_sizes(self._layout.parts, self._layout.level)
        self._groups = np.arange(len(sizes)).repeat(sizes)  # That of each part.

    def _restart(self, index: NDArray[np.intp], secrets: Floats) -> None:
        super()._restart(index, secrets)
        count = len(self.over)
        self.searches = Searches(self._layout, self._rules.queries, count)
        self._belief = np.zeros(count)
        adversary = self.game.adversary
        self._weighs_parts = adversary.knows_policy or isinstance(adversary, CountingAdversary)
        if self._weighs_parts:
            self._weights = np.full((self._layout.parts, count), 1 / self._layout.parts)
        if isinstance(adversary, CountingAdversary):
            self._follower = PartFollower(adversary, self.searches)

    def queries_for(self, actions: Actions) -> Floats:
        queries: Floats = self.searches.aim(actions) / self._layout.cells
        return queries

    def _learn(self, shown: Floats, queries: Floats, responses: Masks) -> None:
        adversary, searches = self.game.adversary, self.searches
        in_region = shown.shape[1] > self._layout.forced
        if adversary.knows_policy and in_region:
            self._weights = searches.reweigh(self._weights.T, adversary.action_probabilities).T
        elif self._weighs_parts and in_region:
            self._follower.reweigh(self._weights)
        searches.advance(responses)
        self.low, self.high = searches.brackets / self._layout.cells
        if self._weighs_parts:
            if in_region and (prior := self._rules.problem.prior):
                self._weigh_under(prior)
            elif in_region:
                covered = self._covered()
                self._belief = searches.at_own_parts(self._weights)
                self.success = covered * searches.at_own_parts(self._chances(covered, self._weights))
            return
        if not searches.left:
            self.success = adversary.success(shown, self.low, self.high, self._rules.problem)
            self._belief = self.success * (self._rules.problem.level / self._layout.level)
        if in_region and hasattr(adversary, "posterior"):
            edges, density = adversary.posterior(shown)
            width = 1 / (self._layout.parts << self._layout.forced)
            starts = (searches.brackets[0] >> self._layout.rounds) * width
            self._belief = (density * overlap(starts[:, None], width, edges[:, :-1], edges[:, 1:])).sum(
                axis=1
            )

    def _weigh_under(self, prior: Prior) -> None:
        """Bring the belief, the guess and its success up to date. `_belief` is scaled to allow 1/level."""
        layout, searches = self._layout, self.searches
        window = self._rules.problem.window
        part_cells = 1 << layout.rounds
        widths = (part_cells >> np.maximum(searches.deepest - 1, 0))[:, None]
        low = searches.brackets[0, :, None]
        first = low - low % (layout.parts * part_cells) + low % part_cells // widths * widths
        starts = first + np.arange(layout.parts) * part_cells  # Of what is still possible in each part.
        masses = prior.mass(starts / layout.cells, (starts + widths) / layout.cells)
        joint = self._weights.T * masses
        totals = np.maximum(joint.sum(axis=1), _LEAST_MASS)
        own_weights = searches.at_own_parts(self._weights)
        group_masses = (masses * (self._groups == self._groups[searches.owns, None])).sum(axis=1)
        self._belief = own_weights * group_masses / totals / layout.level
        beliefs = np.maximum(joint / totals[:, None], _LEAST_MASS)
        chances = self._chances(self._covered(), beliefs.T).T
        self._guess = Guess((starts + widths / 2) / layout.cells - window / 2, chances, window)
        self.success = self._guess.success(self.low, self.high, prior)

    def _teach(self, adversary: CountingAdversary) -> None:
        self._follower.teach()

    def _covered(self) -> Floats:
        """The share of what is still possible in one part that a window can hold."""
        shares: Floats = np.minimum(self._rules.problem.window / self.searches.public_widths(), 1)
        return shares

    def _chances(self, covered: Floats, beliefs: Floats) -> Floats:
        """The chance that the adversary puts its window in each part. An episode is a column in both."""
        return softmax(np.multiply(beliefs, covered, order="C"), self.game.adversary.sharpness)

    def guess(self) -> Guess | None:
        layout = self._layout
        if not self._weighs_parts:
            return super().guess()
        if len(self.responses) <= layout.forced:
            return None
        if self._rules.problem.prior:
            return self._guess.rows(np.zeros(1, np.intp))
        _, low, width = self._rules.decode(self.transcripts[0].tolist())
        middles = (low + width / 2 + (np.arange(layout.parts) << layout.rounds)) / layout.cells
        window = self._rules.problem.window
        return Guess(middles[None] - window / 2, self._chances(self._covered(), self._weights).T[:1], window)

    def _earned(self) -> Floats:
        """Until the end, only the halvings count that the queries left, at L a halving, cannot pay for."""
        level = self._layout.level
        low, high = self.searches.brackets
        earned: Floats = np.minimum(self.searches.left / level - np.log2(high - low), 0)
        if self._belief.any():
            earned -= self._penalty * np.log2(np.maximum(level * self._belief, 1))
        return earned

    def observe(self) -> Observations:
        return self.searches.observe()
