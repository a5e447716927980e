"""Distorts and rasterizes blocks of strokes."""

from itertools import pairwise

import cv2
import numpy as np

from tools.synth.blocks import Block

_SUPERSAMPLING_FACTOR = 2
_SUBPIXEL_BITS = 3
_WARP_WAVES = ((1.3, 0.022), (9, 0.07))  # Wavelength and amplitude, in symbol heights.


def jitter_block(rng: np.random.Generator, block: Block, strength: float = 1.0) -> Block:
    """Randomly shear and shift each symbol, then warp, stretch and slant the whole block."""
    inked = [element for element in block.elements if element.points is not None]
    point_counts = [element.stroke_ends[-1] for element in inked]
    points = np.concatenate([element.points for element in inked])
    starts = np.cumsum([0, *point_counts[:-1]])
    minima, maxima = compute_segment_bounds(points, starts)

    # A large symbol, such as a fraction bar, is sheared less, so that its ends stay near their neighbors.
    shear_scales = strength / np.maximum((maxima - minima).max(1), 1)
    shears = np.repeat(rng.normal(0, 0.075, (len(inked), 2, 2)) * shear_scales[:, None, None], point_counts, 0)
    points = points + np.einsum("pij,pj->pi", shears, points - np.repeat((minima + maxima) / 2, point_counts, 0))
    points += np.repeat(rng.normal(0, 0.025 * strength, (len(inked), 2)), point_counts, 0)

    for wavelength, amplitude in _WARP_WAVES:
        waves = np.sin(points @ rng.normal(0, 4.4 / wavelength, (2, 2)) + rng.uniform(0, 7, 2))
        points += waves * rng.normal(0, amplitude * strength, 2)
    slope = rng.normal(0, 0.028 * strength) * min(1, 10 / block.size[0])
    stretch = np.exp(rng.normal(0, 0.12 * strength))
    slant = rng.normal(0, 0.13 * strength)
    points = points @ np.array([[stretch, slope], [slant, 1]])
    element_points = iter(np.split(points.astype(np.float32), starts[1:]))
    return block.map_points(lambda _: next(element_points))


def compute_segment_bounds(points: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the minimum and maximum coordinates of the consecutive segments of `points` that begin at `starts`."""
    return np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)


def _paste_image(ink: np.ndarray, image: np.ndarray, corners: np.ndarray) -> None:
    """Blend `image` into `ink`, warped to the parallelogram `corners`."""
    x0, y0 = np.maximum(corners.min(0), 0).astype(int)
    x1, y1 = np.maximum(corners.max(0) + 2, 0).astype(int)
    target = ink[y0:y1, x0:x1]
    if target.size:
        x_step = (corners[1] - corners[0]) / image.shape[1]
        y_step = (corners[3] - corners[0]) / image.shape[0]
        transform = np.stack([x_step, y_step, corners[0] + (x_step + y_step) / 2 - (x0, y0)], 1)
        np.maximum(target, cv2.warpAffine(image, transform, target.shape[::-1]), out=target)


def render_block(block: Block, shape: tuple[int, int], pen_width: float) -> np.ndarray:
    """Render `block` as ink opacity from 0 to 255. Its coordinates and `pen_width` are in pixels."""
    ink = np.zeros((shape[0] * _SUPERSAMPLING_FACTOR, shape[1] * _SUPERSAMPLING_FACTOR), np.uint8)
    strokes = []
    for element in block.elements:
        if element.points is None:
            continue
        points = element.points * _SUPERSAMPLING_FACTOR - 0.5
        if element.image is not None:
            _paste_image(ink, element.image, points)
            continue
        fixed_points = (points * 2**_SUBPIXEL_BITS).astype(np.int32)
        for start, end in pairwise((0, *element.stroke_ends)):
            # A single point is repeated because `polylines` does not draw a path of one point.
            strokes.append(fixed_points[[start, start]] if end == start + 1 else fixed_points[start:end])
    thickness = max(1, round(pen_width * _SUPERSAMPLING_FACTOR - 0.6))
    cv2.polylines(ink, strokes, False, (255,), thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
    return cv2.resize(ink, shape[::-1], interpolation=cv2.INTER_AREA)


def compute_token_boxes(block: Block) -> np.ndarray:
    """Return one `(x0, y0, x1, y1)` row for each of `block.tokens`. The row of a token without ink is zero."""
    labeled = [element for element in block.elements if element.token]
    token_boxes = np.zeros((len(labeled), 4), np.float32)
    for index, element in enumerate(labeled):
        if element.points is not None:
            token_boxes[index, :2] = element.points.min(0)
            token_boxes[index, 2:] = element.points.max(0)
    return token_boxes
