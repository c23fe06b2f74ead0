"""Reading the columns of a table: data, a list of questions, or a prior's past values.

    reading       the way in. It makes PyArrow load
    table         what every kind of table shares
    csv_files     CSV, with `text_files`, `csv_header`, `csv_syntax` and `csv_rows`
    typed_files   Parquet, Arrow and NumPy
    sqlite_files  SQLite
    cells         turns stored cells into numbers, and `arrays` does so for Python's own values
    columns       the numbers, as the rest of privgym sees them

Privacy needs a change to one row of a file to change one number at most. So how a row is read depends on the
file's name, its header and the options, and never on another row. A file that leaves a doubt is refused, and
no message ever quotes a cell.
"""

from privgym.core.tables.dialect import Dialect

__all__ = ["Dialect"]
