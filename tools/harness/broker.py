"""An MQTT broker on loopback, and a subscriber that records its messages."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from inkwatch.protocol.topics import Topic

MOSQUITTO_PATH = shutil.which("mosquitto", path=os.environ.get("PATH", "") + ":/usr/sbin:/usr/local/sbin")

_DEFAULT_TIMEOUT_SECONDS = 90
_POLL_INTERVAL_SECONDS = 0.02
_SESSION_EXPIRY_SECONDS = 3600
_AMQTT_SCRIPT = """
import asyncio, sys
from amqtt.broker import Broker
async def run_broker():
    listeners = {"default": {"type": "tcp", "bind": "127.0.0.1:" + sys.argv[1]}}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Broker({"listeners": listeners, "plugins": plugins}).start()
    await asyncio.Event().wait()
asyncio.run(run_broker())
"""


def wait_until[T](condition: Callable[[], T], description: str, timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS) -> T:
    """Poll `condition` and return its first truthy value. Raise `TimeoutError` after `timeout_seconds` seconds."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout_seconds:g} s waiting for {description}")
        time.sleep(_POLL_INTERVAL_SECONDS)
    return value


def find_free_port() -> int:
    """Return a TCP port that is currently unused on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class LocalBroker:
    """Starts Mosquitto with the extra `settings` lines, or if `embedded` amqtt, which supports only MQTT 3.1.1."""

    def __init__(
        self, directory: Path, settings: str = "allow_anonymous true", embedded: bool = not MOSQUITTO_PATH
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._log_path = directory / "broker.log"
        self.config_path = directory / "mosquitto.conf"
        self.configure(
            f"persistence true\npersistence_location {directory.absolute()}/\nmax_queued_messages 0\n{settings}"
        )
        if embedded:
            self.name = "amqtt"
            self.protocol = "3.1.1"
            self._command = [sys.executable, "-c", _AMQTT_SCRIPT, str(self.port)]
        else:
            self.name = "Mosquitto"
            self.protocol = "5"
            self._command = [str(MOSQUITTO_PATH), "-c", str(self.config_path)]
        self.start()

    def configure(self, settings: str) -> None:
        """Replace the configuration with Mosquitto's defaults and the `settings` lines. It applies from `start`."""
        self.config_path.write_text(f"user root\nlistener {self.port} 127.0.0.1\n{settings}\n")

    def restart(self, settings: str) -> None:
        """Restart Mosquitto with its defaults and the `settings` lines, so by default without sessions and messages."""
        self.close()
        self.configure(settings)
        self.start()

    def _is_listening(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"the broker exited with code {self._process.returncode}: {self._log_path.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start(self) -> None:
        """Start the broker process, and wait until it listens. It can be restarted after `close`."""
        with self._log_path.open("a") as log_file:
            self._process = subprocess.Popen(self._command, stdout=log_file, stderr=log_file)
        wait_until(self._is_listening, "the broker")

    def close(self) -> None:
        """Terminate the broker process."""
        while self._process.poll() is None:  # Mosquitto can miss a signal that arrives just after it starts to listen.
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout=1)


class Subscriber:
    """Records every station's messages in a persistent session. `configure_client` runs before it connects."""

    def __init__(
        self, broker: LocalBroker, configure_client: Callable[[mqtt.Client], Any] = lambda client: None
    ) -> None:
        self.messages: list[tuple[str, dict[str, Any]]] = []
        subscribed_event = threading.Event()
        client_id = f"subscriber-{id(self)}"
        session_options: dict[str, Any] = {}
        if broker.protocol == "5":
            self.client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id, protocol=mqtt.MQTTv5)
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _SESSION_EXPIRY_SECONDS
            session_options = {"clean_start": False, "properties": properties}
        else:
            self.client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False)
        self.client.on_connect = lambda client, *_: client.subscribe("inkwatch/#", qos=1)
        self.client.on_subscribe = lambda *_: subscribed_event.set()
        self.client.on_message = self._on_message
        self.client.reconnect_delay_set(min_delay=1, max_delay=1)
        configure_client(self.client)
        self.client.connect("127.0.0.1", broker.port, **session_options)
        self.client.loop_start()
        wait_until(subscribed_event.is_set, "the subscription")

    def _on_message(self, _client: Any, _data: Any, message: mqtt.MQTTMessage) -> None:
        if message.payload and not message.topic.endswith(f"/{Topic.COMMANDS}"):
            self.messages.append((message.topic, json.loads(message.payload)))

    def get_payloads(self, topic_suffix: str) -> list[dict[str, Any]]:
        """Return the payloads received so far on the topics that end in `topic_suffix`."""
        return [payload for topic, payload in self.messages.copy() if topic.endswith(f"/{topic_suffix}")]

    def wait_for_results(
        self, min_count: int, timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS
    ) -> list[dict[str, Any]]:
        """Wait for at least `min_count` results, and return all that were received."""
        wait_until(lambda: len(self.get_payloads(Topic.RESULTS)) >= min_count, f"{min_count} results", timeout_seconds)
        return self.get_payloads(Topic.RESULTS)

    def close(self) -> None:
        """Disconnect and stop the network thread."""
        self.client.disconnect()
        self.client.loop_stop()
