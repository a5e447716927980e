"""Tests of the verdicts that the bundled models give on synthetic papers."""

import io

import cv2
import numpy as np
import pytest
from PIL import Image

from inkwatch.authorship.calibration import SCORER_NAMES
from inkwatch.config import Settings
from inkwatch.features.records import FileFeatures, PageFeatures
from inkwatch.pipeline import PaperClassifier
from inkwatch.scans.loader import read_pages
from tests.support.factories import build_paper
from tests.support.ground_truth import find_covered_lines
from tools.synth.glyphs import ALPHABETS
from tools.synth.papers import LineSpec, PaperOptions, compose_paper, scan_paper
from tools.synth.samples import write_sample
from tools.synth.sampling import generate_random_text
from tools.synth.synthetic_writer import SyntheticWriter

# The synthetic writers of the "forged" sample.
CANDIDATE = 3
OTHER_WRITER = 4

PAPER_OPTION_CASES = [
    {"style_drift": True},
    {"pen": "changed"},
    {"cross_outs": True},
    {"scan_quality": "poor"},
    {"scan_quality": "bitonal"},
    {"rotated": True},
    {"dpi": 90},
    {"dpi": 600},
    {"header_row_count": 0},
]


@pytest.fixture
def generate_scan(tmp_path):
    """A function that returns the content and ground truth of a paper with one line for each given writer."""

    def generate_content(line_writers, **options):
        path = tmp_path / "paper.tif"
        lines = write_sample(path, line_writers, 7, PaperOptions(**{"dpi": 200, **options}))
        return path.read_bytes(), lines

    return generate_content


def encode_image(pixels, format_name="PNG", **save_options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format_name, **save_options)
    return buffer.getvalue()


def decode_first_page(path):
    return next(read_pages(path.read_bytes())).gray


def list_unchecked_reasons(result):
    return [region.reason for region in result.not_checked]


@pytest.mark.parametrize(
    "line_writers",
    [
        pytest.param([3] * 12 + [4] * 4, id="ending"),
        pytest.param([4] * 4 + [3] * 14, id="opening"),
        pytest.param([3] * 8 + [4] * 12, id="larger part"),
        pytest.param([3] * 5 + [4] * 3 + [3] * 8 + [4] * 3 + [3] * 3, id="several passages"),
        pytest.param([3] * 6 + [4] * 3 + [3] * 8 + [6] * 4, id="third hand"),
        pytest.param([3] * 24 + [4] * 14 + [3] * 20, id="across pages"),
    ],
)
def test_classifier_forged_paper_is_divided_into_regions_and_reference(check_paper, generate_scan, line_writers):
    content, lines = generate_scan(line_writers)
    result = check_paper(content)
    assert result.verdict == "second_hand"
    assert result.threshold < result.score < 1
    assert find_covered_lines(lines, result.regions) == [writer != CANDIDATE for writer in line_writers]
    assert find_covered_lines(lines, result.reference) == [writer == CANDIDATE for writer in line_writers]


@pytest.mark.parametrize("options", PAPER_OPTION_CASES, ids=str)
def test_classifier_clean_paper_under_varied_conditions_is_one_hand(check_paper, generate_scan, options):
    content, _ = generate_scan([CANDIDATE] * 16, **options)
    assert check_paper(content).verdict == "one_hand"


@pytest.mark.parametrize("options", PAPER_OPTION_CASES, ids=str)
def test_classifier_passage_under_varied_conditions_is_located(check_paper, generate_scan, options):
    content, lines = generate_scan([CANDIDATE] * 6 + [OTHER_WRITER] * 5 + [CANDIDATE] * 6, **options)
    assert find_covered_lines(lines, check_paper(content).regions) == [line["hand"] == OTHER_WRITER for line in lines]


@pytest.mark.parametrize(("format_name", "save_options"), [("JPEG", {}), ("PNG", {}), ("PDF", {"dpi": (428, 428)})])
def test_classifier_large_color_page_gives_boxes_in_scan_pixels(check_paper, samples, format_name, save_options):
    scale = 2.14
    path, lines = samples["forged"]
    gray = cv2.resize(decode_first_page(path), None, fx=scale, fy=scale)
    result = check_paper(encode_image(np.dstack([gray] * 3), format_name, **save_options))
    assert (result.pages[0].height, result.pages[0].width) == gray.shape
    scaled_lines = [{**line, "box": np.multiply(line["box"], scale)} for line in lines]
    assert find_covered_lines(scaled_lines, result.regions) == [line["hand"] == OTHER_WRITER for line in lines]


@pytest.mark.parametrize("line_count", [1, 2])
def test_classifier_too_few_lines_are_inconclusive(check_paper, generate_scan, line_count):
    content, _ = generate_scan([CANDIDATE] * line_count)
    result = check_paper(content)
    assert (result.verdict, result.reason) == ("inconclusive", "too_little_ink")
    assert list_unchecked_reasons(result).count("too_little_ink") == line_count


def test_classifier_blank_page_is_inconclusive_only_when_alone(check_paper, samples):
    blank_page = encode_image(np.full((2339, 1654), 250, np.uint8), dpi=(200, 200))
    assert check_paper(blank_page).reason == "blank"
    result = check_paper(samples["clean"].path.read_bytes(), blank_page)
    assert [page.blank for page in result.pages] == [False, True]
    assert result.verdict == "one_hand"


