"""Tests on real handwriting that no model was trained on. They need the data in `$INKWATCH_DATA/evaluate`."""

import csv
import io

import pytest
from PIL import Image

from inkwatch.protocol.results import Result
from tests.support.ground_truth import find_covered_lines
from tests.support.real_lines import DPI, ScannedLine, compose_page, read_writers

LINE_COUNT = 15
INSERTED_LINE_INDICES = range(6, 11)
PAPERS_PER_COLLECTION = 3


def compose_scan(lines):
    """Return a page with `lines` as a bitonal TIFF, and the position of each line."""
    page, ground_truth = compose_page(lines)
    buffer = io.BytesIO()
    page.save(buffer, "TIFF", compression="group4", dpi=(DPI, DPI))
    return buffer.getvalue(), ground_truth


def compose_forged_scan(candidate_lines, other_lines):
    """Compose the candidate's paper with the lines at `INSERTED_LINE_INDICES` replaced by another writer's."""
    return compose_scan(
        [other_lines[i] if i in INSERTED_LINE_INDICES else candidate_lines[i] for i in range(LINE_COUNT)]
    )


def assert_inserted_lines_are_flagged(result, ground_truth):
    expected = [index in INSERTED_LINE_INDICES for index in range(LINE_COUNT)]
    assert result.verdict == "second_hand"
    assert find_covered_lines(ground_truth, result.regions) == expected


@pytest.fixture(scope="module")
def writer_pairs(real_data_directory):
    """Pairs of writers' lines. Both are of one collection, and therefore share a language and a scanning process."""
    directories = [real_data_directory / "lines/prose" / collection for collection in ("copiste", "csafe")]
    collections = [read_writers(directory, 2 * PAPERS_PER_COLLECTION, LINE_COUNT) for directory in directories]
    return [writers[: 2 * index + 2][-2:] for writers in collections for index in range(PAPERS_PER_COLLECTION)]


def test_classifier_real_lines_of_one_writer_are_one_hand(check_paper, writer_pairs):
    verdicts = [check_paper(compose_scan(lines)[0]).verdict for pair in writer_pairs for lines in pair]
    assert verdicts == ["one_hand"] * 2 * len(writer_pairs)


def test_classifier_real_lines_of_second_writer_are_flagged_and_located_with_at_most_one_miss(
    check_paper, writer_pairs
):
    scans = [compose_forged_scan(*pair) for pair in writer_pairs]
    flagged = [(result, truth) for content, truth in scans if (result := check_paper(content)).verdict != "one_hand"]
    assert len(flagged) >= len(scans) - 1
    for result, ground_truth in flagged:
        assert_inserted_lines_are_flagged(result, ground_truth)


def test_station_real_forged_paper_is_flagged_over_mqtt(real_data_directory, broker, start_subscriber, create_station):
    content, ground_truth = compose_forged_scan(
        *read_writers(real_data_directory / "lines/prose/copiste", 2, LINE_COUNT)
    )
    subscriber = start_subscriber(broker)
    daemon = create_station(broker).start()
    (daemon.watch_directory / "forged.tif").write_bytes(content)
    (payload,) = subscriber.wait_for_results(1)
    result = Result.model_validate(payload)
    assert [file.name for file in result.files] == ["forged.tif"]
    assert_inserted_lines_are_flagged(result, ground_truth)


def test_classifier_whole_real_clean_papers_are_one_hand_with_at_most_one_exception(check_paper, real_data_directory):
    with (real_data_directory / "papers/index.csv").open(newline="") as index_file:
        file_names = [row["file"] for row in csv.DictReader(index_file) if row["group"] == "real-prose"][::3]
    verdicts = [check_paper((real_data_directory / "papers" / name).read_bytes()).verdict for name in file_names]
    assert verdicts
    assert verdicts.count("one_hand") >= len(verdicts) - 1


def test_classifier_forged_control_page_of_bug_reports_is_flagged(check_paper, real_data_directory):
    assert check_paper((real_data_directory / "reports/unchanged.jpg").read_bytes()).verdict == "second_hand"


def test_classifier_real_rows_of_figures_are_not_turned_upside_down(check_paper, real_data_directory):
    result = check_paper((real_data_directory / "papers/ege-19.3.2.tif").read_bytes())
    assert (result.verdict, [page.rotation for page in result.pages]) == ("one_hand", [0, 0])


def change_style(line):
    """Return `line` a fifth larger and slanted to the right, as after a break."""
    width, height = line.image.size
    inverse = (1 / 1.2, 0.25 / 1.2, -0.25 * height, 0, 1 / 1.2, 0)
    size = round(1.2 * (width + 0.25 * height)), round(1.2 * height)
    image = line.image.convert("L").transform(size, Image.AFFINE, inverse, Image.BILINEAR, fillcolor=255)
    return ScannedLine(image.convert("1", dither=Image.NONE), round(1.2 * line.midline_y))


def test_classifier_real_writer_who_abruptly_changes_size_and_slant_is_one_hand(check_paper, writer_pairs):
    scans = [compose_scan([*lines[:9], *map(change_style, lines[9:])])[0] for lines, _ in writer_pairs]
    assert [check_paper(content).verdict for content in scans] == ["one_hand"] * len(scans)
