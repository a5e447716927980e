"""Trains the fusion network, to tell forged papers from clean ones and to place the passage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from inkwatch.authorship.calibration import Calibration
from inkwatch.authorship.fusion import FusionNetwork
from inkwatch.authorship.row_sums import sum_ranges
from inkwatch.authorship.segment_statistics import describe_segments
from tools.train.calibration.examples import Example

_HIDDEN_SIZE = 32
_BATCH_SIZE = 48
_STEP_COUNT = 600  # With more, the network memorizes the few writers who are hard to judge.
_LEARNING_RATE = 0.02
_WEIGHT_DECAY = 0.15
_FALSE_ALARM_COST = 4.0  # in missed papers; it concentrates the fit on the range of the threshold
_PLACEMENT_WEIGHT = 0.3
_MAX_ROW_COUNT = 80  # a longer paper has too many segments to train on


class SegmentTable(NamedTuple):
    """The statistics of one paper. `segment_indices` has an entry for each of their rows.

    `placement_errors` has, for each segment, how many more windows it attributes wrongly than the best segment does.
    """

    statistics: Tensor
    segment_indices: Tensor
    log_priors: Tensor
    placement_errors: Tensor
    is_forged: bool


def build_segment_table(example: Example, calibration: Calibration) -> SegmentTable | None:
    """Return None for a paper that cannot be scored, is too long, or whose forged lines were not detected."""
    features, hands = example.features, example.row_hands
    if features.row_count > _MAX_ROW_COUNT or (example.is_forged and not (hands > 0).any()):
        return None
    segments = describe_segments(features, calibration, np.ones(features.row_count, bool))
    if segments is None:
        return None
    counts = features.row_weights[:, None] * np.stack([hands == 0, hands > 0], axis=1)
    inside = sum_ranges(counts, (segments.start_rows, segments.end_rows))
    errors = (inside + (counts.sum(0) - inside)[:, ::-1]).min(1)
    return SegmentTable(
        statistics=torch.from_numpy(np.vstack([kind.statistics for kind in segments.kinds])),
        segment_indices=torch.from_numpy(np.concatenate([kind.segment_indices for kind in segments.kinds])),
        log_priors=torch.from_numpy(segments.log_priors).float(),
        placement_errors=torch.from_numpy(errors - errors.min()).float(),
        is_forged=example.is_forged,
    )


def _compute_log_sums(values: Tensor, paper_indices: Tensor, paper_count: int) -> Tensor:
    """Return the log of the sum of the exponentials of each paper's `values`."""
    maxima = torch.full((paper_count,), -math.inf).scatter_reduce(0, paper_indices, values.detach(), "amax")
    return torch.zeros(paper_count).index_add(0, paper_indices, (values - maxima[paper_indices]).exp()).log() + maxima


def _compute_loss(network: FusionNetwork, tables: Sequence[SegmentTable]) -> Tensor:
    segment_counts = torch.tensor([len(table.placement_errors) for table in tables])
    offsets, paper_indices = segment_counts.cumsum(0) - segment_counts, torch.repeat_interleave(segment_counts)
    segment_indices = torch.cat([table.segment_indices + offset for table, offset in zip(tables, offsets, strict=True)])
    terms = network.compute_log_ratios(torch.cat([table.statistics for table in tables]))
    log_posteriors = torch.cat([table.log_priors for table in tables]).index_add(0, segment_indices, terms)
    log_sums = _compute_log_sums(log_posteriors, paper_indices, len(tables))
    errors = torch.cat([table.placement_errors for table in tables])
    placement_losses = log_sums - _compute_log_sums(log_posteriors - errors, paper_indices, len(tables))
    logits = log_sums - math.log(_FALSE_ALARM_COST)
    forged_losses = functional.softplus(-logits) + _PLACEMENT_WEIGHT * placement_losses
    is_forged = torch.tensor([table.is_forged for table in tables])
    return torch.where(is_forged, forged_losses, _FALSE_ALARM_COST * functional.softplus(logits)).mean()


def train_fusion(tables: Sequence[SegmentTable], seed: int) -> FusionNetwork:
    """Train on standardized statistics, and return the network with the standardization folded into its weights."""
    generator = torch.Generator().manual_seed(seed)
    scale, mean = torch.std_mean(torch.cat([table.statistics[::10] for table in tables]), 0)
    scale, size = scale + 0.05, len(mean)
    hidden = torch.randn(size, _HIDDEN_SIZE, generator=generator) / math.sqrt(size)
    output = 0.1 * torch.randn(_HIDDEN_SIZE, generator=generator)
    parameters = FusionNetwork(hidden, torch.zeros(_HIDDEN_SIZE), output, torch.zeros(size), torch.zeros(()))

    def fold_standardization() -> FusionNetwork:
        hidden_weights, linear_weights = parameters.hidden_weights / scale[:, None], parameters.linear_weights / scale
        return FusionNetwork(
            hidden_weights=hidden_weights,
            hidden_biases=parameters.hidden_biases - mean @ hidden_weights,
            output_weights=parameters.output_weights,
            linear_weights=linear_weights,
            bias=parameters.bias - mean @ linear_weights,
        )

    optimizer = torch.optim.AdamW([p.requires_grad_() for p in parameters], _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEP_COUNT)
    for _ in range(_STEP_COUNT):
        batch = [tables[index] for index in torch.randint(len(tables), (_BATCH_SIZE,), generator=generator)]
        optimizer.zero_grad()
        _compute_loss(fold_standardization(), batch).backward()
        optimizer.step()
        schedule.step()
    return FusionNetwork(*(weights.detach().numpy() for weights in fold_standardization()))


def average_networks(networks: Sequence[FusionNetwork]) -> FusionNetwork:
    """Return one network whose output is the mean of the outputs of `networks`."""
    return FusionNetwork(
        hidden_weights=np.hstack([network.hidden_weights for network in networks]),
        hidden_biases=np.hstack([network.hidden_biases for network in networks]),
        output_weights=np.hstack([network.output_weights for network in networks]) / len(networks),
        linear_weights=np.mean([network.linear_weights for network in networks], 0),
        bias=np.mean([network.bias for network in networks], 0),
    )
