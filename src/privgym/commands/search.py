"""`privgym search`."""

import os
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from privgym.api import searches
from privgym.api.comparisons import own_problem
from privgym.api.strategies import load_strategy
from privgym.commands import options
from privgym.commands.options import given, option, refuse
from privgym.core.errors import PrivgymError, StorageError
from privgym.search.problem import Problem


class Answer(StrEnum):
    """Whether the target is at least the query."""

    YES = "yes"
    NO = "no"


def search(
    file: Annotated[Path, typer.Argument(help="The search's file. If there is none, a search starts.")],
    answer: Annotated[
        Answer | None, option("Whether the target is at least the query.", case_sensitive=False)
    ] = None,
    to: Annotated[
        int | None, option("The number of the query that is answered, which makes a repeat harmless.", min=1)
    ] = None,
    undo: Annotated[
        int | None, option("Take back the answer with this number, if the next query has none yet.", min=1)
    ] = None,
    strategy: Annotated[
        str | None,
        option("A name, a run folder or file.py:function.", "planned, with coins if that is cheaper"),
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    mode: options.ModeOption = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Start even if the strategy is not accurate and private.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run a real search, one answer at a time, and keep it in a file.

    With no answer, it shows the query that is waiting.
    """
    with options.output(as_json) as (console, result):
        if answer is None:
            refuse("no --answer", given(to=to))
        if undo:
            refuse("--undo: answer again afterwards", given(answer=answer))
        if answer is not None or undo or os.path.lexists(file):
            current = searches.resume(file, strategy)
            _check_problem(current, problem_options, file)
            if undo:
                cost = _undo(current, undo)
                current.save(file)
                console.print(f"Answer {undo} is taken back. {cost}")
            if answer is not None:
                _tell(current, answer is Answer.YES, to)
                current.save(file)  # An answer is acknowledged only once it is on disk.
                console.print(f"Saved answer {to or len(current.responses)}: {answer}.")
        else:
            sources = [strategy] if strategy else ["planned", "planned-with-coins"]
            problem = options.read_problem(own_problem(sources), problem_options)
            sample = options.read_mode(mode, sources)
            with console.status("Auditing"):
                loaded = [load_strategy(source, problem, sample=sample) for source in sources]
                current = min(loaded, key=lambda each: each.planned_queries or 0).start(check=not no_check)
            current.save(file)
        result |= current.to_json() | {"file": str(file)}
        if answer is None and not undo:
            console.print(f"{result['strategy']} is {result['verdict']}.")
        console.print(_next_step(current, file, "dimensions" in result["problem"]))


def _check_problem(current: searches.Search, problem_options: dict[str, Any], file: Path) -> None:
    """The command that started a search may be repeated, but its problem cannot change."""
    if problem_options:
        problem = Problem(**current.to_json()["problem"])
        if options.read_problem(problem, problem_options) != problem:
            raise StorageError(
                f"{file} holds a search for {problem}: leave out the problem's options to go on with it, or "
                "choose a new file for another problem"
            )


def _tell(current: searches.Search, above: bool, number: int | None) -> None:
    """Answer the query with this number, or else the one that is waiting."""
    waiting = len(current.responses) + 1
    if number in (None, waiting):
        current.tell(above)
    elif number and number > waiting:
        raise PrivgymError(f"query {number} has not been asked: there are {waiting - 1} answers so far")
    elif number and current.responses[number - 1] != above:
        fix = f": take it back with --undo {number}" if number == waiting - 1 else ", which cannot be changed"
        raise PrivgymError(f"query {number} already has the other answer{fix}")


def _undo(current: searches.Search, number: int) -> str:
    """Take back the answer with this number, and return what that costs."""
    if number > len(current.responses):
        raise PrivgymError(f"query {number} has no answer to take back")
    if number < len(current.responses):
        raise PrivgymError(f"answer {number} cannot be taken back: the next query has been answered")
    return current.undo()


def _next_step(current: searches.Search, file: Path, has_axes: bool) -> str:
    answered = len(current.responses)
    if current.query is None:
        return f"The search is over after {answered} queries. The estimate is {current.estimate}."
    axis = f" on axis {current.axis}" * has_axes
    return (
        f"Query {answered + 1}: is the target at least {current.query}{axis}?\n"
        f"Then run: privgym search {shlex.quote(str(file))} --to {answered + 1} --answer yes (or no)"
    )
