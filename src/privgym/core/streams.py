"""Random streams that share a seed and nothing else."""

import zlib

import numpy as np

from privgym.core.numbers import read_whole


def stream(purpose: str, seed: int | None, *index: int) -> np.random.Generator:
    """A generator independent of `default_rng(seed)`, of its spawned children and of other purposes."""
    entropy = None if seed is None else read_whole("seed", seed, least=0)
    return np.random.default_rng(
        np.random.SeedSequence(entropy, spawn_key=(zlib.crc32(purpose.encode()), *index))
    )
