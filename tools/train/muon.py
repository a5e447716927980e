"""The Muon optimizer (Jordan et al., 2024) for convolution kernels.

`torch.optim.Muon` accepts only matrices and computes in bfloat16, which is slower than the network itself on CPUs
without bfloat16 instructions.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.95
_WEIGHT_DECAY = 0.1
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_UPDATE_RMS = 0.2  # matches AdamW, so that both optimizers can use one learning rate


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return an approximation of the semi-orthogonal matrix nearest to `matrix`."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = linear * matrix + (cubic * gram + quintic * gram @ gram) @ matrix
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with orthogonalized updates and decoupled weight decay."""

    def __init__(self, kernels: Sequence[Tensor], learning_rate: float) -> None:
        super().__init__(kernels, {"lr": learning_rate})

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for kernel in group["params"]:
            velocity = self.state[kernel].setdefault("velocity", torch.zeros_like(kernel))
            velocity.lerp_(kernel.grad, 1 - _MOMENTUM)
            update = _orthogonalize_matrix(kernel.grad.lerp(velocity, _MOMENTUM).flatten(1))
            kernel *= 1 - group["lr"] * _WEIGHT_DECAY
            kernel -= group["lr"] * _UPDATE_RMS * max(update.shape) ** 0.5 * update.reshape(kernel.shape)
