"""Making a prior from a SciPy distribution, the weights of bins, a file of past values, or text for those."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_fraction
from privgym.core.tables import Dialect
from privgym.search.priors import BinnedPrior, Prior, SmoothPrior

MOST_BINS = 2**16
_BINS_A_WINDOW = 4  # For past values. Wider bins would spread out a cluster that gives the target away.
_MOST_MADE_BINS = 1024
_POINTS_A_BIN = 16  # At which a density is averaged.


def read_prior(source: object, low: float, high: float, delta: float) -> Prior | None:
    """Read the `prior` of a `Problem`.

    Args:
        source: anything that `Problem` takes for it.
        low: the start of the range.
        high: its end.
        delta: δ, in the same units. It sets the bins into which past values are counted.

    Returns:
        The prior, or None if it is uniform on the range.

    Raises:
        PrivgymError: if the source is of no known kind or cannot be read, or its mass is negative, NaN or 0.
    """
    if source is None or isinstance(source, Prior):
        return source and source.on_range(low, high)
    if isinstance(source, str | os.PathLike):
        return _from_text(os.fspath(source), low, high, delta)
    if isinstance(source, Mapping) and source.keys() == {"source", "weights"}:
        return _from_weights(source["weights"], str(source["source"]))
    return _from_distribution(source, low, high) if hasattr(source, "cdf") else _from_weights(source)


def _from_weights(given: Any, source: str | None = None) -> Prior | None:
    try:
        weights = np.array(given, float)
    except (TypeError, ValueError, OverflowError):
        weights = np.zeros(())
    if weights.ndim != 1:
        raise PrivgymError(
            "a prior is a SciPy distribution, a list with the weights of equal bins, or a file of past "
            f"values, not {given!r:.80}"
        )
    if len(weights) > MOST_BINS:
        raise PrivgymError(f"a prior has at most {MOST_BINS:,} bins, not {len(weights):,}")
    for index in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        fault = "negative" if weights[index] < 0 else "NaN" if math.isnan(weights[index]) else "infinite"
        raise PrivgymError(f"weight {index + 1} of the prior is {fault}: each must be a number, at least 0")
    if not weights.any():
        raise PrivgymError("the prior has no mass: give some bin a positive weight")
    return None if (weights == weights[0]).all() else BinnedPrior(weights + 0.0, source)


def _from_distribution(distribution: Any, low: float, high: float) -> Prior | None:
    from scipy import stats

    if isinstance(distribution, stats.rv_continuous) and not distribution.shapes:
        distribution = distribution()
    family: Any = getattr(distribution, "dist", distribution)
    if any(kind.__name__ in ("rv_discrete", "DiscreteDistribution") for kind in type(family).__mro__):
        raise PrivgymError("a prior must be continuous: give a discrete one as the weights of bins")
    name = getattr(family, "name", "")
    if family is distribution or type(family) is not type(getattr(stats, name, None)):
        return _from_unlisted(distribution, family, low, high)

    shapes = (distribution.dist.shapes or "").replace(",", " ").split()
    given = dict(zip([*shapes, "loc", "scale"], distribution.args, strict=False)) | distribution.kwds
    if any(np.size(value) != 1 for value in given.values()):
        raise PrivgymError(f"the prior {name} must have one number for each parameter")
    written = {key: repr(float(np.ravel(value)[0])).removesuffix(".0") for key, value in given.items()}
    parameters = [written[shape] for shape in shapes]
    defaults = {"loc": "0", "scale": "1"}
    parameters += [
        f"{key}={written[key]}" for key in defaults if written.get(key) not in (None, defaults[key])
    ]
    prior = SmoothPrior(
        distribution, f"{name}({', '.join(parameters)})", f"{name}:{','.join(parameters)}", low, high
    )
    return None if name == "uniform" and prior.room(0, 1) == 1 else prior


def _from_unlisted(distribution: Any, family: Any, low: float, high: float) -> Prior | None:
    """A distribution that no "NAME:PARAMETERS" stands for, such as a mixture.

    One that defines only its density is put into bins. SciPy would integrate it anew for each point, which is
    too slow for the audit, and too rough.
    """
    from scipy import stats

    name = type(family).__name__
    if family is distribution and getattr(family, "shapes", None):
        raise PrivgymError(f"the prior {family.name} needs its parameters: {family.shapes}")
    bases = type(family).__mro__
    if stats.rv_continuous in bases and not any(
        "_cdf" in vars(base) for base in bases[: bases.index(stats.rv_continuous)]
    ):
        points = np.linspace(low, high, 2 * _POINTS_A_BIN * _MOST_MADE_BINS + 1)[1::2]
        return _from_weights(distribution.pdf(points).reshape(-1, _POINTS_A_BIN).mean(axis=1), name)
    is_readable = re.fullmatch(r"\w+\([^\n]{,60}\)", written := str(distribution))
    return SmoothPrior(distribution, written if is_readable else name, None, low, high)


def _from_text(text: str, low: float, high: float, delta: float) -> Prior | None:
    """A file, "FILE:COLUMN", "weights:1,4,2,1", or a distribution such as "lognorm:0.5,scale=100"."""
    file, _, column = text.rpartition(":")
    if os.path.isfile(os.path.expanduser(text)):
        return _from_values(Path(text), None, low, high, delta)
    if os.path.isfile(os.path.expanduser(file)):
        return _from_values(Path(file), column, low, high, delta)
    if text == "uniform":
        return None
    if text.startswith("<"):
        raise PrivgymError(
            f"the prior {text} is not one of scipy.stats's own, so it cannot be stored: give it as the "
            "weights of bins, such as numpy.diff(distribution.cdf(edges))"
        )
    name, _, parameters = text.partition(":")
    entries = [entry.strip().rpartition("=") for entry in parameters.split(",") if entry.strip()]
    if name == "weights":
        return _from_weights([_number(value) for _, _, value in entries])

    from scipy import stats

    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise PrivgymError(
            f"the prior {text!r} is neither a file nor a distribution of scipy.stats, such as "
            "lognorm:0.5,scale=100 or norm:50,15, nor weights such as weights:1,4,2,1"
        )
    positional = [_number(value) for key, _, value in entries if not key]
    named: dict[str, Any] = {key.strip(): _number(value) for key, _, value in entries if key}
    try:
        distribution = family(*positional, **named)
    except TypeError:
        takes = ", ".join(filter(None, [family.shapes, "loc", "scale"]))
        raise PrivgymError(f"the parameters of the prior {name} are {takes}, not {parameters!r}") from None
    return _from_distribution(distribution, low, high)


def _number(text: str) -> float:
    """A parameter or a weight. It may be infinite, as the end of a truncated distribution may."""
    with suppress(ValueError):
        return float(text)
    return float(read_fraction("a parameter of the prior", text))


def _from_values(path: Path, column: str | None, low: float, high: float, delta: float) -> Prior | None:
    """The histogram of the past values in the range.

    One more value is spread over the whole range. Without it, a strategy could ignore a stretch just because
    no value has fallen there yet.
    """
    bins = min(math.ceil(_BINS_A_WINDOW * (high - low) / delta), _MOST_MADE_BINS)
    values = _read_values(path, column)
    counts, _ = np.histogram(values[np.isfinite(values)], bins, (low, high))
    if not counts.any():
        raise PrivgymError(f"the prior has no mass: {path} has no value from {low:g} to {high:g}")
    return _from_weights(counts + 1 / bins, f"{counts.sum():,} past values")


def _read_values(path: Path, column: str | None) -> Floats:
    """A column is never picked for the user: beside prices with one typo, the only numbers may be ids."""
    from privgym.core.tables.reading import open_table, read_column

    try:
        if column:
            return read_column(path, column, Dialect())
        with open_table(path, Dialect()) as file:
            values, *others = file.all_columns()
    except PrivgymError as error:
        hint = ". A prior takes no such options, so save the file in a plain form" * ("--" in str(error))
        raise PrivgymError(f"{error}{hint}") from None
    if others:
        raise PrivgymError(
            f"{path} has {len(others) + 1} columns: name the one for the prior, as in {path}:price"
        )
    with suppress(PrivgymError):  # Its first line is a value too, unless it is no number.
        return read_column(path, "1", Dialect(header=False))
    if not len(values):
        raise PrivgymError(f"{path} must hold plain numbers, with no units or signs of currency")
    return values
