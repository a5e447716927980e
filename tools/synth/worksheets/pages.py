"""Arranges exercises on a worksheet and simulates a photo of it. Lengths are in digit heights unless stated."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from inkwatch.layout.geometry import get_corners
from tools.data.arithmetic import read_transcripts
from tools.synth.blocks import Block
from tools.synth.canvas import Canvas
from tools.synth.fonts import LETTERS
from tools.synth.sampling import choose_random, generate_random_text
from tools.synth.scanner import simulate_photo
from tools.synth.stroke_renderer import compute_token_boxes
from tools.synth.worksheets.exercises import ExerciseGenerator
from tools.synth.worksheets.glyphs import HANZI, PrintGlyphSource, WriterSampler, build_stroke_block
from tools.synth.worksheets.style import sample_worksheet_style
from tools.synth.worksheets.typesetter import CIRCLE, Typesetter

# Items are repeated in proportion to their probability. An empty format omits the exercise numbers.
_NUMBER_FORMATS = ("", "", "", "", "{}.", "({})", "{})", CIRCLE)
_HEADING_ALPHABETS = (LETTERS["latin"], LETTERS["latin"], LETTERS["cyrillic"], HANZI)
_NUMBER_COLUMN_WIDTH = 4.5
_MIN_DECORATED_ROW_GAP = 0.9  # Frames and scratch work need more space than this between rows.
_HEIGHT_BUCKET_SIZE = 2.6


@dataclass(frozen=True)
class PlacedExercise:
    """The ground truth of an exercise, in pixels of the photo.

    Attributes:
        token_boxes: One row for each of `tokens`.
        number_width: The distance from the start of the exercise's number to the left edge of `box`.
    """

    tokens: list[str]
    correct: bool | None
    box: np.ndarray
    token_boxes: np.ndarray
    number_width: float


@dataclass(frozen=True)
class Worksheet:
    """A grayscale photo and its exercises. `digit_height_px` is the height of a printed digit, in pixels."""

    gray: np.ndarray
    exercises: list[PlacedExercise]
    digit_height_px: float


@dataclass
class _Layout:
    """The positioned exercises, the width that each one's number occupies, and all other ink."""

    exercises: list[Block] = field(default_factory=list)
    number_widths: list[float] = field(default_factory=list)
    decorations: list[Block] = field(default_factory=list)


def _sample_homography(rng: np.random.Generator, sheet_size: np.ndarray, digit_height_px: float) -> np.ndarray:
    """Return a perspective transform from the sheet to a photo in which a digit is about `digit_height_px` high."""
    source = get_corners((0, 0, sheet_size[0], sheet_size[1]))
    angle = rng.normal(0, 0.02)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    target = (source + rng.normal(0, 0.018 * sheet_size.min(), (4, 2))) @ rotation
    target = target * (np.exp(rng.normal(0, 0.07)), 1) * digit_height_px
    return cv2.getPerspectiveTransform(source.astype(np.float32), (target - target.min(0)).astype(np.float32))


def _warp_block(block: Block, homography: np.ndarray) -> Block:
    return block.map_points(lambda points: cv2.perspectiveTransform(points[None], homography)[0])


def _generate_heading(rng: np.random.Generator) -> str:
    words = generate_random_text(rng, choose_random(rng, _HEADING_ALPHABETS), int(rng.integers(5, 25)))
    prefix = choose_random(rng, ["", "", f"{rng.integers(1, 20)}. "])
    suffix = choose_random(rng, ["", ":", f" {rng.integers(100)}"])
    return prefix + words + suffix


def _arrange_in_grid(rng: np.random.Generator, exercises: Sequence[Block], typesetter: Typesetter) -> _Layout:
    """Position `exercises` row by row, and add random headings, numbers, frames, scratch work and separators."""
    column_count = int(rng.integers(2, 5))
    number_format = choose_random(rng, _NUMBER_FORMATS)
    column_gap = rng.uniform(1.6, 5)
    row_gap = rng.uniform(0.3, 2.2)
    indent = _NUMBER_COLUMN_WIDTH if number_format else 0.0
    column_widths = [
        max((block.size[0] for block in exercises[column::column_count]), default=0) + column_gap + indent
        for column in range(column_count)
    ]
    y = rng.uniform(1, 4)
    is_spacious = row_gap > _MIN_DECORATED_ROW_GAP
    is_framed = is_spacious and rng.random() < 0.15
    layout = _Layout()
    for row_index, row in enumerate(batched(exercises, column_count, strict=False)):
        if rng.random() < (0.7 if row_index == 0 else 0.15):
            heading = typesetter.typeset_text(_generate_heading(rng))
            layout.decorations.append(heading.translate(rng.uniform(1, 6), y - heading.box[1]))
            y += heading.size[1] + row_gap
        for column, unplaced in enumerate(row):
            block = unplaced.translate(2 + sum(column_widths[:column]) + indent - unplaced.box[0], y - unplaced.box[1])
            layout.exercises.append(block)
            number_x = block.box[0]
            if number_format:
                number = typesetter.typeset_exercise_number(number_format, len(layout.exercises))
                number_x -= number.size[0] + rng.uniform(0.9, 1.3)
                layout.decorations.append(number.translate(number_x, Block(block.elements[:1]).center[1]))
            layout.number_widths.append(block.box[0] - number_x)
            if is_framed:
                frame = get_corners(tuple(block.box + rng.uniform(0.15, 0.45, 4) * (-1, -1, 1, 1)))
                layout.decorations.append(build_stroke_block("", frame[[0, 1, 2, 3, 0]], is_printed=True))
            if is_spacious and block.size[1] < 2.2 and rng.random() < 0.08:
                layout.decorations.append(typesetter.typeset_scratch_work(block))
        y += max(block.size[1] for block in row) + row_gap
        if rng.random() < 0.1:
            separator = [(0.5, y - row_gap / 2), (sum(column_widths), y - row_gap / 2)]
            layout.decorations.append(build_stroke_block("", separator, is_printed=True))
    return layout


