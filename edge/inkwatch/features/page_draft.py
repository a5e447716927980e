"""Builds a page's features from the writer model's outputs, for a sample of its windows or for all."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Self, cast

import numpy as np

from inkwatch.features.line_embedding import EmbeddedPart, LineEmbedder
from inkwatch.features.records import EMBEDDING_DTYPE, SCRIPT_CLASSES, LineFeatures, PageFeatures
from inkwatch.features.symbols import LineSymbols
from inkwatch.layout.analyzer import Layout
from inkwatch.layout.ink_profiles import encode_ink_profile, sample_lines
from inkwatch.layout.lines import find_regions
from inkwatch.protocol.results import NotCheckedReason, PixelBox

_PRINT_PROBABILITY_THRESHOLD = 0.4  # about 7 in 1,000 handwritten formulas exceed it

type _UncheckedRegion = tuple[NotCheckedReason, PixelBox]


@dataclass(frozen=True)
class PartContent:
    """What does not depend on a part's embeddings. `symbols` and `ink_samples` have an entry for each answer line."""

    symbols: Sequence[LineSymbols]
    ink_samples: Sequence[np.ndarray]
    unchecked_regions: Sequence[_UncheckedRegion]

    @classmethod
    def from_layout(cls, layout: Layout, symbols: Sequence[LineSymbols]) -> Self:
        ink_samples = sample_lines(layout.page.ink, layout.answer_lines)
        return cls(symbols, ink_samples, list(_find_unchecked_regions(layout.scan.size, layout)))


@dataclass(frozen=True)
class PageDraft:
    """A page whose lines may have only a sample of their windows embedded.

    `page` lacks what depends on the embeddings, and `contents` has an entry for each of `parts`.
    """

    embedder: LineEmbedder
    page: PageFeatures
    parts: Sequence[EmbeddedPart]
    contents: Sequence[PartContent]

    @property
    def is_complete(self) -> bool:
        return all(part.is_complete for part in self.parts)

    def complete(self) -> PageDraft:
        """Return the draft with every window embedded."""
        if self.is_complete:
            return self
        return replace(self, parts=list(map(self.embedder.complete_part, self.parts)))

    @cached_property
    def features(self) -> PageFeatures:
        lines: list[LineFeatures] = []
        unchecked_regions = list(self.page.unchecked)
        ink_profile = b""
        for part, content in zip(self.parts, self.contents, strict=True):
            part_lines = list(self._iter_lines(part, content.symbols)) if content.symbols else []
            handwritten_mask = [not _is_printed(line) for line in part_lines]
            lines += compress(part_lines, handwritten_mask)
            unchecked_regions += content.unchecked_regions
            unchecked_regions += [("print", line.box) for line in part_lines if _is_printed(line)]
            ink_profile += encode_ink_profile(list(compress(content.ink_samples, handwritten_mask)))
        return replace(self.page, lines=tuple(lines), unchecked=tuple(unchecked_regions), ink_profile=ink_profile)

    def _iter_lines(self, part: EmbeddedPart, line_symbols: Sequence[LineSymbols]) -> Iterator[LineFeatures]:
        image, lines, outputs = part.layout.page, part.layout.answer_lines, part.outputs
        window_height, window_width = self.embedder.model.window_shape
        steps, lefts, tops, filled_widths = part.windows[:, [0, 2, 5, 6]].T
        ink_boxes = np.stack([lefts, tops, lefts + steps * filled_widths, tops + steps * window_height], axis=1)
        window_boxes = image.to_pixel_boxes(part.sample.merge_boxes(ink_boxes), self.page.size)
        window_weights = filled_widths[part.sample.selected_indices] / window_width
        line_boxes = image.to_pixel_boxes(np.array([line.box for line in lines]), self.page.size).tolist()
        output_ranges = pairwise(np.searchsorted(part.output_line_indices, range(len(lines) + 1)).tolist())
        embeddings = outputs["embedding"].astype(EMBEDDING_DTYPE)
        is_upside_down = abs(image.rotation - self.page.rotation) == 180
        for line, box, symbols, (start, end) in zip(lines, line_boxes, line_symbols, output_ranges, strict=True):
            yield LineFeatures(
                kind=line.kind,
                box=tuple(box),
                window_boxes=tuple(map(tuple, window_boxes[start:end].tolist())),
                window_weights=tuple(window_weights[start:end].tolist()),
                window_embeddings=embeddings[start:end].tobytes(),
                script_probabilities=tuple(outputs["script"][start:end].mean(0).astype(float).round(3).tolist()),
                symbol_labels=tuple(symbols.labels.tolist()),
                symbol_embeddings=symbols.embeddings.astype(EMBEDDING_DTYPE).tobytes(),
                upside_down=is_upside_down,
            )


def _find_unchecked_regions(scan_size: tuple[int, int], layout: Layout) -> Iterator[_UncheckedRegion]:
    """Yield the regions that the layout model classified as anything but lines of handwriting."""
    for line in layout.lines:
        if line.kind in ("field", "isolated"):
            yield cast("NotCheckedReason", line.kind), layout.page.to_pixel_box(line.box, scan_size)
    for kind in ("drawing", "print"):
        for box in find_regions(layout.maps, kind):
            yield kind, layout.page.to_pixel_box(box, scan_size)


def _is_printed(line: LineFeatures) -> bool:
    """Return whether the writer model sees print. The layout model takes some typeset formulas for handwritten."""
    return line.script_probabilities[SCRIPT_CLASSES.index("print")] > _PRINT_PROBABILITY_THRESHOLD
