"""Tests of delivery to a real broker that refuses messages, drops connections and limits sizes."""

import json
import ssl
import subprocess
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import trustme

from inkwatch.config import MqttSettings
from inkwatch.mqtt_client import MqttConnection, build_station_options
from inkwatch.protocol.results import Formula, Result, SourceFile, Unchecked
from inkwatch.station import database
from inkwatch.station.counts import read_counts
from inkwatch.station.outbox import Outbox
from inkwatch.station.publisher import Publisher
from tests.support.factories import build_file_features, build_paper, build_result
from tools.harness.broker import LocalBroker, wait_until

ALLOW_ANONYMOUS = "allow_anonymous true"
STATION_ID = "room-12"
COMMAND_TOPIC = "inkwatch/room-12/commands"
BOX = (0, 0, 9, 9)


class PublisherHarness:
    """A publisher with its own outbox, which runs only during `poll_until`."""

    def __init__(self, state_directory, broker_url, settings):
        self._connection = database.connect(state_directory, create=True)
        self._outbox = Outbox(self._connection, has_broker=True)
        mqtt_connection = MqttConnection(broker_url, settings, build_station_options(STATION_ID))
        self.publisher = Publisher(mqtt_connection, self._outbox, settings, STATION_ID, "cpu")
        mqtt_connection.thread.start()

    def add_result(self, **fields):
        with self._connection:
            self._outbox.add_result(build_result(build_paper(build_file_features("1", "a"))).model_copy(update=fields))

    def count_results(self):
        return read_counts(self._connection).results

    def poll_until(self, condition):
        def poll_and_check():
            self.publisher.poll()
            return condition()

        wait_until(poll_and_check, "the publisher", 30)

    def poll_until_error(self, expected_text):
        self.poll_until(lambda: expected_text in (self.publisher.health_error or ""))

    def close(self):
        self.publisher.close()
        self._connection.close()


@pytest.fixture
def start_publisher(tmp_path):
    with ExitStack() as exit_stack:

        def start(broker_url, **settings):
            state_directory = Path(tempfile.mkdtemp(dir=tmp_path))
            harness = PublisherHarness(state_directory, broker_url, MqttSettings(**settings))
            return exit_stack.enter_context(closing(harness))

        yield start


def test_publisher_no_subscriber_keeps_result_pending(start_mosquitto, start_subscriber, start_publisher):
    broker = start_mosquitto()
    harness = start_publisher(broker.url)
    harness.add_result()
    harness.poll_until_error("No matching subscribers")
    assert harness.count_results().delivered == 0
    subscriber = start_subscriber(broker)
    harness.poll_until(lambda: harness.count_results().delivered == 1)
    assert len(subscriber.wait_for_results(1)) == 1


def test_publisher_refused_message_stays_pending(start_mosquitto, start_subscriber, start_publisher, tmp_path):
    (tmp_path / "acl").write_text("topic read inkwatch/#\n")
    broker = start_mosquitto(ALLOW_ANONYMOUS, f"acl_file {tmp_path / 'acl'}")
    start_subscriber(broker)
    harness = start_publisher(broker.url)
    harness.add_result()
    harness.poll_until_error("Not authorized")
    counts = harness.count_results()
    assert (counts.delivered, counts.pending) == (0, 1)


def test_publisher_broker_outages_lose_no_result(start_mosquitto, start_subscriber, start_publisher):
    broker = start_mosquitto()
    subscriber = start_subscriber(broker)
    broker.close()
    harness = start_publisher(broker.url)

    def deliver_after_outage(expected_total):
        for _ in range(30):
            harness.add_result()
        harness.poll_until_error("cannot be reached")
        broker.start()
        harness.poll_until(lambda: harness.count_results().delivered == expected_total)
        expected = set(range(1, expected_total + 1))
        wait_until(
            lambda: {result["sequence"] for result in subscriber.get_payloads("results")} == expected, "every result"
        )
        broker.close()

    deliver_after_outage(expected_total=30)
    deliver_after_outage(expected_total=60)


