"""Predicts the partitions to which a key may have moved. A key is identified by its `repr`.

If a standard partitioner explains the keys of a partition, it also determines their partitions at
every larger partition count. Otherwise a key may be in any partition.
"""

import ast
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from confluent_kafka import consistent, fnv1a, murmur2

# By librdkafka's names. Each maps a key and a partition count to a partition.
PARTITIONERS = {"consistent": consistent, "murmur2": murmur2, "fnv1a": fnv1a}
KEYLESS = repr(None)  # messages without a key have a model in each partition, and never move
_MAX_CHANCE = 0.001  # a partitioner is accepted if a random match is less probable than this
_SAMPLE_SIZE = 128  # keys that it must explain, of the requested keys and of the known keys
_MAX_COUNTS = 3  # distinct partition counts that producers may have used for those keys


def parse_key(key_repr: str) -> Any:
    """Return the message key with this `repr`, or None if its type is not a Python literal."""
    try:
        return ast.literal_eval(key_repr)
    except ValueError, SyntaxError:
        return None


def find_destinations(
    keys: Sequence[str], known_keys: Sequence[str], partition: int, count: int
) -> dict[str, Collection[int]]:
    """Return the possible partitions, out of `count`, of some `keys` that were in `partition`."""
    destinations: dict[str, Collection[int]] = dict.fromkeys(keys, set(range(count)) - {partition})
    sample = {*keys[:_SAMPLE_SIZE], *known_keys[:: len(known_keys) // _SAMPLE_SIZE + 1]} - {KEYLESS}
    for name in PARTITIONERS:
        assignments = np.array([_assign_partitions(name, key, count) for key in sample])
        if counts := _infer_counts(assignments == partition, partition, count):
            for key in keys:
                candidates = set(_assign_partitions(name, key, count)[min(counts) - 1 :].tolist())
                if partition in candidates:
                    destinations[key] = candidates - {partition}
            break
    return destinations


def _infer_counts(matches: np.ndarray, partition: int, count: int) -> list[int]:
    """Return a few partition counts that together assign every key to `partition`, or none.

    `matches[i, n - 1]` is whether key i is assigned to it at a count of n.
    """
    # In descending order: the largest wins a tie, since its divisors match every key that it does.
    candidates = np.arange(count, max(partition, 1), -1)
    unexplained, counts = matches[:, candidates - 1], list[int]()
    while unexplained.size and len(counts) < _MAX_COUNTS:
        best = unexplained.sum(axis=0).argmax()
        counts.append(int(candidates[best]))
        unexplained = unexplained[~unexplained[:, best]]
    chance = len(candidates) ** len(counts) * sum(1 / n for n in counts) ** len(matches)
    return [] if len(unexplained) or chance >= _MAX_CHANCE else counts


@lru_cache(16 * _SAMPLE_SIZE)
def _assign_partitions(partitioner: str, key_repr: str, max_count: int) -> np.ndarray:
    """Return the key's partition at each count from 1 to `max_count`.

    A key that its deserializer has transformed matches only by chance.
    """
    key, assign = parse_key(key_repr), PARTITIONERS[partitioner]
    data = key if isinstance(key, bytes) else str(key or key_repr).encode(errors="replace")
    return np.array([assign(data, count) for count in range(1, max_count + 1)], np.int32)
