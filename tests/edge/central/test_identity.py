"""Tests search, split papers, and decisions on papers that are revised or merged."""

import csv
import io
import re

import pytest

from inkwatch.central import search
from tests.support.central_results import build_sheet_fields

sqlite_only = pytest.mark.parametrize("sqlalchemy_url", [None])


def list_queue_ids(server, **query):
    html = server.client.get("/", query_string=query).text
    return list(map(int, re.findall(r'class="paper" href="/papers/(\d+)', html)))


def export_rows(server, **query):
    return list(csv.DictReader(io.StringIO(server.client.get("/export.csv", query_string=query).text.lstrip("\ufeff"))))


def test_search_by_each_field_finds_current_revisions_only(server, monkeypatch):
    files = [{"name": "room102/Ёлкина_stack.tif"}]
    server.send_result(1, paper_id="p", batch="Day-1/room102", **build_sheet_fields("C7", "0012345") | {"files": files})
    server.send_result(2, paper_id="q", batch="day-2", **build_sheet_fields("C77", "555001", exam="语文"))
    server.send_result(3, paper_id="q", revision=2, batch="day-2", **build_sheet_fields("C77", "555002", exam="语文"))
    server.send_result(4, paper_id="r", **build_sheet_fields("C8", "999000"))
    server.send_result(5, paper_id="s", replaces=["r"], batch="", files=[])
    expected_ids = {
        "c7": "p",
        "C77": "q",
        "HISTORY": "p",
        "语文": "q",
        "0012345": "p",
        "555002": "q",
        "елкина": "p",
        "room102/Ёлкина_stack.tif": "p",
        "oom10": "p",
        "day": "pq",
        "day-2 c77": "q",
        **dict.fromkeys(["day-2 c7", "555001", "999000", "%", "d_y", '" OR *', "\0"], ""),
    }
    for max_sorted_count in (10, 0):
        monkeypatch.setattr(search, "_MAX_SORTED_MATCH_COUNT", max_sorted_count)
        actual_ids = {q: "".join(sorted(paper["paper_id"] for paper in server.list_papers(q=q))) for q in expected_ids}
        assert actual_ids == expected_ids
    (paper,) = server.list_papers(exam="History", candidate="c7")
    assert list_queue_ids(server, q="0012345") == [paper["id"]]
    (row,) = export_rows(server, q="c7")
    assert (row["exam"], row["candidate"], row["codes"]) == ("history", "C7", "0012345")


def test_sheets_at_two_stations_are_inconclusive_until_one_station_has_all(server):
    server.send_result(1, "a", paper_id="p", **build_sheet_fields("C1", "11"))
    server.send_result(2, "a", paper_id="other exam", **build_sheet_fields("C1", "21", exam="maths"))
    server.send_result(1, "b", paper_id="p", **build_sheet_fields("c1", "12"))
    first, second = server.list_papers(exam="history", verdict="inconclusive")
    assert [paper["exam"] for paper in server.list_papers(verdict="one_hand")] == ["maths"]
    assert first.items() >= {"reason": "split_paper", "station_verdict": "one_hand", "split": True}.items()
    assert [row["verdict"] for row in export_rows(server, exam="history")] == ["inconclusive"] * 2
    html = server.client.get(f"/papers/{first['id']}").text
    assert f'<a href="/papers/{second["id"]}">' in html
    assert "One hand" not in html

    server.send_result(3, "a", paper_id="p", revision=2, **build_sheet_fields("C1", "11", "12"))
    verdicts = {paper["station"]: paper["verdict"] for paper in server.list_papers(exam="history")}
    assert verdicts == {"a": "one_hand", "b": "inconclusive"}
    server.send_result(2, "b", paper_id="p", revision=2, **build_sheet_fields("C2", "12"))
    assert len(server.list_papers(verdict="one_hand")) == 3


@sqlite_only
def test_split_paper_keeps_its_flag_and_is_restored_when_other_part_is_replaced(server):
    server.send_result(1, "a", paper_id="p", **build_sheet_fields("C1", "11"))
    server.send_result(1, "b", paper_id="p", **build_sheet_fields("C1", "12", verdict="second_hand"))
    assert {paper["verdict"] for paper in server.list_papers()} == {"inconclusive", "second_hand"}
    server.send_result(2, "b", paper_id="q", replaces=["p"], **build_sheet_fields("C2", "12"))
    assert [paper["verdict"] for paper in server.list_papers(station="a")] == ["one_hand"]


def test_decision_after_each_kind_of_revision_is_exported_and_paper_is_queued(server):
    server.send_result(1, paper_id="p", **build_sheet_fields("C1", "11", verdict="second_hand"))
    revisions = [
        {"paper_id": "p", "revision": 2, **build_sheet_fields("C1", "11")},
        {"paper_id": "p", "revision": 3, **build_sheet_fields("C1", "11", "12", verdict="rejected")},
        {"paper_id": "merged", "replaces": ["p"], **build_sheet_fields("C1", "11", "12", "13")},
        {"paper_id": "merged", "ledger": "wiped", **build_sheet_fields("C1", "11", "12", "13", "14")},
    ]
    for sequence, fields in enumerate(revisions, 2):
        server.submit_decision(server.list_papers()[0], "different_hands", note=f"note {sequence}")
        assert (list_queue_ids(server), server.list_papers()[0]["revised"]) == ([], False)
        server.send_result(sequence, **fields)
        (paper,) = server.client.get("/export.json?decision=any").json
        (row,) = export_rows(server, decision="different_hands")
        assert (paper["decision"], paper["revised"], row["revised"]) == ("different_hands", True, "true")
        assert (row["note"], row["verdict"]) == (f"note {sequence}", fields["verdict"])
        assert list_queue_ids(server) == [paper["id"]]
    html = server.client.get(f"/papers/{paper['id']}").text
    assert [text for text in ("revised after its decision", "note 2", "note 5") if text not in html] == []


@pytest.mark.parametrize("sequences", [(1, 2), (2, 1)])
@sqlite_only
def test_flagged_paper_after_revision_leaves_queue_only_if_same_pages_are_clean(server, sequences):
    revisions = {
        "rescored": build_sheet_fields("rescored", "rescored"),
        "late": build_sheet_fields("late", "late", "12"),
        "truncated": build_sheet_fields("truncated", "truncated", verdict="rejected"),
    }
    for station, revised_fields in revisions.items():
        for sequence in sequences:
            fields = revised_fields if sequence == 2 else build_sheet_fields(station, station, verdict="second_hand")
            server.send_result(sequence, station, paper_id=station, revision=sequence, **fields)
    queued_papers = server.list_papers(verdict="review", decision="none")
    assert {paper["station"]: paper["revised"] for paper in queued_papers} == {"late": True, "truncated": True}
