"""Results that print as tables: on a terminal, as text, and in a notebook."""

import html
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

_WIDTH = 110


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """The items as a phrase, such as "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


@dataclass(frozen=True)
class TextTable:
    """A table that Rich can print. All its text is shown as it is, and never read as markup.

    Figures that do not fit beside the names go on in a second table below, so that no word is broken.

    Attributes:
        title: it may be empty.
        names: the headings of the first columns, whose text is wrapped if the terminal is narrow.
        figures: the headings of the others, which are aligned on the right and never cut.
        rows: the cells of each. A row with none is a gap.
        notes: the paragraphs below it.
        green: the indices of the rows to highlight.
    """

    title: str
    names: Sequence[str]
    figures: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    green: Collection[int] = ()

    def __rich_console__(self, console: Any, options: Any) -> Iterator[Any]:
        from rich import box, table, text

        headings = [*self.names, *self.figures]
        title = self.title
        for block in self._blocks(options.max_width):
            drawn = table.Table(title=text.Text(title), box=box.SIMPLE_HEAD, padding=0, show_edge=False)
            for heading in self.names:
                drawn.add_column(text.Text(heading), overflow="fold")
            for column in block:
                drawn.add_column(text.Text(headings[column]), justify="right", no_wrap=True)
            for index, row in enumerate(self.rows):
                cells = [*row[: len(self.names)], *row[block.start : block.stop]]
                if block.start == len(self.names) or len(row) > block.start:
                    drawn.add_row(*map(text.Text, cells), style="green" if index in self.green else None)
            yield drawn
            title = "continued"
        yield from map(text.Text, ["", *self.notes] if self.notes else [])

    def _blocks(self, width: int) -> Iterator[range]:
        """The columns of figures, in runs that each fit beside the longest words of the names."""
        from rich.cells import cell_len

        columns = list(zip_longest([*self.names, *self.figures], *self.rows, fillvalue=""))

        def needed(column: int) -> int:
            split = str.split if column < len(self.names) else str.splitlines
            return 1 + max((cell_len(part) for cell in columns[column] for part in split(cell)), default=1)

        start = len(self.names)
        room = max(width + 1 - sum(map(needed, range(start))), width // 4)  # A very long name is folded.
        for column in range(start + 1, len(columns)):
            if sum(map(needed, range(start, column + 1))) > room:
                yield range(start, column)
                start = column
        yield range(start, len(columns))


class Printable:
    """A result that shows as the table that its `__rich__` method returns."""

    def __rich__(self) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        from rich.console import Console

        text = io.StringIO()
        Console(file=text, width=_WIDTH, force_jupyter=False, color_system=None).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"
