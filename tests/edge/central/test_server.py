"""Tests `inkwatch central` with real brokers and stations."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from inkwatch.config import load_settings
from tools.harness.broker import wait_until
from tools.harness.collector_load import run_collector_load
from tools.harness.deployment import LocalAuthority, restart_with_example_config
from tools.harness.simulated_station import build_result_payload

REPOSITORY_ROOT = Path(__file__).parents[3]


def test_collector_with_kills_and_broker_restart_stores_each_result_once(start_mosquitto, database_url, tmp_path):
    counts = run_collector_load(tmp_path, station_count=5, result_count=1500, database_url=database_url)
    assert (counts["faults"], counts["results stored"], counts["papers stored"]) == (3, 1500, 1500)


def test_collector_started_late_requests_missed_result_and_sends_receipt(
    start_mosquitto, start_subscriber, create_station, create_central, samples
):
    broker = start_mosquitto()
    subscriber = start_subscriber(broker)
    local_station = create_station(broker, mqtt__wait_for_receipts=True, mqtt__heartbeat_seconds=1).start()
    shutil.copy(samples["forged"][0], local_station.watch_directory)
    (published,) = subscriber.wait_for_results(1)
    wait_until(lambda: any(stats["sent_to"] for stats in subscriber.get_payloads("stats")), "the next heartbeat")
    assert subscriber.get_payloads("stats")[-1]["pictures"]["policy"] == "on_request"
    assert subscriber.get_payloads("evidence") == []  # The central server requests them once it has the result.
    (stored,) = create_central(broker).start().wait_for_papers(1)
    assert stored.items() >= published.items()
    wait_until(lambda: local_station.get_status()["results"]["delivered"] == 1, "the receipt")


def test_collector_with_unwritable_database_leaves_messages_at_broker(
    start_mosquitto, start_subscriber, create_central
):
    broker = start_mosquitto()
    server = create_central(broker).start()
    server.wait_for_broker()
    with closing(sqlite3.connect(server.state_directory / "central.sqlite")) as database:
        database.execute("ALTER TABLE replaced RENAME TO unavailable")
        start_subscriber(broker).client.publish("inkwatch/a/results", build_result_payload("a", 1), qos=1)
        wait_until(lambda: b"not being collected" in server.fetch_bytes("/"), "the notice")
        server.stop()
        database.execute("ALTER TABLE unavailable RENAME TO replaced")
    assert len(server.start().wait_for_papers(1)) == 1


def test_example_broker_acl_confines_each_client_to_its_topics(
    start_mosquitto, create_station, create_central, samples, tmp_path
):
    authority = LocalAuthority(tmp_path / "keys")
    broker = start_mosquitto()
    restart_with_example_config(broker, authority)
    build_tls_settings = authority.build_mqtt_settings
    collector_name = load_settings(REPOSITORY_ROOT / "systemd/central.toml").mqtt.certificate_file.stem
    server = create_central(broker, **build_tls_settings(collector_name)).start()
    authorized = create_station(broker, station="room-12", **build_tls_settings("room-12")).start()
    unauthorized = create_station(broker, station="room-13", **build_tls_settings("room-12")).start()
    for local_station in (authorized, unauthorized):
        shutil.copy(samples["forged"][0], local_station.watch_directory)
    wait_until(lambda: "Not authorized" in unauthorized.log, "the refusal")
    (paper,) = server.wait_for_papers(1)
    assert (paper["station"], paper["verdict"]) == ("room-12", "second_hand")
    wait_until(lambda: server.has_heat_maps(paper), "the requested pictures")
    statuses = server.fetch_json("/api/stations")["items"]
    assert [(status["name"], status["state"]) for status in statuses] == [("room-12", "online")]
    assert b"not being collected" not in server.fetch_bytes("/")

    server.stop()
    server.configure(**build_tls_settings("room-12"))
    server.start()
    wait_until(lambda: "may withhold results" in server.log, "the warning")
    assert b"may withhold results" in server.fetch_bytes("/")


def test_example_subscriber_with_duplicates_stores_each_result_once(start_mosquitto, start_subscriber, tmp_path):
    broker = start_mosquitto()
    database_path = tmp_path / "subscriber.sqlite"
    publisher = start_subscriber(broker, lambda client: setattr(client, "on_message", None)).client

    def publish_and_count_rows():
        for payload in (b"", b"{", b"[]", build_result_payload("a", 1), build_result_payload("a", 2)):
            publisher.publish("inkwatch/a/results", payload, qos=1)
        with closing(sqlite3.connect(database_path)) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return 0
            return database.execute("SELECT count(*) FROM papers").fetchone()[0]

    with subprocess.Popen(
        [sys.executable, REPOSITORY_ROOT / "docs/subscriber.py", "127.0.0.1", str(broker.port), database_path]
    ) as process:
        try:
            wait_until(lambda: publish_and_count_rows() >= 2, "both results")
            assert publish_and_count_rows() == 2
        finally:
            process.kill()