def _draw_ruled_lines(rng: np.random.Generator, ink: np.ndarray, digit_height_px: float) -> None:
    """Draw faint horizontal lines or a faint grid on `ink`."""
    pitch = rng.uniform(1.2, 2.5) * digit_height_px
    alpha = np.uint8(rng.uniform(20, 90))
    direction_count = rng.integers(1, 3)
    for view in (ink, ink.T)[:direction_count]:
        rows = np.arange(0, len(view), pitch).astype(int)
        view[rows] = np.maximum(view[rows], alpha)


class WorksheetComposer:
    """Composes worksheets from the exercises in `transcript_path`, answered in the handwriting of `writers`."""

    def __init__(self, transcript_path: Path, font_directory: Path, writers: WriterSampler) -> None:
        self._generate_exercise = ExerciseGenerator(read_transcripts(transcript_path))
        self._print_source = PrintGlyphSource(font_directory)
        self._writers = writers

    @classmethod
    def for_training(cls, data_directory: Path, font_directory: Path) -> Self:
        """Create a composer that excludes the holdout writers."""
        writers = WriterSampler(
            data_directory,
            font_directory,
            holdout=False,
            formula_path=min(data_directory.glob("formulas/*.jsonl.gz")),
            hanzi_paths=sorted(data_directory.glob("hanzi/*.npz")),
        )
        return cls(data_directory / "arithmetic/exercises.tsv.gz", font_directory, writers)

    def __call__(
        self, rng: np.random.Generator, exercise_count: int, digit_height_px: float, hard: bool = False
    ) -> Worksheet:
        """Compose a worksheet. A hard one has crowded, faint writing in a poor photo, and is partly illegible."""
        style = sample_worksheet_style(rng, self._print_source, self._writers, hard)
        typesetter = Typesetter(rng, self._writers, style)
        exercises = [self._generate_exercise(rng) for _ in range(exercise_count)]
        graded_blocks = [(typesetter.typeset_exercise(exercise.tokens), exercise.correct) for exercise in exercises]
        # Exercises of similar height share a row.
        graded_blocks.sort(key=lambda pair: pair[0].size[1] // _HEIGHT_BUCKET_SIZE)
        layout = _arrange_in_grid(rng, [block for block, _ in graded_blocks], typesetter)

        sheet_size = Block.join(layout.exercises + layout.decorations).box[2:] + rng.uniform(1, 3, 2)
        homography = _sample_homography(rng, sheet_size, digit_height_px)
        blocks = [_warp_block(block, homography) for block in layout.exercises]
        page = Block.join([_warp_block(Block.join(layout.decorations), homography), *blocks])

        width, height = (page.box[2:] + 2 * digit_height_px).astype(int)
        printed = Canvas.from_shape(height, width)
        printed_block = Block(tuple(element for element in page.elements if element.is_printed))
        printed.draw_block(printed_block, rng.uniform(0.04, 0.09) * digit_height_px)
        if rng.random() < 0.2:
            _draw_ruled_lines(rng, printed.ink, digit_height_px)
        handwritten = Canvas.from_shape(height, width)
        handwritten_block = Block(tuple(element for element in page.elements if not element.is_printed))
        pen_width = style.writer_style.pen_width * style.handwriting_size**0.7
        handwritten.draw_block(handwritten_block, pen_width * digit_height_px)

        placed_exercises = [
            PlacedExercise(
                tokens=block.tokens,
                correct=correct,
                box=Block(tuple(element for element in block.elements if element.token)).box,
                token_boxes=compute_token_boxes(block),
                number_width=number_width * digit_height_px,
            )
            for block, (_, correct), number_width in zip(blocks, graded_blocks, layout.number_widths, strict=True)
        ]
        gray = simulate_photo(rng, printed, handwritten, digit_height_px, pen_width, hard)
        return Worksheet(gray, placed_exercises, digit_height_px)
