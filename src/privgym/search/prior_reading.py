"""Making a prior from a SciPy distribution, bins, past values, or text for those."""

import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from privgym.core.errors import PrivgymError
from privgym.core.numbers import Floats, read_fraction
from privgym.core.tables import Dialect
from privgym.search.density_bins import bin_density
from privgym.search.past_values import estimate_prior
from privgym.search.priors import MOST_BINS, MOST_CUT_OFF, BinnedPrior, Prior, SmoothPrior

_BIN_FIELDS = {"weights", "source", "edges", "cut_off", "sample_size", "grain"}
_THINNEST_BIN = 1e-12  # Of a histogram, as a share of the range. A thinner one comes from rounding its edges.
_UNIT = {"low": 0, "high": 1}


def past_values(values: Any) -> dict[str, list[float]]:
    """A `prior` that is estimated from earlier targets, such as the prices of past sales.

    The adversary is taken to have these values too. So a verdict allows for their clusters, at round prices
    for instance, and for how few they are.

    Args:
        values: a list, an array or a pandas Series, in the units of the range. Missing ones are left out.

    Returns:
        Plain JSON, for `Problem` or an environment.

    Raises:
        PrivgymError: if they are not one sequence of numbers.
    """
    numbers = _numbers(values.dropna() if hasattr(values, "dropna") else values, "past values")
    return {"values": numbers[~np.isnan(numbers)].tolist()}


def bin_weights(weights: Any) -> dict[str, list[float]]:
    """A `prior` of equal bins that cover the range, in each of which the target is uniform.

    Args:
        weights: a list, an array or a pandas Series with each bin's chance, up to a common factor. A weight
            of 0 says that no target is in that bin.

    Returns:
        Plain JSON, for `Problem` or an environment.

    Raises:
        PrivgymError: if a weight is negative or no finite number, all are 0, or there are over 65,536.
    """
    return {"weights": _weights(weights).tolist()}


def read_prior(source: Any, low: float, high: float, epsilon: float, delta: float) -> Prior | None:
    """Read the `prior` of a `Problem`.

    Args:
        source: anything that `Problem` takes for it.
        low: the start of the range.
        high: its end.
        epsilon: ε, in the same units. With δ, it sets how closely past values are looked at.
        delta: δ.

    Returns:
        The prior, or None if it is uniform on the range.

    Raises:
        PrivgymError: if the source is of no known kind or cannot be read, its mass is negative, NaN or 0, or
            it lies mostly outside the range.
    """
    if isinstance(source, str | os.PathLike):
        source = _from_text(os.fspath(source))
    prior: Prior
    match source:
        case None:
            return None
        case Prior():
            if (prior := source.on_range(low, high)) is source:
                return source
        case {"tail": str(text)}:  # See `upgraded`.
            prior = _from_distribution(_named_distribution(text), low, high)
            return None if prior.is_uniform else prior
        case {"values": values}:
            prior = estimate_prior(_numbers(values, "past values"), low, high, epsilon, delta)
        case {"weights": _} if isinstance(source, Mapping) and source.keys() <= _BIN_FIELDS:
            prior = _from_bins(**source)
        case [counts, edges] if np.ndim(counts) == 1 and np.shape(edges) == (len(counts) + 1,):
            prior = _from_histogram(_masses(counts, edges), edges, low, high)
        case _ if hasattr(source, "cdf"):
            prior = _from_distribution(source, low, high)
        case _:
            raise PrivgymError(
                "a prior is a SciPy distribution, the result of numpy.histogram or a file of past values, "
                f"not a bare {type(source).__name__}. Say what a sequence of numbers holds: "
                'privgym.past_values(prices), or privgym.bin_weights([1, 4, 2, 1]), as text "weights:1,4,2,1"'
            )
    if prior.cut_off > MOST_CUT_OFF:
        raise PrivgymError(
            f"the prior {prior.name} lies mostly outside the range: only {100 * (1 - prior.cut_off):.3g}% of "
            f"it is from {low:g} to {high:g}. Check the range, and that both are in the same units"
        )
    return None if prior.is_uniform else prior


