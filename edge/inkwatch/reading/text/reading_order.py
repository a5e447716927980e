"""Graph decoding: links detected characters into lines in reading order, using the grid's direction channels.

Vectors are converted to complex numbers where they are rotated. Multiplying a vector by the conjugate of a unit
direction gives its longitudinal component as the real part and its lateral component as the imaginary part.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, product

import cv2
import numpy as np

from inkwatch.reading.text.grid import CELL_SIZE_PX, DIRECTION_CHANNELS, DIRECTIONS, CharacterDetections

type _Link = tuple[float, int, int]  # cost, source index, target index

_TO_COMPLEX = (1, 1j)
_TO_CONJUGATE = (1, -1j)
_DIRECTION_OFFSETS = DIRECTIONS.tolist()
_MAX_WALK_LENGTH_CELLS = 12
_MAX_GAP_PX = 96  # within a line
_LATERAL_COST_WEIGHT = 3
_TANGENT_CHARACTER_COUNT = 5  # the characters at the end of a chain that determine its direction there
_MIN_TANGENT_COSINE = 0.6
_MIN_VERTICAL_FRACTION = 0.2  # a page is vertical if more of its characters point downward
_SMOOTHING_SIGMA_X_CELLS = 5
_SMOOTHING_SIGMA_Y_CELLS = 9


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)


def _walk_grid(direction_scores: np.ndarray, x: int, y: int) -> Iterator[tuple[int, int]]:
    """Yield cells from (x, y), moving each time in the most probable direction that leads to an unvisited cell."""
    _, row_count, column_count = direction_scores.shape
    visited: set[tuple[int, int]] = set()
    while len(visited) < _MAX_WALK_LENGTH_CELLS and 0 <= y < row_count and 0 <= x < column_count:
        yield x, y
        visited.add((x, y))
        ranked_moves = sorted(zip(direction_scores[:, y, x].tolist(), _DIRECTION_OFFSETS, strict=True), reverse=True)
        x, y = next(((x + dx, y + dy) for _, (dx, dy) in ranked_moves if (x + dx, y + dy) not in visited), (-1, -1))


def _find_successors(
    detections: CharacterDetections, cells: np.ndarray, headings: np.ndarray, direction_scores: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Yield each character with the first one ahead that its walk passes, unless their flags mark a line break."""
    indices_near_cell = defaultdict(list)
    for (index, (x, y)), dx, dy in product(enumerate(cells.tolist()), (-1, 0, 1), (-1, 0, 1)):
        indices_near_cell[x + dx, y + dy].append(index)
    points = (detections.anchors @ _TO_COMPLEX).tolist()
    rotations = (headings @ _TO_CONJUGATE).tolist()
    for source, (x, y) in enumerate(cells.tolist()):
        for cell in _walk_grid(direction_scores, x, y):
            candidates = []
            for target in indices_near_cell.get(cell, ()):
                offset = (points[target] - points[source]) * rotations[source]
                if offset.real > abs(offset.imag) / 4:
                    candidates.append((offset.real + abs(offset.imag), target))
            if candidates:
                _, target = min(candidates)
                if detections.flags[source, 1] + detections.flags[target, 0] < 1:
                    yield source, target
                break


def _filter_links(
    pairs: Sequence[tuple[int, int]],
    anchors: np.ndarray,
    cells: np.ndarray,
    headings: np.ndarray,
    character_size: float,
) -> tuple[list[_Link], np.ndarray]:
    """Drop the pairs that deviate from the local line direction, since a walk may enter an adjacent line.

    Return the remaining links and the smoothed direction at each character.
    """
    sources, targets = np.array(pairs).T
    offsets = anchors[targets] - anchors[sources]
    direction_field = np.zeros((*(cells.max(0)[::-1] + 1), 2), np.float32)
    np.add.at(direction_field, (cells[sources, 1], cells[sources, 0]), _normalize_vectors(offsets))
    direction_field = cv2.GaussianBlur(
        direction_field,
        (0, 0),
        _SMOOTHING_SIGMA_X_CELLS,
        sigmaY=_SMOOTHING_SIGMA_Y_CELLS,
        borderType=cv2.BORDER_CONSTANT,
    )
    smoothed_headings = _normalize_vectors(direction_field[cells[:, 1], cells[:, 0]] + 1e-4 * headings)
    aligned_offsets = (offsets @ _TO_COMPLEX) * (smoothed_headings[sources] @ _TO_CONJUGATE)
    lateral = abs(aligned_offsets.imag)
    costs = aligned_offsets.real + _LATERAL_COST_WEIGHT * lateral
    links = zip(costs.tolist(), sources.tolist(), targets.tolist(), strict=True)
    return list(compress(links, lateral < 0.55 * character_size + 5)), smoothed_headings


