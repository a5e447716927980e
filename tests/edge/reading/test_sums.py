import json

import cv2
import numpy as np
import pytest

from inkwatch.config import Settings
from inkwatch.reading.crops import extract_symbol_ink
from inkwatch.reading.readers import Readers
from inkwatch.reading.sums.detector import Detection
from inkwatch.scans.loader import read_pages
from inkwatch_engines.onnx_runtime import CpuDevice
from tests.support.synthetic_pages import compute_iou, encode_png, render_worksheet

# Backticks enclose the handwritten part of an exercise.
GRADES = {"12+5=`17`": True, "1+1=`3`": False, "30-4=`26`": True, "8+27=`36`": False, "45+9=": None, "70-2=`68`": True}
EXPECTED_GRADED_TEXTS = [(text.replace("`", ""), grade) for text, grade in GRADES.items()]


@pytest.fixture(scope="module")
def page_and_boxes():
    return render_worksheet(list(GRADES))


def get_graded_texts(exercises):
    return [(exercise.text, exercise.correct) for exercise in exercises]


def simulate_photograph(page):
    height, width = page.shape
    corners = np.float32([(0, 0), (width, 0), (width, height), (0, height)])
    warp = cv2.getPerspectiveTransform(corners, corners * 0.5 + np.float32([(30, 20), (-10, 45), (25, 30), (5, 0)]))
    page = cv2.warpPerspective(cv2.blur(page, (3, 3)), warp, (width // 2 + 40, height // 2 + 50), borderValue=70)
    return (page * np.linspace(0.5, 1, page.shape[1])).astype(np.uint8)


def test_sums_reader_page_returns_texts_grades_and_boxes(read_first_page, page_and_boxes):
    page, expected_boxes = page_and_boxes
    exercises = read_first_page("sums", page)
    assert get_graded_texts(exercises) == EXPECTED_GRADED_TEXTS
    assert min(compute_iou(exercise.box, box) for exercise, box in zip(exercises, expected_boxes, strict=True)) > 0.7
    corrections = [(exercise.expected, exercise.reason) for exercise in exercises if not exercise.correct]
    assert corrections == [("2", None), ("35", None), ("54", "unanswered")]


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(simulate_photograph, id="photograph"),
        pytest.param(lambda page: cv2.resize(page, None, fx=3, fy=3), id="large"),
        pytest.param(np.rot90, id="rotated_90"),
        pytest.param(lambda page: np.rot90(page, 2), id="rotated_180"),
    ],
)
def test_sums_reader_transformed_page_returns_same_texts_and_grades(read_first_page, page_and_boxes, transform):
    page, _ = page_and_boxes
    assert get_graded_texts(read_first_page("sums", transform(page))) == EXPECTED_GRADED_TEXTS


def test_sums_reader_crop_returns_one_graded_exercise(read_first_page, page_and_boxes):
    page, boxes = page_and_boxes
    crops = [page[y0 - 8 : y1 + 8, x0 - 8 : x1 + 8] for x0, y0, x1, y1 in boxes]
    actual = [[exercise.correct for exercise in read_first_page("sums", crop)] for crop in crops]
    assert actual == [[grade] for grade in GRADES.values()]


def test_sums_reader_faint_crop_with_black_corner_returns_text(read_first_page, page_and_boxes):
    page, boxes = page_and_boxes
    x0, y0, x1, y1 = boxes[2]
    crop = (200 - (255 - page[y0 - 12 : y1 + 12, x0 - 12 : x1 + 12]) * 0.25).astype(np.uint8)
    crop[-4:, :40] = 0
    assert get_graded_texts(read_first_page("sums", crop)) == [("30-4=26", True)]


def test_extract_symbol_ink_close_up_keeps_inside_of_wide_strokes():
    gray = np.full((400, 900), 220, np.uint8)
    for x in (200, 450, 700):
        cv2.line(gray, (x, 100), (x + 20, 300), 40, 50)
    image, _ = extract_symbol_ink(next(read_pages(encode_png(gray))), max_side=2400, noise_threshold=4)
    height, width = image.ink.shape
    assert image.ink[height // 2, width * 460 // 900] > 180


def test_sums_reader_scribbled_out_answer_is_ungraded(read_first_page, page_and_boxes):
    page, boxes = page_and_boxes
    _, y0, x1, y1 = boxes[0]
    scribble = np.random.default_rng(0).integers((x1 - 60, y0), (x1, y1), (40, 2), np.int32)
    assert read_first_page("sums", cv2.polylines(page.copy(), [scribble], False, 40, 3))[0].correct is None


def read_boxes(page, boxes):
    """Return the graded texts of `page`, with `boxes` in place of the detector's."""
    reader = Readers(CpuDevice(1), Settings(analyses=["sums"])).by_analysis["sums"]
    reader.detect_exercises = lambda *_: [Detection(box, score=1, digit_height=34) for box in boxes]
    return get_graded_texts(reader.read(next(read_pages(encode_png(page)))))


def test_sums_reader_box_truncating_question_is_expanded():
    page, ((x0, *other_sides), other_box) = render_worksheet(["420+45=`465`", "120+45=`16`"])
    assert read_boxes(page, [(x0 + 36, *other_sides), other_box]) == [("420+45=465", True), ("120+45=16", False)]


def test_sums_reader_answer_beyond_expanded_box_is_not_crossed():
    page, ((x0, y0, _, y1), _, short_box) = render_worksheet(["2+599998=`600000`", "1+1=`2`", "2+599998=`6`"], 1)
    truncated_box = x0, y0, short_box[2] - 14, y1
    assert [grade for _, grade in read_boxes(page, [truncated_box, short_box])] == [None, False]


def test_sums_reader_box_truncating_answer_is_expanded():
    page, (long_box, short_box) = render_worksheet(["120+45=`165`", "120+45=`16`"])
    x0, y0, _, y1 = long_box
    truncated_box = (x0, y0, x0 + short_box[2] - short_box[0] - 14, y1)
    assert read_boxes(page, [truncated_box, short_box]) == [("120+45=165", True), ("120+45=16", False)]


def test_sums_reader_prose_returns_no_grades(read_first_page, samples):
    exercises = read_first_page("sums", samples["clean"][0].read_bytes())
    assert [exercise for exercise in exercises if exercise.correct is not None] == []


def test_sums_reader_real_photographs_reach_exact_match_rate(read_first_page, real_data_directory):
    crop_directory = real_data_directory / "arithmetic/crops"
    matches = []
    for record in map(json.loads, (crop_directory / "index.jsonl").read_text(encoding="utf-8").splitlines()):
        exercises = read_first_page("sums", (crop_directory / record["file"]).read_bytes())
        matches.append([exercise.text for exercise in exercises] == [record["text"]])
    assert np.mean(matches) > 0.8
