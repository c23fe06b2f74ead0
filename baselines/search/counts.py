"""A table of bounded size that counts which symbol came next in which context, and forgets old counts.

A context is a hash of whatever its user conditions on. Each row of the table holds one context, with the
weights of its four commonest symbols. A prediction mixes those weights with a fallback from a coarser
context, as in prediction by partial matching:

    chance = (the symbol's weight + escape · fallback) / (total + CAUTION)

The escape is the part of the total that no kept symbol has. A symbol's first sighting goes mostly to it, so
a context in which no symbol repeats, as with random queries, just passes its fallback on.

A context's weights fade with the episodes since its last visit, so the table follows a learner that changes.
They fade only a little on each visit, so a rare context still remembers several.
"""

import numpy as np
from numpy.typing import NDArray

from privgym.core.compiling import compiled, shared
from privgym.core.numbers import Floats

Codes = NDArray[np.int64]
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

    def predict(self, contexts: Codes, symbols: Codes, chances: Floats) -> None:
        """Replace each fallback in `chances` by the chance that its symbol comes next in its context."""
        _predict(self.checks, self.rows, contexts, symbols, chances)

    def count(self, contexts: Codes, symbols: Codes, first: int) -> None:
        """Note that each symbol came next in its context, in the episodes numbered from `first` on."""
        _count(self.checks, self.rows, contexts, symbols, first)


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
def _predict(checks: _Checks, rows: _Rows, contexts: Codes, symbols: Codes, chances: Floats) -> None:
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
