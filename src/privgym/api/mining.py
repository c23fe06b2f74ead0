"""Private answers from a real table, to one question or to many, paid for from a ledger."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from privgym.api.buying import DEFAULT_ALLOCATOR, buy_answers, find_allocator
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.core.tables.dialect import Dialect
from privgym.envs.budget.workloads import MOST_ROWS
from privgym.mining import estimates
from privgym.mining.answers import Answers, RunRecord, summary
from privgym.mining.estimates import Estimate, check_confidence
from privgym.mining.intervals import UNIT, read_privacy
from privgym.mining.ledger import DEFAULT_ACCOUNT, Account
from privgym.mining.mechanisms import LedgerCurator, SimulatedCurator
from privgym.mining.options import read_statistic
from privgym.mining.questions import QuestionSource, columns_for, read_questions


def mine(
    table: Any,
    column: str | int | None = None,
    statistic: str | Callable[[Any], float] = "mean",
    *,
    tolerance: float,
    bounds: Sequence[float] | None = None,
    above: float | None = None,
    equals: float | str | None = None,
    quantile: float | None = None,
    block_rows: int | None = None,
    confidence: float = 0.95,
    estimator: str = "auto",
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: Dialect | None = None,
    table_name: str | None = None,
) -> Estimate:
    """A differentially private interval from a column of a file, or from an array.

    Args:
        table: the path of a CSV, Parquet, SQLite, Arrow or .npy file. Or a list, a NumPy array or a pandas
            column, with NaN or None for an empty cell.
        column: the name of a file's column, or its number from 1 if the file has no header.
        statistic: "mean", "share", "median", "quantile", or a function from a block of rows to a number.
        tolerance: the interval's half-width.
        bounds: values are clipped to these. Choose them without looking at the data. A share takes none.
        above: a share is of the cells above this number.
        equals: a share is of the cells that equal this number or truth value, or in a file, this text.
        quantile: which quantile, such as 0.9.
        block_rows: the rows in each block that a function gets, 10 by default.
        confidence: the chance that the interval holds the table's own value.
        estimator: "bpminer", "whole-table" or "gupt". "auto" samples where that saves work, and otherwise
            makes one pass.
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that this call may spend, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.
        table_name: which table of a SQLite file, if it has several.

    Returns:
        The interval and its cost. Check its `met`: if the allowance ran out, it is wider than the tolerance.

    Raises:
        PrivgymError: for bad input, a spent budget or a tolerance that is out of reach. Nothing is charged,
            unless a bad cell turns up during sampling, and then the message says how much.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from_file = isinstance(table, str | os.PathLike)
    if not from_file and (column, dialect, table_name) != (None, None, None):
        raise PrivgymError("a file needs the name of a column, and an array takes no column or dialect")
    wanted, equals_text = read_statistic(statistic, bounds, above, equals, quantile, block_rows, from_file)
    estimates.check_request(wanted, tolerance, confidence, estimator)
    ledger_account = Account(ledger, account, budget)
    source = ascii(f"{column or 'the column'} in {os.path.abspath(table)}")[1:-1] if from_file else "an array"
    purpose = f"{getattr(statistic, '__name__', statistic)} of {source}"
    curator = LedgerCurator(ledger_account.allowance(spend), ledger_account, purpose)
    with ExitStack() as stack:
        values = table
        if from_file:
            from privgym.core.tables.reading import open_table

            file = stack.enter_context(open_table(table, dialect, table_name))
            values = file.column(None if column is None else str(column), equals_text)
        try:
            found = estimates.estimate(values, wanted, tolerance, confidence, estimator, curator)
        except PrivgymError as error:
            if not curator.spent:
                raise
            raise type(error)(f"{error}. This call had spent {curator.spent * UNIT:.3g} by then") from None
    return replace(found, privacy_left=round(ledger_account.balance.left * UNIT, 9))


