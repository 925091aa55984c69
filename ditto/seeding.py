"""Randomness that depends only on what it is for, so that it survives a resume and any split over processes."""

from hashlib import blake2b
from random import Random


def fingerprint(*parts: object) -> int:
    """A 63-bit hash that is the same in every process."""
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1


def rng_for(*parts: object) -> Random:
    return Random(fingerprint(*parts))
