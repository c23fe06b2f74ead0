"""`privgym mine` and `privgym ledger`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from privgym.commands import options
from privgym.commands.options import option
from privgym.core.errors import PrivgymError
from privgym.core.tables.dialect import EMPTY, Dialect
from privgym.mining import api
from privgym.mining.intervals import UNIT
from privgym.mining.ledger import DEFAULT_ACCOUNT, DEFAULT_BUDGET, Account

EXIT_TOO_WIDE = 3
"""The exit status when the interval is wider than the tolerance."""


LedgerFile = Annotated[Path | None, option("The ledger's file.", "one for each user")]
AccountName = Annotated[str, option("The ledger's account. Use another only for other people's data.")]


def _character_or_none(given: str | None) -> str | None:
    """The value of `--quote` or `--escape`, where "none" and "" mean that there is no such character."""
    return None if not given or given.lower() == "none" else given


def mine(
    table: Annotated[
        Path, typer.Argument(help="A CSV, Parquet, SQLite, Arrow or .npy file, with one row for each person.")
    ],
    tolerance: Annotated[float, typer.Option(help="The interval's half-width, in the column's units.")],
    column: Annotated[str | None, option("The column's name, or its number if it has none.")] = None,
    table_name: Annotated[
        str | None, typer.Option("--table", help="Which table of a SQLite file, if it has several.")
    ] = None,
    statistic: Annotated[str, typer.Option(help="mean, share, median or quantile.")] = "mean",
    bounds: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Values are clipped to these. Never take them from the data."),
    ] = None,
    above: Annotated[float | None, typer.Option(help="Share: of the cells above this number.")] = None,
    equals: Annotated[str | None, typer.Option(help="Share: of the cells with this number or text.")] = None,
    quantile: Annotated[float | None, typer.Option(help="Quantile: which one, such as 0.9.")] = None,
    confidence: Annotated[float, typer.Option(help="The chance that the interval holds the value.")] = 0.95,
    estimator: Annotated[str, typer.Option(help="auto, bpminer, whole-table or gupt.")] = "auto",
    budget: Annotated[
        float | None,
        option("Sets a new account's budget, or lowers an old one's.", f"{DEFAULT_BUDGET:g}"),
    ] = None,
    spend: Annotated[
        float | None,
        option("The most that this call may spend.", f"{api.CALL_SHARE:.0%} of the budget"),
    ] = None,
    ledger: LedgerFile = None,
    account: AccountName = DEFAULT_ACCOUNT,
    empty: Annotated[
        list[str] | None, option("A further marker of an empty cell. Repeat it for several.")
    ] = None,
    default_empty: Annotated[bool, option(f"Whether {', '.join(EMPTY)} mark an empty cell.")] = True,
    decimal_comma: Annotated[bool, typer.Option("--decimal-comma", help="Numbers are written 1,5.")] = False,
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
    """Estimate a statistic of one column with differential privacy, and charge it to a ledger."""
    with options.output(as_json) as (console, result):
        dialect = Dialect(
            empty=empty or (),
            default_empty=default_empty,
            decimal_comma=decimal_comma,
            header=header,
            skip_rows=skip_rows,
            separator=separator,
            quote=_character_or_none(quote),
            escape=_character_or_none(escape),
            multiline=multiline,
            encoding=encoding,
        )
        is_new = not Account(ledger, account).balance.spent
        estimate = api.mine(
            table, column, statistic, tolerance=tolerance, bounds=bounds, above=above, equals=equals,
            quantile=quantile, confidence=confidence, estimator=estimator, budget=budget, spend=spend,
            ledger=ledger, account=account, dialect=dialect, table_name=table_name,
        )  # fmt: skip
        result |= estimate.to_json()
        console.print(str(estimate))
        if is_new:
            console.print(f"This opened the account {account!r}. `privgym ledger` shows it.")
    if not estimate.met:
        print(
            f"privgym: the allowance ran out before the tolerance of {tolerance:g} was met. The wider "
            "interval above is what was paid for",
            file=sys.stderr,
        )
        raise typer.Exit(EXIT_TOO_WIDE)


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
        budget, spent, left = (round(units * UNIT, 9) for units in (*books.balance, books.balance.left))
        console.print(
            f"Account {books.name!r} in {books.path}: budget {budget:.9g}, spent {spent:.9g}, left {left:.9g}"
        )
        result |= {"ledger": str(books.path), "account": books.name, "budget": budget, "privacy_spent": spent}
        if others := books.others():
            console.print(f"Other accounts: {', '.join(others)}")
        result |= {"privacy_left": left, "charges": charges, "other_accounts": others}
