"""Tests concurrent reviewers, undoing, and the pages for errors and problems."""

import pytest

from tests.support.central_results import build_sheet_fields

sqlite_only = pytest.mark.parametrize("sqlalchemy_url", [None])


def test_undo_restores_previous_decision_and_revised_mark(server):
    def submit_undo(decision_id):
        form = server.get_hidden_fields("/papers/1") | {"decision_id": decision_id}
        server.client.post("/papers/1/undo", data=form)
        (paper,) = server.list_papers()
        return paper["decision"], paper["revised"], len(server.list_papers(decision="none"))

    server.send_result(1, paper_id="p", verdict="second_hand")
    server.submit_decision({"id": 1}, "same_hand")
    server.send_result(2, paper_id="p", revision=2)
    server.submit_decision({"id": 1}, "cannot_tell")
    stale_form = server.get_hidden_fields("/papers/1")
    statuses = [
        server.client.post("/papers/1", data=stale_form | {"decision": decision}).status_code
        for decision in ("different_hands", "different_hands", "same_hand")
    ]
    assert statuses == [303, 303, 409]
    assert submit_undo(2) == ("different_hands", False, 0)
    assert submit_undo(3) == ("cannot_tell", False, 0)
    assert submit_undo(2) == ("same_hand", True, 1)
    assert [record["undone"] for record in server.list_papers()[0]["decision_history"]] == [True, True, False]


@sqlite_only
def test_paper_without_images_shows_those_of_its_earlier_revision(server):
    server.send_result(1, paper_id="p", **build_sheet_fields("C1", "11", verdict="second_hand"))
    header = {"station": "a", "paper_id": "p", "revision": 1, "page": 1, "kind": "scan"}
    server.send_messages("evidence", header | {"part": 1, "parts": 1, "data": "YQ=="})
    server.send_result(2, paper_id="p", revision=2, verdict="rejected", pages=[])
    html = server.client.get("/papers/1").text
    assert [text for text in ("are of revision: 1", 'href="/papers/1/1/scan"') if text not in html] == []
    assert server.client.get("/papers/1/1/scan").data == b"a"


@sqlite_only
def test_invalid_request_returns_page_with_explanation_and_link(server):
    expected_responses = {
        "/papers/7": (404, "There is no such paper"),
        "/papers/x": (404, "There is no such paper"),
        "/unknown": (404, "There is no such page"),
        "/?offset=x": (400, "offset: "),
        "/?offset=50": (200, "The list ends before this page"),
    }
    for path, (status, text) in expected_responses.items():
        response = server.client.get(path)
        assert (response.status_code, text in response.text, '<a href="/">' in response.text) == (status, True, True)
    assert "Enter your name" in server.log_in(" ", "password", server.create_client()).text


@sqlite_only
def test_login_with_next_url_redirects_only_within_site(server):
    server.add_reviewer("R1", "long enough")
    client = server.create_client()
    assert client.get("/papers/1?q=a%26b").location == "/login?next=/papers/1?q%3Da%2526b"
    for next_url, expected_url in {"/papers/1?q=a%26b": None, "//host.invalid": "/", "/\\host.invalid": "/"}.items():
        form = server.get_hidden_fields("/login", client) | {"name": "R1", "password": "long enough"}
        assert client.post("/login", data=form, query_string={"next": next_url}).location == (expected_url or next_url)
