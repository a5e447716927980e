"""An MQTT connection that reconnects on a background thread and reports events through a queue."""

import logging
import queue
import secrets
import ssl
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from inkwatch.config import MqttSettings
from inkwatch.errors import SettingsError
from inkwatch.protocol.messages import StatusMessage
from inkwatch.protocol.topics import Topic, build_topic

logger = logging.getLogger(__name__)

# MQTT 5 reason codes.
NO_SUBSCRIBERS = 16
_UNSUPPORTED_PROTOCOL = 132
_RETAIN_NOT_SUPPORTED = 154

_DEFAULT_PORT = 1883
_DEFAULT_TLS_PORT = 8883
_KEEP_ALIVE_SECONDS = 30
_CONNACK_TIMEOUT_SECONDS = 6
_CLOSE_TIMEOUT_SECONDS = 2
_MIN_RECONNECT_DELAY_SECONDS = 0.5
_MAX_RECONNECT_DELAY_SECONDS = 10
_SESSION_EXPIRY_SECONDS = 30 * 86400
_MAX_UNACKNOWLEDGED_MESSAGES = 2000
# Two clients with the same id disconnect each other, which shows as consecutive short connections.
_SHORT_CONNECTION_SECONDS = 20
_SHORT_CONNECTION_WARNING_COUNT = 3


@dataclass(frozen=True)
class ClientOptions:
    """The identity and session options of a client.

    The broker publishes the `offline` status to `will_topic` if the connection is lost. If `persistent` is set, it
    keeps each message for the client until the application acknowledges it.
    """

    client_id: str
    subscriptions: tuple[str, ...] = ()
    will_topic: str | None = None
    persistent: bool = False


@dataclass(frozen=True)
class Connected:
    """The broker accepted the connection, and may have announced its packet size limit in bytes."""

    client: mqtt.Client
    max_packet_bytes: int | None
    can_retain: bool = True


@dataclass(frozen=True)
class Disconnected:
    """The connection ended, or could not be established."""

    reason: str


@dataclass(frozen=True)
class Acknowledged:
    """The broker accepted or refused a published message."""

    message_id: int
    reason: ReasonCode


@dataclass(frozen=True)
class Received:
    """A message arrived on a subscription. Only `client` can acknowledge it."""

    client: mqtt.Client
    message: mqtt.MQTTMessage


Event = Connected | Disconnected | Acknowledged | Received


def build_station_options(station: str) -> ClientOptions:
    """Return the options of a station's client, which receives commands and has a last will."""
    return ClientOptions(
        client_id=f"inkwatch-{station}",
        subscriptions=(build_topic(station, Topic.COMMANDS),),
        will_topic=build_topic(station, Topic.STATUS),
    )


