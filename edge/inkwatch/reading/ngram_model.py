"""An n-gram model of the characters of words, stored as a trie."""

import zlib
from base64 import b64decode
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

WORD_BOUNDARY = " "
COST_UNIT = 0.125  # of a stored cost, in natural logarithms

_CACHE_SIZE = 1 << 16


class NgramModel:
    """A backoff model over the `alphabet` of `tables`, whose first character is `WORD_BOUNDARY`.

    `tables["trie"]` holds four byte arrays with one entry per node in breadth-first order: the node's character, its
    number of children, its cost, and the cost of backing off from it. Node 0 is the empty context.
    """

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self.alphabet: str = tables["alphabet"]
        self.context_length: int = tables["order"] - 1
        arrays = np.frombuffer(zlib.decompress(b64decode(tables["trie"])), np.uint8).reshape(4, -1)
        self._labels, _, self._costs, self._backoff_costs = (array.tobytes() for array in arrays)
        self._first_children = np.concatenate([[1], 1 + arrays[1].cumsum(dtype=np.int32)]).data
        self._find_node = lru_cache(_CACHE_SIZE)(self._search_node)

    def score_word(self, word: str) -> float:
        """Return the log probability of `word` and of its end."""
        text = f"{WORD_BOUNDARY}{word}{WORD_BOUNDARY}"
        return sum(
            self.compute_log_probability(text[max(0, end - self.context_length) : end], text[end])
            for end in range(1, len(text))
        )

    def _find_child(self, node: int, character: str) -> int:
        """Return the child of `node` for `character`, or -1."""
        first_children = self._first_children
        return self._labels.find(self.alphabet.index(character), first_children[node], first_children[node + 1])

    def _search_node(self, text: str) -> int:
        """Return the node of `text`, or -1."""
        if not text:
            return 0
        parent = self._find_node(text[:-1])
        return parent if parent < 0 else self._find_child(parent, text[-1])

    def compute_log_probability(self, context: str, character: str) -> float:
        cost = 0
        for start in range(len(context) + 1):
            if (node := self._find_node(context[start:])) >= 0:
                if (child := self._find_child(node, character)) >= 0:
                    return -COST_UNIT * (cost + self._costs[child])
                cost += self._backoff_costs[node]
        raise ValueError(f"the model has no unigram for {character!r}")
