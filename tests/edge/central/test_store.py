import itertools
import json
import random

import sqlalchemy as sa

from inkwatch.central import tables
from tools.harness.simulated_station import build_result_payload


def test_store_shuffled_and_duplicated_results_keeps_newest_revisions(server):
    station_count = 15
    history = [("p", 1, []), ("q", 1, []), ("r", 1, []), ("p", 2, []), ("r", 2, []), ("p", 3, ["q"])]
    for seed in range(station_count):
        rng = random.Random(seed)
        station = f"station-{seed}"
        payloads = [
            build_result_payload(station, sequence, paper_id=paper_id, revision=revision, replaces=replaces)
            for sequence, (paper_id, revision, replaces) in enumerate(history, 1)
        ]
        payloads += rng.choices(payloads, k=5)
        rng.shuffle(payloads)
        batch_boundaries = sorted([0, *rng.sample(range(len(payloads)), 4), len(payloads)])
        for start, end in itertools.pairwise(batch_boundaries):
            server.send_messages("results", *payloads[start:end], station=station)
        actual = {(paper["paper_id"], paper["revision"]) for paper in server.list_papers(station=station)}
        assert actual == {("p", 3), ("r", 2)}
    with server.engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(tables.results)) == station_count * len(history)


def test_store_same_paper_in_new_ledger_keeps_later_result(server):
    server.send_result(1, paper_id="p", revision=2, verdict="rejected", checked_at="2025-06-01T10:00:00Z")
    server.send_result(1, paper_id="p", ledger="new", verdict="second_hand", checked_at="2025-06-02T10:00:00Z")
    assert [paper["verdict"] for paper in server.list_papers()] == ["second_hand"]


def test_store_minimal_result_with_unknown_field_preserves_payload(server):
    payload = {"schema": 1, "station": "a", "paper_id": "x", "verdict": "second_hand", "future": [1]}
    server.send_messages("results", payload)
    (paper,) = server.list_papers()
    assert paper.items() >= payload.items()
    assert server.client.get(f"/papers/{paper['id']}").status_code == 200


def test_store_malformed_messages_become_dead_letters_and_valid_one_is_kept(server):
    valid = json.loads(build_result_payload("a", 1, batch="\0" + "я" * 9000))
    invalid_fields = [
        {"station": "b"},
        {"schema": 2},
        {"score": float("nan")},
        {"revision": 2**40},
        {"paper_id": "\0"},
        {"paper_id": "timestamp out of range", "checked_at": "0001-01-01T00:00:00"},
    ]
    invalid_payloads = [b"\xff\0{", b"[]", b"[" * 9999, *(valid | fields for fields in invalid_fields)]
    server.send_messages("results", *invalid_payloads, b"", valid)
    server.send_messages("stats", {"waiting": "many"})
    server.send_messages("results", valid | {"station": "a b"}, station="a b")

    dead_letters = server.get_stations()["set_aside"]
    assert dead_letters["total"] == len(invalid_payloads) + 2
    assert {"topic": "inkwatch/a/results", "reason": "station: 'b' differs from the topic's 'a'"} in dead_letters[
        "latest"
    ]
    assert [paper["paper_id"] for paper in server.list_papers()] == [valid["paper_id"]]
