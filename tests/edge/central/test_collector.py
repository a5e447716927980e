"""Tests of a real publisher and a real collector, connected by a Mosquitto that loses messages."""

import shutil
from contextlib import ExitStack, closing

import pytest
import sqlalchemy as sa

from inkwatch.central import review, sequence_gaps, tables
from inkwatch.central.collector import Collector, build_collector_options
from inkwatch.central.database import open_database
from inkwatch.central.station_status import list_station_statuses
from inkwatch.config import MqttSettings
from inkwatch.mqtt_client import MqttConnection, build_station_options
from inkwatch.protocol.messages import ImagePart, LedgerCounts, RuntimeStatus
from inkwatch.station import database
from inkwatch.station.copy_detection import fork_if_copied
from inkwatch.station.counts import read_counts
from inkwatch.station.outbox import Outbox, count_receipts
from inkwatch.station.publisher import Publisher
from inkwatch.timers import IntervalTimer
from tests.support.factories import build_file_features, build_paper, build_result
from tools.harness.broker import wait_until

STOCK_SETTINGS = "allow_anonymous true"
SHORT_QUEUE_SETTINGS = f"{STOCK_SETTINGS}\nmax_queued_messages 5"


class StationHarness:
    """The outbox and publisher of the station `room`."""

    def __init__(self, state_directory, broker_url, **settings):
        state_directory.mkdir(exist_ok=True)
        self.connection = database.connect(state_directory, create=True)
        self.connection.execute("PRAGMA synchronous = OFF")
        self.outbox = Outbox(self.connection, has_broker=True)
        self.outbox.requeue_unsent()
        mqtt_settings = MqttSettings(**settings)
        mqtt_connection = MqttConnection(broker_url, mqtt_settings, build_station_options("room"))
        self.publisher = Publisher(mqtt_connection, self.outbox, mqtt_settings, "room", "cpu")
        self._heartbeat_timer = IntervalTimer(0.2)
        mqtt_connection.thread.start()

    def add_results(self, paper_ids, **fields):
        result = build_result(build_paper(build_file_features("1", "a")))
        with self.connection:
            return [
                self.outbox.add_result(result.model_copy(update={"paper_id": str(paper_id), **fields}))
                for paper_id in paper_ids
            ]

    def poll(self):
        self.publisher.poll()
        if self._heartbeat_timer.restart_if_due():
            self.publisher.send_heartbeat(RuntimeStatus(), LedgerCounts())

    def has_sent_all(self):
        return not self.outbox.get_due_messages(1, ())

    def is_confirmed(self):
        return not count_receipts(self.connection).unconfirmed

    def close(self):
        self.publisher.close()
        self.connection.close()


class Deployment:
    """A broker, with stations and a collector that run only during `poll_until`."""

    def __init__(self, directory, broker, engine):
        self.directory = directory
        self.broker = broker
        self.engine = engine
        self._stations = []
        self._collector = None

    def start_station(self, name="station", **settings):
        self._stations.append(StationHarness(self.directory / name, self.broker.url, **settings))
        return self._stations[-1]

    def stop_station(self, station):
        self._stations.remove(station)
        station.close()

    def start_collector(self):
        options = build_collector_options(self.directory, self.engine)
        self._connection = MqttConnection(self.broker.url, MqttSettings(), options)
        self._collector = Collector(self._connection, self.engine)
        self._connection.thread.start()
        self.poll_until(lambda: not self._collector.get_health_error() and not self._collector._is_reading_backlog)

    def stop_collector(self):
        if self._collector:
            self._connection.close()
            self._collector = None

    def poll_until(self, condition):
        def poll_and_check():
            for component in filter(None, (*self._stations, self._collector)):
                component.poll()
            return condition()

        wait_until(poll_and_check, "the condition", 60)

    def get_status(self):
        with self.engine.connect() as connection:
            (status,) = list_station_statuses(connection)
        return status

    def count_rows(self, table):
        with self.engine.connect() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(table))

    def close(self):
        self.stop_collector()
        for station in self._stations:
            station.close()


@pytest.fixture
def deployment(start_mosquitto, tmp_path, monkeypatch):
    monkeypatch.setattr(sequence_gaps, "_INITIAL_RESEND_DELAY_SECONDS", 0)
    for name in ("_GAP_CHECK_INTERVAL_SECONDS", "_QUIET_SECONDS", "_IDLE_TIMEOUT_SECONDS"):
        monkeypatch.setattr(f"inkwatch.central.collector.{name}", 0.1)
    with ExitStack() as exit_stack:
        engine = open_database(tmp_path)
        exit_stack.callback(engine.dispose)
        broker = start_mosquitto()
        broker.restart(STOCK_SETTINGS)
        yield exit_stack.enter_context(closing(Deployment(tmp_path, broker, engine)))


