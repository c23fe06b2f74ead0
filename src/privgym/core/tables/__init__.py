"""Reading one column of a table. `reading` is the way in, and it alone makes PyArrow load."""

from privgym.core.tables.dialect import Dialect

__all__ = ["Dialect"]
