from collections import Counter, defaultdict

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inkwatch.config import GroupingSettings
from inkwatch.grouping.papers import compute_content_id, get_group_key, group_papers, split_into_papers
from inkwatch.grouping.summaries import summarize_file
from tests.support.factories import build_file_features

PAGE_TEXTS = st.sampled_from(["", "a", "#PATCHT", "b#1", "c#2"])


def build_papers(files, **options):
    settings = GroupingSettings(**options)
    groups = defaultdict(list)
    for features in files:
        groups[get_group_key(features.name, settings)].append(features)
    return [paper for group in groups.values() for paper in split_into_papers(group, settings)]


def group_digests(*files, **options):
    """Return the page digests of each paper, with "?" for each page of a rejected file."""
    papers = build_papers(files, **options)
    return [[page_ref.page.digest if page_ref.page else "?" for page_ref in paper] for paper in papers]


def test_grouping_by_default_gives_one_paper_per_file():
    assert group_digests(build_file_features("a/1", "a", "b"), build_file_features("a/2", "c")) == [["a", "b"], ["c"]]


def test_grouping_by_folder_sorts_naturally_and_keeps_top_level_files_separate():
    files = (
        build_file_features("x/10", "b"),
        build_file_features("x/9", "a"),
        build_file_features("y/1", "c"),
        build_file_features("top1", "d"),
        build_file_features("top2", "e"),
    )
    assert group_digests(*files, by="folder") == [["a", "b"], ["c"], ["d"], ["e"]]


def test_grouping_by_name_joins_only_files_with_same_match():
    files = (
        build_file_features("07_p1.tif", "a"),
        build_file_features("08_p1.tif", "b"),
        build_file_features("07_p2.tif", "c"),
        build_file_features("x", "d"),
        build_file_features("y", "e"),
    )
    assert group_digests(*files, by="name", pattern=r"^(\d+)_") == [["a", "c"], ["b"], ["d"], ["e"]]


def test_grouping_by_pages_short_file_does_not_shift_next_file():
    files = build_file_features("1", *"abc"), build_file_features("2", *"defg")
    assert group_digests(*files, by="pages", pages=2) == [["a", "b"], ["c"], ["d", "e"], ["f", "g"]]


def test_grouping_by_pages_rejected_sheet_keeps_its_position():
    files = (
        build_file_features("1", "a", ""),
        build_file_features("2"),
        build_file_features("3", "c", ""),
        build_file_features("4", "d", ""),
    )
    assert group_digests(*files, by="pages", pages=4) == [["a", "", "?", "?"], ["c", "", "d", ""]]


def test_grouping_by_separator_repeated_separator_gives_no_empty_paper():
    features = build_file_features("1", "#PATCHT", "", "#PATCHT", "a", "b", "#PATCHT", "c")
    assert group_digests(features, by="separator") == [["#PATCHT", "", "#PATCHT", "a", "b"], ["#PATCHT", "c"]]


def test_grouping_by_barcode_joins_files_and_keeps_back_with_front():
    files = (
        build_file_features("r/1", "a#N1#form", "back", "b#N2#form", ""),
        build_file_features("late/1", "c#N1#extra"),
    )
    assert group_digests(*files, by="barcode", pattern=r"N\d") == [
        ["c#N1#extra", "a#N1#form", "back"],
        ["b#N2#form", ""],
    ]


@pytest.mark.parametrize(("form_code", "pattern"), [("", None), ("#form", None), ("#form", r"N\d")])
def test_grouping_by_barcode_sheet_with_unreadable_code_joins_nobody(form_code, pattern):
    stack = build_file_features("stack", *(label + form_code for label in ["a#N1", "b#N1", "c", "d#N2", "e#N3", "f"]))
    papers = group_papers([summarize_file(stack)], GroupingSettings(by="barcode", pattern=pattern))
    assert [[page_ref.number for page_ref in paper.pages] for paper in papers] == [[1, 2], [4], [5], [3], [6]]
    assert [bool(paper.identity.unassigned_message) for paper in papers] == [False, False, False, True, True]


@pytest.mark.parametrize(
    "options", [{}, {"by": "folder"}, {"by": "pages", "pages": 3}, {"by": "separator"}, {"by": "barcode"}]
)
@given(contents=st.lists(st.lists(PAGE_TEXTS, max_size=5), max_size=8))
def test_grouping_any_files_puts_each_page_in_exactly_one_paper(options, contents):
    files = [build_file_features(f"{index % 2}/{index}", *texts) for index, texts in enumerate(contents)]
    page_counts = Counter(
        (page_ref.file.name, page_ref.number) for paper in build_papers(files, **options) for page_ref in paper
    )
    expected_pages = {(features.name, index + 1) for features in files for index in range(len(features.pages) or 1)}
    assert set(page_counts.values()) <= {1}
    assert page_counts.keys() >= expected_pages


def test_content_id_is_same_for_features_and_summaries():
    files = [build_file_features("x/1", "a", "b"), build_file_features("x/2")]
    settings = GroupingSettings(by="folder")
    (paper,) = split_into_papers(files, settings)
    (grouped,) = group_papers(map(summarize_file, files), settings)
    assert compute_content_id(grouped.pages) == compute_content_id(paper)