def upgraded(arguments: dict[str, Any]) -> dict[str, Any]:
    """The stored arguments of a problem or an environment, with their prior in today's form.

    Earlier files have a bare list for the weights of bins. They may also have a distribution that lies mostly
    outside the range, which is now marked as a `tail`, so that it is not refused.
    """
    prior = arguments.get("prior")
    if isinstance(prior, list):
        return arguments | {"prior": {"weights": prior}}
    if isinstance(prior, str):
        low, high = (float(read_fraction(end, arguments.get(end, usual))) for end, usual in _UNIT.items())
        with suppress(PrivgymError):  # It names no distribution.
            if (found := _from_distribution(_named_distribution(prior), low, high)).cut_off > MOST_CUT_OFF:
                return arguments | {"prior": found.to_json()}
    return arguments


def can_be_stored(written: object) -> bool:
    """Whether what a prior's `to_json` gave makes it again, and is not only its name."""
    return not (isinstance(written, str) and written.startswith("<"))


def _numbers(given: Any, what: str) -> Floats:
    with suppress(TypeError, ValueError, OverflowError):
        if (numbers := np.array(given, float)).ndim == 1:
            return np.where(np.ma.getmask(given), np.nan, numbers)  # A masked entry is a missing one.
    raise PrivgymError(f"{what} must be one sequence of numbers, not {given!r:.60}")


def _weights(given: Any) -> Floats:
    weights = _numbers(given, "the weights of bins")
    if len(weights) > MOST_BINS:
        raise PrivgymError(f"a prior has at most {MOST_BINS:,} bins, not {len(weights):,}")
    for index in np.flatnonzero(~np.isfinite(weights) | (weights < 0))[:1]:
        fault = "negative" if weights[index] < 0 else "NaN" if math.isnan(weights[index]) else "infinite"
        raise PrivgymError(f"weight {index + 1} of the prior is {fault}: each must be a number, at least 0")
    if not weights.any():
        raise PrivgymError("the prior has no mass: give some bin a positive weight")
    return weights + 0.0


