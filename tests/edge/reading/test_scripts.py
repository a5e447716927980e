import shutil
from itertools import islice

import cv2
import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

from inkwatch.config import Settings, TextSettings
from inkwatch.errors import SettingsError
from inkwatch.layout.image_ops import resize_image
from inkwatch.models import load_text_models
from inkwatch.reading.readers import Readers
from inkwatch.scans.loader import read_pages
from inkwatch_engines.model import BUNDLED_MODEL_DIRECTORY
from inkwatch_engines.onnx_runtime import CpuDevice
from tests.support.synthetic_pages import compute_iou, encode_png, render_chinese_page, render_fraction
from tools.data.text_lines import read_word_images

RUSSIAN = "Мама читает новую книгу"
FRENCH = "une grande maison blanche"
CHINESE = "我们在学校认真读书"


@pytest.fixture(scope="module")
def device():
    return CpuDevice(1)


def read_text(device, gray, script="auto"):
    readers = Readers(device, Settings(analyses=["text"], text={"script": script}))
    (readings,) = readers.read_scans(read_pages(encode_png(gray)))
    assert readings.reader_errors is None
    return readings


def draw_line(page, text, y):
    # Without `weight`, OpenCV reuses the font weight of an earlier putText call in this process.
    cv2.putText(page, text, (80, y), (0,), cv2.FontFace("sans"), size=44, weight=300)
    return page


def render_mixed_page(texts):
    page, _ = render_chinese_page([text if text == CHINESE else "" for text in texts], shape=(700, 900))
    for index, text in enumerate(texts):
        if text != CHINESE:
            draw_line(page, text, 145 + 90 * index)
    return page


def assert_texts_close(lines, expected_texts):
    """Ignore case, because printed Cyrillic letters differ from their capitals mostly in size."""
    texts, expected_texts = [line.text.lower() for line in lines], [text.lower() for text in expected_texts]
    assert len(texts) == len(expected_texts), texts
    assert max(map(Levenshtein.normalized_distance, texts, expected_texts, strict=True)) < 0.15, texts


@pytest.mark.parametrize(
    "texts", [[RUSSIAN, FRENCH, CHINESE, RUSSIAN], [CHINESE, CHINESE, RUSSIAN, CHINESE]], ids=["russian", "chinese"]
)
def test_text_reader_mixed_page_reads_each_line_in_its_script(device, texts):
    lines = read_text(device, render_mixed_page(texts)).lines
    assert_texts_close(lines, texts)
    scripts = {RUSSIAN: "cyrillic", FRENCH: "latin", CHINESE: "han"}
    assert [line.script for line in lines] == [scripts[text] for text in texts]


def test_text_reader_excluded_script_is_listed_with_its_box(device):
    readings = read_text(device, render_mixed_page([RUSSIAN, CHINESE, RUSSIAN]), script="cyrillic")
    assert_texts_close(readings.lines, [RUSSIAN, RUSSIAN])
    (unread,) = readings.unread
    assert unread.reason == "other_script"
    assert compute_iou(unread.box, (80, 190, 584, 246)) > 0.5


def test_text_reader_fraction_is_listed_as_unread(device):
    readings = read_text(device, render_fraction("x+2", "5"))
    assert readings.unread
    assert {item.analysis for item in readings.unread} == {"text"}


@pytest.mark.parametrize("quarter_turns", [0, 1, 2, 3])
def test_text_reader_rotated_line_has_a_box_for_each_character(device, quarter_turns):
    page = draw_line(np.full((110, 800), 255, np.uint8), RUSSIAN, 70)
    (line,) = read_text(device, np.rot90(page, quarter_turns)).lines
    assert_texts_close([line], [RUSSIAN])
    first_letter = np.rot90(draw_line(np.full_like(page, 255), RUSSIAN[0], 70), quarter_turns)
    x, y, width, height = cv2.boundingRect((first_letter < 128).astype(np.uint8))
    assert compute_iou(line.characters[0].box, (x, y, x + width, y + height)) > 0.5
    assert "".join(character.text for character in line.characters) == line.text.replace(" ", "")


def test_text_reader_real_russian_words_stay_below_character_error_rate(read_first_page, real_data_directory):
    words = list(read_word_images(real_data_directory / "cyrillic_words"))[::12]
    texts = [" ".join(line.text for line in read_first_page("text", gray)) for gray, _ in words]
    expected_texts = [row["text"] for _, row in words]
    assert sum(map(Levenshtein.distance, texts, expected_texts, strict=True)) / sum(map(len, expected_texts)) < 0.25


def test_text_reader_close_up_of_real_word_reads_as_at_its_own_size(read_first_page, real_data_directory):
    images = read_word_images(real_data_directory / "cyrillic_words")
    words = list(islice((gray for gray, _ in images if 2 < gray.shape[1] / len(gray) < 3), 6))
    texts, close_up_texts = (
        "".join(line.text for gray in words for line in read_first_page("text", resize_image(gray, height / len(gray))))
        for height in (64, 800)
    )
    assert Levenshtein.normalized_distance(texts, close_up_texts) < 0.1


def test_load_text_models_adapted_latin_model_needs_latin_script(tmp_path):
    for path in BUNDLED_MODEL_DIRECTORY.glob("latin*.onnx"):
        shutil.copy(path, tmp_path)
    models = load_text_models(TextSettings(script="latin", models=tmp_path))
    assert [model.name for model in models] == ["latin", "latin_classes"]
    with pytest.raises(SettingsError, match=r'set text\.script to "latin"'):
        load_text_models(TextSettings(models=tmp_path))
