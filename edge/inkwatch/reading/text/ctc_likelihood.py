"""The CTC forward algorithm, for a few short label sequences at a time."""

from collections.abc import Sequence

import numpy as np

_PROBABILITY_FLOOR = 1e-7
_MIN_LIKELIHOOD = 1e-300


def compute_log_likelihoods(
    inputs: Sequence[np.ndarray], label_sequences: Sequence[Sequence[int]], padding_label: int
) -> np.ndarray:
    """Return the log likelihood of each of `label_sequences` (columns) under each of `inputs` (rows).

    An input has a row of probabilities for each frame, and label 0 is the blank. It is padded at both ends with frames
    that are certain to be `padding_label`, which must therefore start and end each sequence.
    """
    lengths = np.array([len(labels) for labels in label_sequences])
    states = np.zeros((len(lengths), 2 * lengths.max() + 1), int)  # the labels, with a blank around each
    for row, labels in zip(states, label_sequences, strict=True):
        row[1 : 2 * len(labels) : 2] = labels
    may_skip_blank = states[:, 2:] != states[:, :-2]

    emissions = np.empty((max(map(len, inputs)) + 2, len(inputs), *states.shape))
    emissions[:] = states == padding_label
    for index, probabilities in enumerate(inputs):
        emissions[1 : 1 + len(probabilities), index] = probabilities[:, states] + _PROBABILITY_FLOOR

    forward = np.zeros(emissions.shape[1:])
    forward[..., 0] = 1
    for frame_emissions in emissions:
        reachable = forward.copy()
        reachable[..., 1:] += forward[..., :-1]
        reachable[..., 2:] += forward[..., :-2] * may_skip_blank
        forward = reachable * frame_emissions
    return np.log(forward[:, np.arange(len(lengths)), 2 * lengths - 1] + _MIN_LIKELIHOOD)
