import pytest

from inkwatch.features.coverage import Coverage
from inkwatch.features.records import PageFeatures
from inkwatch.protocol.results import Unchecked

LINE_BOX = (0, 0, 1600, 80)  # 16 cm
WORD_BOX = (0, 0, 400, 80)


def measure_coverage(*regions, compared_line_count=4, defects=(None, None, None)):
    """Measure a paper of three pages, whose compared lines are all on page 1."""
    pages = {number: PageFeatures((2100, 2970), dpi=254, defect=defect) for number, defect in enumerate(defects, 1)}
    unchecked = [Unchecked(page=page, box=box, reason=reason) for page, box, reason in regions]
    return Coverage.measure(pages, [(1, LINE_BOX)] * compared_line_count, [], unchecked)


@pytest.mark.parametrize("reason", ["field", "zone", "print", "drawing"])
def test_coverage_deliberate_exclusions_do_not_count(reason):
    coverage = measure_coverage(*[(2, LINE_BOX, reason)] * 9)
    assert (coverage.checked_fraction, coverage.find_gap()) == (1, None)


def test_coverage_single_word_on_page_lowers_fraction_without_gap():
    coverage = measure_coverage((2, WORD_BOX, "isolated"))
    assert (coverage.checked_fraction, coverage.find_gap()) == (0.941, None)


def test_coverage_page_with_only_uncompared_writing_is_named():
    reason, message = measure_coverage(*[(3, WORD_BOX, "isolated")] * 4).find_gap()
    assert reason == "too_little_ink"
    assert message.startswith("page 3: ")


def test_coverage_mostly_uncompared_paper_has_gap():
    coverage = measure_coverage(*[(1, WORD_BOX, "isolated")] * 24)
    assert coverage.checked_fraction == 0.4
    assert coverage.find_gap().message.startswith("page 1: ")


def test_coverage_poor_scans_are_named_with_their_defects():
    coverage = measure_coverage(
        *[(page, LINE_BOX, "poor_scan") for page in (1, 2, 3)], defects=("faint", "dark", "faint")
    )
    reason, message = coverage.find_gap()
    assert reason == "poor_scan"
    assert "page 2: the scan is too dark" in message
    assert "pages 1, 3: the writing is too faint" in message


def test_coverage_unavailable_page_counts_as_mean_page():
    assert measure_coverage((2, LINE_BOX, "unavailable")).checked_fraction == 0.5