def mine_questions(
    table: Any,
    questions: QuestionSource,
    *,
    allocator: Any = DEFAULT_ALLOCATOR,
    rows: int | None = None,
    confidence: float = 0.95,
    budget: float | None = None,
    spend: float | None = None,
    ledger: str | os.PathLike[str] | None = None,
    account: str = DEFAULT_ACCOUNT,
    dialect: Dialect | None = None,
    table_name: str | None = None,
) -> Answers:
    """Answer as much value as one allowance buys, with differential privacy.

    If an earlier run on the same unchanged file was interrupted, the answers that it met are returned again,
    and what they cost counts against the allowance and the rows.

    Args:
        table: a file that `privgym.mine` takes, a pandas DataFrame, or a dictionary of columns.
        questions: a questions file, or a list with a dictionary of its fields for each question.
        allocator: "auto", a script's name, "pretrained", a run folder, or a Stable-Baselines3 model or a
            function of
            a
            batch of observations, for `BudgetWorkload-v0`.
        rows: the most rows that may go into releases, once for each use. By default there is no limit.
        confidence: the chance that each interval holds the table's own value.
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that all the questions may cost, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.
        table_name: which table of a SQLite file, if it has several.

    Returns:
        The answers, and what each cost.

    Raises:
        PrivgymError: for bad input, a spent budget, or if the allocator buys nothing. Nothing is charged,
            unless
            the message says that there are answers in the ledger.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from privgym.core.tables.reading import open_table

    asked = read_questions(questions)
    most_rows = _read_limits(rows, confidence)
    books = Account(ledger, account, budget)
    choose, name = find_allocator(allocator)
    with open_table(table, dialect, table_name) as opened:
        source = os.path.abspath(table) if isinstance(table, str | os.PathLike) else "a table in memory"
        record = RunRecord(books, asked, source, [opened.stamp(), confidence])
        recovered = record.recover()
        already = sum(round(each.privacy_spent / UNIT) for each in recovered.values())
        allowance = books.allowance(spend, already)
        most_rows -= sum(each.rows_read for each in recovered.values())
        waiting = [question for question in asked if question.name not in recovered]
        curator = LedgerCurator(allowance, books, "")
        try:
            bought = buy_answers(
                waiting, columns_for(waiting, opened), choose, curator, most_rows, confidence, record.pay
            )
        except PrivgymError as error:
            if not record.has_paid:
                raise
            raise type(error)(f"{error}. `privgym ledger` shows the answers that were paid for") from None
    if not (bought or recovered):
        raise PrivgymError(
            f"the allocator {name} found nothing to buy for a privacy of {allowance * UNIT:.3g}"
            f"{'' if rows is None else f' and {rows:,} rows'}. Widen the tolerances, narrow the bounds, or "
            "raise --spend or --rows. Nothing was charged"
        )
    record.mark_delivered()
    found = summary(asked, bought | recovered, confidence, name)
    return replace(found, privacy_left=round(books.balance.left * UNIT, 9))


def simulate_questions(
    table: Any,
    questions: QuestionSource,
    *,
    spend: float,
    allocator: Any = DEFAULT_ALLOCATOR,
    rows: int | None = None,
    confidence: float = 0.95,
    seed: int | None = None,
) -> Answers:
    """What `mine_questions` would give, with rows and noise from a seed, and no ledger. It protects nobody.

    Raises:
        PrivgymError: for bad input.
    """
    from privgym.core.tables.reading import open_table

    asked = read_questions(questions)
    most_rows = _read_limits(rows, confidence)
    choose, name = find_allocator(allocator)
    curator = SimulatedCurator(read_privacy("spend", spend), seed)
    with open_table(table) as opened:
        bought = buy_answers(
            asked, columns_for(asked, opened), choose, curator, most_rows, confidence, lambda *_: True
        )
    return summary(asked, bought, confidence, name)


def _read_limits(rows: int | None, confidence: float) -> int:
    """Check both, and return the most rows."""
    check_confidence(confidence)
    return int(MOST_ROWS) if rows is None else min(read_whole("rows", rows, least=1), int(MOST_ROWS))
