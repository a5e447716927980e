"""Images of single glyphs cropped from scans. `reading.glyph_samples` creates them and `reports.chart` draws them."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class GlyphSample:
    """An upright grayscale crop of one glyph, with a margin. `confidence` is that of its recognition."""

    gray: np.ndarray
    dpi: float
    confidence: float


@dataclass(frozen=True)
class GlyphComparison:
    """The samples of one symbol from the flagged passages and from the reference, by descending confidence."""

    symbol: str
    passage_samples: list[GlyphSample]
    reference_samples: list[GlyphSample]
