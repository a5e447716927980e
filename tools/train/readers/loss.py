"""The reader's loss on tokens, symbol positions, and agreement with a right-to-left decoder."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from inkwatch.reading.encoder import MIN_CELL_HEAT, compute_cell_centers, find_neighbors
from tools.train.readers.networks import (
    COVERAGE_KERNEL_SIZE,
    AttentionMemory,
    Decoder,
    DecoderState,
    NetworkConfig,
    ReaderNetwork,
    compute_spatial_orders,
)

_DISTILLATION_TEMPERATURE = 4
_MUTUAL_LOSS_WEIGHT = 0.5


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[batch, indices[batch]]` for each element of the batch."""
    return values[torch.arange(len(values), device=values.device)[:, None], indices]


def _select_cells(heat: Tensor, target_heat: Tensor) -> tuple[Tensor, Tensor]:
    """Return the indices of the detected cells and the ground truth cells, and a mask that is false for padding."""
    priorities = torch.maximum(heat, (target_heat > 0.24) * 2.0)
    cell_count = min(int((priorities > MIN_CELL_HEAT).sum(1).max()), int(3 * target_heat.sum(1).max()) + 6)
    priorities, cells = priorities.topk(max(cell_count, 1))
    return cells, priorities > MIN_CELL_HEAT


def _decode_tokens(
    network: ReaderNetwork,
    decoder: Decoder,
    memory: AttentionMemory,
    tokens: Tensor,
    attention_targets: Tensor,
    label_smoothing: float,
) -> tuple[Tensor, Tensor]:
    """Run `decoder` with teacher forcing, and return its logits and its loss on tokens and attention.

    The attention target of a token without ink is that of the next token with ink.
    """
    memory = memory._replace(keys=decoder.key(memory.values))
    valid_tokens = tokens.clamp(min=0)
    previous_tokens = functional.pad(valid_tokens, (1, -1)).split(1, 1)
    active_counts = (tokens >= 0).sum(0).tolist()
    state = decoder.create_initial_state(memory)
    step_logits, step_attention = [], []
    for previous_token, active_count in zip(previous_tokens, active_counts, strict=True):
        # The batch is sorted by decreasing length, so the finished sequences are at its end.
        if active_count < 0.75 * len(state.hidden):
            memory = AttentionMemory(*(tensor[:active_count] for tensor in memory))
            state = DecoderState(*(tensor[:active_count] for tensor in state))
        logits, state = decoder(memory, state, previous_token[: len(state.hidden)], network.encoder.label)
        step_logits.append(logits[:, 0])
        step_attention.append(state.attention[:, 0])
    steps = torch.arange(tokens.shape[1], device=tokens.device)
    has_target = (decoder.written[valid_tokens] > 0) | (valid_tokens == 0)
    target_steps = torch.where(has_target, steps, len(steps)).flip(1).cummin(1)[0].flip(1)
    log_attention = (pad_sequence(step_attention).float() + 1e-6).log()
    attention_loss = -(_gather_rows(attention_targets, target_steps) * log_attention).sum(-1)
    token_loss = functional.cross_entropy(
        pad_sequence(step_logits).transpose(1, 2),
        tokens,
        ignore_index=-1,
        label_smoothing=label_smoothing,
        reduction="none",
    )
    return pad_sequence(step_logits), (token_loss + 0.5 * attention_loss)[tokens >= 0].mean()


