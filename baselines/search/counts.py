"""A table of bounded size that counts which symbol came next in which context, and forgets old counts.

A context is a hash of whatever its user conditions on. Each row of the table holds one context, with the
weights of its four commonest symbols. A prediction mixes those weights with a fallback from a coarser
context, as in prediction by partial matching:

    chance = (the symbol's weight + escape · fallback) / (total + CAUTION)

The escape is the part of the total that no kept symbol has. A symbol's first sighting goes mostly to it, so
a context in which no symbol repeats, as with random queries, just passes its fallback on.

A context's weights fade with the episodes since its last visit, so the table follows a learner that changes.
They fade only a little on each visit, so a rare context still remembers several.

Each game describes its queries as `Evidence`, with three contexts from coarse to fine. Predicting and
counting are then the same for all games.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, shared
from privgym.core.numbers import Floats

Codes = NDArray[np.uint32]
_Checks = NDArray[np.uint16]
_Rows = NDArray[np.float32]

_KEPT = 4
_VISITED, _TOTAL, _SYMBOLS, _WEIGHTS = 0, 1, 2, 2 + _KEPT  # The columns.
_EXACT = 2**24 - 1  # Single precision holds the whole numbers up to this, which serves as a mask.
_CAUTION = 0.25
_FIRST_SIGHTING = 0.25
_MEMORY = 400  # In episodes.
_LEAST_RETAINED = 0.85
_ROWS_A_STEP = 2048
_MOST_ROWS = 2**19

BY_SIZE, BY_PLACE, BY_HISTORY, KIND, SYMBOL = range(5)
"""The rows of `Evidence.codes`. The first context predicts a query's kind, and the finer two its symbol."""


class Evidence(NamedTuple):
    """Queries, each as seen from a place where its target may be, with a column or an entry for each."""

    codes: Codes
    chances: Floats
    """That of the query's kind, before any counts."""
    shares: Floats
    """The query's share of all the queries of its kind, or 0 if no target in that place can lead to it."""

    @classmethod
    def empty(cls, entries: int) -> "Evidence":
        """Room for so many, which a kernel fills in."""
        return cls(np.empty((5, entries), np.uint32), np.empty(entries), np.empty(entries))


class CountTable:
    """An empty table that suits episodes of so many steps. It takes at most 22 MB.

    Attributes:
        checks: for each row, some bits of its context. They are apart so that a miss reads little memory.
        rows: the episode of each context's last visit, its total, its symbols and their weights.
    """

    def __init__(self, steps: int = 0) -> None:
        size = min(_ROWS_A_STEP << steps.bit_length(), _MOST_ROWS)
        self.checks = np.zeros(size, np.uint16)
        self.rows = np.zeros((size, _WEIGHTS + _KEPT), np.float32)

    @classmethod
    def of(cls, checks: _Checks, rows: _Rows) -> "CountTable":
        """A table with a copy of another's arrays. It raises ValueError if they do not fit together."""
        table = cls((len(checks) - 1) // _ROWS_A_STEP)
        table.checks[:] = checks
        table.rows[:] = rows
        return table

    def likelihoods(self, evidence: Evidence, entries: int) -> Floats:
        """The chance of each of the first so many queries, from its place. It overwrites their `chances`."""
        _likelihoods(self.checks, self.rows, *evidence, entries)
        return evidence.chances[:entries]

    def count(self, codes: Codes, first: int) -> None:
        """Note the `codes` of a query in each episode, from its target's place. They start with `first`."""
        for context in (BY_SIZE, BY_PLACE, BY_HISTORY):
            _count(
                self.checks, self.rows, codes[context], codes[KIND if context == BY_SIZE else SYMBOL], first
            )


@shared
def mix(context: int, value: int) -> int:
    """The hash, below 2³², of a context and one more whole number."""
    bits = ((context * 0x2F0B4C47 + value + (value >> 32) + 1) & 0xFFFFFFFF) * 0x45D9F3B & 0xFFFFFFFF
    return bits ^ (bits >> 15)


@shared
def _locate(checks: _Checks, context: int) -> tuple[np.uint32, int]:
    """The context's row, if the table has it, which is one of a pair. And its check, which is never 0."""
    first = context & (len(checks) - 1)
    check = context >> 16 | 1
    return np.uint32(first ^ (checks[np.uint32(first)] != check)), check


@compiled
def _likelihoods(
    checks: _Checks, rows: _Rows, codes: Codes, chances: Floats, shares: Floats, entries: int
) -> None:
    chances = chances[:entries]
    _predict(checks, rows, codes[BY_SIZE], codes[KIND], chances)
    for at in range(entries):
        chances[at] *= shares[at]
    _predict(checks, rows, codes[BY_PLACE], codes[SYMBOL], chances)
    _predict(checks, rows, codes[BY_HISTORY], codes[SYMBOL], chances)
    for at in range(entries):
        chances[at] *= shares[at] > 0  # Whatever the counts say.


@compiled
def _predict(checks: _Checks, rows: _Rows, contexts: Codes, symbols: Codes, chances: Floats) -> None:
    """Replace each fallback in `chances` by the chance that its symbol comes next in its context."""
    for at in range(len(chances)):
        row, check = _locate(checks, contexts[at])
        if checks[row] == check:
            code = np.float32(symbols[at] & _EXACT)
            kept = weight = np.float32(0)
            for place in range(_KEPT):
                kept += rows[row, _WEIGHTS + place]
                weight += rows[row, _WEIGHTS + place] * np.float32(rows[row, _SYMBOLS + place] == code)
            total = rows[row, _TOTAL] + _CAUTION
            chances[at] = (weight + (total - kept) * chances[at]) / total


@compiled
def _count(checks: _Checks, rows: _Rows, contexts: Codes, symbols: Codes, first: int) -> None:
    for at in range(len(contexts)):
        found, check = _locate(checks, contexts[at])
        row = int(found)
        episode = (first + at) & _EXACT
        if checks[row] == check:
            elapsed = (episode - int(rows[row, _VISITED])) & _EXACT
            _fade(rows[row], max(1 - elapsed / _MEMORY, _LEAST_RETAINED))
        else:
            row ^= rows[row ^ 1, _TOTAL] < rows[row, _TOTAL]
            if rows[row, _TOTAL] > 1:  # Another context has earned the row, and gives it up slowly.
                _fade(rows[row], 0.5)
                continue
            _fade(rows[row], 0.0)
            checks[row] = check
        rows[row, _VISITED] = episode
        _add(rows[row], np.float32(symbols[at] & _EXACT))


@shared
def _fade(row: _Rows, retained: float) -> None:
    row[_TOTAL] *= np.float32(retained)
    for place in range(_KEPT):
        row[_WEIGHTS + place] *= np.float32(retained)


@shared
def _add(row: _Rows, code: np.float32) -> None:
    """Count a symbol. One that is not kept yet takes the place of the lightest."""
    row[_TOTAL] += 1
    lightest = 0
    for place in range(_KEPT):
        if (row[_SYMBOLS + place] == code) & (row[_WEIGHTS + place] > 0):
            row[_WEIGHTS + place] += 1
            return
        lightest = place if row[_WEIGHTS + place] < row[_WEIGHTS + lightest] else lightest
    row[_SYMBOLS + lightest] = code
    row[_WEIGHTS + lightest] = _FIRST_SIGHTING
