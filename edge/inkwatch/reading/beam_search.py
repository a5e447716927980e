"""Batched beam search. The decoder's outputs for the augmented variants of an image are averaged at every step."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import numpy as np

from inkwatch.reading.encoder import EncoderOutput
from inkwatch_engines.device import Device, Tensors
from inkwatch_engines.model import Model

BEAM_WIDTH = 5
STATE_TENSOR_NAMES = ("hidden", "coverage", "attention", "place")
MAX_BATCH_SIZE = 48  # images in one decoder run, counting every variant

_END_TOKEN_INDEX = 0
_MAX_CELL_COUNT_RATIO = 1.5  # between the largest and the smallest image of a batch, which limits padding
_CELL_COUNT_SLACK = 8
_PRUNING_MARGIN = 4.0  # a hypothesis whose log probability is this far below the best is dropped
_MAX_TOKEN_LOG_PROB = np.log(0.975)  # the limit that label smoothing imposes in training
_UNCOVERED_SYMBOL_PENALTY = 1.5  # log probability per symbol that a finished hypothesis has not attended to


class GrammarState(Hashable, Protocol):
    """The state of a token sequence, which determines the tokens that may follow."""

    def allows_token(self, token: str) -> bool: ...

    def consume_token(self, token: str) -> Self:
        """Return the state after `token`."""
        ...


class DecodedToken(NamedTuple):
    token: str
    cell_number: int  # the most attended cell of the first variant, from 1; 0 is the end-of-sequence cell


class Hypothesis(NamedTuple):
    log_prob: float
    decoded_tokens: tuple[DecodedToken, ...]
    grammar_state: GrammarState
    step_log_probs: tuple[np.ndarray, ...] = ()  # of every token at each step, the final one included

    @property
    def tokens(self) -> list[str]:
        return [decoded.token for decoded in self.decoded_tokens]


class BeamLimits(NamedTuple):
    """The search continues while a hypothesis is within `alternative_margin` of the best finished log probability."""

    width: int
    alternative_margin: float


class _Extension(NamedTuple):
    parent_index: int
    token_index: int


@lru_cache(4096)
def _build_grammar_mask(grammar_state: GrammarState, vocabulary: tuple[str, ...]) -> np.ndarray:
    return np.array([0 if grammar_state.allows_token(token) else -np.inf for token in vocabulary], np.float32)


@dataclass
class _BeamState:
    """The search state of one image. `active` is sorted by descending probability."""

    vocabulary: tuple[str, ...]
    limits: BeamLimits
    remaining_step_count: int
    active: list[Hypothesis]
    finished: list[Hypothesis] = field(default_factory=list)

    def extend_hypotheses(
        self, log_probs: np.ndarray, attended_cells: np.ndarray, uncovered_heat: np.ndarray
    ) -> list[_Extension]:
        """Advance by one token. Each argument has a row per active hypothesis, followed by padding.

        Return the origin of each new active hypothesis, or an empty list if the search is complete.
        """
        parents = self.active
        log_probs = np.minimum(log_probs[: len(parents)] - _MAX_TOKEN_LOG_PROB, 0)
        log_probs[:, _END_TOKEN_INDEX] -= _UNCOVERED_SYMBOL_PENALTY * np.maximum(
            uncovered_heat[: len(parents)] - 0.5, 0
        )
        priors = [parent.log_prob + _build_grammar_mask(parent.grammar_state, self.vocabulary) for parent in parents]
        totals = np.array(priors) + log_probs
        threshold = max([totals.max(), *(hypothesis.log_prob for hypothesis in self.finished)]) - _PRUNING_MARGIN
        best_indices = np.argsort(-totals, None)[: self.limits.width]

        self.active = []
        self.remaining_step_count -= 1
        extensions = []
        for parent_index, token_index in zip(*np.divmod(best_indices, len(self.vocabulary)), strict=True):
            log_prob = float(totals[parent_index, token_index])
            parent = parents[parent_index]
            step_log_probs = (*parent.step_log_probs, log_probs[parent_index])
            if log_prob > threshold and token_index == _END_TOKEN_INDEX:
                self.finished.append(parent._replace(log_prob=log_prob, step_log_probs=step_log_probs))
            elif log_prob > threshold and self.remaining_step_count:
                token = self.vocabulary[token_index]
                tokens = (*parent.decoded_tokens, DecodedToken(token, int(attended_cells[parent_index])))
                grammar_state = parent.grammar_state.consume_token(token)
                self.active.append(Hypothesis(log_prob, tokens, grammar_state, step_log_probs))
                extensions.append(_Extension(parent_index, token_index))
        best_finished_log_prob = max((hypothesis.log_prob for hypothesis in self.finished), default=-np.inf)
        if self.active and self.active[0].log_prob < best_finished_log_prob - self.limits.alternative_margin:
            return []
        return extensions


def _stack_encoder_outputs(outputs: Sequence[EncoderOutput]) -> Tensors:
    """Build the decoder's input tensors, zero-padded to one length. Cell 0 represents the end of the sequence."""
    cell_count = 1 + max(1, *(len(output.heat) for output in outputs))
    arrays_by_tensor_name = {
        "values": [output.features for output in outputs],
        "heat": [output.heat for output in outputs],
        "boxes": [output.boxes for output in outputs],
        "neighbours": [output.neighbors for output in outputs],
    }
    tensors = {}
    for name, arrays in arrays_by_tensor_name.items():
        tensors[name] = np.zeros((len(arrays), cell_count, *arrays[0].shape[1:]), np.float32)
        for target, array in zip(tensors[name], arrays, strict=True):
            target[1 : 1 + len(array)] = array
    return tensors