def _create_tls_context(settings: MqttSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise SettingsError(f"mqtt.ca_file: {settings.ca_file} is not a readable PEM certificate ({error})") from error
    if settings.certificate_file:
        try:
            # Without a password argument, OpenSSL prompts on the terminal for an encrypted key.
            context.load_cert_chain(settings.certificate_file, settings.key_file, password="")
        except OSError as error:
            raise SettingsError(
                f"mqtt.certificate_file and mqtt.key_file must be a matching, readable, unencrypted PEM pair ({error})"
            ) from error
    return context


def _read_password(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeDecodeError) as error:
        raise SettingsError(f"mqtt.password_file: {path} must be a readable UTF-8 file") from error


class MqttConnection:
    """Maintains a connection to the broker at `url`. Start `thread`, then consume `events`.

    Each attempt uses a new paho client, so paho never retransmits: the caller's database decides what is resent.
    """

    def __init__(self, url: str, settings: MqttSettings, options: ClientOptions) -> None:
        url_parts = urlsplit(url)
        self._tls_context = _create_tls_context(settings) if url_parts.scheme == "mqtts" else None
        self._host = url_parts.hostname or ""
        self._port = url_parts.port or (_DEFAULT_TLS_PORT if self._tls_context else _DEFAULT_PORT)
        self._settings = settings
        self._options = options
        self._client_id = options.client_id
        self._retain_will = True
        self._may_lack_retain = False
        self._password = _read_password(settings.password_file) if settings.password_file else None
        self._client: mqtt.Client | None = None
        self._disconnect_reason = ""
        self._connect_time: float | None = None
        self._last_publish_failed = False
        self._stop_event = threading.Event()
        self.events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run_reconnect_loop, name="broker", daemon=True)

    def close(self) -> None:
        """Disconnect and stop the thread."""
        self._stop_event.set()
        if self._client:
            self._client.disconnect()
        self.thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _on_connect(self, client: mqtt.Client, _data: Any, _flags: Any, reason: ReasonCode, properties: Any) -> None:
        self._may_lack_retain = reason.value == _RETAIN_NOT_SUPPORTED
        if reason.is_failure:
            self._client_id = self._options.client_id  # The broker may allow no other.
            self._disconnect_reason = f"the broker refused the connection: {reason}"
            if reason.value == _UNSUPPORTED_PROTOCOL:
                self._disconnect_reason += '; if it lacks MQTT 5, set mqtt.protocol = "3.1.1"'
            return
        self._connect_time = time.monotonic()
        self._disconnect_reason = "the connection to the broker was lost"
        if self._options.subscriptions:
            client.subscribe([(topic_filter, 1) for topic_filter in self._options.subscriptions])
        can_retain = self._retain_will and bool(getattr(properties, "RetainAvailable", True))
        self.events.put(Connected(client, getattr(properties, "MaximumPacketSize", None), can_retain))

    def _on_subscribe(self, _client: Any, _data: Any, _id: int, reasons: list[ReasonCode], _properties: Any) -> None:
        if len(reasons) != len(self._options.subscriptions):
            return  # The caller has repeated one of the subscriptions.
        for topic_filter, reason in zip(self._options.subscriptions, reasons, strict=True):
            if reason.is_failure:
                logger.error("the broker refused the subscription to %s: %s", topic_filter, reason)

    def _on_publish(self, _client: Any, _data: Any, message_id: int, reason: ReasonCode, _properties: Any) -> None:
        self._last_publish_failed = reason.is_failure
        self.events.put(Acknowledged(message_id, reason))
        if reason.is_failure:  # Some Mosquitto builds close the connection next.
            self._disconnect_reason = f"the broker refused a message ({reason}); see its access rules"

    def _on_message(self, client: mqtt.Client, _data: Any, message: mqtt.MQTTMessage) -> None:
        self.events.put(Received(client, message))

    def _create_client(self) -> mqtt.Client:
        is_mqtt5 = self._settings.protocol == "5"
        client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=None if is_mqtt5 else not self._options.persistent,
            protocol=mqtt.MQTTv5 if is_mqtt5 else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=self._options.persistent,
        )
        if self._tls_context:
            client.tls_set_context(self._tls_context)
        if self._settings.username:
            client.username_pw_set(self._settings.username, self._password)
        if self._options.will_topic:
            will = StatusMessage(state="offline").encode()
            client.will_set(self._options.will_topic, will, qos=1, retain=self._retain_will)
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_publish = self._on_publish
        # Without this callback, paho would write to the socket from whichever thread publishes.
        client.on_socket_register_write = lambda *_: None
        return client

    def _run_network_loop(self, client: mqtt.Client) -> None:
        """Connect `client`, and process its traffic until the connection ends."""
        session_options: dict[str, Any] = {}
        if self._options.persistent and self._settings.protocol == "5":
            properties = Properties(PacketTypes.CONNECT)
            properties.SessionExpiryInterval = _SESSION_EXPIRY_SECONDS
            properties.ReceiveMaximum = _MAX_UNACKNOWLEDGED_MESSAGES
            session_options = {"clean_start": False, "properties": properties}
        client.connect(self._host, self._port, _KEEP_ALIVE_SECONDS, **session_options)
        self._may_lack_retain = True  # In MQTT 3.1.1, such a broker closes the connection without a CONNACK.
        connack_deadline = time.monotonic() + _CONNACK_TIMEOUT_SECONDS
        while client.loop(timeout=1) == mqtt.MQTT_ERR_SUCCESS:
            if self._connect_time is None and time.monotonic() > connack_deadline:
                client.disconnect()

    def _attempt_connection(self, retain_will: bool) -> None:
        self._retain_will = retain_will
        self._may_lack_retain = False
        self._connect_time = None
        self._last_publish_failed = False
        self._disconnect_reason = "the broker did not accept the connection; check TLS, the port and mqtt.protocol"
        self._client = self._create_client()
        try:
            self._run_network_loop(self._client)
        except Exception as error:  # The thread must survive any exception from paho.
            self._disconnect_reason = f"the broker cannot be reached: {error}"

    def _run_connection(self) -> None:
        """Connect, without retained messages if the broker has none, and report `Disconnected` at the end."""
        self._attempt_connection(retain_will=True)
        if self._may_lack_retain and self._options.will_topic and not self._stop_event.is_set():
            self._attempt_connection(retain_will=False)
        self.events.put(Disconnected(self._disconnect_reason))

    def _run_reconnect_loop(self) -> None:
        delay_seconds = _MIN_RECONNECT_DELAY_SECONDS
        short_connection_count = 0
        while not self._stop_event.is_set():
            self._run_connection()
            if self._connect_time is None or self._last_publish_failed:
                delay_seconds = min(2 * delay_seconds, _MAX_RECONNECT_DELAY_SECONDS)
            else:
                delay_seconds = _MIN_RECONNECT_DELAY_SECONDS
                was_short = time.monotonic() - self._connect_time < _SHORT_CONNECTION_SECONDS
                short_connection_count = short_connection_count + 1 if was_short else 0
                if short_connection_count == _SHORT_CONNECTION_WARNING_COUNT:
                    logger.warning(
                        "the broker keeps dropping %s. Another client may have the same id, as on a cloned disk."
                        " Give each station its own `station`, and each collector its own state directory",
                        self._options.client_id,
                    )
                    if not self._options.persistent:  # A persistent session is tied to its id.
                        self._client_id = f"{self._options.client_id}-{secrets.token_hex(3)}"
            self._stop_event.wait(delay_seconds)
