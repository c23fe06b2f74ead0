"""The options and the output that the commands share."""

import inspect
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from privgym.api.saved_models import is_saved_model, with_models_loaded
from privgym.api.strategies import is_run_folder
from privgym.core.errors import PrivgymError
from privgym.envs import make_unwrapped
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from rich.console import Console

OTHER_ADVERSARIES = (
    "learned-sequence, learned-policy, a scripted one, a saved one's file, or file.py:function"
)


def option(help: str, default: bool | str = True, *flags: str, **more: Any) -> Any:
    """A Typer option. `default` is what the help shows as its default: True for the value, or words."""
    return typer.Option(*flags, help=help, show_default=default, **more)


class Group(dict[str, Any]):
    """Options that go together. A command gets those that the user set, as one dictionary."""


class Mode(StrEnum):
    """Whether a policy takes its likeliest action, or draws one."""

    GREEDY = "greedy"
    SAMPLED = "sampled"


ModeOption = Annotated[Mode | None, option("The mode of a run folder's agent.", "the one that it kept")]


def read_mode(mode: Mode | None, sources: Sequence[object]) -> bool | None:
    """`--mode` as `load_strategy` takes it. It is refused unless some source is a run folder."""
    if not any(map(is_run_folder, sources)):
        refuse("a strategy that is no run folder", given(mode=mode))
    return None if mode is None else mode is Mode.SAMPLED


_PROBLEM = Group(
    epsilon=Annotated[
        str, option("Width of the learner's tolerance, as 1/64, 0.015625 or 2^-6.", "1/64 of the range")
    ],
    delta=Annotated[str, option("Width of the adversary's window.", "1/16 of the range")],
    level=Annotated[int, option("L: private means leak ≤ 1/L.", "4")],
    range=Annotated[
        tuple[str, str],
        option("The target's range, in the units of epsilon and delta.", "0 1", metavar="LOW HIGH"),
    ],
    prior=Annotated[
        str,
        option(
            "Past values in FILE or FILE:COLUMN, weights:1,4,2,1, or SciPy's, as lognorm:0.5,scale=100.",
            "uniform",
        ),
    ],
    noise=Annotated[str, option("The chance of a wrong response.", "0")],
    accuracy=Annotated[
        str, option("Under noise, the chance of being right that counts as accurate.", "0.95")
    ],
    watched=Annotated[str, option("The chance that the adversary sees a query.", "1")],
    dimensions=Annotated[int, option("The axes of the target, at most 4.", "1")],
)
_BUDGET = Group(
    demand=Annotated[
        str, option("Budget: steady, shifting, or mixed for either.", "steady; mixed in training")
    ],
    public_table=Annotated[
        str, option("Budget: flights, or a public CSV or Parquet file.", "generated questions")
    ],
    workload=Annotated[str, option("Workload: a questions file.", "generated questions")],
    privacy=Annotated[float, option("Workload: the allowance of privacy.", "drawn for each episode")],
    rows=Annotated[int, option("Workload: the most rows.", "no limit with --privacy, or else drawn")],
)
_SAVED_MODEL = Group(
    trust=Annotated[
        bool,
        typer.Option("--trust", help="Load Stable-Baselines3 zip files and Zoo runs, which runs their code."),
    ],
    normalizer=Annotated[Path, option("A zip file's VecNormalize.", False)],
    argument=Annotated[list[str], option("NAME=VALUE for a zip file's environment.", False)],
)
ProblemOptions = Annotated[dict[str, Any], _PROBLEM]
BudgetOptions = Annotated[dict[str, Any], _BUDGET]
SavedModelOptions = Annotated[dict[str, Any], _SAVED_MODEL]
Strategies = Annotated[
    list[str] | None,
    typer.Argument(
        help="Run folders, names, file.py:function, zip files or Zoo runs.", metavar="[STRATEGY]..."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each option of each `Group` that it takes."""
    parameters = []
    groups: dict[str, Group] = {}
    for own in inspect.signature(command).parameters.values():
        if isinstance(group := get_args(own.annotation)[-1], Group):
            groups[own.name] = group
            parameters += [own.replace(name=name, annotation=group[name], default=None) for name in group]
        else:
            parameters.append(own)

    @wraps(command)
    def spread(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = given(**{each: values.pop(each) for each in group})
        command(**values)

    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return spread


def refuse(conflict: str, options: dict[str, Any]) -> None:
    """Fail if there are any `options`, since they would be ignored. `conflict` is what rules them out."""
    if options:
        names = ", ".join(f"--{name.replace('_', '-')}" for name in options)
        raise PrivgymError(f"{names} cannot be used with {conflict}")


def default_problem(env: str) -> Problem:
    """The problem of a search environment that is made with no arguments."""
    made: Any = make_unwrapped(env)
    if not hasattr(made, "problem"):
        raise PrivgymError(f"the {made.name} environment plays no search problem")
    problem: Problem = made.problem
    return problem


def read_problem(default: Problem, options: dict[str, Any]) -> Problem:
    """The default problem, with the options that the user set in place of its own values."""
    kept = default.to_json()
    if "noise" in options:  # The default accuracy depends on the noise.
        kept.pop("accuracy", None)
    if "range" in options:  # The default ε and δ are shares of the range.
        options = dict(options)
        options["low"], options["high"] = options.pop("range")
        kept["epsilon"] = f"{default.unit.epsilon} of the range"
        kept["delta"] = f"{default.unit.delta} of the range"
    return Problem(**kept | options)


def read_budget(queries: str) -> int | str:
    """The value of --queries: a whole number, or "least"."""
    if queries != "least" and not queries.isdecimal():
        raise PrivgymError(f"--queries takes a whole number or 'least', not {queries!r}")
    return int(queries) if queries.isdecimal() else queries


def load_models(
    sources: Sequence[Any],
    env: str | None,
    problem_options: dict[str, Any],
    trust: bool = False,
    normalizer: Path | None = None,
    argument: list[str] | None = None,
) -> tuple[Any, ...]:
    """The sources, with a strategy in the place of each zip file and each run of the Zoo."""
    if not any(map(is_saved_model, sources)):
        refuse("anything but a zip file", given(normalizer=normalizer, argument=argument))
        return tuple(sources)
    named: dict[str, Any] = {}
    for text in argument or ():
        name, equals, value = text.partition("=")
        if not equals or name in ("path", "problem", "trust", "env", "normalizer"):
            raise PrivgymError(f"--argument takes one of the environment's, as in mask=all, not {text!r}")
        named[name] = int(value) if value.isdecimal() else value
    default = default_problem(env) if env else Problem()
    problem = read_problem(default, problem_options) if problem_options else None
    return with_models_loaded(sources, problem, trust=trust, env=env, normalizer=normalizer, **named)


@contextmanager
def output(as_json: bool) -> Iterator[tuple["Console", dict[str, Any]]]:
    """Yield a console for text, and a dictionary for the result.

    With `as_json`, the text goes to standard error, and at the end the result goes to standard output.
    """
    from rich.console import Console

    result: dict[str, Any] = {}
    with redirect_stdout(sys.stderr if as_json else sys.stdout):  # A user's function may print.
        yield Console(markup=False, highlight=False, emoji=False, soft_wrap=True), result
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
