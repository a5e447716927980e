"""Times the formula reader's baseline, which is the full-size ABM network in eager torch."""

import os
import time
from collections.abc import Sequence

import numpy as np
import torch

from inkwatch.reading import beam_search
from inkwatch.reading.crops import crop_to_ink, extract_scan_ink
from inkwatch.reading.encoder import CELL_SIZE_PX, compute_cell_centers, find_neighbors
from inkwatch.reading.sequence_recognizer import Augmentation, prepare_encoder_input
from inkwatch.reading.strokes import estimate_digit_height
from inkwatch.scans.loader import read_pages
from tools.train.readers.networks import (
    AttentionMemory,
    DecoderState,
    NetworkConfig,
    ReaderNetwork,
    compute_spatial_orders,
)

# The dimensions of the network of Bian and others (2022).
_FULL_SIZE_CONFIG = NetworkConfig(
    block_layer_counts=(16, 16, 16),
    growth_rate=24,
    input_scale=2,
    feature_size=684,
    hidden_size=256,
    attention_size=512,
)
_VOCABULARY_SIZE = 114
_MAX_IMAGE_SIZE_PX = 1600
_CELLS_PER_SYMBOL = 3
_IMPLICIT_TOKENS = ("{", "\\limits")  # The decoder has no step for these.


def _prepare_input(content: bytes) -> np.ndarray:
    """Return the ink of the encoded image `content` at the reader's scale."""
    crop = crop_to_ink(extract_scan_ink(next(read_pages(content)), _MAX_IMAGE_SIZE_PX), 0)
    return prepare_encoder_input(crop, estimate_digit_height(crop.ink) or 1, Augmentation()).ink


def _run_encoder(network: ReaderNetwork, ink: np.ndarray, cell_count: int) -> AttentionMemory:
    """Encode `ink`, and keep the `cell_count` cells with the highest detection scores."""
    padded = np.pad(ink, [(0, -length % (2 * CELL_SIZE_PX)) for length in ink.shape])
    features, logits = network.encoder(torch.tensor(padded)[None, None])
    scores, cell_indices = logits.sigmoid().flatten(1).topk(min(cell_count, logits.numel()))
    values = network.encoder.values(features.flatten(1, 2)[:, cell_indices[0]])
    rows, columns = np.divmod(cell_indices[0].numpy(), features.shape[2])
    boxes = network.encoder.predict_geometry(values)[0] + torch.tensor(compute_cell_centers(rows, columns))
    neighbor_indices = torch.tensor(find_neighbors(rows, columns)).clamp(max=scores.numel() - 1)[None]
    return AttentionMemory(
        values, scores, boxes, neighbor_indices, compute_spatial_orders(boxes), network.decoder.key(values)
    )


def _run_beam_search(network: ReaderNetwork, memory: AttentionMemory, step_count: int) -> None:
    beam_width = beam_search.BEAM_WIDTH
    state = DecoderState(*(tensor.repeat(1, beam_width, 1) for tensor in network.decoder.create_initial_state(memory)))
    log_probs = torch.zeros(beam_width, 1)
    tokens = torch.zeros(1, beam_width, dtype=torch.long)
    for _ in range(step_count):
        logits, state = network.decoder(memory, state, tokens, network.encoder.label)
        best_log_probs, best_indices = (log_probs + logits[0].log_softmax(1)).flatten().topk(beam_width)
        log_probs = best_log_probs[:, None]
        tokens = best_indices[None] % _VOCABULARY_SIZE
        state = DecoderState(*(tensor[:, best_indices // _VOCABULARY_SIZE] for tensor in state))


@torch.inference_mode()
def time_full_size_abm(images: Sequence[bytes], records: Sequence[dict]) -> float:
    """Return the total seconds that the network takes to read `images`, at one scale and without voting.

    Its weights are random, so the number of decoding steps comes from the ground truth in `records`.
    """
    torch.set_num_threads(os.process_cpu_count())
    network = ReaderNetwork(_FULL_SIZE_CONFIG, [True] * _VOCABULARY_SIZE).eval()
    total_seconds = 0.0
    for image, record in zip(images, records, strict=True):
        ink = _prepare_input(image)
        token_count = sum(token not in _IMPLICIT_TOKENS for token in record["latex"].split())
        start_time = time.perf_counter()
        memory = _run_encoder(network, ink, _CELLS_PER_SYMBOL * len(record["symbols"]))
        _run_beam_search(network, memory, step_count=token_count + 1)  # The last step emits the end token.
        total_seconds += time.perf_counter() - start_time
    return total_seconds
