"""Runs the networks on decoded pages and returns their features."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from inkwatch.features.barcodes import read_barcodes
from inkwatch.features.line_embedding import EmbeddedPart, LineEmbedder
from inkwatch.features.page_correction import CorrectedPage, PageCorrector
from inkwatch.features.page_draft import PageDraft, PartContent
from inkwatch.features.records import EMPTY_READINGS, PageFeatures
from inkwatch.features.symbols import find_symbols
from inkwatch.layout.analyzer import Layout, LayoutAnalyzer
from inkwatch.models import Models
from inkwatch.scans.page import Scan
from inkwatch_engines.device import Device

if TYPE_CHECKING:
    from inkwatch.reading.readers import Readers

_DIGEST_ROW_STRIDE = 7


class FeatureExtractor:
    """Extracts `PageFeatures` on `device`, including the output of any `readers`."""

    def __init__(self, models: Models, device: Device, readers: Readers | None = None) -> None:
        self.device = device
        self._models = models
        self._readers = readers

    def extract_features(self, scans: Iterable[Scan]) -> Iterator[PageFeatures]:
        """Yield the features of each page. `scans` must come from one file, since its pages share a scale estimate."""
        return (draft.complete().features for draft in self.extract_drafts(scans))

    def extract_drafts(self, scans: Iterable[Scan]) -> Iterator[PageDraft]:
        """Yield each page of one file with only a sample of its windows embedded."""
        analyzer = LayoutAnalyzer(self.device, self._models.layout)
        embedder = LineEmbedder(self.device, self._models.writer)
        corrector = PageCorrector(embedder, analyzer)
        for scan in scans:
            page = corrector.correct_page(analyzer.analyze_page(scan))
            contents = [self._extract_content(part.layout) for part in page.parts]
            yield PageDraft(embedder, self._describe_page(scan, page), list(map(_release_scan, page.parts)), contents)

    def _extract_content(self, layout: Layout) -> PartContent:
        return PartContent.from_layout(
            layout, find_symbols(self.device, self._models.symbols, layout, layout.answer_lines)
        )

    def _describe_page(self, scan: Scan, page: CorrectedPage) -> PageFeatures:
        first_image = (page.parts[0].layout if page.parts else page.layout).page
        return PageFeatures(
            size=scan.size,
            dpi=page.layout.dpi,
            dpi_measured=scan.dpi is None or page.layout.dpi != scan.dpi[0],
            rotation=first_image.rotation,
            mirrored=first_image.is_mirrored,
            defect=page.defect,
            digest=hashlib.sha256(scan.gray[::_DIGEST_ROW_STRIDE].tobytes()).hexdigest()[:16],
            unchecked=(("poor_scan", (0, 0, *scan.size)),) if page.defect else (),
            barcodes=read_barcodes(page.layout.scan.gray, page.layout.dpi * scan.gray.shape[1] / scan.size[0]),
            symbol_coded=scan.is_symbol_coded,
            readings=self._readers.read(scan, lambda: page.layout) if self._readers else EMPTY_READINGS,
        )


def _release_scan(part: EmbeddedPart) -> EmbeddedPart:
    """Return `part` without the pixels of its scan, since several drafts are kept at a time."""
    scan = replace(part.layout.scan, gray=np.empty((0, 0), np.uint8))
    return replace(part, layout=replace(part.layout, scan=scan))
