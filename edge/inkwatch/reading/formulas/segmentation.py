"""Stacks the rows of a page that may belong to one formula, and divides each stack by how well its parts read."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from inkwatch.layout.analyzer import Layout
from inkwatch.layout.scale import MM
from inkwatch.reading.crops import Crop
from inkwatch.reading.formulas.components import PageComponents, enclose_boxes, list_connected_groups, measure_gaps
from inkwatch.reading.formulas.rows import (
    MAX_SYMBOL_GAP_PX,
    MAX_VERTICAL_GAP_PX,
    Row,
    find_formula_lines,
    find_overlapping_lines,
    find_rows,
)
from inkwatch.reading.sequence_recognizer import Transcript

type TranscribeCrops = Callable[[Sequence[Crop]], list[Transcript | None]]

_MAX_LIMIT_WIDTH_PX = 30 * MM
_MAX_ROW_COUNT = 3  # in one formula
_DRAFT_MARGIN = 0.3  # by which the score of a full reading may exceed that of its draft
_MIN_CONFIDENCE = 1e-30
_ILLEGIBLE_CONFIDENCE = 0.007
# The prior log odds that two rows are one formula. Those of a cluster and of a limit are for rows that touch.
_OVERLAPPING_LINE_LOG_ODDS = 0.5
_CLUSTER_LOG_ODDS = 1.1
_LIMIT_LOG_ODDS = -0.6
_LOG_ODDS_PER_GAP_PX = -0.7 / MM
_MIN_LOG_ODDS = -3.0


@dataclass(frozen=True, eq=False)
class RowStack:
    """Rows from top to bottom. `join_log_odds[i]` are the prior log odds that rows i and i + 1 are one formula."""

    components: PageComponents
    rows: list[Row]
    join_log_odds: list[float]

    def crop_rows(self, start: int, stop: int) -> Crop:
        return self.components.crop(np.any([row.is_member for row in self.rows[start:stop]], 0))


class _Span(NamedTuple):
    stack: RowStack
    start: int
    stop: int

    @property
    def log_odds(self) -> float:
        return sum(self.stack.join_log_odds[self.start : self.stop - 1])

    def crop(self) -> Crop:
        return self.stack.crop_rows(self.start, self.stop)

    def split_into_rows(self) -> list[_Span]:
        return [_Span(self.stack, index, index + 1) for index in range(self.start, self.stop)]


class _Partition(NamedTuple):
    score: float
    transcripts: list[Transcript | None]


def _estimate_join_log_odds(rows: list[Row], boxes: np.ndarray) -> np.ndarray:
    """Return the prior log odds that each two `rows`, whose strokes lie in `boxes`, are one formula."""
    x_gaps, y_gaps = measure_gaps(boxes)
    is_line = np.array([row.line_box is not None for row in rows])
    are_lines = is_line & is_line[:, None]
    line_boxes = np.array([box if row.line_box is None else row.line_box for row, box in zip(rows, boxes, strict=True)])
    is_near = (x_gaps < MAX_SYMBOL_GAP_PX) & (y_gaps < MAX_VERTICAL_GAP_PX)
    is_narrow = boxes[:, 2] - boxes[:, 0] < _MAX_LIMIT_WIDTH_PX
    gap_log_odds = _LOG_ODDS_PER_GAP_PX * y_gaps.clip(0)
    return np.select(
        [
            are_lines & find_overlapping_lines(line_boxes),
            is_near & ~are_lines,
            is_near & (is_narrow | is_narrow[:, None]),
        ],
        [_OVERLAPPING_LINE_LOG_ODDS, _CLUSTER_LOG_ODDS + gap_log_odds, _LIMIT_LOG_ODDS + gap_log_odds],
        -np.inf,
    )


def find_row_stacks(layout: Layout) -> list[RowStack]:
    """Return the stacks of formula rows, in reading order."""
    formula_indices = find_formula_lines(layout)
    if not len(formula_indices):
        return []
    components = PageComponents.from_page(layout.page)
    rows = find_rows(layout, components, formula_indices)
    if not rows:
        return []
    boxes = np.array([enclose_boxes(components.boxes[row.is_member]) for row in rows])
    log_odds = _estimate_join_log_odds(rows, boxes)
    stacks = []
    for group in list_connected_groups(np.isfinite(log_odds)):
        indices = group[boxes[group, 1::2].mean(1).argsort()]
        join_log_odds = [max(float(log_odds[pair]), _MIN_LOG_ODDS) for pair in pairwise(indices)]
        stacks.append(RowStack(components, [rows[index] for index in indices], join_log_odds))
    return stacks


def _score_transcript(transcript: Transcript | None) -> float:
    return math.log(max(transcript.confidence, _MIN_CONFIDENCE) if transcript else _ILLEGIBLE_CONFIDENCE)


def _select_promising(
    spans: Sequence[_Span], transcripts: Mapping[_Span, Transcript | None], scores: Iterable[float]
) -> list[_Span]:
    """Return the `spans` that, with the given `scores`, would be legible and beat their rows as separate formulas."""
    return [
        span
        for span, score in zip(spans, scores, strict=False)
        if score > _score_transcript(None)
        and score + span.log_odds > sum(_score_transcript(transcripts[row]) for row in span.split_into_rows())
    ]


def _partition_stack(stack: RowStack, transcripts: Mapping[_Span, Transcript | None]) -> list[Transcript | None]:
    """Return the most probable sequence of `transcripts` that covers each row of `stack` once."""
    best = [_Partition(0, [])]  # of the first i rows
    for stop in range(1, len(stack.rows) + 1):
        spans = (_Span(stack, start, stop) for start in range(max(0, stop - _MAX_ROW_COUNT), stop))
        partitions = (
            _Partition(
                best[span.start].score + span.log_odds + _score_transcript(transcripts[span]),
                [*best[span.start].transcripts, transcripts[span]],
            )
            for span in spans
            if span in transcripts
        )
        best.append(max(partitions, key=lambda partition: partition.score))
    return best[-1].transcripts


def transcribe_stacks(
    stacks: Sequence[RowStack], transcribe_crops: TranscribeCrops, draft_crops: TranscribeCrops
) -> list[Transcript | None]:
    """Return the transcript of each formula in `stacks`. `draft_crops` is a faster and rougher `transcribe_crops`."""
    rows = [row for stack in stacks for row in _Span(stack, 0, len(stack.rows)).split_into_rows()]
    transcripts = dict(zip(rows, transcribe_crops([row.crop() for row in rows]), strict=True))
    spans = [
        _Span(stack, start, stop)
        for stack, start, _ in rows
        for stop in range(start + 2, min(start + _MAX_ROW_COUNT, len(stack.rows)) + 1)
    ]
    spans = _select_promising(spans, transcripts, repeat(0))  # no score exceeds 0
    drafts = draft_crops([span.crop() for span in spans])
    spans = _select_promising(spans, transcripts, (_score_transcript(draft) + _DRAFT_MARGIN for draft in drafts))
    transcripts.update(zip(spans, transcribe_crops([span.crop() for span in spans]), strict=True))
    return [transcript for stack in stacks for transcript in _partition_stack(stack, transcripts)]