def _search_batch(
    device: Device,
    decoder: Model,
    images: Sequence[Sequence[EncoderOutput]],
    initial_state: GrammarState,
    limits: BeamLimits,
) -> list[list[Hypothesis]]:
    vocabulary = tuple(decoder.metadata["tokens"])
    variant_count = len(images[0])
    encoder_tensors = _stack_encoder_outputs([variant for variants in images for variant in variants])
    batch_size, cell_count = encoder_tensors["heat"].shape
    state_sizes = (decoder.metadata["state"], cell_count, cell_count, 4)
    state = {
        name: np.zeros((batch_size, 1, size), np.float32)
        for name, size in zip(STATE_TENSOR_NAMES, state_sizes, strict=True)
    }
    previous_tokens = np.zeros((batch_size, 1), np.float32)
    beams = [
        _BeamState(
            vocabulary=vocabulary,
            limits=limits,
            remaining_step_count=4 * round(variants[0].symbol_count) + 8,
            active=[Hypothesis(0, (), initial_state)],
        )
        for variants in images
    ]
    running_beams = beams
    while True:
        outputs = device.run(decoder, encoder_tensors | state | {"token": previous_tokens})
        log_probs = outputs["odds"].reshape(len(running_beams), variant_count, -1, len(vocabulary)).mean(1)
        log_probs -= np.log(np.exp(log_probs).sum(-1, keepdims=True))
        uncovered_heat = encoder_tensors["heat"].sum(1)[:, None] - outputs["next_coverage"].sum(2)
        uncovered_heat = uncovered_heat.reshape(len(running_beams), variant_count, -1).mean(1)
        attended_cells = outputs["next_attention"][::variant_count].argmax(2)
        extensions = [
            beam.extend_hypotheses(log_probs[index], attended_cells[index], uncovered_heat[index])
            for index, beam in enumerate(running_beams)
        ]
        running_indices = [index for index, beam_extensions in enumerate(extensions) if beam_extensions]
        if not running_indices:
            return [sorted(beam.finished, key=lambda hypothesis: -hypothesis.log_prob) for beam in beams]

        # Narrower beams are padded by repetition, so that the batch is rectangular.
        width = max(map(len, extensions))
        padded_extensions = [(extensions[index] * width)[:width] for index in running_indices]
        parent_indices, token_indices = np.repeat(padded_extensions, variant_count, 0).transpose(2, 0, 1)
        rows = (np.array(running_indices)[:, None] * variant_count + np.arange(variant_count)).ravel()
        state = {name: outputs[f"next_{name}"][rows[:, None], parent_indices] for name in STATE_TENSOR_NAMES}
        previous_tokens = token_indices.astype(np.float32)
        if len(running_indices) < len(running_beams):
            encoder_tensors = {name: tensor[rows] for name, tensor in encoder_tensors.items()}
            running_beams = [running_beams[index] for index in running_indices]


def _group_into_batches(images: Sequence[Sequence[EncoderOutput]]) -> list[list[int]]:
    """Group the indices of images that have similar cell counts."""
    cell_counts = [len(variants[0].heat) for variants in images]
    batches: list[list[int]] = []
    for index in sorted(range(len(images)), key=cell_counts.__getitem__):
        if (
            not batches
            or (len(batches[-1]) + 1) * len(images[index]) > MAX_BATCH_SIZE
            or cell_counts[index] > _MAX_CELL_COUNT_RATIO * cell_counts[batches[-1][0]] + _CELL_COUNT_SLACK
        ):
            batches.append([])
        batches[-1].append(index)
    return batches


def run_beam_search(
    device: Device,
    decoder: Model,
    images: Sequence[Sequence[EncoderOutput]],
    initial_state: GrammarState,
    limits: BeamLimits,
) -> list[list[Hypothesis]]:
    """Return the finished hypotheses of each image by descending probability. An image may have none.

    Each item of `images` holds the encoded variants of one image. All items must have the same length.
    """
    hypotheses_by_index: dict[int, list[Hypothesis]] = {}
    for indices in _group_into_batches(images):
        hypotheses = _search_batch(device, decoder, [images[index] for index in indices], initial_state, limits)
        hypotheses_by_index.update(zip(indices, hypotheses, strict=True))
    return [hypotheses_by_index[index] for index in range(len(images))]
