"""What privacy and compute are worth, given the questions that are still to come.

Suppose that each of those questions had a few plans, with known chances and costs, and that plans could be
bought in part. The most that the budgets P and C could then earn is a linear program. By duality it is

    worth(P, C) = the least, over prices p and c, of  pP + cC + surplus(p, c)
    surplus(p, c) = the sum, over the questions, of the most that a plan earns above its price, or 0

A table holds the surplus on a grid of prices. Questions can be added to it and taken out of it, and it gives
the worth of any budgets. So spending on the current question costs worth(before) − worth(after). That is
about the price times the amount while many questions remain, and nothing at the last one.
"""

import math
from typing import Any

import numpy as np

from privgym.core.compiling import compiled, record_type
from privgym.core.numbers import Floats
from privgym.envs.budget.episodes import CHANCE, COMPUTE_COST, PRIVACY_COST

# The prices of a whole budget, as multiples of a guess at the worth.
_PRIVACY_PRICES = np.array([0, *np.geomspace(0.025, 2.5, 23)])
_COMPUTE_PRICES = np.array([0, *np.geomspace(0.008, 2.5, 15)])
_PRIVACY_LEVELS = len(_PRIVACY_PRICES)
_COMPUTE_LEVELS = len(_COMPUTE_PRICES)

MOST_GUESSES = 8

PRICE_TABLE = record_type(
    [
        ("guess", np.float64),
        ("privacy_prices", np.float64, _PRIVACY_LEVELS),
        ("compute_prices", np.float64, _COMPUTE_LEVELS),
        ("surplus", np.float64, _COMPUTE_LEVELS * _PRIVACY_LEVELS),
    ]
)
PriceTable = Any
"""One record of the type PRICE_TABLE."""


@compiled
def clear(table: PriceTable, guess: float, privacy: float, compute: float) -> None:
    """Empty a table, and choose its prices to suit budgets that are worth about `guess`."""
    table.guess = guess
    for level in range(_PRIVACY_LEVELS):
        table.privacy_prices[level] = _PRIVACY_PRICES[level] * guess / (privacy + 1e-9)
    for level in range(_COMPUTE_LEVELS):
        table.compute_prices[level] = _COMPUTE_PRICES[level] * guess / (compute + 1e-9)
    for cell in range(_COMPUTE_LEVELS * _PRIVACY_LEVELS):
        table.surplus[cell] = 0.0


@compiled
def is_good_guess(table: PriceTable, found: float) -> bool:
    """Whether the table's prices suit the worth that it gave. If not, refill it with that as the guess."""
    return bool(table.guess / 2.5 <= found <= 1.5 * table.guess)


@compiled
def keep_useful(plans: Floats) -> int:
    """Move the plans that might be worth buying to the front, and count them. `add` is then quicker."""
    kept = 0
    for plan in range(len(plans)):
        is_useful = plans[plan, CHANCE] > 0.3
        for other in range(kept):
            is_as_good = plans[other, CHANCE] >= plans[plan, CHANCE] - 0.01
            is_as_good &= plans[other, PRIVACY_COST] <= plans[plan, PRIVACY_COST]
            is_useful &= not (is_as_good and plans[other, COMPUTE_COST] <= plans[plan, COMPUTE_COST])
        if is_useful:
            for entry in range(3):
                plans[kept, entry] = plans[plan, entry]
            kept += 1
    return kept


@compiled
def add(table: PriceTable, count: float, value: float, plans: Floats) -> None:
    """Add `count` questions of one value, with a row for each of their plans. A negative count takes out."""
    for row in range(_COMPUTE_LEVELS):
        compute_price = table.compute_prices[row]
        for level in range(_PRIVACY_LEVELS):
            privacy_price = table.privacy_prices[level]
            best = 0.0
            for plan in range(len(plans)):
                cost = privacy_price * plans[plan, PRIVACY_COST] + compute_price * plans[plan, COMPUTE_COST]
                best = max(best, value * plans[plan, CHANCE] - cost)
            if best <= 0:
                break
            table.surplus[row * _PRIVACY_LEVELS + level] += count * best


@compiled
def worth(table: PriceTable, privacy: float, compute: float) -> float:
    """The most that these budgets should earn on the table's questions."""
    least = math.inf
    level = _PRIVACY_LEVELS // 2
    for row in range(
        _COMPUTE_LEVELS
    ):  # The sum is convex in the price of privacy, so a descent finds its least.
        first = row * _PRIVACY_LEVELS
        here = table.privacy_prices[level] * privacy + table.surplus[first + level]
        for step in (-1, 1):
            while 0 <= level + step < _PRIVACY_LEVELS:
                there = table.privacy_prices[level + step] * privacy + table.surplus[first + level + step]
                if there >= here:
                    break
                here = there
                level += step
        least = min(least, here + table.compute_prices[row] * compute)
    return float(max(least, 0.0))


@compiled
def uncertain_worth(table: PriceTable, privacy: float, compute: float, spread: float) -> float:
    """The mean `worth` if the demand may be a factor of up to e^spread above or below the table's."""
    total = 0.0
    for step in (-1.0, -0.45, 0.0, 0.45, 1.0):
        demand = math.exp(step * spread)
        total += demand * worth(table, privacy / demand, compute / demand)
    return total / 5
