"""Files as people save them: each gives the right numbers, or a message with the line and the option."""

import datetime
import gzip
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from privgym import PrivgymError
from privgym.core.tables import Dialect
from privgym.core.tables.reading import read_column, read_numeric_columns

NAN = np.nan
AGES = [31.5, NAN, 7, 52]
CLEAN = "id,age,city,note\n1,31.5,Leeds,a\n2,,York,b\n3,7,,c\n4,52,leeds,d\n"
WORLD_BANK = '\ufeff"Data Source","Survey",\r\n\r\n"Last Updated","2026-01-01",\r\n\r\n'


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, column="age", equals=None, name="t[1].csv", **options):
        if isinstance(content, str):
            content = content.encode(options.get("encoding", "utf-8"))
        (tmp_path / name).write_bytes(content)
        return read_column(tmp_path / name, column, Dialect(**options), equals)

    return write_and_read


def refusal(read, *arguments, **options):
    """The message, which like every error behind it must quote no cell."""
    with pytest.raises(PrivgymError) as caught:
        read(*arguments, **options)
    error = caught.value
    while error:
        assert "SECRET" not in repr(error)
        error = error.__cause__ or error.__context__
    return str(caught.value).replace("\n", " ")


def quoted(text, between=",", end=""):
    rows = (between.join(f'"{cell}"' for cell in line.split(",")) for line in text.splitlines())
    return "".join(f"{row}{end}\n" for row in rows)


ORDINARY = {
    "clean": CLEAN,
    "semicolons and a BOM": "\ufeff" + CLEAN.replace(",", ";").upper(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": quoted(CLEAN),
    "quoted and padded": quoted(CLEAN, " , "),
    "no last line end": CLEAN.strip(),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "mixed endings": CLEAN.replace("\n", "\r\n", 2),
    "a CR among line feeds": CLEAN.replace("a\n", "a\r"),
    "mixed endings after a CR": CLEAN.replace("\n", "\r", 2).replace("\n", "\r\n", 1),
    "blank lines": "\n\n" + CLEAN.replace("\n", "\n\n"),
    "lines of spaces": CLEAN.replace("\n", "\n \t \r\n"),
    "title": "Survey of age and city\n" + CLEAN,
    "title with commas": "Age by city, England, 2024, final\n" + CLEAN,
    "title with a stray quote": '"Survey\n\n' + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "World Bank": WORLD_BANK + quoted(CLEAN, end=","),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "trailing commas on the rows": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing comma on the header": CLEAN.replace("\n", ",\n", 1),
    "unnamed index": CLEAN.removeprefix("id"),
    "Windows-1252": CLEAN.replace(",a\n", ",O’Neil é\n").replace("note", "né").encode("cp1252"),
    "NUL": CLEAN.replace(",a\n", ",a\0\n"),
    "comment marks and apostrophes": CLEAN.replace("\n1", "\n#1")
    .replace("\n2", "\n'2")
    .replace("\n3", "\n3'"),
    "backslashes": CLEAN.replace(",a\n", ',"C:\\"\n').replace(",b\n", ",b\\\n"),
    "inch marks": CLEAN.replace(",a\n", ",6'2\"\n").replace(",b\n", ',5" nail\n').replace(",c\n", ',a "c"\n'),
    "line breaks": CLEAN.replace(",a\n", ',"one, two, three, four\r\n\n ""five"", 6, 7, 8"\n'),
    "line break at a note's end": CLEAN.replace(",a\n", ',"one\n"\n').replace(",b\n", ',"\ntwo\rthree"\n'),
    "line breaks in the first column": CLEAN.replace("\n1,", '\n"line 1\nline 2",'),
    "a note with a line like a row": CLEAN.replace(",a\n", ',"see\n9,99,Hull,x\nabove"\n'),
    "line break in a name": CLEAN.replace("id,", '"id\n(own)",'),
}


@pytest.mark.parametrize("form", ORDINARY)
@pytest.mark.parametrize("name", ["t[1].csv", "T.CSV.GZ"])
def test_ordinary_files_need_no_option(read, form, name):
    content = ORDINARY[form] if isinstance(ORDINARY[form], bytes) else ORDINARY[form].encode()
    if name.endswith("GZ"):
        content = gzip.compress(content[:20]) + gzip.compress(content[20:])
    np.testing.assert_equal(read(content, name=name), AGES)
    np.testing.assert_equal(read(content, "city", "Leeds", name=name), [1, 0, NAN, 1])


@pytest.mark.parametrize("suffix", ["zst", "bz2", "lz4"])
def test_other_compressions(suffix, tmp_path):
    with pa.output_stream(tmp_path / f"t.csv.{suffix}") as file:
        file.write(CLEAN.encode())
    np.testing.assert_equal(read_column(tmp_path / f"t.csv.{suffix}", "age", Dialect()), AGES)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id\t Age \n1\t 31.5\n2\t n/a \n3\t+7.\n4\t5.2E1\n", {}),
        ("age\n31.5\n\n7\n52\n", {}),
        ('Survey\nage\r\n31.5\r\n  \r\n"7"\r\n52', {}),
        ("age\n31,5\n\n7\n52\n", {"decimal_comma": True}),
        ("id;age\n1;31,5\n2;-99\n3;7\n4;52\n", {"decimal_comma": True, "empty": ["-99,0"]}),
        ("id,age\n1,31.5\n2,-999.0\n3,7\n4,52\n", {"empty": ["-999", "it's missing"]}),
        ("id,age\n1,31.5\n2,NA\n3,7\n4,52\n", {"empty": ["-999"]}),
        ("Age,,\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN.replace(",", "\t"), {"separator": "\\t"}),
        (CLEAN.replace(",", " "), {"separator": " "}),
        (CLEAN.replace(",", "||"), {"separator": "||"}),
        (CLEAN.replace(",", "§"), {"separator": "§", "encoding": "latin-1"}),
        (CLEAN.replace(",a\n", ",'a,b'\n"), {"quote": "'"}),
        (CLEAN.replace(",a\n", ',"a\n').replace(",c\n", ',c"\n'), {"quote": None}),
        (CLEAN.replace(",a\n", ',"a\\",\\\\"\n').replace(",b\n", ",b\\,c\n"), {"escape": "\\"}),
        (CLEAN.replace(",a\n", ',a"\n').replace(",c\n", ',"c,d"\n'), {"multiline": False}),
        (CLEAN.replace(",a\n", ',"a\n9,99,Hull,6"\n'), {"multiline": True}),
        (CLEAN.replace(",a\n", ",表\n"), {"encoding": "shift_jis", "escape": "\\"}),
        *((CLEAN, {"encoding": name}) for name in ("UTF-16", "utf-16-be", "utf-32", "utf-8-sig", "cp037")),
        ("1, 31.5\n2, \n\n3, 7\n4, 52\n", {"header": False, "column": "2"}),
        ("Survey\n31.5\n\n7\n52\n", {"header": False, "column": "1", "skip_rows": 1}),
        ("1\t31.5\n2\t\n3\t7\n4\t52\n", {"header": False, "column": "2", "name": "t.tsv"}),
    ],
)
def test_other_forms_read_alike(read, content, options):
    np.testing.assert_equal(read(content, **options), AGES)