def _build_chains(node_count: int, links: Iterable[_Link]) -> list[list[int]]:
    """Partition the nodes into paths, accepting links greedily by ascending cost. Cycles are broken."""
    successors: dict[int, int] = {}
    linked_targets = set()
    for _, source, target in sorted(links):
        if source not in successors and target not in linked_targets:
            successors[source] = target
            linked_targets.add(target)
    chains = []
    unvisited = set(range(node_count))
    for node in sorted(range(node_count), key=lambda node: node in linked_targets):
        chain = []
        while node in unvisited:
            unvisited.remove(node)
            chain.append(node)
            node = successors.get(node, -1)
        if chain:
            chains.append(chain)
    return chains


def _link_chains(
    chains: Sequence[list[int]], anchors: np.ndarray, headings: np.ndarray, character_size: float
) -> Iterator[_Link]:
    """Yield links between chains of one line that a wide gap or an undetected character separates."""

    def compute_tangent(indices: list[int]) -> np.ndarray:
        chord = anchors[indices[-1]] - anchors[indices[0]]
        return _normalize_vectors(chord + character_size * headings[indices].mean(0))

    start_points = anchors[[chain[0] for chain in chains]]
    start_tangents = np.array([compute_tangent(chain[:_TANGENT_CHARACTER_COUNT]) for chain in chains])
    for source, chain in enumerate(chains):
        end_tangent = compute_tangent(chain[-_TANGENT_CHARACTER_COUNT:])
        offsets = start_points - anchors[chain[-1]]
        targets = np.flatnonzero(abs(offsets).max(1) < _MAX_GAP_PX)
        mean_tangents = _normalize_vectors(start_tangents[targets] + end_tangent)
        aligned_offsets = (offsets[targets] @ _TO_COMPLEX) * (mean_tangents @ _TO_CONJUGATE)
        longitudinal = aligned_offsets.real
        lateral = abs(aligned_offsets.imag)
        is_collinear = (longitudinal > 0) & (lateral < 0.3 * character_size + 6 + 0.08 * longitudinal)
        is_collinear &= start_tangents[targets] @ end_tangent > _MIN_TANGENT_COSINE
        costs = longitudinal + _LATERAL_COST_WEIGHT * lateral
        for cost, target in zip(costs[is_collinear], targets[is_collinear], strict=True):
            yield cost, source, target


def _sort_lines(lines: list[list[int]], anchors: np.ndarray, character_size: float) -> list[list[int]]:
    """Sort horizontal lines from top to bottom, and vertical lines from right to left."""
    x, y = _normalize_vectors(sum(anchors[line[-1]] - anchors[line[0]] for line in lines) + np.array([1.0, 0]))
    positioned_lines = sorted((anchors[line].mean(0) @ (-y, x), anchors[line[0]] @ (x, y), line) for line in lines)
    rows: list[list[tuple[float, float, list[int]]]] = []
    row_position = 0.0
    for lateral, longitudinal, line in positioned_lines:
        if not rows or lateral - row_position > 0.3 * character_size + 8:
            rows.append([])
            row_position = lateral
        rows[-1].append((longitudinal, lateral, line))
    return [line for row in rows for _, _, line in sorted(row)]


def find_lines(detections: CharacterDetections, grid: np.ndarray, character_size: float) -> list[list[int]]:
    """Return the lines in reading order, each as a list of indices into `detections`."""
    if not len(detections):
        return []
    anchors = detections.anchors
    cells = (anchors // CELL_SIZE_PX).astype(int).clip(0, np.array(grid.shape[:0:-1]) - 1)
    headings = _normalize_vectors(grid[DIRECTION_CHANNELS, cells[:, 1], cells[:, 0]].T @ DIRECTIONS)
    direction_scores = grid[DIRECTION_CHANNELS]
    # Locally, vertical text often resembles horizontal text, so the direction is decided for the whole page.
    if np.mean(headings[:, 1] > 0.8) > _MIN_VERTICAL_FRACTION:
        direction_scores = direction_scores + (DIRECTIONS[:, 1] == 1)[:, None, None]
        headings = np.tile([0.0, 1.0], (len(detections), 1))
    links: list[_Link] = []
    if pairs := list(_find_successors(detections, cells, headings, direction_scores)):
        links, headings = _filter_links(pairs, anchors, cells, headings, character_size)
    chains = _build_chains(len(detections), links)
    chain_groups = _build_chains(len(chains), _link_chains(chains, anchors, headings, character_size))
    lines = [[index for chain_index in group for index in chains[chain_index]] for group in chain_groups]
    return _sort_lines(lines, anchors, character_size)
