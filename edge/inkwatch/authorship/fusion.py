"""The network that fuses the statistics of a segment into one log likelihood ratio."""

from typing import NamedTuple

import numpy as np


class FusionNetwork(NamedTuple):
    """A perceptron with one hidden layer and a direct linear path:

    log ratio = relu(x hidden_weights + hidden_biases) output_weights + x linear_weights + bias
    """

    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    output_weights: np.ndarray
    linear_weights: np.ndarray
    bias: np.ndarray

    def compute_log_ratios(self, statistics: np.ndarray) -> np.ndarray:
        """Evaluate each row of `statistics`. It uses only operators, so that training can pass torch tensors."""
        hidden = (statistics @ self.hidden_weights + self.hidden_biases).clip(min=0)
        return hidden @ self.output_weights + statistics @ self.linear_weights + self.bias
