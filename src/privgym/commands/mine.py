"""`privgym mine` and `privgym ledger`."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from privgym.api import mining
from privgym.api.buying import DEFAULT_ALLOCATOR
from privgym.commands import options
from privgym.commands.options import Group, option, refuse
from privgym.core.errors import PrivgymError
from privgym.core.printing import TextTable
from privgym.core.tables.dialect import EMPTY, Dialect
from privgym.mining.answers import Answer, Answers
from privgym.mining.estimates import Estimate, rounded
from privgym.mining.intervals import UNIT
from privgym.mining.ledger import CALL_SHARE, DEFAULT_ACCOUNT, DEFAULT_BUDGET, Account

EXIT_TOO_WIDE = 3
"""The exit status when the interval is wider than the tolerance."""


LedgerFile = Annotated[Path | None, option("The ledger's file.", "one for each user")]
AccountName = Annotated[str, option("The ledger's account. Use another only for other people's data.")]


_ONE_QUESTION = Group(
    tolerance=Annotated[float, option("The interval's half-width, in the column's units.")],
    column=Annotated[str, option("The column's name, or its number if it has none.")],
    statistic=Annotated[str, option("mean, share, median, quantile or count.", "mean")],
    where=Annotated[
        list[str], option("Only the rows that match, as in sex=F or 'age>30'. Repeat it for several.")
    ],
    bounds=Annotated[
        tuple[float, float],
        option("Values are clipped to these. Never take them from the data.", metavar="LOW HIGH"),
    ],
    above=Annotated[float, option("Share: of the cells above this number.")],
    equals=Annotated[
        str, option("Share: of the cells with this number or text. 007 and \"'2.50'\" are text.")
    ],
    quantile=Annotated[float, option("Quantile: which one, such as 0.9.")],
    estimator=Annotated[str, option("auto, bpminer, whole-table or gupt.", "auto")],
)
_MANY_QUESTIONS = Group(
    allocator=Annotated[
        str, option("Questions: a script's name, pretrained, auto, or a run folder.", DEFAULT_ALLOCATOR)
    ],
    rows=Annotated[int, option("Questions: the most rows that releases may use.", "no limit")],
)
_EITHER = Group(
    confidence=Annotated[float, option("The chance that the interval holds the value.", "0.95")],
    budget=Annotated[
        float, option("Sets a new account's budget, or lowers an old one's.", f"{DEFAULT_BUDGET:g}")
    ],
    spend=Annotated[float, option("The most that this call may spend.", f"{CALL_SHARE:.0%} of the budget")],
    table_name=Annotated[str, option("Which table of a SQLite file, if it has several.", False, "--table")],
)
_DIALECT = Group(
    empty=Annotated[list[str], option("A further marker of an empty cell. Repeat it for several.")],
    default_empty=Annotated[bool, option(f"Whether {', '.join(EMPTY)} mark an empty cell.", "they do")],
    decimal_comma=Annotated[
        bool, option("Numbers are written 1,5, or 1.5.", "a point", "--decimal-comma/--decimal-point")
    ],
    thousands=Annotated[
        bool,
        option("Thousands have marks: 1,234, or with decimal commas 1.234.", False, "--thousands"),
    ],
    header=Annotated[bool, option("Whether a line of a CSV file names the columns.", "one does")],
    skip_rows=Annotated[int, option("The lines to pass over before looking for the header.", "0")],
    separator=Annotated[str, option("The separator, such as ';' or '\\t'.", "the header's")],
    quote=Annotated[str, option("The mark around a quoted cell, or none.", '"')],
    escape=Annotated[
        str, option("What escapes a quotation mark inside a cell, such as a backslash.", "doubling it")
    ],
    multiline=Annotated[
        bool, option("Whether quoted cells hold line breaks.", "unless their lines look like rows")
    ],
    encoding=Annotated[str, option("Any that Python knows, such as cp1252 or utf-16.", "utf-8")],
)


def _read_dialect(given: dict[str, Any]) -> Dialect:
    """The file options. For `--quote` and `--escape`, "none" and "" mean that there is no such character."""
    for name in ("quote", "escape"):
        if name in given and given[name].lower() in ("", "none"):
            given[name] = None
    return Dialect(**given)


def mine(
    table: Annotated[
        Path, typer.Argument(help="A CSV, Parquet, SQLite, Arrow or .npy file, with one row for each person.")
    ],
    *,
    one: Annotated[dict[str, Any], _ONE_QUESTION],
    questions: Annotated[
        Path | None, option("A CSV file of many questions, each with a tolerance and a value.")
    ] = None,
    many: Annotated[dict[str, Any], _MANY_QUESTIONS],
    shared: Annotated[dict[str, Any], _EITHER],
    ledger: LedgerFile = None,
    account: AccountName = DEFAULT_ACCOUNT,
    file_options: Annotated[dict[str, Any], _DIALECT],
    as_json: options.Json = False,
) -> None:
    """Estimate one statistic, or answer a file of questions, with differential privacy from a ledger."""
    shared |= {"ledger": ledger, "account": account, "dialect": _read_dialect(file_options)}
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
        if "tolerance" not in one:
            raise PrivgymError("give --tolerance, or --questions with a file of them")
        estimate = mining.mine(table, **one, **shared)
        show(estimate)
        shortfall = None if estimate.met else f"the tolerance of {one['tolerance']:g}"
    if shortfall:
        hint = ". Few rows may match the filter, or none: check its spelling" if "where" in one else ""
        print(
            f"privgym: the allowance ran out before {shortfall} was met. What was paid for is shown above"
            + hint,
            file=sys.stderr,
        )
        raise typer.Exit(EXIT_TOO_WIDE)


def _answers_table(answers: Sequence[Answer]) -> TextTable:
    """A row for each answer. Names are shown as they are, never read as markup or as control codes."""
    rows = []
    for each in answers:
        name = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in each.name)
        cells = [name, f"{each.value:g}", "no" if not each.met else "earlier" if each.recovered else "yes"]
        if each.estimate is None or each.low is None or each.high is None:
            cells += [""] * 3
        else:
            cells += rounded(each.estimate, each.low, each.high)
        if each.bought:
            cells += [f"{each.privacy_spent:.3g}", f"{each.rows_read:,}"]
        rows.append(cells)
    figures = "value", "answered", "estimate", "low", "high", "privacy", "rows"
    return TextTable("", ["question"], figures, rows)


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
    set_budget: Annotated[float | None, option("Raise or lower the budget, on the record.")] = None,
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
