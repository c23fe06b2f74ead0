"""Private answers from a real table, to one question or to many, paid for from a ledger."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from privgym.api.buying import DEFAULT_ALLOCATOR, buy_answers, find_allocator
from privgym.core.errors import PrivgymError
from privgym.core.numbers import read_whole
from privgym.core.tables.columns import as_column
from privgym.core.tables.dialect import Dialect
from privgym.envs.budget.workloads import MOST_ROWS
from privgym.mining import estimates
from privgym.mining.answers import Answers, RunRecord, summary
from privgym.mining.estimates import Estimate, check_confidence
from privgym.mining.filters import Selection, Where, counted, read_where
from privgym.mining.intervals import UNIT, read_privacy
from privgym.mining.ledger import DEFAULT_ACCOUNT, Account
from privgym.mining.mechanisms import LedgerCurator, SimulatedCurator
from privgym.mining.options import read_statistic
from privgym.mining.questions import QuestionSource, columns_for, read_questions
from privgym.mining.statistics import Count

_MOST_HELD_ROWS = 50_000_000  # A longer table's columns are not all read into memory before the first charge.


def mine(
    table: Any,
    column: str | int | None = None,
    statistic: str | Callable[[Any], float] = "mean",
    *,
    tolerance: float,
    where: Where = None,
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
    """A differentially private interval from a column of a table, or from an array.

    Args:
        table: the path of a CSV, Parquet, SQLite, Arrow or .npy file, a pandas DataFrame, or a dictionary of
            columns. Or a list, a NumPy array or a pandas column, with NaN or None for an empty cell.
        column: the name of a table's column, or its number from 1 if a file has no header. A count needs
            none, and with one, it leaves out the rows whose cell is empty.
        statistic: "mean", "share", "median", "quantile", "count", or a function from a block of rows to a
            number.
        tolerance: the interval's half-width. For a count, it is in rows.
        where: a filter on a table's rows, such as `{"sex": "F", "age": ">30"}` or `"sex=F and age>30"`. How
            many rows match stays private.
        bounds: values are clipped to these. Choose them without looking at the data. A share and a count
            take none.
        above: a share is of the cells above this number.
        equals: a share is of the cells that equal this number or truth value, or in a table, this text.
            A value with a leading zero, or in quotation marks, is text.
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
    conditions = read_where(where)
    is_file = isinstance(table, str | os.PathLike)
    has_names = hasattr(table, "items") and getattr(table, "ndim", 2) == 2
    is_table = is_file or (has_names and (column is not None or bool(conditions) or not callable(statistic)))
    if not is_table and (conditions or (column, dialect, table_name) != (None, None, None)):
        raise PrivgymError(
            "an array takes no column or dialect, and no filter: those need a file or a DataFrame"
        )
    wanted, equals_text = read_statistic(statistic, bounds, above, equals, quantile, block_rows, is_table)
    selection = Selection(
        None if column is None else str(column), equals_text, conditions, isinstance(wanted, Count)
    )
    estimates.check_request(wanted, tolerance, confidence, estimator)
    ledger_account = Account(ledger, account, budget)
    unnamed = "the rows" if selection.is_count else "the column"
    source = f"{column or unnamed}{selection.filter_in_words} in {_source(table)}" if is_table else "an array"
    purpose = ascii(f"{getattr(statistic, '__name__', statistic)} of {source}")[1:-1]
    curator = LedgerCurator(ledger_account.allowance(spend), ledger_account, purpose)
    with ExitStack() as stack:
        if is_table:
            from privgym.core.tables.reading import open_table

            values = selection.open(stack.enter_context(open_table(table, dialect, table_name)))
        else:
            values = counted([as_column(table)]) if selection.is_count else table
        try:
            found = estimates.estimate(values, wanted, tolerance, confidence, estimator, curator)
        except PrivgymError as error:
            if not curator.spent:
                raise
            raise type(error)(f"{error}. This call had spent {curator.spent * UNIT:.3g} by then") from None
    covers = found.covers + selection.filter_in_words
    if conditions and not selection.is_count:
        covers = f"{found.covers}, in the rows{selection.filter_in_words}"
    elif selection.is_count and (column is not None or not is_table):
        covers += ", leaving out empty cells"
    return replace(found, covers=covers, privacy_left=round(ledger_account.balance.left * UNIT, 9))


def _source(table: Any) -> str:
    """What the ledger calls a table."""
    return os.path.abspath(table) if isinstance(table, str | os.PathLike) else "a table in memory"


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
    deliver: Callable[[Answers], object] | None = None,
) -> Answers:
    """Answer as much value as one allowance buys, with differential privacy.

    If an earlier run on the same unchanged file was interrupted, the answers that it met are returned again,
    and all that it spent counts against the allowance and the rows.

    Args:
        table: a file that `privgym.mine` takes, a pandas DataFrame, or a dictionary of columns.
        questions: a questions file, or a list with a dictionary of its fields for each question.
        allocator: a script's name, "pretrained", "auto", a run folder, or a Stable-Baselines3 model or a
            function of a batch of observations, for `BudgetWorkload-v0`.
        rows: the most rows that may go into releases, once for each use. By default there is no limit.
        confidence: the chance that each interval holds the table's own value.
        budget: sets a new account's budget, or lowers an old one's.
        spend: the most that all the questions may cost, by default a quarter of the budget.
        ledger: the ledger's file, by default the user's own.
        account: the ledger's account.
        dialect: how a file is written.
        table_name: which table of a SQLite file, if it has several.
        deliver: a function that writes the answers out. If it raises, the run counts as interrupted.

    Returns:
        The answers, and what each cost.

    Raises:
        PrivgymError: for bad input, a spent budget, or if the allocator buys nothing. Nothing is charged,
            unless the message says that there are answers in the ledger.
        StorageError: if the ledger is damaged or cannot be written.
    """
    from privgym.core.tables.reading import open_table

    asked = read_questions(questions)
    most_rows = _read_limits(rows, confidence)
    books = Account(ledger, account, budget)
    choose, name = find_allocator(allocator)
    with open_table(table, dialect, table_name) as opened:
        record = RunRecord(books, asked, opened, _source(table), confidence)
        allowance = books.allowance(spend, sum(round(each.privacy_spent / UNIT) for each in record.earlier))
        most_rows -= sum(each.rows_read for each in record.earlier)
        recovered = {each.name: each for each in sorted(record.earlier, key=lambda each: each.met)}
        waiting = [each for each in asked if not (each.name in recovered and recovered[each.name].met)]
        # Unless only samples of a large table may be bought, every cell is checked before the first charge.
        columns = columns_for(waiting, opened, min(max(most_rows, estimates.LARGE_TABLE), _MOST_HELD_ROWS))
        curator = LedgerCurator(allowance, books, "")
        try:
            bought = buy_answers(waiting, columns, choose, curator, most_rows, confidence, record.pay)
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
    found = summary(asked, recovered | bought, confidence, name)
    found = replace(found, privacy_left=round(books.balance.left * UNIT, 9))
    if deliver:
        deliver(found)
    record.mark_delivered()
    return found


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
