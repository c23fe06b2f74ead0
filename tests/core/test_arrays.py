"""Lists, NumPy arrays and pandas columns: a cell reads the same whatever the others hold."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import privgym
from privgym.core.tables import Dialect
from privgym.core.tables.arrays import read_array

NAN = np.nan
SINGLE = np.float32(0.1)


@pytest.mark.parametrize(
    "other", [SINGLE, None, NAN, pd.NA, np.ma.masked, 0.5, np.float64(2), 10**30, True, "7", Decimal(1)]
)
def test_one_cell_does_not_change_how_the_others_read(other):
    cells = [SINGLE, np.float16(0.1), 0.1, True, np.False_, 3]
    for container in (list, tuple, lambda each: pd.Series(each, dtype=object)):
        assert read_array(container([other, *cells]))[1:].tolist() == [0.1, 0.1, 0.1, 1, 0, 3]
        assert read_array(container([SINGLE, other]))[0] == 0.1
    assert read_array([np.full(2, SINGLE), [other, other]])[0].tolist() == [0.1, 0.1]


@pytest.mark.parametrize(
    "values",
    [
        [True, False, None],
        [np.True_, np.False_, pd.NA],
        ["True", "false", "NA"],
        np.array(["1", "0", ""]),
        np.ma.array([True, False, True], mask=[0, 0, 1]),
        np.ma.array([1, 0, "word"], mask=[0, 0, 1], dtype=object),
        *(
            pd.Series([True, False, None], dtype=kind)
            for kind in ("boolean", "bool[pyarrow]", "category", object, "string")
        ),
        *(pd.Series([1, 0, None], dtype=kind) for kind in ("Int8", "Float32", "int64[pyarrow]", "float16")),
        pd.array([True, False, None]),
        pa.array([True, False, None]),
    ],
)
def test_true_false_and_empty_mean_the_same_in_every_container(values):
    np.testing.assert_equal(read_array(values), [1, 0, NAN])


def test_a_frame_with_nullable_columns():
    frame = pd.DataFrame({"a": pd.array([True, None]), "b": pd.array([None, 2]), "c": [0.5, NAN]})
    np.testing.assert_equal(read_array(frame), [[1, NAN, 0.5], [NAN, 2, NAN]])


def share(table, column=None, **condition):
    return privgym.mine(table, column, "share", tolerance=0.03, confidence=0.999999, **condition).estimate


@pytest.mark.parametrize("equals", [True, np.True_, 1, 1.0, "true"])
def test_a_share_of_true(equals, tmp_path):
    (tmp_path / "t.csv").write_text("x\n" + "True\nFalse\nFalse\nFalse\n\n" * 4000)
    column = pd.Series([True, False, False, False, None] * 4000, dtype="boolean")
    assert share(tmp_path / "t.csv", "x", equals=equals) == pytest.approx(0.25, abs=0.03)
    assert share(column, equals=equals) == pytest.approx(0.25, abs=0.03)


def test_single_precision_numbers_compare_as_they_were_written(tmp_path):
    cells = [SINGLE] * 20_000 + [None]
    parquet.write_table(pa.table({"x": pa.array(cells, pa.float32())}), tmp_path / "t.parquet")
    arrays = (cells, np.array(cells, np.float32), pd.Series(cells, dtype="Float32"))
    for table, column in [(tmp_path / "t.parquet", "x"), *((array, None) for array in arrays)]:
        assert share(table, column, equals=0.1) > 0.9
        assert share(table, column, above=0.1) < 0.1


def test_a_small_number_is_matched_as_a_number(tmp_path):
    (tmp_path / "t.csv").write_text("0.00001\n" * 20_000)
    assert share(tmp_path / "t.csv", 1, equals=1e-5, dialect=Dialect(header=False)) > 0.9


@pytest.mark.parametrize(
    "values",
    [
        [1, "SECRET"],
        [1, "2020_01"],
        [1, [2]],
        [[1, 2], [3]],
        [1, 2j],
        [1, np.timedelta64(5, "s")],
        [1, 10**400],
        np.array([5, "NaT"], "m8[s]"),
        pd.Series(["1", "SECRET"]),
        {1, 2},
    ],
)
def test_values_that_would_be_misread_are_refused(values):
    with pytest.raises(privgym.PrivgymError, match="must be numbers") as caught:
        privgym.mine(values, bounds=(0, 9), tolerance=1)
    assert caught.value.__context__ is None


def test_an_array_takes_no_file_options():
    with pytest.raises(privgym.PrivgymError, match="no column or dialect"):
        privgym.mine(np.ones(9), bounds=(0, 9), tolerance=1, dialect=Dialect(empty=["1"]))
    with pytest.raises(privgym.PrivgymError, match="equals must be a number"):
        share(np.ones(9), equals="Leeds")
