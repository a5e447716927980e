"""Random sampling helpers."""

from collections.abc import Sequence

import numpy as np


def choose_random[T](rng: np.random.Generator, items: Sequence[T]) -> T:
    """Return a uniformly random item. Unlike `rng.choice`, this neither copies `items` nor converts their type."""
    return items[int(rng.integers(len(items)))]


def generate_random_text(rng: np.random.Generator, letters: str, length: int) -> str:
    """Return words of random `letters`, truncated to `length` characters."""
    text = ""
    while len(text) < length:
        text += "".join(rng.choice(list(letters), rng.integers(2, 10))) + " "
    return text[:length].strip()