@pytest.mark.parametrize(
    "content",
    [
        'age,note\n30,"first\nsecond, line"\n40,ok\n',
        'age,note\n30,"a,b\nc,d"\n40,ok\n',
        'id,note,age\n1,"a,b\nc,d",30\n2,ok,40\n',
        'id,address,age\n1,"12 Main St\nSpringfield, IL 62701",30\n2,ok,40\n',
        'note,age\n"Dear Ann,\nthanks",30\n"Springfield\n62701",40\n',
        '"note","age"\n"a,b\nc","30"\n"one\nt,wo\nthree","40"\n',
        'a,b,age\n"1\n2","3\n4",30\n5,6,40\n',
        "height,age\n5'11\",30\n6'2\",40\n",
        '"Survey\nage,note,x\n30,6",age\n40,a,b\n',
        "Source,Survey\nid,age\n1,30\n2,40\n",
        WORLD_BANK + '"id","age",\n"1","30",\n"2","40",\n',
    ],
)
def test_narrow_tables_with_notes_and_titles(read, content):
    assert read(content).tolist() == [30, 40]


@pytest.mark.parametrize(
    ("content", "options", "told"),
    [
        ('age\tnote\n20\t"SECRET\n20\tok\n20\t6\'2"\n80\tok\n', {}, ["in line 2", "--quote none"]),
        ('age,note\n20,ok\n20,"SECRET\n30,so he said"\n', {}, ["in line 3", "--quote none", "--multiline"]),
        ('age,note\n1,"SECRET\n' + "2,b\n" * 20 + '3,c, d"\n', {}, ["in line 2", "line 23", "--quote none"]),
        ('age,note\n20,"SECRET\n30,ok\n40,"b"\n', {}, ["in line 2", "line 4", "--quote none"]),
        ('age,note\n20,ok\n30,"SECRET\n40,ok\n', {}, ["line 3 is not closed", "--quote none"]),
        ('age,note\n20,"SECRET\nb"\n', {"multiline": False}, ["line 2 is not closed"]),
        ('age,note\n20,ok\n30,SECRET"\n', {}, ["line 3", "--no-multiline"]),
        ('age,note\n20,ok\n30,"SECRET \\"B\\""\n', {}, ["line 3", "--escape"]),
        ("age,note\n20,SECRET\\\n30,ok\n", {"escape": "\\"}, ["line 2", "--escape"]),
        ("id,pay,age,note\n1,900,30,\n2,1,250,40,\n", {}, ["4 fields, but line 3 has 5"]),
        ("id,pay,age,note\n\n2,1,250,40,\n1,900,30,\n", {}, ["4 fields, but line 3 has 5"]),
        ("id,age\n1,30,\n2,1,250\n", {}, ["2 fields, but line 3 has 3"]),
        (b'Title\n\nid,age,note\n1,30,"a\nb"\n \n2,SECRET\xe9\n', {}, ["3 fields, but line 7 has 2"]),
        ("age\n30\n1,250\n", {}, ["line 3 has 2", "--decimal-comma"]),
        ('Title\nnote,age\n"a\nb",30\n\nc,2020_01\n', {}, ["line 6", "no number"]),
        *(
            (f"id;age\n1;30\n2;{cell}\n", {}, ["line 3", "no number"])
            for cell in ("0x10", "1 000", "1,5", "３")
        ),
        ("id;age\n1;1.250\n", {"decimal_comma": True}, ["line 2", "no number"]),
        ("id,age\n1,NA\n", {"default_empty": False}, ["line 2", "--empty"]),
        ("id,age\n1,30\nid,age\n2,40\n", {}, ["line 3 repeats the header"]),
        ('id,age\n1,a\n\ufeff"ID","Age"\n2,b\n', {"equals": "a"}, ["line 3 repeats the header"]),
        ("id,age\n1,a\nage,id\nb,2\n", {"equals": "a"}, ["line 3 repeats the header"]),
        ("id,2020\n1,30\nid,2020\n2,40\n", {"column": "2020"}, ["line 3 repeats the header"]),
        ("age,AGE\n1,2\n", {}, ["2 columns named"]),
        ("SECRET,30\nb,40\n", {}, ["no column 'age'", "--no-header"]),
        ("SECRET,30\nb,40\n", {"header": False}, ["--column is a number"]),
        ("SECRET,30\nb,40\n", {"header": False, "column": "3"}, ["line 1", "column 3"]),
        ("SECRET;30\nb;40\n", {"header": False, "column": "1", "equals": "b"}, ["--separator"]),
        ("Age\nid;age\n1;a\n", {"equals": "a"}, ["line 1", "title", "--skip-rows 1"]),
        ("Age,,\n\nid,age,y\n1,a,b\n", {"equals": "a"}, ["line 1", "title", "--skip-rows 2"]),
        ("id,topic\n1,age\n2,SECRET\n", {"equals": "a"}, ["no column", "--skip-rows", "spelling"]),
        ("id,topic,x\n1,a,\n2,age,b\n3,a,c\n", {"equals": "a"}, ["no column", "--skip-rows"]),
        ("id,x\n1,5\n2,6\n3,2020\n4,7\n", {"column": "2020"}, ["no column", "--skip-rows"]),
        ("id;age\n1;1.234\n2;12\n3;-12.500\n", {}, ["--decimal-comma --thousands", "--decimal-point"]),
        ('id;age\n1;" 1.234"\n', {"equals": "1234"}, ["thousands mark"]),
        ("id;age\n1;1.234.567\n", {}, ["line 2", "--thousands"]),
        ("id;age\n1;12.34\n", {"decimal_comma": True, "thousands": True}, ["line 2", "no number"]),
        (b"id,age\n1,a\n2,SECRET\xe9\n", {"equals": "a"}, ["line 3", "--encoding"]),
        (CLEAN.encode("utf-16"), {}, ["--encoding"]),
        ("id,age\n1,SECRET\n".encode("utf-16")[:-1], {"encoding": "utf-16"}, ["line 2", "--encoding"]),
        (b"id,age\n1,SECRET\n", {"encoding": "utf-16"}, ["line 1", "--encoding"]),
        (b"id,age\n1,SECRET\n", {"name": "t.csv.gz"}, ["gzip", "rename"]),
        (b"id,age\n1,SECRET\n", {"name": "t.parquet"}, ["no Parquet file"]),
        (b"PK", {"name": "t.xlsx"}, ["save it as CSV"]),
    ],
)
def test_a_doubtful_file_is_refused_with_the_line_and_the_option(read, content, options, told):
    message = refusal(read, content, **options)
    assert all(words in message for words in told), message


