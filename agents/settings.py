"""Everything that decides a training run."""

import json
from dataclasses import asdict, dataclass, field
from importlib import resources
from typing import Any

from privgym.agents.opponents import LEARNED, NAMES, fixed_adversary
from privgym.agents.policy_adversary import PolicyAdversary
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number, read_whole
from privgym.core.problem import Problem
from privgym.core.rules import GridRules, RealRules
from privgym.envs import IDS, SearchEnv, make_bare

MOST_TRAINED_QUERIES = 128


@dataclass(frozen=True)
class Settings:
    """A run's settings as plain JSON. Equal settings give the same run. Make them with `Settings.create`."""

    env_id: str
    arguments: dict[str, Any]
    """The environment's arguments, but for the adversary."""
    adversary: str
    seed: int
    hyperparameters: dict[str, Any] = field(repr=False)

    @classmethod
    def create(
        cls,
        problem: Problem,
        env: str = "discrete",
        *,
        queries: int | None = None,
        adversary: str = "exact",
        seed: int = 0,
        mask: str | None = None,
        resolution: Number | None = None,
        penalty: float | None = None,
        hyperparameters: dict[str, Any] | None = None,
    ) -> "Settings":
        """Check the choices and fill in the defaults. A `resolution` of 0 leaves queries unrounded."""
        if env not in IDS:
            raise PrivgymError(f"unknown environment {env!r}: choose from {', '.join(IDS)}")
        if mask is not None and env != "discrete":
            raise PrivgymError("a mask applies only to the discrete environment")
        if resolution is not None and env != "continuous":
            raise PrivgymError("a resolution applies only to the continuous environment")
        adversary = PolicyAdversary.name if adversary == "learned" else adversary
        if adversary not in NAMES:
            fixed_adversary(adversary, problem)
        table = json.loads(resources.files("privgym.agents").joinpath("hyperparameters.json").read_bytes())
        defaults = table["all"] | table[env] | (table["learned"] if adversary in LEARNED else {})
        if unknown := set(hyperparameters or ()) - set(defaults):
            raise PrivgymError(
                f"unknown hyperparameters {sorted(unknown)}: choose from {', '.join(defaults)}"
            )

        given = {"queries": queries, "mask": mask, "resolution": resolution, "penalty": penalty}
        made = make_bare(env, **problem.to_json(), **{k: v for k, v in given.items() if v is not None})
        rules = made.rules
        if rules.queries > MOST_TRAINED_QUERIES:
            raise PrivgymError(f"training takes at most {MOST_TRAINED_QUERIES} queries, not {rules.queries}")
        arguments = {**problem.to_json(), "queries": rules.queries, "penalty": float(made.game.penalty)}
        if isinstance(rules, GridRules):
            arguments["mask"] = rules.mask
        if isinstance(rules, RealRules):
            arguments["resolution"] = str(rules.resolution or 0)
        seed = read_whole("seed", seed, least=0)
        return cls(IDS[env], arguments, adversary, seed, defaults | (hyperparameters or {}))

    def make_env(self) -> SearchEnv:
        """The run's environment, with the default adversary: naming the run's own could run a user's code."""
        return make_bare(self.env_id, **self.arguments)

    def differences(self, other: "Settings") -> list[str]:
        """Each setting in which `other` differs, in words."""
        ours, theirs = self._flat(), other._flat()
        return [
            f"{name} is {ours.get(name)} there and {theirs.get(name)} here"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]

    def _flat(self) -> dict[str, Any]:
        fields = asdict(self)
        flat: dict[str, Any] = fields.pop("arguments") | fields.pop("hyperparameters")
        return flat | fields
