import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import zxingcpp
from PIL import Image

from inkwatch.cli import main
from inkwatch.protocol.results import build_result_schema
from tools.harness.station import INKWATCH_COMMAND

REPORT_SCALE = 1750 / 2339  # of an A4 page at 200 dpi
REPORT_HEADLINE_HEIGHT_PX = 44


def run_check(capsys, *arguments, expected_exit_code=0):
    assert main(["check", "--json", *map(str, arguments)]) == expected_exit_code
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def find_red_rows(image_path):
    """Return the y coordinates of the long red horizontal lines in the image."""
    blue, green, red = cv2.split(cv2.imread(str(image_path)).astype(np.int16))
    is_red = (red - green > 130) & (red - blue > 130)
    return np.flatnonzero(is_red.sum(axis=1) > 300)


@pytest.fixture
def unprivileged_prefix(require_executable):
    """A command prefix under which file permissions apply even to root."""
    return [require_executable("setpriv"), "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


def test_check_invalid_files_rejects_them_and_continues(samples, tmp_path, capsys):
    (tmp_path / "1.pdf").touch()
    (tmp_path / "2.jpg").write_text("not an image")
    shutil.copy(samples["forged"][0], tmp_path / "3.tif")
    (tmp_path / "Thumbs.db").touch()
    results = run_check(capsys, tmp_path, tmp_path / "missing.tif", expected_exit_code=1)
    outcomes = [result["reason"] or result["verdict"] for result in results]
    assert outcomes == ["empty_file", "unknown_format", "second_hand", "unreadable"]
    assert "2.jpg: the file is not a JPEG" in results[1]["message"]


@pytest.mark.parametrize(("options", "expected_exit_code"), [([], 0), (["--strict"], 3)])
def test_check_rejected_file_sets_exit_code_only_if_strict(options, expected_exit_code, tmp_path, capsys):
    (tmp_path / "1.pdf").touch()
    (result,) = run_check(capsys, tmp_path, *options, expected_exit_code=expected_exit_code)
    assert result["reason"] == "empty_file"


def test_check_directory_accounts_for_every_entry(samples, unprivileged_prefix, tmp_path):
    root = tmp_path / "scans"
    for name in ("elsewhere/1.tif", "scans/2.tif", "scans/~3.tif", "scans/closed/4.tif", "scans/no-search/5.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(samples["clean"].path, tmp_path / name)
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "unmounted").symlink_to(tmp_path / "missing")
    (root / "closed").chmod(0)
    (root / "no-search").chmod(0o444)
    command = [*unprivileged_prefix, *INKWATCH_COMMAND, "check", "--json", "."]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    for name in ("closed", "no-search"):
        (root / name).chmod(0o700)
    results = map(json.loads, process.stdout.splitlines())
    assert [(item["files"][0]["name"], item["reason"] or item["verdict"], item["copy_of"]) for item in results] == [
        ("2.tif", "one_hand", None),
        ("closed", "unreadable", None),
        ("linked/1.tif", "one_hand", "2.tif"),
        ("no-search/5.tif", "unreadable", None),
        ("unmounted", "unreadable", None),
    ]
    assert process.returncode == 1
    assert "skipped: '~3.tif' has a hidden or temporary name" in process.stderr
    assert "set papers.by" in process.stderr


def test_check_with_report_escapes_file_names_and_outlines_the_passage(samples, tmp_path, capsys):
    forged_path = shutil.copy(samples["forged"][0], tmp_path / "[bold]\x1b[2J.tif")
    report_directory = tmp_path / "report"
    assert main(["check", str(forged_path), str(samples["two-pages"][0]), "--report", str(report_directory)]) == 0
    table = capsys.readouterr().out
    assert "[bold]\\x1b[2J.tif" in table
    assert "1 second_hand, 1 one_hand; device: " in table

    chart_image, forged_image, *clean_images = sorted(report_directory.iterdir())
    assert chart_image.name.endswith("-chart.jpg")
    assert [len(find_red_rows(image)) for image in clean_images] == [0, 0]
    second_hand_boxes = [line["box"] for line in samples["forged"][1] if line["hand"] == 4]
    top_and_bottom = np.array([second_hand_boxes[0][1], second_hand_boxes[-1][3]])
    expected_rows = top_and_bottom * REPORT_SCALE + REPORT_HEADLINE_HEIGHT_PX
    np.testing.assert_allclose(find_red_rows(forged_image)[[0, -1]], expected_rows, atol=25)


def test_check_separator_barcode_splits_the_file_into_papers(samples, tmp_path, capsys):
    separator = Image.new("L", (1654, 2339), 255)
    barcode = zxingcpp.create_barcode("PATCHT", zxingcpp.BarcodeFormat.Code39).to_image(scale=5)
    separator.paste(Image.fromarray(np.array(barcode)), (400, 600))
    first_page, second_page = (Image.open(samples[name][0]).copy() for name in ("clean", "other"))
    blank_page = Image.new("L", first_page.size, 250)
    later_pages = [blank_page, separator, second_page, blank_page]
    first_page.save(tmp_path / "room.pdf", save_all=True, append_images=later_pages, dpi=(200, 200))
    results = run_check(capsys, tmp_path, "--paper", "separator")
    assert [result["verdict"] for result in results] == ["one_hand", "one_hand"]
    pages = [(page["number"], page["file_page"], page["blank"]) for page in results[1]["pages"]]
    assert pages[1:] == [(2, 4, False), (3, 5, True)]


def test_check_enabled_analysis_lists_its_models_in_the_result(samples, tmp_path, capsys):
    config_path = tmp_path / "inkwatch.toml"
    config_path.write_text('analyses = ["formulas"]')
    (result,) = run_check(capsys, samples["clean"][0], "--config", config_path)
    assert list(result["made_by"]["models"]) == [
        "layout",
        "writer",
        "symbols",
        "formulas",
        "formulas_cells",
        "formulas_decoder",
    ]


def test_check_unavailable_device_exits_with_69(samples):
    command = [*INKWATCH_COMMAND, "check", samples["clean"][0], "--device", "cuda"]
    process = subprocess.run(["env", "CUDA_VISIBLE_DEVICES=", *command], capture_output=True, text=True)
    assert process.returncode == 69
    assert process.stdout == ""
    assert "the cuda device does not work" in process.stderr


def test_check_ascii_locale_prints_utf8(tmp_path):
    (tmp_path / "работа.tif").touch()
    ascii_prefix = ["env", "LC_ALL=C", "PYTHONCOERCECLOCALE=0", "PYTHONUTF8=0"]
    result = json.loads(subprocess.check_output([*ascii_prefix, *INKWATCH_COMMAND, "check", "--json", tmp_path]))
    assert result["files"][0]["name"].endswith("/работа.tif")


def test_check_inaccessible_working_directory_succeeds(samples, unprivileged_prefix, tmp_path):
    """This happens when `sudo -u inkwatch` is run in root's home directory."""
    command = [*unprivileged_prefix, *INKWATCH_COMMAND, "check", samples["clean"][0]]
    try:
        output = subprocess.check_output(
            ["sh", "-c", 'chmod 0 . && exec "$@"', "sh", *command], cwd=tmp_path, text=True
        )
    finally:
        tmp_path.chmod(0o700)
    assert "1 one_hand" in output


def test_main_user_errors_return_the_documented_exit_codes(samples, tmp_path, capsys):
    assert main(["check", str(tmp_path)]) == 1
    assert main(["check", str(samples["clean"][0]), "--paper", "pages"]) == 78
    assert main(["run", "--watch", str(tmp_path)]) == 78
    assert main(["status", "--state", str(tmp_path)]) == 78
    assert "pass --state DIR" in capsys.readouterr().err


def test_status_inaccessible_state_directory_suggests_sudo(unprivileged_prefix, tmp_path):
    state_directory = tmp_path / "state"
    state_directory.mkdir(mode=0)
    command = [*unprivileged_prefix, *INKWATCH_COMMAND, "status", "--state", state_directory]
    process = subprocess.run(command, capture_output=True, text=True)
    state_directory.chmod(0o700)
    assert process.returncode == 78
    assert "with sudo" in process.stderr


def test_help_imports_no_heavy_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "inkwatch", "--help"], capture_output=True, text=True, check=True
    )
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "inkwatch.cli" in imported_modules
    assert imported_modules.isdisjoint({"numpy", "pydantic", "cv2", "onnxruntime", "jinja2", "sqlalchemy"})


def test_published_schema_matches_the_result_model():
    schema_path = Path(__file__).parents[3] / "docs/result.schema.json"
    assert json.loads(schema_path.read_text()) == build_result_schema()
