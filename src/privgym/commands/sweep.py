"""`privgym sweep`."""

from pathlib import Path
from typing import Annotated

from privgym.api import sweeps
from privgym.api.comparisons import own_problem
from privgym.commands import options
from privgym.commands.options import option
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_fraction
from privgym.envs.registration import load_env


def sweep(
    strategies: options.Strategies = None,
    vary: Annotated[str, option(f"One of {', '.join(sweeps.AXES)}.")] = "epsilon",
    values: Annotated[
        str | None, option("The values, with commas between.", "a range that suits the problem")
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    out: Annotated[Path, option("The folder for the CSV and the PDF.", file_okay=False)] = Path("figures"),
    env: Annotated[str | None, option("A zip file's environment, or FILE.py:ID of one of your own.")] = None,
    model_options: options.SavedModelOptions,
    as_json: options.Json = False,
) -> None:
    """Show queries against epsilon or the level, or the least leak against the queries, with the bounds.

    The strategies default to replicated-bisection, two-phase, planned and planned-with-coins, and the problem
    to that of the first run folder.
    """
    with options.output(as_json) as (console, result):
        from privgym.reporting.sweep_files import write_sweep

        env = load_env(env) if env else None
        sources = options.load_models(strategies or (), env, problem_options, **model_options)
        default = own_problem(sources)
        entries = filter(None, map(str.strip, (values or "").split(",")))
        numbers = None if values is None else [_read_value(vary, each) for each in entries]
        if numbers and vary in ("epsilon", "level"):  # The default of that parameter need not fit the others.
            problem_options.setdefault(vary, numbers[0])
        elif vary == "epsilon" and (delta := problem_options.get("delta")):
            usual = options.read_problem(default, options.given(range=problem_options.get("range"))).epsilon
            problem_options.setdefault(vary, min(usual, read_fraction("delta", delta)))
        elif vary == "level" and "delta" in problem_options:
            problem_options.setdefault(vary, 1)
        problem = options.read_problem(default, problem_options)
        with console.status("Auditing"):
            swept = sweeps.sweep(*sources, problem=problem, vary=vary, values=numbers)
        console.print(swept, soft_wrap=False)
        files = list(map(str, write_sweep(swept, out)))
        console.print(f"Files: {', '.join(files)}")
        result |= swept.to_json() | {"files": files}


def _read_value(vary: str, text: str) -> str | int:
    if vary not in ("level", "queries"):
        return text
    try:
        return int(text)
    except ValueError:
        raise PrivgymError(f"the values of {vary} are whole numbers, not {text!r}") from None
