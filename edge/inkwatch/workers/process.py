"""Child processes that communicate with the parent over a pipe.

Each child is a new interpreter, because CUDA does not survive a fork. The `spawn` start method of `multiprocessing`
is not used, because it imports the caller's main script again.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Concatenate

from inkwatch.errors import DeviceUnavailableError, InkwatchError
from inkwatch.logging_config import configure_logging
from inkwatch.workers.messages import Aborted, ChildMessage, Ready

START_TIMEOUT_SECONDS = 1800  # The first start builds the TensorRT engines.

# The arguments are the entry point's name (for process listings), the pipe's file descriptor, and `sys.path`.
_BOOTSTRAP_CODE = (
    "import sys; sys.path = sys.argv[3:]; from inkwatch.workers.process import run_child; run_child(int(sys.argv[2]))"
)
_STDERR_DESCRIPTOR = 2
_CHILD_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # There is already one worker per core.
    # By default, glibc returns each scan's buffers to the kernel and faults them in again for the next scan.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

type EntryPoint[**P] = Callable[Concatenate[Connection, P], None]


@dataclass(frozen=True)
class _StartRequest:
    """The first message from the parent to a child."""

    entry_point: EntryPoint[...]
    arguments: tuple[object, ...]
    keyword_arguments: dict[str, object]
    log_level: int


def run_child(descriptor: int) -> None:
    """Run the entry point that the parent sends over the pipe `descriptor`."""
    connection = Connection(descriptor)
    with suppress(EOFError, ConnectionError):  # The parent has exited.
        request: _StartRequest = connection.recv()
        configure_logging(request.log_level)
        try:
            request.entry_point(connection, *request.arguments, **request.keyword_arguments)
        except InkwatchError as error:
            connection.send(Aborted(error))


class WorkerProcess:
    """A child process that runs `entry_point(connection, *args, **kwargs)`."""

    def __init__[**P](self, entry_point: EntryPoint[P], *args: P.args, **kwargs: P.kwargs) -> None:
        self._connection, child_end = Pipe()
        with child_end:
            descriptor = child_end.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP_CODE, entry_point.__name__, str(descriptor), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR_DESCRIPTOR,  # Library output must not mix with the results on stdout.
                pass_fds=[descriptor],
                env=os.environ | _CHILD_ENVIRONMENT,
                process_group=0,  # Only the parent handles Ctrl-C.
            )
        self.send(_StartRequest(entry_point, args, kwargs, logging.getLogger().level))
        self._ready_message: Ready | None = None
        self.last_message_time = time.monotonic()

    def send(self, request: object) -> None:
        self._connection.send(request)

    def receive(self, timeout_seconds: float) -> ChildMessage:
        """Return the next message. Raise TimeoutError, EOFError if the child has died, or the error it aborted with."""
        if not self._connection.poll(timeout_seconds):
            raise TimeoutError(f"process {self._process.pid} sent no message within {timeout_seconds:g} s")
        message: ChildMessage = self._connection.recv()
        self.last_message_time = time.monotonic()
        if isinstance(message, Aborted):
            raise message.error
        return message

    def wait_until_ready(self) -> Ready:
        """Wait until the child has loaded its models, and return its first message."""
        if self._ready_message is None:
            try:
                message = self.receive(START_TIMEOUT_SECONDS)
            except (EOFError, OSError) as error:
                raise DeviceUnavailableError("a worker stopped while loading the models; see the log above") from error
            assert isinstance(message, Ready)
            self._ready_message = message
        return self._ready_message

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


class ProcessRegistry:
    """Tracks child processes, so that `close` kills all of them, even those that other threads are waiting for."""

    def __init__(self) -> None:
        self._processes: set[WorkerProcess] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def start_process[**P](self, entry_point: EntryPoint[P], *args: P.args, **kwargs: P.kwargs) -> WorkerProcess:
        with self._lock:
            if self._is_closed:
                raise InkwatchError("the worker pool is closed")
            process = WorkerProcess(entry_point, *args, **kwargs)
            self._processes.add(process)
        return process

    def stop_process(self, process: WorkerProcess) -> None:
        process.kill()
        self._processes.discard(process)

    def list_processes(self) -> set[WorkerProcess]:
        return self._processes.copy()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self.list_processes():
            process.kill()
