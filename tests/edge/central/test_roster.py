"""Tests the server's roster, the reconciliation and the assignment of sheets, without a broker."""

import csv
import io
import re

import pytest

from inkwatch.central.document_sender import DocumentSender
from inkwatch.central.roster_file import RosterFile
from inkwatch.central.web import roster_pages
from inkwatch.errors import RosterError
from inkwatch.protocol.documents import Document, decode_assignments
from inkwatch.protocol.messages import DocumentState
from tests.support.central_results import build_sheet_fields, build_unassigned_fields

ROSTER = """exam,venue,room,candidate,sheet_code
history,V1,101,checked,01
history,V1,102,=missing,02
history,V1,102,incomplete,03
history,V1,102,incomplete,04
history,V2,1,blank,05
history,V2,1,split,06
history,V2,1,split,07
maths,,,checked,01
"""

sqlite_only = pytest.mark.parametrize("sqlalchemy_url", [None])


@pytest.fixture
def roster_path(tmp_path):
    path = tmp_path / "roster.csv"
    path.write_text(ROSTER)
    return path


@pytest.fixture
def roster_file(roster_path):
    return RosterFile(roster_path)


def send_results(server):
    """Store results for `ROSTER`, and return the URL path of the unassigned sheet."""
    server.send_result(1, **build_sheet_fields("checked", "01"))
    server.send_result(2, **build_sheet_fields("checked", "01", exam="maths"))
    server.send_result(3, **build_sheet_fields("incomplete", "03", missing_sheets=["04"]))
    server.send_result(4, **build_sheet_fields("blank", "05", verdict="inconclusive", reason="blank"))
    server.send_result(5, **build_sheet_fields("split", "06"))
    server.send_result(1, "b", **build_sheet_fields("split", "07"))
    server.send_result(6, paper_id="sheet", **build_unassigned_fields("99"))
    return f"/papers/{server.list_papers(q='99')[0]['id']}"


def receive_assignments(server, station="a"):
    with server.engine.connect() as connection:
        parts = list(DocumentSender(None).iter_parts(connection, station, {"assignments": DocumentState()}))
    documents = [Document(part.name, part.digest, part.data) for part in parts]
    return [(item.candidate, item.sheet_code) for document in documents for item in decode_assignments(document)]


def test_reconciliation_lists_open_papers_by_exam_venue_and_room(open_server, roster_file, monkeypatch):
    server = open_server(roster_file)
    sheet_path = send_results(server)
    report = server.client.get("/api/reconciliation").json
    candidates = {
        status: [item["candidate"] for item in report[status]] for status in ("missing", "incomplete", "unchecked")
    }
    assert candidates == {"missing": ["=missing"], "incomplete": ["incomplete"], "unchecked": ["blank", "split"]}
    assert [(item["file"], item["codes"]) for item in report["unassigned"]] == [("99.tif", ["99"])]
    (room,) = server.client.get("/api/reconciliation?venue=V1&room=102").json["rooms"]
    assert room.items() >= {"exam": "history", "checked": 0, "missing": 1, "incomplete": 1, "unchecked": 0}.items()
    rows = csv.DictReader(io.StringIO(server.client.get("/reconciliation.csv?room=102").data.decode("utf-8-sig")))
    assert [row["candidate"] or row["file"] for row in rows] == ["'=missing", "incomplete", "99.tif"]
    html = server.client.get("/reconciliation?lang=ru").text
    assert [
        text for text in ("Закрывать сверку рано", "<td>04</td>", "Листы на разных станциях") if text not in html
    ] == []

    for fields, expected in [({"dismiss": "1"}, (True, "api-token")), ({}, (False, None))]:
        server.client.post(f"{sheet_path}/dismissal", data=server.get_hidden_fields(sheet_path) | fields)
        report = server.client.get("/api/reconciliation?exam=maths").json
        assert (report["complete"], report["unassigned"][0]["dismissed_by"]) == expected
    server.send_result(7, paper_id="sheet", revision=2, **build_sheet_fields("=missing", "02"))
    assert "Every candidate was checked" in server.client.get("/reconciliation?exam=maths&venue=&lang=en").text
    assert not server.client.get("/api/reconciliation?exam=unknown").json["complete"]
    monkeypatch.setattr(roster_pages, "_MAX_ROW_COUNT", 3)
    html = server.client.get("/reconciliation").text
    assert ("venue=V2" in html, "room=" in html) == (True, False)


def test_assignment_is_validated_sent_to_its_station_once_and_undone(open_server, roster_file):
    server = open_server(roster_file)
    path = send_results(server)
    assert "Assign as sheet 04" in server.client.get(path).text
    assert "Assign as sheet 02" in server.client.get(path, query_string={"owner": "=MISSING"}).text
    assert "at another station" not in server.client.get(path, query_string={"owner": "03"}).text
    form = server.get_hidden_fields(path)

    def submit_assignment(**fields):
        return server.client.post(f"{path}/assignment", data=form | fields, follow_redirects=True).text

    assert "not on the roster, so nothing" in submit_assignment(candidate="nobody")
    assert "not on the roster, so nothing" in submit_assignment(sheet_code="01")
    assert "has not checked the paper again" in submit_assignment(candidate="INCOMPLETE", sheet_code="04")
    assert "already assigned" in submit_assignment(candidate="checked")
    assert (receive_assignments(server), receive_assignments(server, "b")) == ([("incomplete", "04")], [])

    server.client.post(f"{path}/assignment/undo", data=server.get_hidden_fields(path))
    assert receive_assignments(server) == [("incomplete", "04"), (None, None)]
    assert "Assign as sheet 04" in server.client.get(path).text


@sqlite_only
def test_server_without_roster_lists_and_assigns_sheets(server):
    path = send_results(server)
    assert server.client.get("/api/reconciliation").status_code == 409
    assert re.findall(r"\d+\.tif", server.client.get("/reconciliation").text) == ["99.tif"]
    assert "Assign as sheet 04" in server.client.get(path, query_string={"owner": "incomplete"}).text
    server.client.post(f"{path}/assignment", data=server.get_hidden_fields(path) | {"candidate": "new"})
    assert receive_assignments(server) == [("new", None)]


@sqlite_only
def test_roster_file_after_change_is_sent_to_stations_unless_invalid(open_server, roster_file, roster_path):
    server = open_server(roster_file)
    sender = DocumentSender(roster_file)
    server.send_messages("stats", {"documents": {"roster": {"digest": roster_file.current.document.digest}}})
    server.send_messages("stats", {}, station="own-roster")

    def poll_and_list_updates():
        roster_file.reload_if_changed()
        with server.engine.connect() as connection:
            parts = list(sender.iter_updates(connection))
        return [(station, Document(part.name, part.digest, part.data).decompress_content()) for station, part in parts]

    roster_path.write_text(ROSTER + "maths,,,new,1.23E+12\n")
    assert poll_and_list_updates() == poll_and_list_updates() == []
    assert "row 10" in server.client.get("/").text
    assert [station["roster"] for station in server.get_stations()["items"]] == ["current", "own"]
    with pytest.raises(RosterError, match="row 10"):
        RosterFile(roster_path)

    roster_path.write_text(ROSTER + "maths,,,new,08\n")
    assert poll_and_list_updates() == []
    assert poll_and_list_updates() == [("a", roster_path.read_bytes())]
    assert "row 10" not in server.client.get("/").text
    assert "Has not received the current roster" in server.client.get("/stations").text
