from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privgym import PrivgymError, Problem
from privgym.core.numbers import read_fraction


@pytest.mark.parametrize(
    "written",
    ["1/64", "0.015625", "2^-6", "2**-6", " 1 / 64 ", "1/2^6", "1.5625e-2", 1 / 64, Fraction(1, 64)],
)
def test_every_spelling_gives_the_same_problem(written):
    assert Problem(written, "1/16", 4) == Problem(Fraction(1, 64), Fraction(1, 16), 4)


@pytest.mark.parametrize("delta", [0.05, "0.05", np.float32(0.05)])
def test_a_rounded_delta_gives_the_right_number_of_open_rounds(delta):
    assert Problem(0.005, delta, 5).open_rounds == 2


@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_a_float_is_read_as_the_fraction_that_it_came_from(top, bottom):
    assert read_fraction("x", top / bottom) == Fraction(top, bottom)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((float("nan"), 1 / 16, 4), "epsilon must be a finite number"),
        ((1 / 64, "nan", 4), "delta must be a finite number"),
        ((1 / 64, float("inf"), 4), "delta must be a finite number"),
        (("1/0", 1 / 16, 4), "epsilon must be a finite number"),
        (("9^99999999", 1 / 16, 4), "epsilon must be a finite number"),
        ((None, 1 / 16, 4), "epsilon must be a finite number"),
        ((0, 1 / 16, 4), "at least 2\\^-48"),
        ((-0.1, 1 / 16, 4), "at least 2\\^-48"),
        (("2^-60", 1 / 16, 4), "at least 2\\^-48"),
        ((1 / 8, 1 / 16, 4), "at most delta"),
        ((1 / 64, 1 / 2, 4), "at most 1/level"),
        ((1 / 64, 1 / 16, 0), "level must be a whole number"),
        ((1 / 64, 1 / 16, 2.5), "level must be a whole number"),
        ((1 / 64, 1 / 16, float("nan")), "level must be a whole number"),
        ((1 / 64, 1 / 16, True), "level must be a whole number"),
    ],
)
def test_impossible_parameters_are_named(arguments, cause):
    with pytest.raises(PrivgymError, match=cause):
        Problem(*arguments)
