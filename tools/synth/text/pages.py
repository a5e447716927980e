"""Composes pages of straight, slanted, curved or vertical lines of text. Lengths are in characters unless stated."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from tools.synth.blocks import Block, TokenStrokes
from tools.synth.canvas import Canvas
from tools.synth.stroke_renderer import compute_segment_bounds
from tools.synth.text.font_glyphs import get_points
from tools.synth.text.glyph_sources import GlyphSource, GlyphStream

# This is not a `type` statement, because callers enumerate its values with `typing.get_args`.
LineOrientation = Literal["straight", "slanted", "curved", "vertical"]

_MARGIN = 0.65
_PATH_STEP = 0.25
_WARP_WAVES = ((3.5, 0.04), (7, 0.014))  # Frequency and amplitude.


@dataclass(frozen=True)
class WrittenLine:
    """A line of text. `anchors` and `boxes` have one row per character other than a space, and are NaN if unknown."""

    text: str
    anchors: np.ndarray
    boxes: np.ndarray


@dataclass(frozen=True)
class WrittenPage:
    """An ink image and its lines, in pixels. `is_fully_labeled` is False if the image also has unlabeled writing."""

    ink: np.ndarray
    lines: list[WrittenLine]
    is_fully_labeled: bool = True


def _distort_glyphs(
    rng: np.random.Generator, glyphs: Sequence[TokenStrokes], jitter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Distort each stroke and each glyph independently. Return all points, and the glyph index of each point."""
    points = np.concatenate([glyph.points for glyph in glyphs])
    glyph_indices = np.repeat(np.arange(len(glyphs)), [glyph.stroke_ends[-1] for glyph in glyphs])
    stroke_lengths = [end - start for glyph in glyphs for start, end in pairwise((0, *glyph.stroke_ends))]
    stroke_indices = np.repeat(np.arange(len(stroke_lengths)), stroke_lengths)
    for group_indices, shear_sigma in ((stroke_indices, 0.05), (glyph_indices, 0.06)):
        group_count = group_indices[-1] + 1
        starts = np.searchsorted(group_indices, np.arange(group_count))
        offsets = points - np.mean(compute_segment_bounds(points, starts), 0)[group_indices]
        shears = rng.normal(0, shear_sigma * jitter, (group_count, 2, 2))
        points = points + (shears[group_indices] * offsets[:, None]).sum(2)
        points += rng.normal(0, 0.02 * jitter, (group_count, 2))[group_indices]
    # After the last iteration, `offsets` are relative to the center of each glyph.
    for frequency, amplitude in _WARP_WAVES:
        phases = (rng.normal(0, frequency, (len(glyphs), 2, 2))[glyph_indices] * offsets[:, None]).sum(2)
        points += np.sin(phases + rng.uniform(0, 7, (len(glyphs), 2))[glyph_indices]) * (amplitude * jitter)
    scales = np.exp(rng.normal(0, 0.06 * jitter, (len(glyphs), 1)))
    return points * scales[glyph_indices], glyph_indices


def _build_ligature(
    rng: np.random.Generator, left_points: np.ndarray, right_points: np.ndarray, control_point: np.ndarray
) -> TokenStrokes:
    """Return a stroke that bends toward `control_point` and joins the point of each letter that is nearest to it."""
    start, end = (points[np.square(points - control_point).sum(1).argmin()] for points in (left_points, right_points))
    t = np.linspace(0, 1, 5)[:, None]
    bend = (control_point - (start + end) / 2) * rng.uniform(0, 2.5)
    return TokenStrokes.from_strokes("", [start + (end - start) * t + bend * t * (1 - t)])


def _trim_line(rng: np.random.Generator, indices: np.ndarray, is_ragged: bool) -> np.ndarray:
    """Randomly indent or shorten a line's point `indices` if `is_ragged`.

    The random draws are made in either case, so that a seed's later draws do not depend on `is_ragged`.
    """
    indent_fraction = rng.uniform(0, 0.2)
    start_fraction = indent_fraction if rng.random() < 0.25 and is_ragged else 0
    end_fraction = rng.uniform(0.1, 1) if rng.random() < 0.15 and is_ragged else 1
    return indices[int(start_fraction * len(indices)) : int(end_fraction * len(indices))]