def test_publisher_large_results_are_abridged_or_sent_as_stubs(start_mosquitto, start_subscriber, start_publisher):
    broker = start_mosquitto(ALLOW_ANONYMOUS, "max_packet_size 1000")
    subscriber = start_subscriber(broker)
    harness = start_publisher(broker.url)
    files = [SourceFile(name="я" * 500, sha256="0" * 64)] * 9
    harness.add_result(verdict="second_hand", batch="я" * 500, files=files, message="x" * 3000)
    harness.add_result(not_checked=[Unchecked(page=1, box=(0, top, 9, top + 1), reason="print") for top in range(100)])
    harness.add_result()
    harness.poll_until(lambda: harness.count_results().pending == 0)
    stub, abridged, whole = subscriber.wait_for_results(3)
    assert [result["abridged"] for result in (stub, abridged, whole)] == [True, True, False]
    assert Result.model_validate(stub).verdict == "second_hand"
    assert [region["box"] for region in abridged["not_checked"]] == [[0, 0, 9, 100]]
    assert harness.count_results().oversize == 1
    assert "oversize messages: 1." in harness.publisher.get_problems()[0]


def test_publisher_abridgment_drops_readings_before_unchecked_regions(
    start_mosquitto, start_subscriber, start_publisher
):
    broker = start_mosquitto(ALLOW_ANONYMOUS, "max_packet_size 2000")
    subscriber = start_subscriber(broker)
    harness = start_publisher(broker.url)
    formula = Formula(page=1, box=BOX, latex="x", confidence=1, symbols=[{"text": "x", "box": BOX}] * 30)
    for formula_count in (3, 100):
        harness.add_result(formulas=[formula] * formula_count, not_checked=[Unchecked(page=1, box=BOX, reason="print")])
    harness.poll_until(lambda: harness.count_results().pending == 0)
    small_result, large_result = subscriber.wait_for_results(2)
    assert [(formula["latex"], formula["symbols"]) for formula in small_result["formulas"]] == [("x", [])] * 3
    assert "formulas" not in large_result
    assert large_result["abridged"]
    assert len(large_result["not_checked"]) == 1


def test_publisher_result_over_unannounced_limit_is_sent_as_stub(start_mosquitto, start_subscriber, start_publisher):
    broker = start_mosquitto(ALLOW_ANONYMOUS, "max_packet_size 2000")
    subscriber = start_subscriber(broker)
    harness = start_publisher(broker.url, protocol="3.1.1")
    harness.add_result(message="x" * 3000)
    harness.add_result()
    harness.poll_until(lambda: harness.count_results().pending == 0)
    assert [(result["sequence"], result["abridged"]) for result in subscriber.wait_for_results(2)] == [
        (2, False),
        (1, True),
    ]
    assert harness.count_results().oversize == 1


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_publisher_broker_without_retained_messages_delivers_results_and_states(
    start_mosquitto, start_subscriber, start_publisher, protocol
):
    broker = start_mosquitto(ALLOW_ANONYMOUS, "retain_available false")
    subscriber = start_subscriber(broker)
    harness = start_publisher(broker.url, protocol=protocol)
    harness.add_result()
    harness.poll_until(lambda: harness.count_results().delivered == 1)
    harness.publisher.close()
    wait_until(lambda: len(subscriber.get_payloads("status")) == 2, "both states")
    assert [status["state"] for status in subscriber.get_payloads("status")] == ["online", "stopped"]
    assert len(subscriber.get_payloads("results")) == 1


