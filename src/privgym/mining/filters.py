"""Filters, which choose the rows that a statistic is taken of.

A row that does not match is never dropped: it reads as an empty cell. Which cells are empty is private
already, so the same proofs serve, and the number of matches stays private too.

Nothing that is free may tell whether any row matches. So each column is read and checked as it would be with
no filter, and the choice of estimator and the rows that are read follow the whole table.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats
from privgym.core.tables.columns import Column, Draw
from privgym.core.tables.dialect import NUMBER, QUOTED, as_written

if TYPE_CHECKING:
    from privgym.core.tables.table import Table

Where = str | Mapping[str, Any] | list[str] | tuple[str, ...] | None
"""Text such as "sex=F and age>30", a list of such texts, or a dictionary: {"sex": "F", "age": ">30"}."""

_COMPARISONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_AND = r"(?:\s+and\s+|\s*(?:(?<!&)&&?|[;,])\s*)"
# A value runs up to the last "and" before the next relation, as in "land=Trinidad and Tobago and age>30".
_CONDITION = re.compile(
    rf"\s*(?P<column>{QUOTED}|[^=<>!]+?)\s*(?P<relation>[<>]=?|==?)\s*(?P<value>{QUOTED}|[^=<>]+)"
    rf"(?:\s*\Z|{_AND}(?=.*[=<>]))",
    re.IGNORECASE,
)
# Bare values that read as a choice, a list, half a filter or half a quotation, and would match nothing.
_DOUBTFUL_VALUE = re.compile(r"\sor\s|\||[^\d\s][,;]\S|(\s(and|or)|[&;,])$|^['\"‘“]", re.IGNORECASE)
_DOUBTFUL_ITEM = re.compile(r"\s*(!?=|[<>].*[<>])")  # The same in a dictionary: "!=F", or ">30 and <40".
_HOW = "Write it as sex=F, age>30 or age<=65, with 'and' between several. There is no 'or' and no '!='"
_NO_CELL = "\0"  # No cell equals this text, so comparing with it shows just which cells are filled.


class Condition(NamedTuple):
    """A column that equals a value, or is above or below a number. An empty cell meets no condition."""

    column: str
    relation: str
    value: str

    def __str__(self) -> str:
        return " ".join(self)

    @property
    def equals(self) -> str | None:
        """What the table's reader compares each cell with, if anything."""
        return self.value if self.relation == "=" else None

    def check_is_one(self, names: list[str]) -> None:
        """Refuse "sex=F and ill", where the value goes on with one of the table's `names`."""
        if re.fullmatch(QUOTED, self.value.strip()):
            return
        for part in re.split(_AND, self.value.lower())[1:]:
            start = f"{part.removeprefix('not ')} "
            if any(start.startswith(f"{name.lower()} ") for name in names if not name.isdigit()):
                raise _doubt(self.column, self.value)

    def holds(self, cells: Floats) -> Any:
        """Which cells meet it, as the reader gives them."""
        return cells == 1 if self.relation == "=" else _COMPARISONS[self.relation](cells, float(self.value))


def read_where(where: Where, tidy: Callable[[str], str] = str.strip) -> tuple[Condition, ...]:
    """The conditions of a filter, all of which a row must meet. `tidy` is applied to each value in a text.

    Raises:
        PrivgymError: if it is written in no known way.
    """
    if isinstance(where, Mapping):
        return tuple(_from_item(str(column), value) for column, value in where.items())
    conditions = []
    for text in where if isinstance(where, list | tuple) else [] if where is None else [where]:
        if isinstance(text, Condition):
            conditions.append(text)
            continue
        end = 0
        while isinstance(text, str) and (match := _CONDITION.match(text, end)):
            end = match.end()
            column = match["column"][1:-1] if re.fullmatch(QUOTED, match["column"]) else match["column"]
            value = tidy(match["value"])
            if _DOUBTFUL_VALUE.search(value) and not re.fullmatch(QUOTED, value):
                raise _doubt(column, value)
            conditions.append(_checked(column, match["relation"].replace("==", "="), value))
        if not end or end < len(text):
            raise PrivgymError(
                f"cannot read the filter {text!r}. {_HOW}. Quote a name or a value that has =, < or > in it"
            )
    return tuple(conditions)


def _from_item(column: str, value: Any) -> Condition:
    if not np.isscalar(value) or isinstance(value, bytes):
        raise PrivgymError(f"the filter on {column!r} takes one value, or text such as '>30', not {value!r}")
    text = as_written(value)
    if match := re.fullmatch(r"\s*([<>]=?)\s*([-+.\d][-+.,\de]*)\s*", text):
        return _checked(column, match[1], match[2])
    if _DOUBTFUL_ITEM.match(text):
        raise _doubt(column, text)
    return Condition(column, "=", text)


