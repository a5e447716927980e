import json

import cv2
import numpy as np
from PIL import Image
from selenium.webdriver.common.by import By

from inkwatch.cli import main
from tests.support.synthetic_pages import (
    encode_png,
    render_chinese_page,
    render_formula,
    render_fraction,
    render_worksheet,
)

REPORT_WIDTH_PX = 1750  # of a landscape page


def load_report_image(report_directory):
    (path,) = report_directory.glob("*-page1.jpg")
    return cv2.imread(str(path)).astype(int)


def test_read_formula_with_report_prints_each_file_and_typesets_it(tmp_path, capsys, browser):
    scan_directory = tmp_path / "scans"
    scan_directory.mkdir()
    (scan_directory / "1<b>.png").write_bytes(encode_png(render_fraction("x+2", "5")))
    (scan_directory / "2.png").write_text("not an image")
    blank_page = Image.new("L", (300, 100), 255)
    blank_page.save(scan_directory / "3.tif", save_all=True, append_images=[Image.fromarray(render_formula("x+2=7"))])

    assert main(["read", "formula", str(scan_directory), "--json", "--report", str(tmp_path / "report")]) == 0
    files = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [file["reason"] for file in files] == [None, "unknown_format", None]
    formulas = [[(reading["page"], reading["latex"]) for reading in file["formulas"]] for file in files]
    assert formulas == [[(1, "\\frac { x + 2 } { 5 }")], [], [(2, "x + 2 = 7")]]

    browser.get((tmp_path / "report/formulas.html").as_uri())
    numerator, denominator = (element.rect for element in browser.find_elements(By.CSS_SELECTOR, "mfrac > *"))
    assert numerator["y"] + numerator["height"] <= denominator["y"]
    image_widths = [image.get_property("naturalWidth") for image in browser.find_elements(By.TAG_NAME, "img")]
    assert len(image_widths) == 2
    assert min(image_widths) > 100
    body_text = browser.find_element(By.TAG_NAME, "body").text
    assert "1<b>.png" in body_text
    assert files[1]["message"] in body_text


def test_read_sums_with_report_prints_and_draws_the_grades(tmp_path, capsys):
    page, boxes = render_worksheet(["12+5=`17`", "1+1=`3`"])
    path = tmp_path / "sheet.png"
    path.write_bytes(encode_png(page))
    assert main(["read", "sums", str(path), "--scales", "0.8", "1.2", "--report", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:] == [
        "page 1 right 12+5=17",
        "page 1 WRONG 1+1=3 (expected 2)",
        "1 of 2 right, 1 wrong, 0 not marked",
    ]

    image = load_report_image(tmp_path)
    scale = REPORT_WIDTH_PX / page.shape[1]
    red_minus_green = image[..., 2] - image[..., 1]
    green_x = np.median(np.nonzero(red_minus_green < -80)[1]) / scale
    red_x = np.median(np.nonzero(red_minus_green > 80)[1]) / scale
    assert boxes[0][0] < green_x < boxes[1][0] < red_x


def test_read_text_with_report_writes_the_transcript_and_draws_the_reading_order(tmp_path, capsys):
    expected_lines = ["今天天气很好", "我们去学校"]
    page, boxes = render_chinese_page(expected_lines)
    path = tmp_path / "han.png"
    path.write_bytes(encode_png(page))
    assert main(["read", "text", str(path), "--json", "--report", str(tmp_path)]) == 0
    assert [line["text"] for line in json.loads(capsys.readouterr().out)["lines"]] == expected_lines
    assert next(tmp_path.glob("han-*.txt")).read_text(encoding="utf-8") == "今天天气很好\n我们去学校\n"

    image = load_report_image(tmp_path)
    scale = REPORT_WIDTH_PX / page.shape[1]
    blue_x = np.nonzero(image[..., 0] - image[..., 2] > 60)[1] / scale
    assert boxes[0][0] < blue_x.min() < boxes[0][2]
    assert boxes[5][0] < blue_x.max() < boxes[5][2]


def test_read_text_latin_script_prints_latin_text(tmp_path, capsys):
    path = tmp_path / "latin.png"
    path.write_bytes(encode_png(render_formula("une grande maison")))
    assert main(["read", "text", str(path), "--script", "latin"]) == 0
    assert capsys.readouterr().out.endswith("%  une grande maison\n")
