"""Sends messages between two processes, passing their arrays through shared memory."""

import ctypes
import math
import mmap
import os
import pickle
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, Self

# Only the pages that are written use memory. Arrays that do not fit are sent through the socket.
SHARED_MEMORY_BYTES = 64 << 20

_ALIGNMENT_BYTES = 64
_MFD_CLOEXEC = 1  # From <sys/mman.h>.


def _create_memory_file() -> int:
    """Return the descriptor of an anonymous in-memory file, which the kernel frees when its last user exits.

    The call goes to libc because the standalone Python builds lack `os.memfd_create`. A file in /dev/shm would raise
    SIGBUS once that file system is full, and containers limit it to 64 MiB by default.
    """
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"inkwatch-gpu", _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"memfd_create failed: {os.strerror(ctypes.get_errno())}")
    return descriptor


class SharedMemoryChannel:
    """A half-duplex channel over a Unix socket: the two ends must send alternately.

    Received arrays are views of the shared memory, so the next message in either direction overwrites them.
    """

    def __init__(self, connection: Connection, descriptor: int) -> None:
        """Map the shared memory file `descriptor`, and close the descriptor."""
        self._connection = connection
        self._memory = memoryview(mmap.mmap(descriptor, SHARED_MEMORY_BYTES))
        os.close(descriptor)

    @classmethod
    def create(cls, connection: Connection) -> Self:
        """Allocate the shared memory and pass it to the other end of `connection`, which must call `attach`."""
        descriptor = _create_memory_file()
        os.ftruncate(descriptor, SHARED_MEMORY_BYTES)
        send_handle(connection, descriptor, destination_pid=0)  # Only Windows uses the process ID.
        return cls(connection, descriptor)

    @classmethod
    def attach(cls, connection: Connection) -> Self:
        """Map the shared memory that `create` allocated at the other end of `connection`."""
        return cls(connection, recv_handle(connection))

    def fileno(self) -> int:
        """Return the socket's descriptor, for `multiprocessing.connection.wait`."""
        return self._connection.fileno()

    def send(self, message: object) -> None:
        """Send the picklable `message`."""
        spans: list[slice] = []

        def store_buffer(buffer: pickle.PickleBuffer) -> bool:
            """Copy `buffer` to the shared memory, or return True to have pickle serialize it in band."""
            start = math.ceil(spans[-1].stop / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES if spans else 0
            end = start + len(buffer.raw())
            if end > SHARED_MEMORY_BYTES:
                return True
            spans.append(slice(start, end))
            self._memory[start:end] = buffer.raw()
            return False

        self._connection.send((pickle.dumps(message, protocol=5, buffer_callback=store_buffer), spans))

    def receive(self) -> Any:
        """Block until a message arrives and return it. Raise EOFError if the other end has closed."""
        content, spans = self._connection.recv()
        return pickle.loads(content, buffers=[self._memory[span] for span in spans])
