"""Splits a page whose two parts have different orientations, as a spread with one half upside down."""

from collections.abc import Iterator

import numpy as np

from inkwatch.layout.analyzer import Layout, LayoutAnalyzer
from inkwatch.layout.geometry import Box, crop_image
from inkwatch.layout.slices import LINE_VOTE_COUNT

_MIN_ROTATED_FRACTION_OF_PAGE = 0.2
_MIN_ROTATED_FRACTION_OF_SLICE = 0.7
_MIN_TEXT_PROBABILITY = 0.5
_MAX_GAP_TEXT_CELL_COUNT = 2  # in one row or column of cells
_MIN_GAP_CELL_COUNT = 4
_MAX_SPLIT_COUNT = 4


def _has_mixed_orientations(layout: Layout) -> bool:
    slice_votes = layout.maps.slice_votes
    totals, rotated_counts = slice_votes.sum(1), slice_votes[:, 1:].max(1, initial=0)
    is_rotated_slice = rotated_counts > np.maximum(_MIN_ROTATED_FRACTION_OF_SLICE * totals, LINE_VOTE_COUNT)
    min_rotated_count = max(_MIN_ROTATED_FRACTION_OF_PAGE * totals.sum(), LINE_VOTE_COUNT)
    return bool(is_rotated_slice.any() or rotated_counts.sum() > min_rotated_count)


def _iter_splits(layout: Layout) -> Iterator[tuple[Box, Box]]:
    """Yield pairs of boxes that cover the page: its halves first, then the splits at the widest gaps in the text."""
    height, width = layout.page.ink.shape
    cell_size = layout.maps.cell_size
    text_mask = layout.maps.sum_channels("prose", "formula", "field") > _MIN_TEXT_PROBABILITY
    splits = []
    for axis, length in enumerate((width, height)):
        text_indices = np.flatnonzero(text_mask.sum(axis) > _MAX_GAP_TEXT_CELL_COUNT)
        if not np.isin(length // 2 // cell_size, text_indices):
            splits.append((np.inf, length, axis, length / 2))
        for index in np.flatnonzero(np.diff(text_indices) > _MIN_GAP_CELL_COUNT):
            start, end = (text_indices[index : index + 2] + 0.5) * cell_size
            if not start < length / 2 < end:
                splits.append((end - start, length, axis, (start + end) / 2))
    for _, _, axis, position in sorted(splits, reverse=True)[:_MAX_SPLIT_COUNT]:
        if axis == 0:
            yield (0, 0, position, height), (position, 0, width, height)
        else:
            yield (0, 0, width, position), (0, position, width, height)


def split_by_orientation(analyzer: LayoutAnalyzer, layout: Layout) -> list[Layout]:
    """Return an upright layout for each part, from the scan's top left, or none if the page has one orientation."""
    if not _has_mixed_orientations(layout):
        return []
    for boxes in _iter_splits(layout):
        ordered_boxes = sorted(boxes, key=lambda box: layout.page.to_scan_boxes(np.array([box])).sum())
        parts: list[Layout] = []
        for box in ordered_boxes:
            parts.append(analyzer.analyze_image(layout, crop_image(layout.page, box)))
            if not parts[-1].maps.is_upright:
                break
        else:
            if parts[0].rotation != parts[1].rotation:
                return parts
    return []
