"""Measures a writer network on holdout writers while it trains."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn import functional

from tools.data.holdout import is_holdout
from tools.train.writer.network import WriterNetwork
from tools.train.writer.sampler import WindowSampler

_GROUPS = ("prose", "cyrillic", "maths", "formulas")
_MAX_WRITER_COUNT = 60
_WINDOWS_PER_SIDE = 6
_BATCH_SIZE = 360


def compute_equal_error_rate(scores: Tensor, is_same: Tensor) -> float:
    is_same = is_same.flatten()[scores.flatten().argsort()]
    miss_rates = is_same.cumsum(0) / is_same.sum()
    return float(torch.maximum(miss_rates, 1 - (~is_same).cumsum(0) / (~is_same).sum()).min())


class HoldoutTrials:
    """Compares the two halves of each holdout writer's strips, with independent geometry, pens and scanners."""

    def __init__(self, sampler: WindowSampler, repeat_count: int) -> None:
        members = defaultdict(list)
        for index, file in enumerate(sampler.files):
            if file.group in _GROUPS and is_holdout(file.name):
                members[file.group].append(index)
        self._trials = {}
        for group, indexes in members.items():
            writers = torch.tensor(indexes[:_MAX_WRITER_COUNT] * repeat_count, device=sampler.writer_weights.device)
            spans = (0, 0.48), (0.52, 1)
            sides = [sampler.sample_groups(writers, 0 * writers, _WINDOWS_PER_SIDE, span).windows for span in spans]
            self._trials[group] = writers, torch.cat(sides)

    @torch.no_grad()
    def format_report(self, network: WriterNetwork) -> str:
        """Return each group's equal error rate, and the fraction of its windows that are taken for upright."""
        cells = []
        for group, (writers, windows) in self._trials.items():
            with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=True):
                descriptions = [network(part) for part in windows.split(_BATCH_SIZE)]
            means = torch.cat([part.identity for part in descriptions]).unflatten(0, (-1, _WINDOWS_PER_SIDE)).mean(1)
            first, second = functional.normalize(means - means.mean(0)).chunk(2)
            error_rate = compute_equal_error_rate(first @ second.T, writers[:, None] == writers)
            upright = (torch.cat([part.orientation_logits for part in descriptions]).argmax(1) == 0).float().mean()
            cells.append(f"{group} EER {error_rate:.2%} upright {upright:.0%}")
        return "; ".join(cells)