def test_a_damaged_or_cut_off_gzip_file_is_never_read(read):
    packed = gzip.compress(("id,age\n" + "".join(f"{row},{row % 97}\n" for row in range(3000))).encode())
    for position in [*range(20, len(packed) - 9, 397), len(packed) - 8, len(packed) - 1]:
        flipped = packed[:position] + bytes([packed[position] ^ 0x55]) + packed[position + 1 :]
        for content in (packed[:position], flipped):
            assert "gzip compression is damaged or cut off" in refusal(read, content, name="t.csv.gz")


def test_lines_are_counted_across_chunks(read, monkeypatch):
    monkeypatch.setattr("privgym.core.tables.text_files.CHUNK", 16)
    rows = "Title\nnote,age\n" + '"a\n\nb, c",30\n\nd,40\n' * 50
    assert read(rows).tolist() == [30, 40] * 50
    for last in ("e,SECRET\n", "e,1,2\n", '"e,1\n'):
        assert "line 253" in refusal(read, rows + last)


@pytest.mark.parametrize(
    ("cells", "equals", "options", "matches"),
    [
        (["ΒΟΛΟΣ", "İzmir"], "ΒΟΛΟΣ", {}, [1, 0]),
        (["ΒΟΛΟΣ", "İzmir"], "İzmir", {}, [0, 1]),
        (["Zu\u0308rich", "ZÜRICH", "Zurich"], "zürich", {}, [1, 1, 0]),
        (["O’Neil", "René"], "rené", {"encoding": "cp1252"}, [0, 1]),
        (["1,50", "15"], "1,5", {"decimal_comma": True}, [1, 0]),
        (["1E5", "100000"], "1E5", {}, [1, 0]),
        (["2020_01", "202001"], "202001", {}, [0, 1]),
        (["9007199254740993", "9007199254740992"], "9007199254740993", {}, [1, 0]),
        (["007", "7", "7.0", "07"], "007", {}, [1, 0, 0, 0]),
        (["-01", "-1"], "-01", {}, [1, 0]),
        (["0.50", "0"], "0.5", {}, [1, 0]),
        (["250.10", "250.1"], "250.10", {}, [1, 1]),
        (["250.10", "250.1"], "'250.10'", {}, [1, 0]),
        (["7", "007", "7.0"], '"7"', {}, [1, 0, 0]),
        (["099", "99", "1"], "1", {"empty": ["099"]}, [NAN, 0, 1]),
        (["1.234", "1.235"], "'1.234'", {}, [1, 0]),
        (["x", "never"], "x", {}, [1, 0]),
        (["NA", "EU", ""], "NA", {"default_empty": False}, [1, 0, NAN]),
        (["NaN", "1", "x"], "1", {"default_empty": False}, [NAN, 1, 0]),
        (["a", "?", "NA", "-9.0"], "a", {"empty": ["?", "-9"]}, [1, NAN, NAN, NAN]),
        (['"a ""b"";c"', "a"], 'a "b";c', {}, [1, 0]),
        (['"a;;b"', "a"], "a;;b", {"separator": ";;"}, [1, 0]),
    ],
)
def test_equals_matches_what_a_reader_would(read, cells, equals, options, matches):
    separator = options.get("separator", ";")
    content = f"id{separator}x\n" + "".join(f"1{separator}{cell}\n" for cell in cells)
    np.testing.assert_equal(read(content, "x", equals, **options), matches)


