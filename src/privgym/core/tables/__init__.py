"""Reading the columns of a table. `reading` is the way in for files, and it makes PyArrow load."""

from privgym.core.tables.dialect import Dialect

__all__ = ["Dialect"]