def test_collector_after_queue_overflow_shows_true_count_and_recovers_results(deployment):
    deployment.start_collector()
    deployment.stop_collector()
    station = deployment.start_station()
    station.add_results(range(1300))
    deployment.poll_until(station.has_sent_all)
    assert count_receipts(station.connection).confirmed == 0
    deployment.stop_station(station)

    deployment.start_collector()
    deployment.poll_until(lambda: deployment.get_status().missing is not None)
    status = deployment.get_status()
    assert (status.state, status.missing + status.papers) == ("stopped", 1300)
    assert status.missing >= 300

    deployment.poll_until(deployment.start_station().is_confirmed)
    assert (deployment.count_rows(tables.results), deployment.get_status().missing) == (1300, 0)


def test_collector_after_broker_lost_its_state_shows_unknown_count(deployment):
    deployment.start_collector()
    station = deployment.start_station()
    station.add_results(range(5))
    deployment.poll_until(station.is_confirmed)
    deployment.stop_station(station)
    deployment.poll_until(lambda: deployment.get_status().state == "stopped")
    assert deployment.get_status().missing == 0

    deployment.stop_collector()
    station = deployment.start_station()
    station.add_results(range(5, 15))
    deployment.poll_until(station.has_sent_all)
    deployment.stop_station(station)
    deployment.broker.restart(STOCK_SETTINGS)
    deployment.start_collector()
    status = deployment.get_status()
    assert (status.papers, status.missing) == (5, None)


def test_collector_requests_lost_images_without_their_result(deployment):
    deployment.broker.restart(SHORT_QUEUE_SETTINGS)
    deployment.start_collector()
    deployment.stop_collector()
    station = deployment.start_station()
    (result,) = station.add_results(["p"], station="room")
    fields = {"station": "room", "paper_id": "p", "revision": 1, "page": 1, "kind": "scan", "parts": 12}
    with station.connection:
        parts = (ImagePart(**fields, part=number, data=bytes([number])).encode() for number in range(1, 13))
        station.outbox.add_image_parts(result, parts)
    deployment.poll_until(station.has_sent_all)
    deployment.stop_station(station)

    deployment.start_collector()
    deployment.poll_until(lambda: deployment.get_status().missing == 0)
    assert deployment.get_status().missing_images == 12 - deployment.count_rows(tables.image_parts) > 0
    deployment.start_station()
    deployment.poll_until(lambda: deployment.get_status().missing_images == 0)
    with deployment.engine.connect() as connection:
        assert review.load_image(connection, result, 1, "scan") == bytes(range(1, 13))


def test_collector_replaces_stub_once_whole_result_fits(deployment):
    def load_message():
        with deployment.engine.connect() as connection:
            return review.list_papers(connection, review.PaperFilter())[0].result.message

    deployment.start_collector()
    station = deployment.start_station(max_message_bytes=1000)
    station.add_results(["p"], message="x" * 2000)
    deployment.poll_until(station.is_confirmed)
    assert "too long to send" in load_message()
    assert read_counts(station.connection).results.oversize == 1
    deployment.stop_station(station)

    station = deployment.start_station()
    deployment.poll_until(lambda: load_message().startswith("xxx") and station.is_confirmed())
    assert (station.publisher.get_problems(), read_counts(station.connection).results.delivered) == ([], 1)


def test_undetected_clone_forks_on_receipt_and_resends_its_lost_result(deployment):
    deployment.start_collector()
    original = deployment.start_station()
    original.add_results(["shared"])
    deployment.poll_until(original.is_confirmed)
    deployment.stop_station(original)
    shutil.copytree(deployment.directory / "station", deployment.directory / "clone")

    original = deployment.start_station()
    original.add_results(["original's"])
    deployment.poll_until(original.is_confirmed)
    deployment.stop_station(original)

    clone = deployment.start_station("clone")
    clone.add_results(["clone's"])
    with clone.connection:  # The broker acknowledged this result and lost it.
        clone.connection.execute("UPDATE outbox SET state = 'delivered'")
    deployment.poll_until(clone.is_confirmed)
    status = deployment.get_status()
    assert (status.papers, status.missing, status.gone, deployment.count_rows(tables.results)) == (3, 0, 0, 3)
    assert [conflict.kind for conflict in status.conflicts] == ["copied_ledger"]


def test_fork_if_copied_changes_only_the_copy_and_only_once(tmp_path):
    def start_and_get_ledger_id(name):
        (tmp_path / name).mkdir(exist_ok=True)
        with closing(database.connect(tmp_path / name, create=True)) as connection:
            outbox = Outbox(connection, has_broker=True)
            fork_if_copied(connection, outbox, tmp_path / name)
            return outbox.ledger_id

    original_id = start_and_get_ledger_id("original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    copy_id = start_and_get_ledger_id("copy")
    assert copy_id.startswith(f"{original_id}-")
    assert [start_and_get_ledger_id(name) for name in ("original", "copy")] == [original_id, copy_id]
