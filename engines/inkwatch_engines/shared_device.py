"""Shares one device among processes. The server batches the windows of all its clients together."""

import itertools
import queue
import threading
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener, wait
from typing import Any

import numpy as np

from inkwatch_engines.device import Device, DeviceError, ImageHandle, LocalDevice, Tensors, WindowRequest
from inkwatch_engines.model import Model
from inkwatch_engines.shared_memory_channel import SharedMemoryChannel

_POLL_INTERVAL_SECONDS = 0.05
_LISTEN_BACKLOG = 64
_CONNECTION_ERRORS = (EOFError, OSError)


@dataclass(frozen=True)
class _UploadCall:
    image_id: int
    ink: np.ndarray


@dataclass(frozen=True)
class _ExtractInkCall:
    image_id: int
    gray: np.ndarray


@dataclass(frozen=True)
class _RunWindowsCall:
    model_sha256: str
    image_id: int
    windows: np.ndarray


@dataclass(frozen=True)
class _RunCall:
    model_sha256: str
    inputs: Tensors


type _Call = _UploadCall | _ExtractInkCall | _RunWindowsCall | _RunCall


@dataclass(frozen=True)
class _Request:
    """One device call, and the IDs of the images that the client has released since its previous request."""

    call: _Call
    released_image_ids: list[int]


@dataclass(frozen=True)
class _RemoteImage:
    image_id: int


def _copy_tensors(tensors: Tensors) -> Tensors:
    return {name: array.copy() for name, array in tensors.items()}


class DeviceClient(Device):
    """A proxy for the device of the `DeviceServer` at `address`."""

    def __init__(self, address: str, authkey: bytes) -> None:
        self._channel = SharedMemoryChannel.create(Client(address, authkey=authkey))
        self.name = self._channel.receive()
        self._image_ids = itertools.count()
        self._released_image_ids: list[int] = []

    def _send_request(self, call: _Call) -> Any:
        """Return the server's response to `call`. The next request overwrites its arrays."""
        # Finalizers can append at any time, so copying and then clearing the list could lose an ID.
        released_image_ids = [self._released_image_ids.pop() for _ in range(len(self._released_image_ids))]
        try:
            self._channel.send(_Request(call, released_image_ids))
            return self._channel.receive()
        except _CONNECTION_ERRORS as error:
            raise DeviceError(f"the server process of the {self.name} device has stopped") from error

    def _create_image_handle(self) -> _RemoteImage:
        image = _RemoteImage(next(self._image_ids))
        weakref.finalize(image, self._released_image_ids.append, image.image_id)
        return image

    def upload(self, ink: np.ndarray) -> ImageHandle:
        image = self._create_image_handle()
        self._send_request(_UploadCall(image.image_id, ink))
        return image

    def extract_ink(self, gray: np.ndarray) -> tuple[np.ndarray, ImageHandle]:
        image = self._create_image_handle()
        return self._send_request(_ExtractInkCall(image.image_id, gray)).copy(), image

    def run_windows(self, model: Model, image: ImageHandle, windows: np.ndarray) -> Tensors:
        return _copy_tensors(self._send_request(_RunWindowsCall(model.sha256, image.image_id, windows)))

    def run(self, model: Model, inputs: Mapping[str, np.ndarray]) -> Tensors:
        return _copy_tensors(self._send_request(_RunCall(model.sha256, dict(inputs))))


def _send_response(channel: SharedMemoryChannel, response: object) -> None:
    with suppress(OSError):  # If the client has exited, the next receive detects it.
        channel.send(response)


class DeviceServer:
    """Runs `models` on `device` for the clients that connect to the Unix socket `address`.

    Device errors propagate to the caller, because after one a CUDA context is unusable until its process restarts.
    """

    def __init__(self, device: LocalDevice, models: Sequence[Model], address: str, authkey: bytes) -> None:
        self._device = device
        self._models_by_sha256 = {model.sha256: model for model in models}
        self._listener = Listener(address, backlog=_LISTEN_BACKLOG, authkey=authkey)
        self._pending_clients: queue.SimpleQueue[SharedMemoryChannel] = queue.SimpleQueue()
        self._images_by_client: dict[SharedMemoryChannel, dict[int, ImageHandle]] = {}

    def serve_until_closed(self, parent_connection: Connection) -> None:
        """Serve requests until `parent_connection` is closed or becomes readable."""
        threading.Thread(target=self._accept_clients, daemon=True).start()
        while not parent_connection.poll():
            while not self._pending_clients.empty():
                self._images_by_client[self._pending_clients.get()] = {}
            if ready_clients := wait(list(self._images_by_client), _POLL_INTERVAL_SECONDS):  # type: ignore[arg-type]
                self._execute_calls(self._receive_calls(ready_clients))  # type: ignore[arg-type]

    def _accept_clients(self) -> None:
        while True:
            with suppress(AuthenticationError, *_CONNECTION_ERRORS):
                client = SharedMemoryChannel.attach(self._listener.accept())
                client.send(self._device.name)
                self._pending_clients.put(client)

    def _receive_calls(self, clients: Sequence[SharedMemoryChannel]) -> dict[SharedMemoryChannel, _Call]:
        """Receive one call from each of `clients`, and free released images and those of disconnected clients."""
        calls = {}
        for client in clients:
            try:
                request: _Request = client.receive()
            except _CONNECTION_ERRORS:
                del self._images_by_client[client]
                continue
            for image_id in request.released_image_ids:
                del self._images_by_client[client][image_id]
            calls[client] = request.call
        return calls

    def _execute_calls(self, calls: Mapping[SharedMemoryChannel, _Call]) -> None:
        """Respond to all `calls`. Ink extractions start first and are awaited last, to overlap with inference."""
        # An upload may reuse the host buffer of a pending extraction, so all uploads precede the extractions.
        for client, call in calls.items():
            if isinstance(call, _UploadCall):
                self._images_by_client[client][call.image_id] = self._device.upload(call.ink.copy())
                _send_response(client, None)
        pending_inks = {}
        for client, call in calls.items():
            if isinstance(call, _ExtractInkCall):
                pending_inks[client], image = self._device.start_ink_extraction(call.gray)
                self._images_by_client[client][call.image_id] = image
        self._execute_window_calls(calls)
        for client, call in calls.items():
            if isinstance(call, _RunCall):
                _send_response(client, self._device.run(self._models_by_sha256[call.model_sha256], call.inputs))
        self._device.wait_for_ink_extraction()
        for client, ink in pending_inks.items():
            _send_response(client, ink)

    def _execute_window_calls(self, calls: Mapping[SharedMemoryChannel, _Call]) -> None:
        """Respond to the `run_windows` calls among `calls`, batching those that use the same model."""
        requests_by_model: dict[Model, dict[SharedMemoryChannel, WindowRequest]] = defaultdict(dict)
        for client, call in calls.items():
            if isinstance(call, _RunWindowsCall):
                model = self._models_by_sha256[call.model_sha256]
                image = self._images_by_client[client][call.image_id]
                requests_by_model[model][client] = WindowRequest(image, call.windows)
        for model, requests in requests_by_model.items():
            responses = self._device.run_requests(model, list(requests.values()))
            for client, outputs in zip(requests, responses, strict=True):
                _send_response(client, outputs)
