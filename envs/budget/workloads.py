"""Where a workload comes from: the questions that are asked, and the table that they are asked of.

Either may be a user's, or be generated afresh for each episode. The simulator never samples a table. A
release depends on it only through a few moments, so each question gets a source, which holds those.
"""

import os
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_whole
from privgym.core.streams import stream
from privgym.envs.budget.episodes import read_demand, read_range
from privgym.envs.budget.sources import public_columns
from privgym.mining.estimates import check_confidence
from privgym.mining.intervals import UNIT, two_laplace_tail
from privgym.mining.mechanisms import GRID
from privgym.mining.purchases import FIRST_RISK, LATER_RISK
from privgym.mining.quantile_windows import usual_margin
from privgym.mining.questions import MOST_QUESTIONS, Question, QuestionSource, columns_for, read_questions
from privgym.mining.statistics import Mean, Quantile, Share

VALUE, TOLERANCE, KIND, LEVEL, COLUMN, IS_FILTERED, IS_COUNT = range(7)
"""The entries of a question that is asked. All are public. A count's tolerance is in rows."""

FILL, MEAN_VALUE, VARIANCE, THIRD_MOMENT, FOURTH_MOMENT, PASS_MARGIN, SAMPLE_MARGIN = range(7)
"""The entries of a source. The moments are central, and a quantile's margins are over its `usual_margin`."""

MOST_ROWS = 1e18
"""The largest budget of rows. It stands for no limit."""

_GENERATED_SOURCES = 96
_GENERATED_COLUMNS = 8
_USUAL_TOLERANCE = 0.02


class Workload(NamedTuple):
    """The environment's settings, as tables for the kernels. No episode changes them.

    Each of the first four is the least and the most that an episode may have.
    """

    questions: Floats
    table_rows: Floats
    privacy: Floats
    """In units. If both are 0, it is drawn as a share of what the questions would cost."""
    rows: Floats
    """The budget of rows, which is likewise drawn if both are 0."""
    shifting: float
    """The chance that the values of generated questions shift."""
    risk: float
    tails: Floats
    """`two_laplace_tail` of the risk of a question's first interval, and of a later one."""
    asked: Floats
    """A row for each question, or none if they are generated."""
    columns: int
    has_table: bool
    sources: Floats
    """By kind. Then by question if both are a user's, by column if just the table is, and else by lot."""

    @classmethod
    def of(
        cls,
        asked: list[Question],
        *,
        table_rows: Any,
        privacy: Any = None,
        rows: Any = None,
        confidence: float = 0.95,
        questions: Any = None,
        demand: str = "steady",
        sources: Floats | None = None,
    ) -> "Workload":
        """Check the settings, which `BudgetWorkload` describes. Without `sources`, they are generated.

        Raises:
            PrivgymError: if one is invalid.
        """
        check_confidence(confidence)
        risk = 1 - confidence
        counts = read_range("questions", len(asked) or questions, MOST_QUESTIONS)
        for count in counts:
            read_whole("questions", count, least=1)
        if rows is None and privacy is not None:
            rows = MOST_ROWS
        names: dict[str, int] = {}
        table = [
            (
                each.value,
                each.scaled_tolerance,
                each.kind,
                getattr(each.statistic, "level", 0.5),
                names.setdefault(str(each.selection._replace(equals=None)).casefold(), len(names)),
                bool(each.selection.where) and not each.selection.is_count,
                each.selection.is_count,
            )
            for each in asked
        ]
        return cls(
            questions=counts,
            table_rows=np.ceil(read_range("table_rows", table_rows, 1e12)),
            privacy=np.zeros(2) if privacy is None else np.ceil(read_range("privacy", privacy) / UNIT - 0.01),
            rows=np.zeros(2) if rows is None else read_range("rows", rows, MOST_ROWS),
            shifting=read_demand(demand),
            risk=risk,
            tails=np.array([two_laplace_tail(share * risk) for share in (FIRST_RISK, LATER_RISK)]),
            asked=np.array(table, np.float64).reshape(-1, 7),
            columns=len(names) or (_GENERATED_COLUMNS if sources is None else sources.shape[1]),
            has_table=sources is not None,
            sources=_generated_sources() if sources is None else sources,
        )


