"""The property that privacy rests on: a change to one line changes one row at most, or a file is refused."""

import csv
import io
import itertools
import random

import numpy as np
import pyarrow as pa
import pytest

from privgym import PrivgymError
from privgym.core.tables import Dialect
from privgym.core.tables.cells import BadCell, CellReader
from privgym.core.tables.reading import read_column

NOTES = ["ok", "", "a, b", "a;b|c\td", 'say "hi"', "C:\\", "one\ntwo", "one\n\ntwo, 3\n", "é", "1"]
BARE_NOTES = ["6'2\"", '5" nail', 'end"', "it's"]
CELLS = ["1", "0", "2.5", "", "NA", "True", " 1 "]
PIECES = [
    *(character.encode() for character in '"""\'\\\\,;\t| \0a1'),
    b"\xe9",
    b"\xef\xbb\xbf",
    b'""',
    b"x",
]


def read(path, lines, column, dialect, equals, ending=b"\n"):
    """The numbers, with -1 for an empty cell, or None if the file is refused."""
    path.unlink(missing_ok=True)  # Writing over a file waits for the disk.
    path.write_bytes(ending.join(lines) + ending)
    try:
        return np.nan_to_num(read_column(path, column, dialect, equals), nan=-1).tolist()
    except PrivgymError:
        return None


def are_neighbours(first, second, one_line_is_blank):
    """They differ in one row. Only a blank line, which is no row, may change the number of rows."""
    if len(first) == len(second):
        return sum(a != b for a, b in zip(first, second, strict=True)) <= 1
    short, long = sorted((first, second), key=len)
    return one_line_is_blank and any(long[:row] + long[row + 1 :] == short for row in range(len(long)))


def is_blank(line):
    return not line.replace(b"\xef\xbb\xbf", b"").strip()


def random_table(choices):
    """A table in a random dialect: its lines, how many of them lie above the rows, and how to read it."""
    separator = choices.choice(",,;\t|")
    quote = choices.choice('"""\'')
    escape = choices.choice([None, None, "\\"])
    header = choices.random() < 0.8
    names = ["x", "note", "more"][: choices.choice([1, 2, 2, 3, 3])]
    choices.shuffle(names)
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=separator,
        quotechar=quote,
        escapechar=escape,
        doublequote=escape is None,
        quoting=choices.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator="\n",
    )
    if header:
        text.write(choices.choice(["", "A title\n\n"]))
        writer.writerow(names)
    above = text.getvalue().count("\n")
    for _ in range(choices.randint(2, 6)):
        is_bare = choices.random() < 0.15
        row = [choices.choice(CELLS if name == "x" else BARE_NOTES if is_bare else NOTES) for name in names]
        if is_bare:
            text.write(separator.join(row) + "\n")
        else:
            writer.writerow(row)
    dialect = Dialect(
        separator=None if header else separator,
        header=header,
        quote=choices.choice([quote] * 9 + [None]),
        escape=escape,
        multiline=choices.choice([None, None, None, True, False]),
    )
    return (
        text.getvalue().encode().split(b"\n")[:-1],
        above,
        "x" if header else str(names.index("x") + 1),
        dialect,
    )


def changed(line, lines, choices):
    """The line with a few awkward characters put in or taken out, perhaps starting from another line."""
    line = choices.choice([line, line, choices.choice(lines), b""])
    for _ in range(choices.randint(0, 3)):
        at = choices.randint(0, len(line))
        line = line[:at] + choices.choice([b"", *PIECES]) + line[at + choices.randint(0, 1) :]
    return line


@pytest.mark.parametrize("seed", range(4))
def test_one_changed_line_changes_one_row_at_most(seed, tmp_path, monkeypatch):
    choices = random.Random(seed)
    path = tmp_path / "t.csv"
    compared = 0
    for _ in range(40):
        monkeypatch.setattr("privgym.core.tables.text_files.CHUNK", choices.choice([8, 2**20]))
        lines, above, column, dialect = random_table(choices)
        equals = choices.choice([None, "1", "na1"])
        ending = choices.choice([b"\n", b"\r\n", b"\r"])
        before = read(path, lines, column, dialect, equals, ending)
        for at in list(range(above, len(lines))) * 2 if before else ():
            line = changed(lines[at], lines[above:], choices)
            after = read(path, [*lines[:at], line, *lines[at + 1 :]], column, dialect, equals, ending)
            if after is not None:
                compared += 1
                assert are_neighbours(before, after, is_blank(line) != is_blank(lines[at])), (lines, at, line)
    assert compared > 50


@pytest.mark.parametrize("seed", range(2))
def test_the_quick_check_reads_as_the_check_of_each_line_does(seed, tmp_path, monkeypatch):
    choices, accepted = random.Random(seed), 0
    for _ in range(300):
        monkeypatch.setattr("privgym.core.tables.text_files.CHUNK", choices.choice([8, 30, 2**20]))
        lines, above, column, dialect = random_table(choices)
        at = choices.randrange(above, len(lines))
        lines[at] = changed(lines[at], lines[above:], choices)
        quick = read(tmp_path / "t.csv", lines, column, dialect, "1")
        with monkeypatch.context() as patch:
            patch.setattr("privgym.core.tables.csv_rows.RowFinder._is_simple", lambda *arguments: False)
            assert read(tmp_path / "t.csv", lines, column, dialect, "1") == quick, lines
        accepted += quick is not None
    assert accepted > 50


@pytest.mark.parametrize("header", [b"x,note", b"note,x"])
def test_no_pairing_of_quotation_marks_changes_two_rows(header, tmp_path):
    """Every file of three lines that open, close or merely hold a mark, against all of its neighbours."""
    kinds = [b"a,b", b'a,"b', b'"a,b', b'b,2"', b'b",a', b'",a', b'","', b'"a', b'b"']
    tables = {
        lines: read(tmp_path / "t.csv", [header, *lines], "x", Dialect(), "a")
        for lines in itertools.product(kinds, repeat=3)
    }
    accepted = {lines: rows for lines, rows in tables.items() if rows is not None}
    assert {len(rows) for rows in accepted.values()} == {1, 2, 3}
    for first, second in itertools.combinations(accepted, 2):
        if sum(a != b for a, b in zip(first, second, strict=True)) == 1:
            assert are_neighbours(accepted[first], accepted[second], False), (first, second)


@pytest.mark.parametrize("equals", [None, "1"])
@pytest.mark.parametrize("dialect", [Dialect(), Dialect(empty=["inf", "1e1"], decimal_comma=True)])
def test_a_cell_reads_the_same_beside_numbers_and_beside_words(dialect, equals):
    reader = CellReader(dialect, equals)

    def beside(other, cell):
        try:
            return str(reader.read(pa.array([other, cell]))[1])
        except BadCell:
            return "refused"

    pieces = ["", "+", "-", "1", ".", ",", "E1", "e", "_", " ", "INF", "inity", "NaN", "(a_1)"]
    for cell in map("".join, itertools.product(["", "+", "-", "1"], pieces, pieces)):
        assert beside("1", cell) == beside("true", cell), cell
