import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from privgym import PrivgymError
from privgym.core.tables import Dialect
from privgym.core.tables.reading import open_table, read_column
from privgym.mining.ledger import Account
from privgym.mining.questions import read_questions

CLEAN = """name,column,statistic,low,high,above,equals,quantile,tolerance,value
âge,age,mean,-0.5,100,,,,2.5,3
old,age,share,,,64.5,,,0.02,1.5
half,age,share,,,,2.5,,0.02,0
Oslo,city,share,,,,Oslo,,0.05,1
top,age,quantile,0,100,,,0.9,5,10
"""
HEADER, BODY = CLEAN.split("\n", 1)
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "title": f"Tolerance\nQuestions; name, value and tolerance\n\n{CLEAN}".encode(),
    "padded title": f"My questions,,,,,,,,,\n,,,,,,,,,\n{CLEAN},,,,,,,,,\n\n".encode(),
    "semicolons": SEMICOLONS.encode(),
    "German Excel": ("sep=;\n" + SEMICOLONS.replace(".", ",")).replace("\n", "\r\n").encode("cp1252"),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "capitals": (HEADER.upper() + "\n" + BODY.replace("share", "Share")).encode("utf-8-sig"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\r").rstrip().encode(),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN).encode(),
    "trailing separators": CLEAN.replace("\n", ",\n").encode(),
    "notes": (HEADER + ",Notes\n" + BODY.replace("\n", ',"for Ann, or\nBob"\n')).encode(),
}


def read(content, tmp_path):
    (tmp_path / "q.csv").write_bytes(content)
    questions = read_questions(tmp_path / "q.csv")
    return [replace(each, place="", meaning="", statistic=vars(each.statistic)) for each in questions]


@pytest.mark.parametrize("case", SAVED)
def test_a_file_as_people_save_it_reads_the_same(case, tmp_path):
    clean = read(CLEAN.encode(), tmp_path)
    assert [(each.name, each.tolerance, each.value) for each in clean][:2] == [
        ("âge", 2.5, 3),
        ("old", 0.02, 1.5),
    ]
    assert read(SAVED[case], tmp_path) == clean


def test_columns_that_no_question_needs_may_be_left_out(tmp_path):
    (only,) = read(b"tolerance,above,statistic,column\n0.1,3,share,x\n", tmp_path)
    assert (only.name, only.selection.column, only.value) == ("question 1", "x", 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a,age,mode,0,100,,,,2,1", "unknown statistic 'mode'"),
        ("a,age,mean,,,,,,2,1", "needs low and high"),
        ("a,age,mean,0,,,,,2,1", "both low and high"),
        ("a,age,mean,9,1,,,,2,1", "reversed"),
        ("a,age,mean,0,100,5,,,2,1", "takes no above"),
        ("a,age,share,,,,,,0.1,1", "either above or equals"),
        ("a,age,quantile,0,100,,,90,2,1", "below 1"),
        ("a,age,median,0,1e9,,,,200,1", "at least 1e.05"),
        ("a,age,mean,0,100,,,,2%,1", "tolerance must be a plain number"),
        ("a,age,mean,0,100,,,,60,1", "half the range"),
        ("a,age,mean,0,100,,,,,1", "no tolerance"),
        ("a,age,mean,0,100,,,,2,", "no value"),
        ("a,age,mean,0,100,,,,2,-1", "value must be"),
        ("a,age,mean,0,1e999,,,,2,1", "high must be a finite"),
        ("a,age,mean,0,100,,,,2,1,5", "under no heading"),
        ('"a,age,mean,0,100,,,,2,1\nb,age,mean,0,100,,,,2,1', "quotation mark"),
        ("old,age,mean,0,100,,,,2,1", "taken by line 4"),
        ("a,weight,mean,0,100,,,,2,1", "no column 'weight'"),
        ("a,city,mean,0,100,,,,2,1", "no number"),
        ("a,,mean,0,100,,,,2,1", "name of a column"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_charged(cli, line, cause):
    Path("t.csv").write_text("age,city\n" + "40,Oslo\n" * 5000)
    Path("q.csv").write_text(f"Title\n{CLEAN}{line}\n")
    code, out, err = cli("mine", "t.csv", "--questions", "q.csv")
    assert code == 2 and not out and re.search(f"line 8 of q.csv: .*{cause}", err), err
    assert not Account().path.exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header"),
        (HEADER.encode(), "no questions"),
        (b"PK\x03\x04\0\0", "save it as CSV"),
        (CLEAN.replace("value", "vaule").encode(), "line 1 .*'vaule' is none of"),
        (CLEAN.replace("value", "value,confidence").encode(), "cannot be set for each"),
        (b"column;low;high;tolerance\nx;0;1,000;5\n", "line 2 .*thousands or a decimal"),
        (b"column;low;high;tolerance\nx;0;1.000;0,5\n", "line 2 .*thousands or a decimal"),
        (b"column;low;high;tolerance\nx;0;1.000;5\n", "line 2 .*thousands or a decimal"),
        (b"column;low;high;tolerance;where\nx;0;9;1;pay>1.000\n", "line 2 .*thousands or a decimal"),
        (CLEAN.replace("value", "value,filter").encode(), "line 1 .*'filter' is none of"),
        (b"column,low,high,tolerance\n" + b"x,0,1,0.1\n" * 10_001, "line 10002 .*at most 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(content, cause, tmp_path):
    with pytest.raises(PrivgymError, match=cause):
        read(content, tmp_path)


def test_many_comparisons_with_one_column_read_as_each_would_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("privgym.core.tables.text_files.CHUNK", 200)
    cells = np.random.default_rng(0).choice(["Oslo", " oslo", "Rome", "NA", "", "2.50", "2.5", "true"], 500)
    (path := tmp_path / "t.csv").write_text("id,city\n" + "".join(f"1,{cell}\n" for cell in cells))
    with open_table(path, Dialect()) as file:
        for equals in ("Rome", "OSLO", "2.5", "1", "Paris"):
            np.testing.assert_equal(
                file.column("city", equals)[:], read_column(path, "city", Dialect(), equals)
            )