def read_workload(
    public_table: str | os.PathLike[str] | None, workload: QuestionSource | None, **settings: Any
) -> Workload:
    """The workload of `BudgetWorkload`'s arguments.

    Raises:
        PrivgymError: if one is invalid or conflicts with another, or a file cannot be read.
    """
    if workload is not None and (settings["questions"] is not None or settings["demand"] != "steady"):
        raise PrivgymError("a workload has its own questions, so it takes neither questions nor demand")
    if public_table is not None and settings["table_rows"] is not None:
        raise PrivgymError("a public_table has its own rows, so it takes no table_rows")
    asked = [] if workload is None else read_questions(workload)
    if public_table is not None:
        read = _asked_sources(public_table, asked) if asked else _column_sources(public_table)
        settings["sources"], settings["table_rows"] = read
    for name, usual in (("questions", (20, 100)), ("table_rows", (1e4, 1e9))):
        if settings[name] is None:
            settings[name] = usual
    return Workload.of(asked, **settings)


def _source(cells: Floats, statistic: Mean | Quantile, tolerance: float) -> list[float]:
    values = statistic.scaled(cells[~np.isnan(cells)])
    mean = values.mean() if len(values) else 0.5
    deviations = values - mean
    squares = deviations * deviations
    moments = [
        each.sum() / max(len(values), 1) for each in (squares, squares * deviations, squares * squares)
    ]
    margins = _margins(cells, statistic, tolerance) if isinstance(statistic, Quantile) else [1.0, 1.0]
    return [len(values) / len(cells), mean, *moments, *margins]


def _margins(cells: Floats, statistic: Quantile, tolerance: float) -> list[float]:
    """The best window's margin in a pass, and its mean in samples, whose quantiles move among the windows."""

    def best(level: float) -> float:
        moved = Quantile(level, (statistic.low, statistic.high))
        return max(max(moved.margins([cells], tolerance)) / GRID / len(cells), 0.0)

    exact = best(statistic.level)
    in_samples = float(np.mean([best(statistic.level + shift * exact) for shift in (-0.11, 0, 0.11)]))
    return [each / usual_margin(statistic.level, tolerance) for each in (exact, in_samples)]


def _asked_sources(table: str | os.PathLike[str], asked: list[Question]) -> tuple[Floats, int]:
    """The source of each question, which is the same for all kinds, and the table's rows."""
    from privgym.core.tables.reading import flights_file, open_table

    with flights_file() if table == "flights" else nullcontext(table) as path, open_table(path) as opened:
        columns = columns_for(asked, opened)
        sources = [
            _source(column[:], question.statistic, question.scaled_tolerance)
            for question, column in zip(asked, columns, strict=True)
        ]
        return np.array([sources] * 3), len(columns[0])


def _column_sources(table: str | os.PathLike[str]) -> tuple[Floats, int]:
    """For each column that varies, its mean, its share above its median, and its median. And the rows."""
    columns = public_columns(table)
    sources = [
        [
            _source(cells, statistic, _USUAL_TOLERANCE)
            for statistic in (Mean((low, high)), Share(above=middle), Quantile(0.5, (low, high)))
        ]
        for cells, low, middle, high in columns
    ]
    return np.array(sources).swapaxes(0, 1).copy(), len(columns[0].cells)


@cache
def _generated_sources() -> Floats:
    """Beta distributions, shares from 2% to 98%, and quantiles where the density is low or high."""
    random = stream("workload sources", 0)
    sources = []
    for _ in range(_GENERATED_SOURCES):
        mean = random.uniform(0.1, 0.9)
        concentration = max(mean * (1 - mean) / (0.03 * 10 ** random.random()) ** 2 - 1, 0.5)
        values = random.beta(mean * concentration, (1 - mean) * concentration, 1024)
        of_mean = _source(values, Mean((0, 1)), _USUAL_TOLERANCE)
        of_share = _source(random.random(1024), Share(above=random.uniform(0.02, 0.98)), _USUAL_TOLERANCE)
        sources.append([of_mean, of_share, [*of_mean[:PASS_MARGIN], *[random.lognormal(0, 0.9)] * 2]])
    return np.array(sources).swapaxes(0, 1).copy()