def _edges(given: Any, weights: Floats) -> Floats:
    edges = _numbers(given, "the edges of bins")
    if len(edges) != len(weights) + 1 or not (np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
        raise PrivgymError(f"{len(weights):,} bins need one more edge than that, each above the last")
    return edges


def _from_bins(weights: Any, edges: Any = None, **about: Any) -> BinnedPrior:
    """What `BinnedPrior.to_json` or `bin_weights` gave."""
    weights = _weights(weights)
    return BinnedPrior(weights, edges=None if edges is None else _edges(edges, weights), **about)


def _masses(heights: Any, edges: Any) -> Floats:
    """The masses of `numpy.histogram`'s bins. It gives counts, or densities: floats with an area of 1."""
    weights = _weights(heights)
    areas = weights * np.diff(_edges(edges, weights))
    are_densities = np.asarray(heights).dtype.kind == "f" and math.isclose(areas.sum(), 1, rel_tol=1e-6)
    return areas if are_densities else weights


def _from_histogram(masses: Any, edges: Any, low: float, high: float) -> BinnedPrior:
    """Bins with edges of their own, beyond which no target lies."""
    weights = _weights(masses)
    edges = (_edges(edges, weights) - low) / (high - low)
    padded = np.concatenate([[0], edges.clip(0, 1), [1]])
    shares = np.diff(edges.clip(0, 1)) / np.diff(edges)
    is_kept = np.diff(padded) > _THINNEST_BIN
    inside = np.pad(weights * shares, 1)[is_kept]
    if not inside.any():
        raise PrivgymError(f"the prior's histogram has no mass from {low:g} to {high:g}: check the range")
    edges = np.concatenate([[0], padded[1:][is_kept][:-1], [1]])
    return BinnedPrior(inside, edges=edges, cut_off=float(weights @ (1 - shares) / weights.sum()))


def _from_distribution(distribution: Any, low: float, high: float) -> Prior:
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
    return SmoothPrior(
        distribution, f"{name}({', '.join(parameters)})", f"{name}:{','.join(parameters)}", low, high
    )


def _from_unlisted(distribution: Any, family: Any, low: float, high: float) -> Prior:
    """A distribution that no "NAME:PARAMETERS" stands for, such as a mixture or a histogram."""
    from scipy import stats

    name = type(family).__name__
    if family is distribution and getattr(family, "shapes", None):
        raise PrivgymError(f"the prior {family.name} needs its parameters: {family.shapes}")
    bases = type(family).__mro__
    if stats.rv_histogram in bases:
        edges = np.interp(family._hbins, family.support(), distribution.support())
        masses = distribution.pdf((edges[:-1] + edges[1:]) / 2) * np.diff(edges)
        return _from_histogram(masses, edges, low, high)
    if stats.rv_continuous in bases and not any(
        "_cdf" in vars(base) for base in bases[: bases.index(stats.rv_continuous)]
    ):
        return bin_density(distribution, name, low, high)
    is_readable = re.fullmatch(r"\w+\([^\n]{,60}\)", written := str(distribution))
    return SmoothPrior(distribution, written if is_readable else name, None, low, high)


def _from_text(text: str) -> object:
    """What "FILE", "FILE:COLUMN", "weights:1,4,2,1" or "lognorm:0.5,scale=100" stands for in Python."""
    file, _, column = text.rpartition(":")
    if os.path.isfile(os.path.expanduser(text)):
        return {"values": _read_values(Path(text), None)}
    if os.path.isfile(os.path.expanduser(file)):
        return {"values": _read_values(Path(file), column)}
    if text == "uniform":
        return None
    if not can_be_stored(text):
        raise PrivgymError(
            f"the prior {text} is not one of scipy.stats's own, so it cannot be stored: give it as "
            "privgym.bin_weights(numpy.diff(distribution.cdf(edges)))"
        )
    if text.startswith("weights:"):
        return {"weights": [_number(entry, text) for entry in text.removeprefix("weights:").split(",")]}
    return _named_distribution(text)


def _named_distribution(text: str) -> Any:
    """The frozen distribution of SciPy's for "NAME" or "NAME:PARAMETERS"."""
    from scipy import stats

    name, _, parameters = text.partition(":")
    family = getattr(stats, name, None)
    if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
        raise PrivgymError(
            f"the prior {text!r} is neither a file nor a distribution of scipy.stats, such as "
            "lognorm:0.5,scale=100 or norm:50,15, nor weights such as weights:1,4,2,1"
        )
    positional: list[float] = []
    named: dict[str, Any] = {}
    for entry in parameters.split(",") if parameters else ():
        key, equals, value = (part.strip() for part in entry.rpartition("="))
        if key in named or (named and not equals):
            raise PrivgymError(f"the prior {text!r} names a parameter twice, or has an unnamed one too late")
        if equals:
            named[key] = _number(value, text)
        else:
            positional.append(_number(value, text))
    try:
        return family(*positional, **named)
    except TypeError:
        takes = ", ".join(filter(None, [family.shapes, "loc", "scale"]))
        raise PrivgymError(f"the parameters of the prior {name} are {takes}, not {parameters!r}") from None


def _number(entry: str, text: str) -> float:
    """A parameter or a weight in `text`. It may be infinite, as the end of a truncated distribution may."""
    with suppress(ValueError):
        return float(entry)
    return float(read_fraction(f"each entry of the prior {text:.60}", entry))


def _read_values(path: Path, column: str | None) -> Floats:
    """A column is never picked for the user: beside prices with one typo, the only numbers may be ids."""
    from privgym.core.tables.reading import open_table, read_column
    from privgym.core.tables.text_files import public_encoding

    try:
        dialect = Dialect(encoding=public_encoding(path.expanduser()))
        if column:
            return read_column(path, column, dialect)
        with open_table(path, dialect) as file:
            values, *others = file.all_columns()
    except PrivgymError as error:
        hint = ". A prior takes no such options, so save the file in a plain form" * ("--" in str(error))
        raise PrivgymError(f"{error}{hint}") from None
    if others:
        raise PrivgymError(
            f"{path} has {len(others) + 1} columns: name the one for the prior, as in {path}:price"
        )
    with suppress(PrivgymError):  # Its first line is a value too, unless it is no number.
        return read_column(path, "1", replace(dialect, header=False))
    if not len(values):
        raise PrivgymError(f"{path} must hold plain numbers, with no units or signs of currency")
    return values
