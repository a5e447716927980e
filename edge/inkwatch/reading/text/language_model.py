"""Rescores the characters of a line with a bigram language model."""

from base64 import b64decode
from collections.abc import Mapping

import numpy as np

_CANDIDATE_COUNT = 8
_LANGUAGE_MODEL_WEIGHT = 0.85  # below 1, because the network has learned some of the same statistics
_SMOOTHING = 0.02  # the probability that a character is independent of the previous one


def _decode_floats(encoded: str) -> np.ndarray:
    return np.frombuffer(b64decode(encoded), "<f2").astype(float)


class BigramModel:
    """The ratio P(second | first) / P(second) for pairs of characters, from base64 `tables` in a model's metadata.

    The ratio is `odds[pair] + ends[first] * starts[second]`. The first term covers a pair within a word and is 0 for
    a pair that is not in `pairs`. The second term covers a word boundary.
    """

    def __init__(self, tables: Mapping[str, str]) -> None:
        self._pair_keys = np.frombuffer(b64decode(tables["pairs"]), "<i4")
        self._pair_ratios = _decode_floats(tables["odds"])
        self._word_start_ratios = _decode_floats(tables["starts"])
        self._word_end_probabilities = _decode_floats(tables["ends"])

    def _compute_transitions(self, labels: np.ndarray) -> np.ndarray:
        """Return the weight from each candidate of a character to each candidate of the next."""
        first = labels[:-1, :, None]
        second = labels[1:, None]
        keys = first * len(self._word_start_ratios) + second
        indices = np.searchsorted(self._pair_keys, keys).clip(max=len(self._pair_keys) - 1)
        within_word = self._pair_ratios[indices] * (self._pair_keys[indices] == keys)
        across_words = self._word_end_probabilities[first] * self._word_start_ratios[second]
        return (within_word + across_words + _SMOOTHING) ** _LANGUAGE_MODEL_WEIGHT

    def rescore_line(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the posterior class probabilities of a line's characters, by the forward-backward algorithm.

        Return `probabilities` unchanged if independent characters explain the line better, as in a list.
        """
        labels = np.argpartition(-probabilities, _CANDIDATE_COUNT)[:, :_CANDIDATE_COUNT]
        candidate_probabilities = np.take_along_axis(probabilities, labels, 1) + 1e-9
        emissions = candidate_probabilities / candidate_probabilities.sum(1, keepdims=True)
        transitions = self._compute_transitions(labels)

        forward = emissions.astype(float)
        forward[0] *= (self._word_start_ratios[labels[0]] + _SMOOTHING) ** _LANGUAGE_MODEL_WEIGHT
        log_likelihood_ratio = 0.0
        for index, transition in enumerate(transitions):
            total = forward[index].sum()
            log_likelihood_ratio += np.log(total)
            forward[index + 1] *= forward[index] @ transition / total
        if log_likelihood_ratio + np.log(forward[-1].sum()) < 0:
            return probabilities

        backward = np.ones(emissions.shape)
        for index in reversed(range(len(transitions))):
            backward[index] = transitions[index] @ (emissions[index + 1] * backward[index + 1])
            backward[index] /= backward[index].sum()
        joint = forward * backward
        posteriors = np.zeros_like(probabilities)
        np.put_along_axis(posteriors, labels, joint * (candidate_probabilities.sum(1) / joint.sum(1))[:, None], 1)
        return posteriors
