"""Everything that decides a training run."""

import json
import warnings
from dataclasses import asdict, dataclass, field
from typing import Any

from privgym.agents.adversaries.by_name import LEARNED, NAMES, fixed_adversary
from privgym.agents.games.choosing import choose_env
from privgym.agents.games.hyperparameters import (
    Hyperparameters,
    algorithms_for,
    default_algorithm,
    stock_hyperparameters,
    training_table,
)
from privgym.agents.games.table import ACROSS_PROBLEMS, Game, game_of
from privgym.baselines.search.models import strategies_for
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.envs.audited import AuditedEnv
from privgym.envs.registration import IDS, env_class, env_id_of, envs_taking, make_unwrapped
from privgym.envs.single import BatchEnv
from privgym.search.problem import Problem

LEAST = "least"
"""As `queries`, it asks for the fewest with which training passes."""

_QUERIES_PATIENCE = 600_000
_MOST_QUERIES = 128  # Where the exact adversary follows every bracket.


@dataclass(frozen=True)
class Settings:
    """A run's settings as plain JSON. Equal settings give the same run. Make them with `Settings.create`.

    A run folder stores their fingerprint, so a new field here would make every stored folder look edited.

    Attributes:
        env_id: the environment's Gymnasium id.
        arguments: the environment's arguments, except for the adversary.
        adversary: its name, its file or "file.py:function", or None if the environment has none.
        seed: of the whole run.
        hyperparameters: all of them, in the format of docs/training.md.
    """

    env_id: str
    arguments: dict[str, Any]
    adversary: str | None
    seed: int
    hyperparameters: Hyperparameters = field(repr=False)

    @classmethod
    def create(
        cls,
        problem: Problem | None,
        env: str | None = None,
        *,
        adversary: str | None = None,
        seed: int = 0,
        algorithm: str | None = None,
        hyperparameters: Hyperparameters | None = None,
        **arguments: Any,
    ) -> "Settings":
        """Check the choices, and fill in the defaults.

        Args:
            problem: the search problem. None for allocation, or to train across problems.
            env: a registered environment. By default, the one that `privgym train` would choose. If that is
                not the relative one, a warning says why.
            adversary: a name, a saved adversary's file or "file.py:function". By default, the exact one.
            seed: of the whole run.
            algorithm: a name from the table of algorithms. By default, the environment's tuned one.
            hyperparameters: changes to that algorithm's.
            arguments: the environment's others, such as `queries` and `mask`. None stands for the default.
                `queries="least"` starts from Replicated Bisection's, and lowers them while training passes.

        Returns:
            The settings, for `train`.

        Raises:
            PrivgymError: if a choice is unknown or out of range, or the environment does not take it.
        """
        arguments = {name: value for name, value in arguments.items() if value is not None}
        if env is None:
            chosen: dict[str, Any] = {
                "seed": seed,
                "algorithm": algorithm,
                "hyperparameters": hyperparameters,
            }
            arguments |= {"adversary": adversary} if adversary else {}
            choices, reason = choose_env(
                lambda name: cls.create(problem, name, **chosen | arguments),
                (problem or Problem()).to_json().keys(),
                arguments.keys(),
            )
            if reason:
                warnings.warn(reason, stacklevel=2)
            return choices[0]
        kind = env_class(env)
        for name in [*arguments, "adversary"] if adversary else arguments:
            if name not in kind.parameters():
                if not any(name in env_class(each).parameters() for each in IDS):
                    raise PrivgymError(f"the {kind.name} environment has no argument {name!r}")
                raise PrivgymError(f"{name} applies only to the {envs_taking(name, 'and')} environments")
        adversary = LEARNED[adversary].name if adversary in LEARNED else adversary
        if wants_least := arguments.get("queries") == LEAST:
            del arguments["queries"]
        game = game_of(kind)
        arguments = game.defaults(kind, problem, arguments | ({"adversary": adversary} if adversary else {}))
        adversary = arguments.pop("adversary", None)
        made = make_unwrapped(env, **arguments | _problem_arguments(env, problem))
        if problem and isinstance(made, AuditedEnv):
            if made.observes_bracket and made.queries > _MOST_QUERIES:
                raise PrivgymError(f"training takes at most {_MOST_QUERIES} queries, not {made.queries}")
            arguments |= (
                _problem_arguments(env, problem) if kind.has_own_arguments() else made.run_arguments()
            )
            if adversary in LEARNED:
                problem.check_basic("a learned adversary")
            if adversary and adversary not in NAMES:
                fixed_adversary(adversary, problem)  # Loaded only to fail before a folder is made.
        if wants_least:
            arguments["queries"] = _first_budget(env, made, problem, arguments)
        arguments = json.loads(json.dumps(arguments, default=str))  # As they will be read from run.json.

        table = training_table(kind, game.variant(kind, arguments | {"adversary": adversary}))
        defaults = table["tuned"]
        tuned_for = None if game.algorithm else default_algorithm(made)  # A game's own has no name.
        is_stock = algorithm not in (None, tuned_for)
        algorithm = algorithm or default_algorithm(made)
        if algorithm not in algorithms_for(made):
            raise PrivgymError(
                f"the algorithm {algorithm!r} does not fit the {kind.name} environment: choose from "
                f"{', '.join(algorithms_for(made))}"
            )
        stock = stock_hyperparameters(kind, algorithm)
        if is_stock or not defaults:
            defaults = stock
        # The algorithm's class has defaults for all the others.
        defaults = defaults | {name: stock[name] for name in ("copies", "layers") if name not in defaults}
        if wants_least:
            patience = max(table["steps"] // 5, 2 * defaults.get("cycle_steps", 0))
            defaults = defaults | {"queries_patience": patience}
        if unknown := set(hyperparameters or ()) - set(defaults):
            raise PrivgymError(
                f"unknown hyperparameters {sorted(unknown)}: choose from {', '.join(defaults)}"
            )
        seed = read_whole("seed", seed, least=0)
        return cls(env_id_of(env), arguments, adversary, seed, defaults | (hyperparameters or {}))

    @property
    def variant(self) -> str | None:
        """The variant in the environment's `training` file that applies to this run, if any."""
        kind = env_class(self.env_id)
        return game_of(kind).variant(kind, self.arguments | {"adversary": self.adversary})

    @property
    def game(self) -> Game:
        """The row of the table of games that applies to this run."""
        return game_of(env_class(self.env_id), self.variant)

    @property
    def queries_patience(self) -> int | None:
        """The steps without a new pass that end the search for fewer queries. None if the budget is fixed."""
        is_open = "queries" not in self.arguments and not env_class(self.env_id).has_own_arguments()
        if is_open and self.game.lowers_queries:
            return int(self.hyperparameters.get("patience", _QUERIES_PATIENCE))
        return self.hyperparameters.get("queries_patience")

    @property
    def table(self) -> dict[str, Any]:
        """The environment's `training` file for this run, with its default `steps`.

        Those are not part of the settings, so a run can be resumed with more steps.
        """
        return training_table(env_class(self.env_id), self.variant)

    @property
    def problem(self) -> Problem | None:
        """The run's search problem. None for allocation, and for a run across problems."""
        if not issubclass(env_class(self.env_id), AuditedEnv) or self.variant == ACROSS_PROBLEMS:
            return None
        env = self.make_env()
        return env.problem if isinstance(env, AuditedEnv) else None

    def make_env(self, **changes: Any) -> BatchEnv[Any]:
        """Make the run's environment, without wrappers, and with `changes` to its arguments.

        It gets the default adversary unless `changes` has one. Loading the run's own could run a user's code,
        which opening a stored folder must never do.
        """
        return make_unwrapped(self.env_id, **self.arguments | changes)

    def differences(self, other: "Settings") -> list[str]:
        """Each setting in which `other` differs, in words. This one is "there", and `other` is "here"."""
        ours = self._flat()
        theirs = other._flat()
        return [
            f"{name} is {ours.get(name)} there and {theirs.get(name)} here"
            for name in ours | theirs
            if ours.get(name) != theirs.get(name)
        ]

    def _flat(self) -> dict[str, Any]:
        rest = asdict(self)
        flat: dict[str, Any] = rest.pop("arguments") | rest.pop("hyperparameters")
        return flat | rest


def _first_budget(name: str, env: BatchEnv[Any], problem: Problem | None, arguments: dict[str, Any]) -> int:
    """Where a search for the least queries starts: at Replicated Bisection's, or the environment's if more.

    Raises:
        PrivgymError: if one agent cannot go on from one budget to the next.
    """
    if not (problem and isinstance(env, AuditedEnv) and env.is_batched()):
        raise PrivgymError("the least queries need one search problem, and an environment with a batch")
    replicated = strategies_for(problem)["replicated-quantiles" if problem.prior else "replicated-bisection"]
    first = max(replicated(problem).planned_queries or 0, env.queries)
    other = make_unwrapped(name, **arguments | {"queries": env.queries + 1})
    if other.observation_space != env.observation_space:
        raise PrivgymError(
            f"the {env.name} environment's observations depend on its queries, so one agent cannot lower "
            "them: give a number, or use the relative, pieces or public environment"
        )
    return first


def _problem_arguments(env: str, problem: Problem | None) -> dict[str, Any]:
    """The arguments that turn an environment's default problem into this one."""
    if problem is None:
        return {}
    default = make_unwrapped(env)
    if not isinstance(default, AuditedEnv):
        raise PrivgymError(f"the {default.name} environment plays no search problem")
    for name in problem.to_json().keys() & {"low", "prior"} - default.parameters():
        raise PrivgymError(
            f"the {default.name} environment cannot play {problem}: use {envs_taking(name, 'or')}"
        )
    if problem.prior or not problem.is_unit:
        return problem.to_json()
    usual = asdict(default.problem)
    changes = {name: value for name, value in asdict(problem).items() if value != usual[name]}
    if problem.accuracy < 1:  # Its default depends on the noise, so it is always given.
        changes["accuracy"] = problem.accuracy
    for name in changes:
        if name not in default.parameters():
            raise PrivgymError(
                f"the {default.name} environment cannot play {problem}: use {envs_taking(name, 'or')}"
            )
    return changes
