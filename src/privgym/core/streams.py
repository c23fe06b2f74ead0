"""Independent streams of random numbers from one seed."""

import zlib

import numpy as np

from privgym.core.compiling import compiled
from privgym.core.numbers import read_whole


def stream(purpose: str, seed: int | None, *index: int) -> np.random.Generator:
    """A random generator for one purpose.

    It is independent of `default_rng(seed)`, of that generator's spawned children, and of other purposes.

    Args:
        purpose: a name for what is drawn, such as "targets".
        seed: a whole number, or None for entropy from the operating system.
        index: numbers that tell apart several streams with one purpose.

    Raises:
        PrivgymError: if the seed is negative or not whole.
    """
    entropy = None if seed is None else read_whole("seed", seed, least=0)
    return np.random.default_rng(
        np.random.SeedSequence(entropy, spawn_key=(zlib.crc32(purpose.encode()), *index))
    )


@compiled
def keyed_uniform(secret: float, first: int, second: int) -> float:
    """A pseudorandom number in (0, 1) that depends on its arguments alone, by the hash SplitMix64.

    A kernel can thus draw the numbers of an episode in any order, with no generator to keep.

    Args:
        secret: a random number in [0, 1) that serves as the seed.
        first: a counter, such as the step.
        second: tells apart the draws that share a counter. It must be below 64.
    """
    bits = np.uint64(secret * 2.0**53) + np.uint64(first * 64 + second + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(12))) + 0.5) / 2.0**52
