"""Training targets for the text network, from pages with known character positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inkwatch.reading.text.grid import (
    ANCHOR_CHANNELS,
    BOX_CHANNELS,
    CELL_SIZE_PX,
    CHANNEL_COUNT,
    DIRECTION_CHANNELS,
    DIRECTIONS,
    FLAG_CHANNELS,
    HEAT_CHANNEL,
    SCALE_ERROR_CHANNEL,
    compute_patch_sizes,
    compute_patch_taps,
)
from tools.synth.text.pages import WrittenLine, WrittenPage
from tools.train.loop import Batch
from tools.train.text.network import TextNetworkConfig

_HEAT_SIGMA_CELLS = 0.42
_MAX_LINK_LENGTH_CHARACTERS = 6
_NEIGHBOR_OFFSETS = np.indices((3, 3)).reshape(2, -1).T - 1
_HEAT_WEIGHTS, _CHARACTER_WEIGHTS, _PATH_WEIGHTS = range(3)
_LINE_START_FLAG, _LINE_END_FLAG, _WORD_END_FLAG = range(3)


@dataclass(frozen=True)
class _PageTargets:
    """The target grid with its loss weights, and the characters whose anchors are known and inside the page."""

    grid: np.ndarray
    weights: np.ndarray
    characters: list[str]
    anchors: np.ndarray
    boxes: np.ndarray


def _build_flags(line: WrittenLine) -> np.ndarray:
    word_ends = np.cumsum([len(word) for word in line.text.split()]) - 1
    flags = np.zeros((len(line.anchors), 3))
    flags[0, _LINE_START_FLAG] = 1
    flags[-1, _LINE_END_FLAG] = 1
    flags[word_ends[:-1], _WORD_END_FLAG] = 1
    return flags


def _write_path_targets(grid: np.ndarray, weights: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """In the cells on and beside each segment from `starts` to `ends`, write step probabilities toward its end."""
    path_points = np.linspace(starts, ends, 10)[:-1].transpose(1, 0, 2)
    cells = (path_points // CELL_SIZE_PX).astype(int)[:, :, None] + [(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)]
    headings = ends[:, None, None] - (cells + 0.5) * CELL_SIZE_PX + 0.7 * (ends - starts)[:, None, None]
    x, y = cells.clip(0, np.array(grid.shape[:0:-1]) - 1).reshape(-1, 2).T
    step_scores = (headings.reshape(-1, 2) @ DIRECTIONS.T).clip(1e-3) ** 2
    grid[DIRECTION_CHANNELS, y, x] = (step_scores / step_scores.sum(1, keepdims=True)).T
    weights[_PATH_WEIGHTS, y, x] = 1


def _write_character_targets(
    grid: np.ndarray,
    weights: np.ndarray,
    anchors: np.ndarray,
    boxes: np.ndarray,
    flags: np.ndarray,
    character_size: float,
) -> None:
    """Write the heat, flags and geometry of each character in the 3x3 cells around its anchor."""
    cells = ((anchors // CELL_SIZE_PX).astype(int)[:, None] + _NEIGHBOR_OFFSETS).clip(
        0, np.array(grid.shape[:0:-1]) - 1
    )
    cell_centers = (cells + 0.5) * CELL_SIZE_PX
    heat = np.exp(-np.square((cell_centers - anchors[:, None]) / CELL_SIZE_PX).sum(2) / (2 * _HEAT_SIGMA_CELLS**2))
    heat /= heat.sum(1, keepdims=True)
    np.add.at(grid[HEAT_CHANNEL], (cells[..., 1], cells[..., 0]), heat)
    grid[HEAT_CHANNEL] = grid[HEAT_CHANNEL].clip(max=1)
    # Writing in order of increasing heat assigns a shared cell to the character with the most heat there.
    character_indices, neighbor_indices = np.unravel_index(np.argsort(heat, None), heat.shape)
    x, y = cells[character_indices, neighbor_indices].T
    cell_centers = cell_centers[character_indices, neighbor_indices]
    grid[FLAG_CHANNELS, y, x] = flags[character_indices].T
    grid[ANCHOR_CHANNELS, y, x] = (anchors[character_indices] - cell_centers).T / character_size
    grid[BOX_CHANNELS, y, x] = (boxes[character_indices] - np.tile(cell_centers, 2)).T / character_size
    grid[SCALE_ERROR_CHANNEL] = np.log(
        np.median(np.sqrt((boxes[:, 2:] - boxes[:, :2]).clip(1).prod(1))) / character_size
    )
    weights[_CHARACTER_WEIGHTS, y, x] = heat[character_indices, neighbor_indices] + 0.01


def _build_targets(page: WrittenPage, character_size: float) -> _PageTargets:
    grid_shape = np.array(page.ink.shape) // CELL_SIZE_PX
    grid = np.zeros((CHANNEL_COUNT, *grid_shape), np.float32)
    weights = np.zeros((3, *grid_shape), np.float32)
    weights[_HEAT_WEIGHTS] = page.is_fully_labeled
    if not page.lines:
        return _PageTargets(grid, weights, characters=[], anchors=np.zeros((0, 2)), boxes=np.zeros((0, 4)))
    characters = np.array([character for line in page.lines for character in line.text.replace(" ", "")])
    anchors = np.concatenate([line.anchors for line in page.lines])
    boxes = np.concatenate([line.boxes for line in page.lines])
    flags = np.concatenate([_build_flags(line) for line in page.lines])
    is_known = ((anchors >= 0) & (anchors < grid_shape[::-1] * CELL_SIZE_PX)).all(1)
    is_near_next = np.hypot(*np.diff(anchors, axis=0).T) < _MAX_LINK_LENGTH_CHARACTERS * character_size
    is_linked = is_known[:-1] & is_known[1:] & (flags[:-1, _LINE_END_FLAG] == 0) & is_near_next
    starts, ends = anchors[:-1][is_linked], anchors[1:][is_linked]
    _write_path_targets(grid, weights, starts, ends)
    if not page.is_fully_labeled:
        # On a partially labeled page, only the band between linked characters is known to have no other character.
        band_offsets = np.linspace(-1.3, 1.3, 7)[:, None] * (0, character_size)
        band_cells = (np.linspace(starts, ends, 10)[..., None, :] + band_offsets) // CELL_SIZE_PX
        x, y = band_cells.reshape(-1, 2).clip(0, grid_shape[::-1] - 1).astype(int).T
        weights[_HEAT_WEIGHTS, y, x] = 1
    anchors, boxes = anchors[is_known], boxes[is_known]
    if is_known.any():
        _write_character_targets(grid, weights, anchors, boxes, flags[is_known], character_size)
    return _PageTargets(grid, weights, characters=characters[is_known].tolist(), anchors=anchors, boxes=boxes)


def build_batch(
    rng: np.random.Generator, pages: Sequence[WrittenPage], config: TextNetworkConfig, patch_count: int
) -> Batch:
    """Return the arguments of `TextLoss` for `pages`, with exactly `patch_count` patches for the classification head.

    The position and size of each patch are jittered to imitate the errors of the grid head.
    """
    targets = [_build_targets(page, config.character_size_px) for page in pages]
    labels = np.array([config.characters.find(character) for target in targets for character in target.characters])
    selected = np.resize(rng.permutation(np.flatnonzero(labels >= 0)), patch_count)
    page_indices = np.repeat(np.arange(len(pages)), [len(target.characters) for target in targets])[selected]
    boxes = np.concatenate([target.boxes for target in targets])[selected]
    anchors = np.concatenate([target.anchors for target in targets])[selected]
    grid_shape = targets[0].grid.shape[1:]
    patch_sizes = compute_patch_sizes(boxes, config.min_patch_size_px) * np.exp(rng.normal(0, 0.04, (patch_count, 2)))
    patch_indices, patch_weights = compute_patch_taps(
        anchors + rng.normal(0, 1.1, (patch_count, 2)), patch_sizes, grid_shape
    )
    return (
        np.stack([page.ink for page in pages], dtype=np.float32)[:, None],
        np.stack([target.grid for target in targets]),
        np.stack([target.weights for target in targets]),
        patch_indices + page_indices[:, None, None] * np.prod(grid_shape),
        patch_weights,
        labels[selected],
    )
