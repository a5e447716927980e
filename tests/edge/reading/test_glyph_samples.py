from types import SimpleNamespace

import numpy as np

from inkwatch.config import TextSettings
from inkwatch.protocol.results import Page, Place
from inkwatch.reading.glyph_samples import GlyphCollector, GlyphRecognizer
from inkwatch.scans.loader import read_pages
from inkwatch_engines.onnx_runtime import CpuDevice
from tests.support.synthetic_pages import (
    encode_png,
    paste_ink,
    render_chinese_page,
    render_formula_page,
    render_handwriting,
)


def count_samples(gray, passage_box, reference_box, mirrored=False, upside_down=False):
    """Return the number of passage samples and of reference samples for each symbol that both have."""
    passage = Place(page=1, box=passage_box, upside_down=upside_down)
    result = SimpleNamespace(regions=[passage], reference=[Place(page=1, box=reference_box)])
    collector = GlyphCollector(GlyphRecognizer(CpuDevice(1), TextSettings()).recognize_glyphs, result)
    page = Page.model_construct(number=1, dpi=300, rotation=0, mirrored=mirrored)
    collector.add_page(next(read_pages(encode_png(gray, 300))), page)
    return {
        comparison.symbol: (len(comparison.passage_samples), len(comparison.reference_samples))
        for comparison in collector.get_comparisons()
    }


def test_collector_chinese_text_compares_only_shared_symbols():
    page, _ = render_chinese_page(["学生学习写字", "学生在教室里", "学习写字很难"])
    counts = count_samples(page, passage_box=(0, 90, 900, 170), reference_box=(0, 180, 900, 260))
    assert counts == {"学": (2, 1), "生": (1, 1)}


def test_collector_mirrored_page_with_upside_down_passage_is_read_upright():
    page, _ = render_chinese_page(["学生学习写字", "学生在教室里", "学习写字很难"])
    page[90:170] = np.rot90(page[90:170], 2).copy()
    counts = count_samples(page[:, ::-1], (0, 90, 900, 170), (0, 180, 900, 260), mirrored=True, upside_down=True)
    assert counts == {"学": (2, 1), "生": (1, 1)}


def test_collector_mixed_page_samples_prose_and_formulas():
    page, _ = render_formula_page(["x+2=7", "3+5=8", "6x+3=42+5x"])
    prose_ink = np.zeros_like(page)
    lines_by_y = {100: "une grande maison", 210: "des pommes rouges", 1020: "dans une semaine", 1130: "un grand merci"}
    for y, text in lines_by_y.items():
        paste_ink(prose_ink, render_handwriting(text), 250, y)
    page = np.minimum(page, 255 - prose_ink)
    symbols = set(count_samples(page, passage_box=(0, 0, 1748, 530), reference_box=(0, 540, 1748, 1500)))
    assert symbols >= {"x", "2", "e", "n"}
    assert symbols.isdisjoint({"7", "8", "p"})
