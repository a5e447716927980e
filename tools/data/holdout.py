"""The split of writers into a training set and a holdout set."""

import zlib

_HOLDOUT_MODULUS = 7


def is_holdout(writer: str) -> bool:
    """Return whether `writer` is excluded from training, so that thresholds can be fitted and validated on it."""
    return zlib.crc32(writer.encode()) % _HOLDOUT_MODULUS == 0
