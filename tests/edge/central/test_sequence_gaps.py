from inkwatch.central import sequence_gaps
from inkwatch.protocol.messages import Heartbeat
from tools.harness.simulated_station import SIMULATED_LEDGER


def list_requested_ranges(tracker, server, is_idle=True):
    return [(command.first, command.last) for _, command in tracker.iter_resend_commands(server.engine, is_idle)]


def test_gap_tracker_missing_results_are_requested_until_received_or_pruned(server, monkeypatch):
    monkeypatch.setattr(sequence_gaps, "_INITIAL_RESEND_DELAY_SECONDS", 0)
    tracker = sequence_gaps.GapTracker()
    for sequence in (3, 4, 7):
        server.send_result(sequence)
    server.send_messages("stats", {"ledger": SIMULATED_LEDGER, "sent_to": 9})
    assert list_requested_ranges(tracker, server, is_idle=False) == [(1, 2), (5, 6)]
    assert list_requested_ranges(tracker, server) == [(1, 2), (5, 6), (8, 9)]

    server.send_messages("stats", {"ledger": SIMULATED_LEDGER, "sent_to": 9, "kept_from": 2})
    for sequence in (2, 5, 6, 8):
        server.send_result(sequence)
    for _ in range(2):  # The second pass must not count the pruned result again.
        assert list_requested_ranges(tracker, server) == [(9, 9)]
    (station,) = server.get_stations()["items"]
    assert (station["missing"], station["gone"]) == (1, 1)
    with server.engine.connect() as connection:
        assert (
            sequence_gaps.build_receipt(
                connection, "a", Heartbeat(ledger=SIMULATED_LEDGER, wait_for_receipts=True)
            ).last
            == 8
        )

    server.send_result(9)
    assert list_requested_ranges(tracker, server) == []


def test_gap_tracker_new_gap_is_not_requested_before_initial_delay(server):
    server.send_result(2)
    assert list_requested_ranges(sequence_gaps.GapTracker(), server) == []
    assert server.get_stations()["items"][0]["missing"] == 1