class ReaderLoss(nn.Module):
    """The training loss. Its extra state holds the configuration and vocabulary, which export needs."""

    def __init__(
        self,
        config: NetworkConfig,
        vocabulary: Sequence[str],
        inkless_tokens: Collection[str],
        label_smoothing: float = 0.02,
    ) -> None:
        super().__init__()
        self._label_smoothing = label_smoothing
        has_ink = [token not in inkless_tokens for token in vocabulary]
        self._description = {"design": config.to_dict(), "tokens": list(vocabulary), "written": has_ink}
        self.network = ReaderNetwork(config, has_ink)
        self.backwards = Decoder(config, has_ink) if config.mutual_learning else None

    def get_extra_state(self) -> dict[str, Any]:
        return self._description

    def set_extra_state(self, state: dict[str, Any]) -> None:
        config = NetworkConfig.from_dict(state["design"])
        if config != self.network.decoder.config:
            raise ValueError(
                f"the checkpoint has {config}, expected {self.network.decoder.config}; use another --work directory"
            )
        if state["tokens"] != self._description["tokens"]:
            raise ValueError("the checkpoint's vocabulary differs from the data's; use another --work directory")

    def _build_memory(
        self, features: Tensor, heat: Tensor, cells: Tensor, cell_mask: Tensor
    ) -> tuple[AttentionMemory, Tensor, Tensor, Tensor]:
        """Return the memory of `cells`, and their values, boxes and log scale errors with gradients attached."""
        rows, columns = np.divmod(cells.cpu().numpy(), features.shape[2])
        values = self.network.encoder.values(_gather_rows(features.flatten(1, 2), cells))
        offsets, log_scale_errors = self.network.encoder.predict_geometry(values)
        neighbor_indices = np.zeros((len(cells), cells.shape[1] + 1, COVERAGE_KERNEL_SIZE**2), np.int64)
        for index, cell_count in enumerate(cell_mask.sum(1).tolist()):
            neighbor_indices[index, 1 : cell_count + 1] = find_neighbors(
                rows[index, :cell_count], columns[index, :cell_count]
            )
        boxes = torch.from_numpy(compute_cell_centers(rows, columns)).to(values.device) + offsets
        memory_boxes = functional.pad(boxes.detach(), (0, 0, 1, 0))
        memory = AttentionMemory(
            values=torch.cat([self.network.end.expand(len(cells), 1, -1), values], 1),
            heat=functional.pad(_gather_rows(heat, cells).clamp(min=MIN_CELL_HEAT) * cell_mask, (1, 0)),
            boxes=memory_boxes,
            neighbors=torch.from_numpy(neighbor_indices).to(values.device),
            spatial_orders=compute_spatial_orders(memory_boxes),
            keys=torch.empty(0),  # each decoder computes its own
        )
        return memory, values, boxes, log_scale_errors

    def _compute_reverse_losses(
        self,
        decoder: Decoder,
        memory: AttentionMemory,
        tokens: Tensor,
        attention_targets: Tensor,
        forward_logits: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the loss of the right-to-left `decoder`, and KL(left-to-right || right-to-left) per token."""
        steps = torch.arange(tokens.shape[1], device=tokens.device)
        lengths = (tokens > 0).sum(1, keepdim=True)
        reversal = torch.where(steps < lengths, lengths - 1 - steps, steps)
        reverse_logits, reverse_loss = _decode_tokens(
            self.network,
            decoder,
            memory,
            _gather_rows(tokens, reversal),
            _gather_rows(attention_targets, reversal),
            self._label_smoothing,
        )
        forward_log_probs, reverse_log_probs = (
            (logits[tokens > 0] / _DISTILLATION_TEMPERATURE).log_softmax(-1)
            for logits in (forward_logits, _gather_rows(reverse_logits, reversal))
        )
        divergence = (forward_log_probs.exp() * (forward_log_probs - reverse_log_probs)).sum()
        return reverse_loss, divergence / max(len(forward_log_probs), 1)

    def forward(
        self,
        ink: Tensor,
        tokens: Tensor,
        boxes: Tensor,
        anchor_cells: Tensor,
        anchor_weights: Tensor,
        log_scale_errors: Tensor,
    ) -> Tensor:
        network = self.network
        features, heat_logits = network.encoder(ink)
        heat_logits = heat_logits.flatten(1).float()
        has_ink = network.decoder.written[tokens.clamp(min=0)]
        anchor_weights = anchor_weights * has_ink[..., None]
        symbol_count = has_ink.sum().clamp(min=1)
        target_heat = (
            torch.zeros_like(heat_logits)
            .scatter_add(1, anchor_cells.flatten(1), anchor_weights.flatten(1))
            .clamp(max=1)
        )
        heat_loss = functional.binary_cross_entropy_with_logits(heat_logits, target_heat, reduction="sum")
        loss = 0.5 * heat_loss / max(symbol_count, 100)

        heat = heat_logits.detach().sigmoid()
        cells, cell_mask = _select_cells(heat, target_heat)
        memory, values, predicted_boxes, predicted_scale_errors = self._build_memory(features, heat, cells, cell_mask)
        # The fraction of each token's symbol that is assigned to each cell, with shape (images, tokens, cells).
        assignments = ((anchor_cells[..., None] == cells[:, None, None]) * anchor_weights[..., None]).sum(2)
        assignments = assignments * cell_mask[:, None]
        assignments = assignments / assignments.sum(-1, keepdim=True).clamp(min=1e-6)
        image, token, cell = assignments.nonzero(as_tuple=True)
        target_boxes = boxes[image, token]
        box_scales = 0.5 + 0.5 * (target_boxes[:, 2:] - target_boxes[:, :2]).repeat(1, 2)
        class_logits = network.encoder.label(values[image, cell])
        cell_losses = (
            functional.cross_entropy(
                class_logits, tokens[image, token], label_smoothing=self._label_smoothing, reduction="none"
            )
            + ((predicted_boxes[image, cell] - target_boxes).abs() / box_scales).sum(-1)
            + 2 * (predicted_scale_errors[image, cell] - log_scale_errors[image]).abs()
        )
        loss = loss + (cell_losses * assignments[image, token, cell]).sum() / symbol_count

        attention_targets = torch.cat([(tokens <= 0).float()[..., None], assignments], -1)
        logits, forward_loss = _decode_tokens(
            network, network.decoder, memory, tokens, attention_targets, self._label_smoothing
        )
        if self.backwards is None:
            return loss + forward_loss
        reverse_loss, divergence = self._compute_reverse_losses(
            self.backwards, memory, tokens, attention_targets, logits
        )
        return loss + forward_loss + reverse_loss + _MUTUAL_LOSS_WEIGHT * _DISTILLATION_TEMPERATURE**2 * divergence
