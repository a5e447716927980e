"""Tests of `inkwatch recheck` on stub features. `test_roster_daemon.py` runs the command itself."""

from inkwatch.config import Settings
from inkwatch.station.stored_settings import inherit_station_settings, write_station_settings

ROSTER = "math ann 1 2", "art ann 3"


def describe_revisions(report):
    return sorted((item.result.message, item.result.revision, item.has_changed) for item in report.revisions)


def test_recheck_batch_gives_new_revisions_under_same_ids(sheet_harness):
    names = {"day/1": "a", "day/room/1": "b", "day2/1": "c"}
    paper_ids = [sheet_harness.add_scan(name, label)[0].paper_id for name, label in names.items()]
    sheet_harness.add_scan("day/copy", "a")
    sheet_harness.add_scan("day/truncated")
    sheet_harness.flagged_letter = "b"
    report = sheet_harness.recheck_papers(batch="day")
    assert describe_revisions(report) == [("a", 2, False), ("b", 2, True)]
    assert [item.result.paper_id for item in report.revisions] == paper_ids[:2]
    (extended,) = sheet_harness.add_scan("day/1", "a", "z")
    assert (extended.paper_id, extended.revision) == (paper_ids[0], 3)


def test_recheck_removed_scan_uses_stored_features_or_leaves_paper(sheet_harness, advance_clock):
    sheet_harness.restart(*ROSTER)
    (flagged,) = sheet_harness.add_scan("1", "a#1", "X#2")
    sheet_harness.add_scan("2", "b#3")
    del sheet_harness.scans["1"]
    assert describe_revisions(sheet_harness.recheck_papers(exam="Math")) == [("aX", 2, False)]
    advance_clock(days=1)
    sheet_harness.prune_records()
    report = sheet_harness.recheck_papers()
    assert describe_revisions(report) == [("b", 2, False)]
    assert [(result.paper_id, result.verdict) for result in report.skipped] == [(flagged.paper_id, "second_hand")]


def test_recheck_new_roster_merges_papers_and_leaves_other_batches(sheet_harness, advance_clock):
    (first,), (second,) = sheet_harness.add_scan("day/1", "X#2"), sheet_harness.add_scan("day/2", "a#1", "b#3")
    sheet_harness.add_scan("old/1", "o")
    advance_clock(days=3)
    sheet_harness.restart(*ROSTER)
    results = {item.result.message: item.result for item in sheet_harness.recheck_papers().revisions}
    assert (results["aX"].paper_id, results["aX"].replaces) == (first.paper_id, [second.paper_id])
    assert (results["o"].revision, results["o"].reason) == (2, None)
    assert sheet_harness.list_papers() == ["art ann b", "math ann aX", "o"]


def test_recheck_changed_rule_merges_and_splits_papers(sheet_harness):
    (first,), (second,) = sheet_harness.add_scan("p/1", "a"), sheet_harness.add_scan("p/2", "X")
    sheet_harness.restart(by="folder")
    (merged,) = sheet_harness.recheck_papers().revisions
    assert (merged.result.paper_id, merged.result.replaces) == (first.paper_id, [second.paper_id])
    assert [result.verdict for result in merged.previous] == ["one_hand", "second_hand"]
    sheet_harness.restart(by="file")
    sheet_harness.recheck_papers()
    assert sheet_harness.list_papers() == ["X", "a"]


def test_recheck_unchanged_rule_keeps_papers_of_reused_directory_apart(sheet_harness, advance_clock):
    sheet_harness.restart(by="folder")
    sheet_harness.add_scan("p/1", "a")
    advance_clock(days=1)
    sheet_harness.add_scan("p/2", "b")
    assert describe_revisions(sheet_harness.recheck_papers()) == [("a", 2, False), ("b", 2, False)]


def test_recheck_renamed_exam_moves_papers_only_with_regroup(sheet_harness):
    sheet_harness.restart("mtah ann 1")
    (first,) = sheet_harness.add_scan("1", "a#1")
    sheet_harness.restart("math ann 1")
    assert sheet_harness.recheck_papers().revisions[0].result.exam == "mtah"
    (revision,) = sheet_harness.recheck_papers(regroup=True).revisions
    assert (revision.result.exam, revision.result.paper_id) == ("math", first.paper_id)


def test_inherit_station_settings_with_config_keeps_only_daemon_options(sheet_harness, tmp_path):
    connection = sheet_harness.connection
    papers = {"by": "name", "pattern": r"^\d+"}
    station_settings = Settings(watch=tmp_path, papers=papers, checking={"flagged_per_thousand": 50})
    write_station_settings(connection, station_settings)
    assert inherit_station_settings(connection, Settings(), has_config=False) == station_settings
    assert inherit_station_settings(connection, Settings(), has_config=True) == Settings(watch=tmp_path, papers=papers)
    assert inherit_station_settings(connection, Settings(papers={"by": "file"}), has_config=False).papers.by == "file"
