from dataclasses import replace

from inkwatch.config import GroupingSettings
from inkwatch.grouping.papers import compute_content_id, group_papers
from inkwatch.grouping.records import PaperIdentity
from inkwatch.grouping.summaries import summarize_file
from inkwatch.station.revisions import StoredPaper, match_revisions
from tests.support.factories import build_file_features


def build_papers(*files, **settings):
    return group_papers(map(summarize_file, files), GroupingSettings(**settings))


def find_updates(papers, stored_papers, external_ids=()):
    return match_revisions(papers, stored_papers, dict(external_ids), networks=None)


def build_stored_paper(paper_id, *fingerprints, revision=1):
    return StoredPaper(paper_id, f"content of {paper_id}", revision, frozenset(fingerprints))


def test_match_revisions_unchanged_paper_gives_no_update():
    papers = build_papers(build_file_features("1", "a"))
    (update,) = find_updates(papers, [])
    assert (update.record.paper_id, update.record.revision) == (compute_content_id(papers[0].pages), 1)
    assert find_updates(papers, [update.record]) == []


def test_match_revisions_merged_papers_keep_oldest_id():
    stored_papers = [
        build_stored_paper("x", "b", revision=3),
        build_stored_paper("y", "a"),
        build_stored_paper("z", "c"),
    ]
    (update,) = find_updates(build_papers(build_file_features("1", "a", "b")), stored_papers)
    assert (update.record.paper_id, update.record.revision, update.replaced_ids) == ("x", 4, ("y",))
    assert update.record.fingerprints == {"a", "b"}


def test_match_revisions_split_paper_passes_its_id_to_one_part():
    papers = build_papers(build_file_features("1", "a", "b"), by="pages", pages=1)
    first, second = find_updates(papers, [build_stored_paper("x", "a", "b")])
    assert (first.record.paper_id, first.record.revision) == ("x", 2)
    assert (second.record.paper_id, second.record.revision) == (second.record.content_id, 1)


def test_match_revisions_copy_of_paper_in_another_group_gets_another_id():
    papers = build_papers(build_file_features("1", "a"))
    content_id = compute_content_id(papers[0].pages)
    (update,) = find_updates(papers, [], {content_id: "x"})
    assert update.identical_id == "x"
    assert update.record.paper_id != content_id
    assert find_updates(papers, [update.record], {content_id: "x"}) == []


def test_match_revisions_format_1_name_fingerprint_matches_only_a_rejected_paper():
    papers = build_papers(build_file_features("scan", "a"))
    for verdict, expected_revision in (("rejected", 2), ("inconclusive", 1)):
        (update,) = find_updates(papers, [StoredPaper("x", "x", 1, frozenset(["1 scan"]), verdict)])
        assert update.record.revision == expected_revision


def test_match_revisions_same_pages_that_become_unassigned_give_revision():
    (paper,) = build_papers(build_file_features("1", "a#1"), by="barcode")
    (first,) = find_updates([paper], [])
    unassigned = replace(paper, identity=PaperIdentity(unassigned_message="the code of a form"))
    (second,) = find_updates([unassigned], [first.record])
    assert (second.record.paper_id, second.record.revision) == (first.record.paper_id, 2)
    assert find_updates([unassigned], [second.record]) == []
