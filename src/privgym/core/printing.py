"""Results that print as tables: on a terminal, as text, and in a notebook."""

import html
import io
from typing import Any

_WIDTH = 110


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