@pytest.mark.parametrize(
    ("cells", "options", "numbers"),
    [
        (["1.234", "1.234.567,5", "12"], {"decimal_comma": True, "thousands": True}, [1234, 1234567.5, 12]),
        (["1,234", "1,234,567.5", "NA"], {"thousands": True}, [1234, 1234567.5, NAN]),
        (["1.234", "12.500"], {"decimal_comma": False}, [1.234, 12.5]),
        (["1.234", "12.5"], {}, [1.234, 12.5]),
        (["1.234", "0.500"], {}, [1.234, 0.5]),
    ],
)
def test_an_option_or_one_plain_decimal_settles_what_a_point_means(read, cells, options, numbers):
    np.testing.assert_equal(read("id;age\n" + "".join(f"1;{cell}\n" for cell in cells), **options), numbers)


def test_asking_for_a_cell_as_a_column_does_not_tell_that_it_is_there(read):
    rows = "name,city\nAnn,Leeds\nBob,York\nCy,Hull\n{},Bath\n"
    assert refusal(read, rows.format("Di"), "Di") == refusal(read, rows.format("Ed"), "Di")


def test_a_value_may_be_the_columns_name(read):
    for content in (
        "id,smoker,\n1,smoker,\n2,never,\n",
        ",smoker\n0,smoker\n1,never\n",
        "smoker\nsmoker\nnever\n",
    ):
        assert read(content, "smoker", "smoker").tolist() == [1, 0]
    assert read("0,1\n0,1\n1,0\n", "1").tolist() == [1, 0]