def _doubt(column: str, value: str) -> PrivgymError:
    return PrivgymError(
        f"the filter on {column!r} has {value!r}, which does not look like one value. {_HOW}. If a cell "
        "holds just that text, put it in quotation marks"
    )


def _checked(column: str, relation: str, value: str) -> Condition:
    if relation != "=" and not re.fullmatch(NUMBER, value):
        raise PrivgymError(
            f"the filter {column} {relation} needs a plain number such as 1500.5, not {value!r}"
        )
    return Condition(column, relation, value)


class Selection(NamedTuple):
    """The cells that a statistic is taken of."""

    column: str | None
    equals: str | None = None
    """What the table's reader compares each cell with, if anything."""
    where: tuple[Condition, ...] = ()
    is_count: bool = False
    """Whether each row reads as 1 if it matches, with a filled cell in any `column`, and otherwise as 0."""

    @property
    def reads(self) -> list[tuple[str | None, str | None]]:
        """Each column that it takes, with what that is compared with. Its own comes first, if it has one."""
        own = [(self.column, _NO_CELL if self.is_count else self.equals)]
        if self.is_count and self.column is None:
            own = []
        return [*own, *((each.column, each.equals) for each in self.where)]

    @property
    def counts_words(self) -> bool:
        """Whether a cell with a word in it counts as filled, where for a mean it would be refused."""
        return self.equals is not None or (self.is_count and self.column is not None)

    @property
    def filter_in_words(self) -> str:
        """Such as " where sex = F", or nothing if there is no filter."""
        return f" where {' and '.join(map(str, self.where))}" * bool(self.where)

    def open(self, table: "Table", whole_rows: float = 0) -> Column:
        """Open it, from one version of the table. `Table.column` has `whole_rows`, and the errors."""
        load(table, [self])
        for condition in self.where:
            condition.check_is_one(table.names)
        columns = [table.column(name, equals, whole_rows) for name, equals in self.reads]
        if self.is_count:
            return counted(columns or [table.all_rows()], self.where)
        return _Combined(columns, self._masked) if self.where else columns[0]

    def _masked(self, cells: list[Floats]) -> Floats:
        return np.where(_all_hold(self.where, cells), cells[0], np.nan)


def load(table: "Table", selections: list[Selection]) -> None:
    """Tell a table all the columns that will be opened, so that one scan can serve them."""
    reads = [(name, equals) for each in selections for name, equals in each.reads if name is not None]
    if reads:
        table.load([name for name, _ in reads], reads[0][1])


def counted(columns: list[Column], where: tuple[Condition, ...] = ()) -> Column:
    """1 for each row whose first cell is filled and whose last cells meet the conditions, and else 0."""
    column = _Combined(columns, lambda cells: (_all_hold(where, cells) & ~np.isnan(cells[0])).astype(float))
    column.is_filtered = False
    return column


def _all_hold(where: tuple[Condition, ...], cells: list[Floats]) -> NDArray[np.bool_]:
    matches = np.ones(len(cells[0]), bool)
    for condition, its_cells in zip(reversed(where), reversed(cells), strict=False):
        matches &= condition.holds(its_cells)
    return matches


class _Combined(Column):
    """A column that is made, row by row, from several of one table."""

    is_filtered = True

    def __init__(self, columns: list[Column], combine: Callable[[list[Floats]], Floats]) -> None:
        super().__init__(
            min(each.least_rows for each in columns),
            lambda rows: combine([each[rows] for each in columns]),
            sum(each.draw_cost for each in columns) / len(columns),
        )
        self._columns = columns
        self._combine = combine

    def __len__(self) -> int:
        return len(self._columns[0])

    def first(self, count: int) -> Floats:
        return self._combine([each.first(count) for each in self._columns])

    def sample(self, draw: Draw, count: int) -> Floats:
        """Each column is given the draws that the first one made, so all give the same rows."""
        if math.isinf(self.draw_cost):  # Some are scanned, and those do not draw as the others do.
            return super().sample(draw, count)
        drawn: list[NDArray[np.intp]] = []

        def record(limit: int, size: int) -> NDArray[np.intp]:
            drawn.append(draw(limit, size))
            return drawn[-1]

        def replay(column: Column) -> Floats:
            again = iter(drawn)
            return column.sample(lambda limit, size: next(again), count)

        return self._combine([self._columns[0].sample(record, count), *map(replay, self._columns[1:])])