class TextComposer:
    """Composes pages from `glyph_source`. `jitter` is the strength of the distortion that is added to its glyphs."""

    def __init__(self, glyph_source: GlyphSource, jitter: float) -> None:
        self.glyph_source = glyph_source
        self._jitter = jitter

    def _write_line(
        self,
        rng: np.random.Generator,
        stream: GlyphStream,
        path: np.ndarray,
        glyph_transform: np.ndarray,
        *,
        rotate_glyphs: bool,
        is_vertical: bool,
    ) -> tuple[WrittenLine, list[TokenStrokes]] | None:
        """Fill `path` with glyphs from `stream`, and return the labels and the ink, or None if no glyph fits.

        The 2x2 `glyph_transform` applies to every glyph. `rotate_glyphs` aligns each glyph with the path's tangent.
        """
        arc_lengths = np.concatenate([[0], np.hypot(*np.diff(path, axis=0).T).cumsum()])
        axis = 1 if is_vertical else 0
        glyphs = []
        remaining_length = arc_lengths[-1] + 1
        while remaining_length > 0:
            glyph = next(stream.glyphs)
            glyphs.append(glyph)
            remaining_length -= np.ptp(get_points(glyph)[:, axis]) * glyph_transform[axis, axis] + 0.08

        # Advances are measured after scaling but before shearing, because slanted glyphs interlock.
        jitter = self._jitter * (0.05 if stream.is_printed else rng.uniform(0.4, 1.3))
        points, glyph_indices = _distort_glyphs(rng, glyphs, jitter)
        points *= glyph_transform.diagonal()
        starts = np.searchsorted(glyph_indices, np.arange(len(glyphs)))
        minima, maxima = compute_segment_bounds(points, starts)
        advances = stream.compute_advances((maxima - minima)[:, axis])
        centers = (minima + maxima) / 2
        if not is_vertical:
            centers[:, 1] = 0  # A glyph in a horizontal line keeps its height relative to the midline.
        points -= centers[glyph_indices]
        points = points @ (glyph_transform / glyph_transform.diagonal()[:, None])

        positions = advances.cumsum() - advances / 2 - advances[0] / 2
        anchors = np.stack([np.interp(positions, arc_lengths, coordinates) for coordinates in path.T], 1)
        anchors += rng.normal(0, 0.05 * jitter, anchors.shape)
        if rotate_glyphs:
            dx, dy = np.gradient(path, axis=0).T
            angles = np.interp(positions, arc_lengths, np.arctan2(dy, dx))[glyph_indices]
            rotated = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * angles)
            points = np.stack([rotated.real, rotated.imag], 1)
        points += anchors[glyph_indices]

        text = "".join(
            glyph.token for glyph, position in zip(glyphs, positions, strict=True) if position <= arc_lengths[-1]
        )
        inked_indices = [index for index, character in enumerate(text) if character != " "]
        if not inked_indices:
            return None
        glyph_points = np.split(points, starts[1:])
        elements = [glyphs[index].with_points(glyph_points[index]) for index in inked_indices]
        for left, right in pairwise(inked_indices):
            if text[left : right + 1].isalpha() and rng.random() < stream.ligature_probability:
                control_point = (anchors[left] + anchors[right]) / 2 + (0, rng.uniform(-0.2, 0.55))
                elements.append(_build_ligature(rng, glyph_points[left], glyph_points[right], control_point))
        boxes = np.hstack(compute_segment_bounds(points, starts))
        return WrittenLine(text.strip(), anchors[inked_indices], boxes[inked_indices]), elements

    def _generate_line_paths(
        self,
        rng: np.random.Generator,
        page_size: np.ndarray,
        orientation: LineOrientation,
        line_pitch: float,
        is_ragged: bool,
    ) -> list[np.ndarray]:
        """Return parallel polylines within `page_size`. If `is_ragged`, they are irregular in direction and length."""
        # Vertical lines are generated as horizontal ones on the transposed page.
        is_vertical = orientation == "vertical"
        width, height = page_size[::-1] if is_vertical else page_size
        skew = rng.normal(0, 0.015)
        slope, waviness = (skew, 0.05) if is_ragged else (0.0, 0.0)
        if orientation == "slanted":
            slope = rng.uniform(0.08, 0.4) * rng.choice([-1, 1])
        elif orientation == "curved":
            waviness = rng.uniform(0.15, 0.4)
        wave_scale = rng.uniform(1.5, 4.5)
        x = np.arange(_MARGIN, width - _MARGIN, _PATH_STEP)
        y = slope * x + waviness * rng.uniform(0.5, 1) * wave_scale * np.sin(x / wave_scale + rng.uniform(0, 7))

        margin = max(_MARGIN, 0.45 * self.glyph_source.line_pitch_range[0])
        max_slope = abs(slope) + waviness
        # Steep lines start above the page, so that they also fill its top corner.
        first_offset = margin - (y.max() if max_slope > 0.12 else y.min())
        paths = []
        for offset in np.arange(first_offset, height - y.min(), line_pitch * np.hypot(1, max_slope)):
            path = np.stack([x, y + offset + rng.normal(0, 0.04)], 1)
            visible_indices = np.flatnonzero((path[:, 1] > margin - 0.15) & (path[:, 1] < height - margin))
            visible_runs = np.split(visible_indices, np.flatnonzero(np.diff(visible_indices) > 1) + 1)
            indices = _trim_line(rng, max(visible_runs, key=len), is_ragged)
            if len(indices) > 2:
                paths.append(path[indices, ::-1] if is_vertical else path[indices])
        return paths

    def __call__(
        self,
        rng: np.random.Generator,
        shape: tuple[int, int],
        character_size_px: float,
        orientation: LineOrientation = "straight",
        dense: bool = False,
    ) -> WrittenPage:
        """Compose a page of clean ink. `dense` fills it with tightly spaced characters in random order."""
        source = self.glyph_source
        stream = source.create_stream(rng, dense)
        line_pitch = source.line_pitch_range[0] if dense else rng.uniform(*source.line_pitch_range)
        is_vertical = orientation == "vertical"
        rotate_glyphs = not is_vertical and rng.random() < 0.7
        jitter = 0 if stream.is_printed else self._jitter
        cursiveness = stream.ligature_probability
        page_size = np.array(shape[::-1]) / character_size_px
        lines = []
        elements = []
        for path in self._generate_line_paths(rng, page_size, orientation, line_pitch, is_ragged=not dense):
            stretch = np.exp(rng.normal(0, 0.09 + 0.08 * cursiveness) * jitter)
            slant = rng.normal(-0.2 * cursiveness, 0.1 + 0.17 * cursiveness) * jitter
            transform = np.array([[stretch, rng.normal(0, 0.06 * jitter)], [slant, 1 / stretch]])
            result = self._write_line(
                rng, stream, path, transform, rotate_glyphs=rotate_glyphs, is_vertical=is_vertical
            )
            if result:
                line, line_elements = result
                lines.append(line)
                elements += line_elements

        pen_width = rng.triangular(*source.pen_width_distribution) * character_size_px / source.size
        canvas = Canvas.from_shape(*shape)
        canvas.draw_block(Block(tuple(elements)).scale_by(character_size_px), pen_width)
        box_padding = 0 if stream.is_printed else np.array([-0.5, -0.5, 0.5, 0.5]) * pen_width
        pixel_lines = [
            WrittenLine(line.text, line.anchors * character_size_px, line.boxes * character_size_px + box_padding)
            for line in lines
        ]
        return WrittenPage(canvas.ink, pixel_lines)
