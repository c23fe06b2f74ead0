"""The 24 reference problems of the table of best known results."""

from fractions import Fraction

from privgym.search.problem import Problem

# 1/ε, 1/δ and L.
_ROWS = (
    (64, 8, 2), (256, 32, 2), (100, 20, 2), (200, 20, 2), (64, 16, 3), (100, 10, 3),
    (256, 16, 3), (240, 20, 3), (64, 16, 4), (256, 16, 4), (100, 20, 4), (360, 20, 4),
    (128, 16, 5), (200, 20, 5), (160, 32, 5), (400, 20, 5), (144, 24, 6), (180, 15, 6),
    (320, 32, 6), (128, 32, 7), (280, 20, 7), (256, 32, 8), (200, 40, 8), (384, 32, 8),
)  # fmt: skip
REFERENCE = tuple(Problem(Fraction(1, cells), Fraction(1, windows), level) for cells, windows, level in _ROWS)
HELD_OUT = REFERENCE[2::3]
"""Every third problem, which is kept out of the shipped agent's training and tuning."""


def at_fine_epsilon(problem: Problem) -> Problem:
    """The same δ and L, at ε = 2⁻³²."""
    return Problem("2^-32", problem.delta, problem.level)