def test_publisher_commands_confirm_and_resend_results(start_mosquitto, start_subscriber, start_publisher):
    broker = start_mosquitto()
    subscriber = start_subscriber(broker)
    harness = start_publisher(broker.url, wait_for_receipts=True)
    for _ in range(3):
        harness.add_result()
    harness.poll_until(
        lambda: len(subscriber.get_payloads("results")) == 3 and not harness.publisher.has_messages_in_flight
    )
    assert harness.count_results().delivered == 0
    for command in ("invalid", {"command": "resend", "from": 10**30}, {"command": "receipt", "from": 1, "to": 3}):
        subscriber.client.publish(COMMAND_TOPIC, json.dumps(command), qos=1)
    harness.poll_until(lambda: harness.count_results().delivered == 3)
    subscriber.client.publish(COMMAND_TOPIC, json.dumps({"command": "resend", "from": 2}), qos=1)
    harness.poll_until(lambda: len(subscriber.get_payloads("results")) == 5)
    assert subscriber.get_payloads("results")[3:] == subscriber.get_payloads("results")[1:3]


def test_publisher_duplicate_station_id_logs_warning(start_mosquitto, start_publisher, caplog):
    broker = start_mosquitto()
    harness = start_publisher(broker.url)
    start_publisher(broker.url)
    harness.poll_until(lambda: "the broker keeps dropping" in caplog.text)
    assert STATION_ID in caplog.text


def test_publisher_broker_without_mqtt_5_reports_error(start_publisher, tmp_path, monkeypatch):
    monkeypatch.setattr("inkwatch.mqtt_client._CONNACK_TIMEOUT_SECONDS", 0.5)
    with closing(LocalBroker(tmp_path / "broker", embedded=True)) as broker:
        harness = start_publisher(broker.url)
        harness.poll_until_error("mqtt.protocol")
        assert not harness.publisher.is_connected


def test_publisher_password_file_is_used_and_never_logged(
    start_mosquitto, start_publisher, require_executable, tmp_path, caplog
):
    subprocess.run(
        [require_executable("mosquitto_passwd"), "-c", "-b", tmp_path / "users", STATION_ID, "hunter2"], check=True
    )
    broker = start_mosquitto(f"password_file {tmp_path / 'users'}")
    (tmp_path / "valid").write_bytes(b"\xef\xbb\xbfhunter2\r\n")
    (tmp_path / "invalid").write_text("hunter3")
    refused = start_publisher(broker.url, username=STATION_ID, password_file=tmp_path / "invalid")
    refused.poll_until_error("refused the connection")
    accepted = start_publisher(broker.url, username=STATION_ID, password_file=tmp_path / "valid")
    accepted.poll_until(lambda: accepted.publisher.is_connected)
    assert "hunter" not in caplog.text


def test_publisher_mutual_tls_requires_both_certificates(start_mosquitto, start_subscriber, start_publisher, tmp_path):
    ca_path, server_path, client_path = (tmp_path / f"{name}.pem" for name in ("ca", "server", "client"))
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_path)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(server_path)
    authority.issue_cert(STATION_ID).private_key_and_cert_chain_pem.write_to_path(client_path)
    tls_options = [f"cafile {ca_path}", f"certfile {server_path}", f"keyfile {server_path}"]
    broker = start_mosquitto(ALLOW_ANONYMOUS, "require_certificate true", *tls_options)
    url = broker.url.replace("mqtt:", "mqtts:")

    start_publisher(url, certificate_file=client_path).poll_until_error("CERTIFICATE_VERIFY_FAILED")
    anonymous = start_publisher(url, ca_file=ca_path)
    anonymous.poll_until(lambda: anonymous.publisher.health_error != "connecting")
    assert not anonymous.publisher.is_connected

    context = ssl.create_default_context(cafile=ca_path)
    context.load_cert_chain(client_path)
    subscriber = start_subscriber(broker, lambda client: client.tls_set_context(context))
    authenticated = start_publisher(url, ca_file=ca_path, certificate_file=client_path)
    authenticated.add_result()
    authenticated.poll_until(lambda: subscriber.get_payloads("results"))
