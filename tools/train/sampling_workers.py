"""Samples training batches in child processes."""

from collections.abc import Callable, Iterator
from multiprocessing import get_context

import numpy as np
import torch
from torch import Tensor

from tools.train.loop import Batch

type BatchSampler = Callable[[np.random.Generator], Batch]

_BATCH_TIMEOUT_SECONDS = 300  # ends the training if the workers have failed


def start_workers(sample_batch: BatchSampler, worker_count: int, device: str) -> Iterator[list[Tensor]]:
    """Fork processes that sample batches, and return an endless iterator over their batches.

    Thread pools do not survive a fork, so torch and OpenCV must be limited to one thread until then.
    """
    context = get_context("fork")
    queue = context.Queue(2 * worker_count)

    def produce_batches() -> None:
        rng = np.random.default_rng()
        while True:
            queue.put(sample_batch(rng))

    for _ in range(worker_count):
        context.Process(target=produce_batches, daemon=True).start()
    batches = iter(lambda: queue.get(timeout=_BATCH_TIMEOUT_SECONDS), None)
    return ([torch.from_numpy(array).to(device) for array in batch] for batch in batches)
