"""Scores the regularities of whole formulas, which the decoder learns only in part.

The weights are those of a logistic ranking model, fitted on the beam search's readings of CROHME training formulas
that the n-gram model had not seen.
"""

from collections.abc import Iterable, Sequence

from inkwatch.reading.formulas.latex import STRUCTURAL_TOKENS
from inkwatch.reading.ngram_model import WORD_BOUNDARY, NgramModel
from inkwatch_engines.model import Model

_NGRAM_WEIGHT = 0.07
_SYMBOL_WEIGHT = 1.0
_DISTINCT_SYMBOL_WEIGHT = -0.95  # so x + x outranks x + X
_UNMATCHED_BRACKET_WEIGHT = -2.3
_BRACKET_DEPTH_CHANGES = dict.fromkeys(("(", "[", "\\{"), 1) | dict.fromkeys((")", "]", "\\}"), -1)


def encode_tokens(tokens: Iterable[str], vocabulary: Sequence[str]) -> str:
    """Return one character for each of `tokens`. That of the first token of `vocabulary` is `WORD_BOUNDARY`."""
    return "".join(chr(ord(WORD_BOUNDARY) + vocabulary.index(token)) for token in tokens)


class FormulaPrior:
    """Uses the n-gram model in the metadata of `decoder`."""

    def __init__(self, decoder: Model) -> None:
        self._vocabulary = decoder.metadata["tokens"]
        self._ngram_model = NgramModel(decoder.metadata["ngrams"])

    def score_tokens(self, tokens: Sequence[str]) -> float:
        """Return what to add to the log probability of `tokens`. Brackets of any kind match, as in an interval."""
        symbols = [token for token in tokens if token not in STRUCTURAL_TOKENS]
        unmatched_count = abs(sum(_BRACKET_DEPTH_CHANGES.get(symbol, 0) for symbol in symbols))
        return (
            _NGRAM_WEIGHT * self._ngram_model.score_word(encode_tokens(tokens, self._vocabulary))
            + _SYMBOL_WEIGHT * len(symbols)
            + _DISTINCT_SYMBOL_WEIGHT * len(set(symbols))
            + _UNMATCHED_BRACKET_WEIGHT * unmatched_count
        )
