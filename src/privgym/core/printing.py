"""Results that print as tables: on a terminal, as text, and in a notebook."""

import html
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH = 110


@dataclass(frozen=True)
class TextTable:
    """A table that Rich can print. All its text is shown as it is, and never read as markup.

    Attributes:
        title: it may be empty.
        names: the headings of the first columns, whose text is folded if the terminal is narrow.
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

    def __rich__(self) -> Any:
        from rich import box, console, table, text

        drawn = table.Table(title=text.Text(self.title), box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        for heading in self.names:
            drawn.add_column(heading, overflow="fold")
        for heading in self.figures:
            width = max(map(len, heading.splitlines()))
            drawn.add_column(heading, justify="right", no_wrap=True, min_width=width)
        for index, row in enumerate(self.rows):
            drawn.add_row(*map(text.Text, row), style="green" if index in self.green else None)
        return console.Group(drawn, *map(text.Text, ["", *self.notes] if self.notes else []))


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
