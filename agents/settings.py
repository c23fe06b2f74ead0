"""Everything that decides a training run."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from importlib import resources
from typing import Any

from privgym.agents.opponents import LEARNED, NAMES, fixed_adversary
from privgym.agents.policy_adversary import PolicyAdversary
from privgym.core.errors import PrivgymError
from privgym.core.numbers import Number, read_whole
from privgym.core.problem import Problem
from privgym.core.public_game import setting
from privgym.core.rules import GridRules, RealRules
from privgym.envs import IDS, make_bare, make_search
from privgym.envs.registration import check_name
from privgym.envs.single import BatchEnv

MOST_TRAINED_QUERIES = 128
_SMALL_GRID = 1 / 64  # Down to this ε, bolder hyperparameters are faster. Below it, they pass less often.


def _table() -> Any:
    return json.loads(resources.files("privgym.agents").joinpath("hyperparameters.json").read_bytes())


@dataclass(frozen=True)
class Settings:
    """A run's settings as plain JSON. Equal settings give the same run. Make them with `Settings.create`."""

    env_id: str
    arguments: dict[str, Any]
    """The environment's arguments, but for the adversary."""
    adversary: str | None
    seed: int
    hyperparameters: dict[str, Any] = field(repr=False)

    @classmethod
    def create(
        cls,
        problem: Problem,
        env: str = "discrete",
        *,
        queries: int | None = None,
        adversary: str | None = None,
        seed: int = 0,
        mask: str | None = None,
        resolution: Number | None = None,
        penalty: float | None = None,
        hyperparameters: dict[str, Any] | None = None,
    ) -> "Settings":
        """Check the choices and fill in the defaults. A `resolution` of 0 leaves queries unrounded."""
        check_name(env)
        if (problem.noise and env != "noisy") or (problem.dimensions > 1 and env != "multi"):
            raise PrivgymError(f"the {env} environment cannot play {problem}: use noisy or multi")
        if mask is not None and env not in ("discrete", "multi"):
            raise PrivgymError("a mask applies only to the discrete and multi environments")
        if resolution is not None and env != "continuous":
            raise PrivgymError("a resolution applies only to the continuous environment")
        arguments = problem.to_json()
        if env == "noisy":  # The public view needs no adversary, and a scripted one means the learner's own.
            if adversary in NAMES:
                raise PrivgymError("the noisy environment takes only a scripted adversary")
            arguments |= {"noise": str(problem.noise), "view": "own" if adversary else "public"}
        else:
            adversary = {None: "exact", "learned": PolicyAdversary.name}.get(adversary, adversary)
            arguments |= {"dimensions": problem.dimensions} if env == "multi" else {}
        if adversary in LEARNED:
            problem.check_basic("a learned adversary")
        if adversary and adversary not in NAMES:
            fixed_adversary(adversary, problem)

        given = {"queries": queries, "mask": mask, "resolution": resolution, "penalty": penalty}
        made = make_search(env, **arguments, **{k: v for k, v in given.items() if v is not None})
        rules = made.rules
        if rules.queries > MOST_TRAINED_QUERIES and env != "noisy":
            raise PrivgymError(f"training takes at most {MOST_TRAINED_QUERIES} queries, not {rules.queries}")
        arguments |= {"queries": rules.queries, "penalty": float(made.game.penalty)}
        if isinstance(rules, GridRules) and env != "noisy":
            arguments["mask"] = rules.mask
        if isinstance(rules, RealRules):
            arguments["resolution"] = str(rules.resolution or 0)
        return cls._of(env, arguments, adversary, seed, hyperparameters)

    @classmethod
    def for_public(
        cls,
        problem: Problem | None,
        seed: int = 0,
        hyperparameters: dict[str, Any] | None = None,
        **arguments: Any,
    ) -> "Settings":
        """A run on the public environment, made with `arguments`. With no problem, it trains across many."""
        if problem:
            setting(problem, problem.bisections)  # It names the models that this environment lacks.
            arguments |= problem.to_json()
        make_bare("public", **arguments)
        return cls._of("public", arguments, None, seed, hyperparameters)

    @classmethod
    def for_budget(
        cls, seed: int = 0, hyperparameters: dict[str, Any] | None = None, **arguments: Any
    ) -> "Settings":
        """A run on the budget environment, made with `arguments`."""
        make_bare("budget", **arguments)
        return cls._of("budget", json.loads(json.dumps(arguments, default=str)), None, seed, hyperparameters)

    @classmethod
    def _of(
        cls,
        env: str,
        arguments: dict[str, Any],
        adversary: str | None,
        seed: int,
        chosen: dict[str, Any] | None,
    ) -> "Settings":
        table, made = _table(), cls(IDS[env], arguments, adversary, read_whole("seed", seed, least=0), {})
        defaults = table["all"] | table[made.kind]
        if adversary in LEARNED:
            defaults |= table["learned"]
        elif env == "discrete" and made.problem and made.problem.epsilon >= _SMALL_GRID:
            defaults |= table["small grid"]
        if unknown := set(chosen or ()) - set(defaults):
            raise PrivgymError(
                f"unknown hyperparameters {sorted(unknown)}: choose from {', '.join(defaults)}"
            )
        return replace(made, hyperparameters=defaults | (chosen or {}))

    @property
    def kind(self) -> str:
        """The environment's short name, or "general" for a public run across problems."""
        name = next(name for name, env_id in IDS.items() if env_id == self.env_id)
        return "general" if name == "public" and "epsilon" not in self.arguments else name

    @property
    def problem(self) -> Problem | None:
        """The one search problem that the run is for, if there is one."""
        given = {
            field.name: self.arguments[field.name]
            for field in fields(Problem)
            if field.name in self.arguments
        }
        return Problem(**given) if given else None

    @property
    def default_steps(self) -> int:
        """When training ends, unless it is told otherwise. It is no setting, so a run can be continued."""
        return int(_table()["steps"][self.kind])

    def make_env(self) -> BatchEnv[Any]:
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
        rest = asdict(self)
        flat: dict[str, Any] = rest.pop("arguments") | rest.pop("hyperparameters")
        return flat | rest
