"""Strategies with planted faults, and a brute-force audit that shares no code with privgym."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction


def replicated(problem, fault=None):
    """Replicated Bisection in plain floats, as a user might write it."""
    level = problem.level
    rounds = problem.rounds

    def search(ask):
        part = sum(ask(i / level) for i in range(1, level))
        low, width = 0.0, 1 / level
        for done in range(rounds):
            width /= 2
            last = done == rounds - 1
            order = list(range(level))
            if fault == "order":
                order.insert(0, order.pop(part))
            if fault == "stop" and last:
                order = order[: part + 1]
            if fault == "short" and last:
                order.pop()
            points = {i: i / level + low + width for i in order}
            if fault == "bits" and last:
                points[part] = math.nextafter(points[part], 1)
            answers = {i: ask(point) for i, point in points.items()}
            if part not in answers:
                return part / level + low + width
            low += width * answers[part]
        return part / level + low + width / 2

    return search


def brute_force(search, problem, cells, coin_count=0):
    """Queries, accuracy, leak, cell leak and cell queries of a search whose numbers are multiples of 1/cells.

    It runs every cell with every sequence of coins, and tries every window.
    """

    class Fixed:
        def __init__(self, flips):
            self.flip = iter(flips).__next__

    window = int(problem.delta * cells)
    weight = Fraction(1, cells * 2**coin_count)
    masses = defaultdict(lambda: [0] * cells)
    accuracy = near = 0
    for cell, flips in itertools.product(range(cells), itertools.product((False, True), repeat=coin_count)):
        target, asked = Fraction(2 * cell + 1, 2 * cells), []

        def ask(query, asked=asked, target=target):
            asked.append(query)
            return target >= query

        estimate = search(ask, Fixed(flips))
        accuracy += weight * (abs(estimate - target) <= problem.epsilon / 2)
        near += weight * sum(round(query * cells) // window == cell // window for query in asked)
        masses[tuple(asked)][cell] += weight

    def leak(stride):
        return sum(max(sum(row[i : i + window]) for i in range(0, cells, stride)) for row in masses.values())

    return max(map(len, masses)), accuracy, leak(1), leak(window), near


def by_length(ask):
    """Finds the target's sixteenth, and gives it away through the number of queries alone."""
    cell = sum(ask(i / 16) for i in range(1, 16))
    for _ in range(cell):
        ask(0.5)
    return (cell + 0.5) / 16


def by_order(ask):
    """Always asks the same points, and spells out the target's sixteenth through their order alone."""
    cell = sum(ask(i / 16) for i in range(1, 16))
    for bit in range(4):
        for point in (0.25, 0.75) if cell >> bit & 1 else (0.75, 0.25):
            ask(point)
    return (cell + 0.5) / 16


def replicating(observation, own_part_first=False):
    """Two-phase as a policy for the relative environment. It can be made to leak through its order alone."""
    group, _, behind, wide = observation[:-3].reshape(4, -1)
    chosen = group >= 0.5  # The group of L parts that holds the bracket, once it is known.
    for wanted in (chosen * wide, chosen * behind):
        if wanted.any():
            return int(wanted.argmax())
    return int(chosen.argmax() if chosen.any() and not own_part_first else group.argmax())


def with_decoys(decoy, interleaved=False):
    """Six halvings among 13 queries. `decoy` gives the others, from the bracket's cell and the coins."""

    def search(ask, coins):
        low, width = 0.0, 1.0
        halvings = 6
        for left in range(13, 0, -1):
            if halvings and (not interleaved or coins.randrange(left) < halvings):
                halvings -= 1
                width /= 2
                low += width * ask(low + width)
            else:
                ask(decoy(int(low * 64), coins) / 64)
        return low + width / 2

    return search


far_decoys = with_decoys(lambda cell, coins: (cell + 32) % 64)
random_decoys = with_decoys(lambda cell, coins: 1 + coins.randrange(63))
interleaved_decoys = with_decoys(lambda cell, coins: 1 + coins.randrange(63), interleaved=True)