@pytest.mark.parametrize(
    "pixels",
    [
        pytest.param(np.random.default_rng(0).integers(0, 2, (1754, 1240), np.uint8) * 255, id="noise"),
        pytest.param(np.full((1754, 1240), 5, np.uint8), id="black"),
    ],
)
def test_classifier_unusable_page_prevents_one_hand_but_not_second_hand(check_paper, samples, pixels):
    unusable_page = encode_image(pixels, dpi=(150, 150))
    assert check_paper(samples["clean"].path.read_bytes(), unusable_page).reason == "poor_scan"
    assert check_paper(samples["forged"].path.read_bytes(), unusable_page).verdict == "second_hand"


def test_classifier_low_resolution_is_poor_scan(check_paper, generate_scan):
    content, _ = generate_scan([CANDIDATE] * 16, dpi=60)
    assert check_paper(content).reason == "poor_scan"


def test_classifier_invigilator_fields_are_listed_and_not_flagged(check_paper, tmp_path):
    rng = np.random.default_rng(3)
    options = PaperOptions(dpi=200, header_row_count=5)
    candidate = SyntheticWriter(10_003)
    invigilator = SyntheticWriter(10_004)
    line_specs = [
        LineSpec(candidate.write_line(rng, "the answer runs on in one hand from first to last")) for _ in range(12)
    ]
    field_line = invigilator.write_line(rng, "room twelve, seat nine, second sheet")
    scan_paper(
        rng, compose_paper(rng, line_specs, options, invigilator_lines=[field_line]), options, tmp_path / "paper.tif"
    )
    result = check_paper((tmp_path / "paper.tif").read_bytes())
    assert result.verdict == "one_hand"
    assert {"field", "print"} <= set(list_unchecked_reasons(result))


@pytest.mark.parametrize("script_class", ["capitals", "cyrillic", "greek", "figures"])
def test_classifier_one_writer_in_two_scripts_is_one_hand(check_paper, tmp_path, script_class):
    rng = np.random.default_rng(0)
    options = PaperOptions(dpi=200)
    writer = SyntheticWriter(10_003)
    line_scripts = ["latin"] * 8 + [script_class] * 6 + ["latin"] * 3
    line_specs = [
        LineSpec(writer.write_line(rng, generate_random_text(rng, ALPHABETS[name], 38))) for name in line_scripts
    ]
    scan_paper(rng, compose_paper(rng, line_specs, options), options, tmp_path / "paper.tif")
    assert check_paper((tmp_path / "paper.tif").read_bytes()).verdict == "one_hand"


@pytest.mark.parametrize("quarter_turns", range(4))
def test_classifier_ignored_zone_applies_to_upright_page(check_paper, samples, quarter_turns):
    path, lines = samples["forged"]
    gray = decode_first_page(path)
    zone_top = next(line["box"][1] for line in lines if line["hand"] == OTHER_WRITER) / len(gray)
    classifier = PaperClassifier(Settings(checking={"ignore": [{"page": 1, "box": (0, zone_top, 1, 1)}]}))
    result = check_paper(encode_image(np.rot90(gray, quarter_turns), dpi=(200, 200)), classifier=classifier)
    assert result.verdict == "one_hand"
    assert list_unchecked_reasons(result).count("zone") == 5


def test_classifier_pages_by_eight_writers_are_many_hands(check_paper, generate_scan):
    result = check_paper(*(generate_scan([writer] * 8)[0] for writer in range(1, 9)))
    assert result.reason == "many_hands"
    assert "papers.by" in result.message


def test_classifier_pages_by_three_writers_are_second_hand(check_paper, generate_scan):
    assert check_paper(*(generate_scan([writer] * 8)[0] for writer in (3, 3, 4, 6))).verdict == "second_hand"


def test_classifier_very_long_clean_paper_is_one_hand(generate_scan, feature_extractor, default_classifier):
    content, _ = generate_scan([CANDIDATE] * 150)
    pages = tuple(feature_extractor.extract_features(read_pages(content)))
    file_features = FileFeatures(name="long", sha256="0", device="cpu", pages=pages * 5)
    assert default_classifier.classify_paper(build_paper(file_features)).result.verdict == "one_hand"


@pytest.mark.parametrize("scorer_name", SCORER_NAMES)
def test_classifier_single_scorer_ranks_forged_paper_higher(check_paper, samples, scorer_name):
    classifier = PaperClassifier(Settings(checking={"weights": {scorer_name: 1}}))
    clean_result = check_paper(samples["clean"].path.read_bytes(), classifier=classifier)
    forged_result = check_paper(samples["forged"].path.read_bytes(), classifier=classifier)
    assert forged_result.score > clean_result.score


def test_classify_paper_two_files_with_one_name_lists_both():
    files = [FileFeatures("1.tif", sha256, "cpu", (PageFeatures(size=(9, 9)),)) for sha256 in ("old", "new")]
    result = PaperClassifier(Settings()).classify_paper(build_paper(files[0]) + build_paper(files[1])).result
    assert [result.files[page.file].sha256 for page in result.pages] == ["old", "new"]
