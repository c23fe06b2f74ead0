"""`privgym mine` and `privgym ledger`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from privgym.api import mining
from privgym.api.buying import DEFAULT_ALLOCATOR
from privgym.commands import options
from privgym.commands.options import given, option, refuse
from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import EMPTY, Dialect
from privgym.mining.answers import Answer, Answers
from privgym.mining.estimates import Estimate, rounded
from privgym.mining.intervals import UNIT
from privgym.mining.ledger import CALL_SHARE, DEFAULT_ACCOUNT, DEFAULT_BUDGET, Account

if TYPE_CHECKING:
    from rich.table import Table

EXIT_TOO_WIDE = 3
"""The exit status when the interval is wider than the tolerance."""


LedgerFile = Annotated[Path | None, option("The ledger's file.", "one for each user")]
AccountName = Annotated[str, option("The ledger's account. Use another only for other people's data.")]


def _character_or_none(text: str | None) -> str | None:
    """The value of `--quote` or `--escape`, where "none" and "" mean that there is no such character."""
    return None if not text or text.lower() == "none" else text


def mine(
    table: Annotated[
        Path, typer.Argument(help="A CSV, Parquet, SQLite, Arrow or .npy file, with one row for each person.")
    ],
    tolerance: Annotated[float | None, option("The interval's half-width, in the column's units.")] = None,
    column: Annotated[str | None, option("The column's name, or its number if it has none.")] = None,
    table_name: Annotated[
        str | None, typer.Option("--table", help="Which table of a SQLite file, if it has several.")
    ] = None,
    statistic: Annotated[str | None, option("mean, share, median, quantile or count.", "mean")] = None,
    where: Annotated[
        list[str] | None, option("Only the rows that match, as in sex=F or 'age>30'. Repeat it for several.")
    ] = None,
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Values are clipped to these. Never take them from the data."),
    ] = None,
    above: Annotated[float | None, typer.Option(help="Share: of the cells above this number.")] = None,
    equals: Annotated[
        str | None, option("Share: of the cells with this number or text. 007 and \"'2.50'\" are text.")
    ] = None,
    quantile: Annotated[float | None, typer.Option(help="Quantile: which one, such as 0.9.")] = None,
    confidence: Annotated[float, typer.Option(help="The chance that the interval holds the value.")] = 0.95,
    estimator: Annotated[str | None, option("auto, bpminer, whole-table or gupt.", "auto")] = None,
    questions: Annotated[
        Path | None, option("A CSV file of many questions, each with a tolerance and a value.")
    ] = None,
    allocator: Annotated[
        str | None,
        option("Questions: a script's name, pretrained, auto, or a run folder.", DEFAULT_ALLOCATOR),
    ] = None,
    rows: Annotated[int | None, option("Questions: the most rows that releases may use.", "no limit")] = None,
    budget: Annotated[
        float | None,
        option("Sets a new account's budget, or lowers an old one's.", f"{DEFAULT_BUDGET:g}"),
    ] = None,
    spend: Annotated[
        float | None,
        option("The most that this call may spend.", f"{CALL_SHARE:.0%} of the budget"),
    ] = None,
    ledger: LedgerFile = None,
    account: AccountName = DEFAULT_ACCOUNT,
    empty: Annotated[
        list[str] | None, option("A further marker of an empty cell. Repeat it for several.")
    ] = None,
    default_empty: Annotated[bool, option(f"Whether {', '.join(EMPTY)} mark an empty cell.")] = True,
    decimal_comma: Annotated[
        bool | None,
        typer.Option(
            "--decimal-comma/--decimal-point", help="Numbers are written 1,5, or 1.5.", show_default="a point"
        ),
    ] = None,
    thousands: Annotated[
        bool,
        typer.Option(
            "--thousands", help="Numbers have thousands marks: 1,234, or with decimal commas 1.234."
        ),
    ] = False,
    header: Annotated[bool, option("Whether a line of a CSV file names the columns.")] = True,
    skip_rows: Annotated[int, option("The lines to pass over before looking for the header.")] = 0,
    separator: Annotated[str | None, option("The separator, such as ';' or '\\t'.", "the header's")] = None,
    quote: Annotated[str, option("The mark around a quoted cell, or none.")] = '"',
    escape: Annotated[
        str | None, option("What escapes a quotation mark inside a cell, such as a backslash.", "doubling it")
    ] = None,
    multiline: Annotated[
        bool | None, option("Whether quoted cells hold line breaks.", "unless their lines look like rows")
    ] = None,
    encoding: Annotated[str, option("Any that Python knows, such as cp1252 or utf-16.")] = "utf-8",
    as_json: options.Json = False,
) -> None:
    """Estimate one statistic, or answer a file of questions, with differential privacy from a ledger."""
    dialect = Dialect(
        empty=empty or (),
        default_empty=default_empty,
        decimal_comma=decimal_comma,
        thousands=thousands,
        header=header,
        skip_rows=skip_rows,
        separator=separator,
        quote=_character_or_none(quote),
        escape=_character_or_none(escape),
        multiline=multiline,
        encoding=encoding,
    )
    one = given(column=column, statistic=statistic, tolerance=tolerance, bounds=bounds, above=above)
    one |= given(equals=equals, quantile=quantile, estimator=estimator, where=where or None)
    many = given(allocator=allocator, rows=rows)
    shared = given(confidence=confidence, budget=budget, spend=spend, ledger=ledger, account=account)
    shared |= given(dialect=dialect, table_name=table_name)
    is_new = not Account(ledger, account).balance.spent

    def show(found: Answers | Estimate) -> None:
        with options.output(as_json) as (console, result):
            result |= found.to_json()
            if isinstance(found, Answers):
                console.print(_answers_table(found.answers), soft_wrap=False)
            console.print(_totals(found) if isinstance(found, Answers) else str(found))
            if is_new:
                console.print(f"This opened the account {account!r}. `privgym ledger` shows it.")
        sys.stdout.flush()  # A write that fails must do so before the answers count as delivered.

    if questions is not None:
        refuse("--questions, whose file says that", one)
        answers = mining.mine_questions(table, questions, deliver=show, **many, **shared)
        shortfall = None if any(each.met for each in answers.answers) else "any tolerance"
    else:
        refuse("one question: add --questions", many)
        if tolerance is None:
            raise PrivgymError("give --tolerance, or --questions with a file of them")
        estimate = mining.mine(table, **one, **shared)
        show(estimate)
        shortfall = None if estimate.met else f"the tolerance of {tolerance:g}"
    if shortfall:
        print(
            f"privgym: the allowance ran out before {shortfall} was met. What was paid for is shown above",
            file=sys.stderr,
        )
        raise typer.Exit(EXIT_TOO_WIDE)


def _answers_table(answers: Sequence[Answer]) -> "Table":
    """A row for each answer. Names are shown as they are, never read as markup or as control codes."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("question", overflow="fold")
    for heading in ("value", "answered", "estimate", "low", "high", "privacy", "rows"):
        table.add_column(heading, justify="right", no_wrap=True, min_width=len(heading))
    for each in answers:
        name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in each.name)
        cells = [name, f"{each.value:g}", "no" if not each.met else "earlier" if each.recovered else "yes"]
        if each.estimate is None or each.low is None or each.high is None:
            cells += [""] * 3
        else:
            cells += rounded(each.estimate, each.low, each.high)
        if each.bought:
            cells += [f"{each.privacy_spent:.3g}", f"{each.rows_read:,}"]
        table.add_row(*map(Text, cells))
    return table


