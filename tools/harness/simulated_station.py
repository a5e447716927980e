"""A station that publishes synthetic results without scanning anything."""

import json
import random
import time
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from inkwatch.protocol.messages import Heartbeat, parse_command
from inkwatch.protocol.topics import Topic, build_topic

SIMULATED_LEDGER = "simulated"
BURST_SIZE = 10  # results that a station publishes in one poll

_FLAGGED_FRACTION = 0.005
_PAPERS_PER_BATCH = 300
_HEARTBEAT_INTERVAL_SECONDS = 3


def build_result_payload(station: str, sequence: int, **overrides: Any) -> bytes:
    """Return a deterministic result payload of realistic size, with `overrides` replacing its fields."""
    rng = random.Random(f"{station} {sequence}")
    sha256 = f"{rng.getrandbits(256):064x}"
    is_flagged = rng.random() < _FLAGGED_FRACTION
    region = {"page": 1, "box": [140, 2210, 2330, 2690]}
    result = {
        "schema": 1,
        "station": station,
        "paper_id": sha256[:20],
        "revision": 1,
        "ledger": SIMULATED_LEDGER,
        "sequence": sequence,
        "batch": f"day-{sequence // _PAPERS_PER_BATCH}",
        "verdict": "second_hand" if is_flagged else "one_hand",
        "score": rng.uniform(0.5, 1) if is_flagged else rng.uniform(0, 0.5),
        "files": [{"name": f"{sequence:05}.tif", "sha256": sha256}],
        "pages": [{"number": number, "width": 2480, "height": 3508, "dpi": 300} for number in (1, 2, 3, 4)],
        "regions": [region] if is_flagged else [],
        "reference": [region] if is_flagged else [],
        "not_checked": [region | {"reason": "print"}] * 10,
    }
    return json.dumps(result | overrides).encode()


class SimulatedStation:
    """Publishes `result_count` results without retrying, so the collector must request any that the broker loses."""

    def __init__(self, name: str, broker_port: int, result_count: int) -> None:
        self._name = name
        self._broker_port = broker_port
        self._result_count = result_count
        self._pending_sequences = list(range(result_count, 0, -1))  # a stack: the last is sent first
        self._next_heartbeat_time = 0.0
        self._client: mqtt.Client | None = None
        self.sent_count = 0

    def _handle_command(self, _client: Any, _data: Any, message: mqtt.MQTTMessage) -> None:
        command = parse_command(bytes(message.payload))
        if command.command == "resend":
            self._pending_sequences += range(command.last or self._result_count, command.first - 1, -1)

    def _connect(self) -> mqtt.Client:
        client = mqtt.Client(CallbackAPIVersion.VERSION2, self._name, protocol=mqtt.MQTTv5)
        client.on_message = self._handle_command
        client.max_inflight_messages_set(0)
        client.connect("127.0.0.1", self._broker_port)
        client.subscribe(build_topic(self._name, Topic.COMMANDS), qos=1)
        return client

    def poll(self) -> None:
        """Read incoming packets, then publish one burst of results, or a heartbeat if all are sent."""
        client = self._client = self._client or self._connect()
        for _ in range(BURST_SIZE + 1):
            if client.loop_read() != mqtt.MQTT_ERR_SUCCESS:
                self._client = None
                return
        for _ in range(min(BURST_SIZE, len(self._pending_sequences))):
            payload = build_result_payload(self._name, self._pending_sequences.pop())
            client.publish(build_topic(self._name, Topic.RESULTS), payload, qos=1)
            self.sent_count += 1
        if not self._pending_sequences and time.monotonic() > self._next_heartbeat_time:
            self._next_heartbeat_time = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
            heartbeat = Heartbeat(ledger=SIMULATED_LEDGER, sent_to=self._result_count)
            client.publish(build_topic(self._name, Topic.HEARTBEAT), heartbeat.encode())

    def close(self) -> None:
        """Disconnect from the broker."""
        if self._client:
            self._client.disconnect()