def as_parquet(**columns):
    sink = pa.BufferOutputStream()
    parquet.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    ("equals", "numbers"),
    [
        (None, [1, 0, NAN]),
        ("1", [1, 0, NAN]),
        ("True", [1, 0, NAN]),
        ("0", [0, 1, NAN]),
        ("false", [0, 1, NAN]),
    ],
)
def test_true_and_false_mean_the_same_in_every_file(read, equals, numbers):
    for cells in ("True\nFalse\nNA", "TRUE\nfalse\n ", "1\n0\nNULL"):
        np.testing.assert_equal(read(f"x\n{cells}\n", "x", equals), numbers)
    for cells in ([True, False, None], ["true", "False", None], [1, 0, None]):
        np.testing.assert_equal(read(as_parquet(x=cells), "x", equals, name="t.parquet"), numbers)


@pytest.mark.parametrize(
    ("cells", "equals"),
    [
        (pa.array([0.1, 0.2, None], pa.float32()), "0.1"),
        (pa.array([Decimal("2.30"), Decimal("0.07"), None]), "2.3"),
        (pa.array([9007199254740993, 9007199254740992, None]), "9007199254740993"),
        (pa.array(["Leeds", "York", None]).dictionary_encode(), "leeds"),
        (pa.array(["Leeds", "York", "NA"], pa.large_string()), "leeds"),
        (pa.array([b"Leeds", b"York", None]), "leeds"),
        (pa.array([UUID(int=1).bytes, UUID(int=2).bytes, None], pa.uuid()), str(UUID(int=1))),
        (pa.array([500, 0, None], pa.timestamp("ms", "UTC")), "1970-01-01 00:00:00.5+00"),
        (pa.array([1.5, 2.5, NAN]), "1.5"),
        (pa.array([datetime.date(2020, 1, 1), datetime.date(2020, 1, 2), None]), "2020-01-01"),
        (
            pa.array([datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2), None]),
            "2020-01-01 00:00:00",
        ),
    ],
)
def test_parquet_types_match_as_they_are_written(read, cells, equals):
    np.testing.assert_equal(read(as_parquet(x=cells), "X", equals, name="t.pq"), [1, 0, NAN])


def test_parquet_columns_that_differ_in_letter_case(read):
    content = as_parquet(Age=[1], age=[2], word=["SECRET"], lists=[["SECRET"]])
    assert [read(content, name, name="t.parquet")[0] for name in ("Age", "age")] == [1, 2]
    assert "2 columns named" in refusal(read, content, "AGE", name="t.parquet")
    assert "in row 1" in refusal(read, content, "word", name="t.parquet")
    assert "lists" in refusal(read, content, "lists", name="t.parquet")
    assert "cut off" in refusal(read, content[:-5], name="t.parquet")


def test_a_public_table_gives_its_numeric_columns(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN.replace(",", ";"))
    (tmp_path / "t.parquet").write_bytes(as_parquet(id=[1, 2, 3, 4], age=AGES, city=list("abcd")))
    for name in ("t.csv", "t.parquet"):
        np.testing.assert_equal(read_numeric_columns(tmp_path / name), [[1, 2, 3, 4], AGES])


@pytest.mark.parametrize("title", ["Staff by name, city\n", "Variable,city\n\n"])
def test_a_title_that_has_the_columns_name_is_not_taken_for_the_header(title, tmp_path):
    (tmp_path / "t.csv").write_text(title + "city,name\nLeeds,Ann\nYork,Bob\n")
    skipped = title.count("\n")
    with pytest.raises(PrivgymError, match=f"looks like a title.*--skip-rows {skipped}"):
        read_column(tmp_path / "t.csv", "city", Dialect(), "Leeds")
    assert read_column(tmp_path / "t.csv", "city", Dialect(skip_rows=skipped), "Leeds").tolist() == [1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "Survey\ncity\nLeeds\nYork\n",
        "Source,ONS\nname,city\nA,Leeds\nB,York\n",
        'note,city\n"Score:\n5",Leeds\nok,York\n',
    ],
)
def test_a_wide_title_and_a_note_that_ends_in_a_number_need_no_option(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    assert read_column(tmp_path / "t.csv", "city", Dialect(), "Leeds").tolist() == [1, 0]
