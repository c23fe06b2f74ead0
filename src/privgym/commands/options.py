"""The options and the output that the commands share."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from privgym.api.saved_models import is_saved_model, with_models_loaded
from privgym.core.errors import PrivgymError
from privgym.envs import make_unwrapped
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from rich.console import Console

OTHER_ADVERSARIES = (
    "learned-sequence, learned-policy, a scripted one, a saved one's file, or file.py:function"
)


def option(help: str, default: bool | str = True) -> Any:
    """A Typer option. `default` is what the help shows as its default: True for the value, or words."""
    return typer.Option(help=help, show_default=default)


Epsilon = Annotated[
    str | None, option("Width of the learner's tolerance, as 1/64, 0.015625 or 2^-6.", "1/64 of the range")
]
Delta = Annotated[str | None, option("Width of the adversary's window.", "1/16 of the range")]
Level = Annotated[int | None, option("L: private means leak ≤ 1/L.", "4")]
Range = Annotated[
    tuple[str, str] | None,
    typer.Option(
        "--range",
        help="The target's range, in the units of epsilon and delta.",
        metavar="LOW HIGH",
        show_default="0 1",
    ),
]
Prior = Annotated[
    str | None,
    option(
        "Past values in FILE or FILE:COLUMN, weights:1,4,2,1, or SciPy's, as lognorm:0.5,scale=100.",
        "uniform",
    ),
]
Noise = Annotated[str | None, option("The chance of a wrong response.", "0")]
Accuracy = Annotated[
    str | None, option("Under noise, the chance of being right that counts as accurate.", "0.95")
]
Watched = Annotated[str | None, option("The chance that the adversary sees a query.", "1")]
Dimensions = Annotated[int | None, option("The axes of the target, at most 4.", "1")]
Demand = Annotated[
    str | None, option("Budget: steady, shifting, or mixed for either.", "steady; mixed in training")
]
PublicTable = Annotated[
    str | None, option("Budget: flights, or a public CSV or Parquet file.", "generated questions")
]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Load Stable-Baselines3 zip files and Zoo runs, which runs their code."),
]
Normalizer = Annotated[Path | None, option("A zip file's VecNormalize.", False)]
Arguments = Annotated[
    list[str] | None,
    typer.Option("--argument", help="NAME=VALUE for a zip file's environment.", show_default=False),
]
WorkloadFile = Annotated[str | None, option("Workload: a questions file.", "generated questions")]
Privacy = Annotated[float | None, option("Workload: the allowance of privacy.", "drawn for each episode")]
Rows = Annotated[int | None, option("Workload: the most rows.", "no limit with --privacy, or else drawn")]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def refuse(conflict: str, options: dict[str, Any]) -> None:
    """Fail if there are any `options`, since they would be ignored. `conflict` is what rules them out."""
    if options:
        names = ", ".join(f"--{name.replace('_', '-')}" for name in options)
        raise PrivgymError(f"{names} cannot be used with {conflict}")


def default_problem(env: str) -> Problem:
    """The problem of a search environment that is made with no arguments."""
    made: Any = make_unwrapped(env)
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


def load_models(
    sources: Sequence[Any],
    env: str | None,
    problem_options: dict[str, Any],
    trust: bool,
    normalizer: Path | None,
    arguments: list[str] | None,
) -> tuple[Any, ...]:
    """The sources, with a strategy in the place of each zip file and each run of the Zoo."""
    if not any(map(is_saved_model, sources)):
        refuse("anything but a zip file", given(normalizer=normalizer, argument=arguments))
        return tuple(sources)
    named: dict[str, Any] = {}
    for argument in arguments or ():
        name, equals, value = argument.partition("=")
        if not equals or name in ("path", "problem", "trust", "env", "normalizer"):
            raise PrivgymError(f"--argument takes one of the environment's, as in mask=all, not {argument!r}")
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