def _totals(found: Answers) -> str:
    return (
        f"\nThe allocator {found.allocator} answered {sum(each.met for each in found.answers):,} of "
        f"{len(found.answers):,} questions, worth {found.value:g} of "
        f"{sum(each.value for each in found.answers):g}, "
        f"each with {100 * found.confidence:g}% confidence.\n"
        f"Privacy: {found.privacy_spent:.3g} spent, {found.privacy_left:.6g} left. "
        f"Rows read: {found.rows_read:,}"
    )


def ledger(
    set_budget: Annotated[
        float | None, typer.Option(help="Raise or lower the budget, on the record.")
    ] = None,
    ledger: LedgerFile = None,
    account: AccountName = DEFAULT_ACCOUNT,
    as_json: options.Json = False,
) -> None:
    """Show an account of the privacy ledger, and what it was spent on."""
    with options.output(as_json) as (console, result):
        books = Account(ledger, account)
        if set_budget is not None:
            books.set_budget(set_budget)
        elif ledger and not books.path.exists():
            raise PrivgymError(f"there is no ledger {books.path}")
        charges: list[dict[str, Any]] = [
            {"time": time, "privacy": round(units * UNIT, 9), "purpose": purpose}
            for time, units, purpose in books.history()
        ]
        for charge in charges:
            console.print("{time} UTC  {privacy:<12.6g} {purpose}".format(**charge))
        answers = [Answer.of(each) for each in books.answers()]
        if answers:
            console.print(_answers_table(answers), soft_wrap=False)
        result["answers"] = [asdict(each) for each in answers]
        budget, spent, left = (round(units * UNIT, 9) for units in (*books.balance, books.balance.left))
        console.print(
            f"Account {books.name!r} in {books.path}: budget {budget:.9g}, spent {spent:.9g}, left {left:.9g}"
        )
        result |= {"ledger": str(books.path), "account": books.name, "budget": budget, "privacy_spent": spent}
        if others := books.others():
            console.print(f"Other accounts: {', '.join(others)}")
        result |= {"privacy_left": left, "charges": charges, "other_accounts": others}
