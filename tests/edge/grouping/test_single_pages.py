import pytest

from inkwatch.config import load_settings
from inkwatch.grouping.single_pages import is_grouping_suspect


@pytest.mark.parametrize(
    ("page_counts", "overrides", "expected"),
    [
        ([1, 1], {}, True),
        ([1] * 9 + [2, 0, 0], {"late_sheet_hours": 1}, True),
        ([1], {}, False),
        ([1, 1, 2], {}, False),
        ([1, 1], {"by": "file"}, False),
        ([1, 1], {"by": "folder"}, False),
    ],
)
def test_is_grouping_suspect_only_for_single_pages_under_default_rule(page_counts, overrides, expected):
    assert is_grouping_suspect(page_counts, load_settings(None, {"papers": overrides}).papers) == expected
