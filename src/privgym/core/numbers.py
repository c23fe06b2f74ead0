"""Reading numbers exactly, and allowing for the rounding of floats."""

import math
import re
from decimal import Decimal
from fractions import Fraction
from numbers import Rational, Real
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from privgym.core.errors import PrivgymError

Number = int | float | Fraction | str
Floats = NDArray[np.float64]
Observations = NDArray[np.float32]
Masks = NDArray[np.bool_]
Actions = NDArray[Any]

SLACK = 4 * math.ulp(0.5)
"""How far rounding may have moved a point of [0, 1): four ulps of the interval's upper half."""

SPACING = math.ulp(0.5)
"""The distance between neighbouring floats in the upper half of [0, 1)."""

MOST_ROUNDING = 2.0**-12
"""The largest share of the targets that a verdict may put down to rounding."""


def simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """The fraction in [low, high] with the smallest denominator, found by continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / simplest_between(1 / (high - whole), 1 / (low - whole))


def read_fraction(name: str, value: object) -> Fraction:
    """Read a number as an exact fraction.

    Args:
        name: what the error message calls the value.
        value: a number, or text such as `1/64`, `0.015625` or `2^-6`.

    Returns:
        The fraction. A float gives the simplest one that rounds to it, so 0.05 is 1/20.

    Raises:
        PrivgymError: if the value is not a finite number.
    """
    try:
        number = _parse(value) if isinstance(value, str) else value
        if isinstance(number, Rational) and not isinstance(number, bool):
            return Fraction(int(number.numerator), int(number.denominator))
        if isinstance(number, float | np.floating):
            below, exact, above = (
                Fraction(float(np.nextafter(number, side))) for side in (-math.inf, number, math.inf)
            )
            return simplest_between((below + exact) / 2, (exact + above) / 2)
    except (ValueError, ArithmeticError):
        pass
    raise PrivgymError(f"{name} must be a finite number such as 1/64, 0.015625 or 2^-6, not {value!r}")


def _parse(text: str) -> Fraction | float:
    if power := re.fullmatch(r"\s*(\d{1,3})\s*(?:\^|\*\*)\s*\(?([-+]?\d{1,3})\)?\s*", text):
        return Fraction(int(power[1])) ** int(power[2])
    numerator, slash, denominator = text.partition("/")
    if slash and "/" not in denominator:
        return read_fraction("numerator", numerator) / read_fraction("denominator", denominator)
    return float(text)


def read_whole(name: str, value: object, least: int) -> int:
    """`value` as an int. A whole float, such as 4.0, is accepted.

    Raises:
        PrivgymError: calling the value `name`, unless it is a whole number of at least `least`.
    """
    if is_finite(value) and value >= least and value == int(value):
        return int(value)
    raise PrivgymError(f"{name} must be a whole number, at least {least}, not {value!r}")


def is_finite(value: object) -> TypeGuard[float]:
    """Whether `value` is one real number that a float can hold."""
    if isinstance(value, np.ndarray) and not value.shape:
        value = value.item()
    try:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
    except OverflowError:
        return False


def as_scalar(value: Any) -> Any:
    """The one number in an array or a tensor, a Decimal as a float, and anything else as it is."""
    if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1:
        value = value.item()
    return float(value) if isinstance(value, Decimal) and value.is_finite() else value


def floor_log2(value: Fraction) -> int:
    """⌊log₂ value⌋, exactly, for a value of at least 1."""
    return math.floor(value).bit_length() - 1


def ceil_log2(value: Fraction) -> int:
    """⌈log₂ value⌉, exactly, for a value of at least 1."""
    return (math.ceil(value) - 1).bit_length()


def snap_to_fraction(value: float, slack: float) -> float:
    """Undo rounding errors, as from 0.24999999999999997 to 0.25.

    Returns:
        The simplest fraction within `slack` of `value`, if it is not 0 and its denominator is too small for
        it to be that close by chance. Otherwise, `value` itself.
    """
    simplest = simplest_between(Fraction(value) - Fraction(slack), Fraction(value) + Fraction(slack))
    return float(simplest) if simplest and simplest.denominator**2 * slack < 1e-3 else value


def share(value: float | None) -> str:
    """Format a proportion to three decimals, or None as a dash. Only an exact 1 is shown as 1."""
    return "–" if value is None else "1" if value == 1 else f"{min(value, 0.999):.3f}"


def short_fraction(value: Fraction) -> str:
    """A fraction as text that `read_fraction` takes. A power of two below 2⁻¹² is written as 2^-13."""
    bits = ceil_log2(1 / value)
    return f"2^-{bits}" if bits > 12 and value * 2**bits == 1 else str(value)
