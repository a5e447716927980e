import gzip
import json
import zipfile
from itertools import islice

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from latex2mathml.converter import convert

from inkwatch.config import Settings
from inkwatch.layout.image_ops import resize_image
from inkwatch.models import load_reader_models
from inkwatch.reading.crops import normalize_contrast
from inkwatch.reading.formulas.latex import END, STRUCTURAL_TOKENS, LatexGrammarState, format_latex
from inkwatch.reading.readers import Readers
from inkwatch.scans.loader import read_pages
from inkwatch_engines.ink import extract_ink
from inkwatch_engines.onnx_runtime import CpuDevice
from tests.support.synthetic_pages import compute_iou, render_formula, render_formula_page, render_fraction
from tools.data.formulas import read_formula_records
from tools.data.text_lines import read_word_images
from tools.evaluate.formulas import fits_on_line, generate_answer_sheets
from tools.synth.figures import generate_figure_paths


@pytest.fixture(scope="module")
def vocabulary():
    *_, decoder = load_reader_models(Settings(analyses=["formulas"]))["formulas"]
    return decoder.metadata["tokens"]


def add_grid_lines(gray):
    gray = gray.copy()
    for lines in (gray[7::59], gray[8::59], gray[:, 20::59], gray[:, 21::59]):
        np.minimum(lines, 150, out=lines)
    return gray


def test_formula_reader_crop_returns_latex_and_symbol_boxes(read_first_page):
    image = render_fraction("x+2", "5")
    (actual,) = read_first_page("formulas", image)
    assert actual.latex == "\\frac { x + 2 } { 5 }"
    x, y, width, height = cv2.boundingRect(255 - image)
    assert compute_iou(actual.box, (x, y, x + width, y + height)) > 0.75
    centers = {symbol.text: np.reshape(symbol.box, (2, 2)).mean(0) for symbol in actual.symbols}
    assert centers["x"][0] < centers["+"][0] < centers["2"][0]
    assert centers["+"][1] < centers["\\frac"][1] < centers["5"][1]


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda gray: gray, id="unchanged"),
        pytest.param(lambda gray: 255 - gray, id="inverted"),
        pytest.param(lambda gray: cv2.resize(gray, None, fx=0.35, fy=0.35, interpolation=cv2.INTER_AREA), id="small"),
        pytest.param(lambda gray: cv2.resize(gray, None, fx=7, fy=7), id="large"),
        pytest.param(lambda gray: np.pad(gray, 500, constant_values=255), id="padded"),
        pytest.param(lambda gray: gray // 4 + 150, id="low_contrast"),
        pytest.param(add_grid_lines, id="grid_lines"),
    ],
)
def test_formula_reader_transformed_crop_returns_same_latex(read_first_page, transform):
    assert [result.latex for result in read_first_page("formulas", transform(render_formula("3x+25=67")))] == [
        "3 x + 2 5 = 6 7"
    ]


@pytest.mark.parametrize("quarter_turns", [0, 2])
def test_formula_reader_page_returns_formulas_in_order_in_scan_pixels(read_first_page, quarter_turns):
    texts = ["x+2=7+8+36", "6x+3=42+5x", "28+35=63"]
    page, expected_boxes = render_formula_page(texts)
    if quarter_turns:
        height, width = page.shape
        expected_boxes = [(width - x1, height - y1, width - x0, height - y0) for x0, y0, x1, y1 in expected_boxes]
    results = read_first_page("formulas", np.rot90(page, quarter_turns), 300)
    assert [result.latex.replace(" ", "") for result in results] == texts
    for result, expected_box in zip(results, expected_boxes, strict=True):
        assert compute_iou(result.box, expected_box) > 0.7


def test_formula_reader_blanks_drawings_and_prose_return_nothing(read_first_page, samples):
    rng = np.random.default_rng(0)
    images = [np.full(shape, level, np.uint8) for shape in ((1, 1), (2, 3000), (200, 500)) for level in (0, 128, 255)]
    images.append(rng.normal(230, 6, (150, 500)).clip(0, 255).astype(np.uint8))
    images.append(add_grid_lines(np.full((150, 500), 255, np.uint8)))
    for _ in range(8):
        paths = [(30 + path * (500, 400)).astype(np.int32) for path in generate_figure_paths(rng)]
        images.append(cv2.polylines(np.full((460, 560), 255, np.uint8), paths, False, 0, 3, cv2.LINE_AA))
    images.append(samples["clean"][0].read_bytes())
    assert [read_first_page("formulas", image) for image in images] == [[]] * len(images)


@given(random=st.randoms(use_true_random=True))
def test_latex_grammar_any_allowed_sequence_is_well_formed(vocabulary, random):
    target_length = 25
    state = LatexGrammarState()
    tokens = []
    while END not in tokens:
        candidates = [*STRUCTURAL_TOKENS] * 30 + vocabulary
        if len(tokens) < target_length:
            candidates += ["\\frac", "\\sqrt", "root", "]", "\\sum"] * 10
        allowed_tokens = sorted(filter(state.allows_token, candidates))
        closing_token = state.pending_tokens[-1]
        should_close = len(tokens) > target_length and closing_token in allowed_tokens
        tokens.append(closing_token if should_close else random.choice(allowed_tokens))
        state = state.consume_token(tokens[-1])
    latex = format_latex(tokens[:-1])
    assert latex.split().count("{") == latex.split().count("}")
    assert "{ }" not in latex.replace("\\{", "(")
    assert not latex or convert(latex).startswith("<math")  # convert raises on double or dangling scripts


def test_formula_reader_real_bitmaps_reach_exact_match_rate(read_first_page, real_data_directory):
    with gzip.open(real_data_directory / "formulas/test2016.jsonl.gz", "rt") as lines:
        records = list(map(json.loads, lines))[::20]
    with zipfile.ZipFile(real_data_directory / "formulas/wap_bitmaps_test2016.zip") as bitmaps:
        matches = [
            [result.latex for result in read_first_page("formulas", bitmaps.read(f"{record['id']}.png"))]
            == [record["latex"]]
            for record in records
        ]
    assert np.mean(matches) > 0.45


def test_formula_reader_real_limit_under_its_sign_on_page_is_one_formula(real_data_directory):
    records = read_formula_records(real_data_directory / "formulas/test2014.jsonl.gz")
    records = [record for record in records if "\\lim " in record["latex"] and fits_on_line(record)][:6]
    ((content, _),) = generate_answer_sheets(np.random.default_rng(0), records)
    pages = Readers(CpuDevice(1), Settings(analyses=["formulas"])).read_scans(read_pages(content))
    formulas = [formula.latex for page in pages for formula in page.formulas]
    assert sum("\\lim" in latex and "\\rightarrow" in latex for latex in formulas) >= 5


def test_formula_reader_real_russian_word_before_formula_is_skipped(read_first_page, real_data_directory):
    formula = render_formula("3x+25=67")
    images = read_word_images(real_data_directory / "cyrillic_words")
    matches = []
    for word, _ in islice(((word, row) for word, row in images if row["text"].isalpha() and len(row["text"]) > 3), 10):
        word = 255 - normalize_contrast(extract_ink(resize_image(word, 0.6 * len(formula) / len(word))))
        top = (len(formula) - len(word)) // 2
        word = np.pad(word, ((top, len(formula) - len(word) - top), (20, 0)), constant_values=255)
        results = read_first_page("formulas", np.hstack([word, formula]))
        matches.append([result.latex for result in results] == ["3 x + 2 5 = 6 7"])
    assert sum(matches) >= 7
