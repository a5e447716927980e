"""A client for systemd's sd_notify protocol. Outside a unit, every function is a no-op."""

import os
import socket
import time
from contextlib import suppress


def notify(*assignments: str) -> None:
    """Send `NAME=value` assignments to the service manager, without blocking or raising."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # The socket is in the abstract namespace.
        address = "\0" + address[1:]
    message = "\n".join(assignment.replace("\n", " ") for assignment in assignments)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
        notify_socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)


def notify_reloading(timeout_seconds: int) -> None:
    """Report a reload, and extend the watchdog, which keeps running meanwhile, to `timeout_seconds`."""
    assignments = ["RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}"]
    if "WATCHDOG_USEC" in os.environ:
        assignments.append(f"WATCHDOG_USEC={timeout_seconds * 1_000_000}")
    notify(*assignments)


def notify_ready() -> None:
    """Report readiness, and restore the unit's watchdog timeout."""
    assignments = ["READY=1"]
    if "WATCHDOG_USEC" in os.environ:
        assignments.append(f"WATCHDOG_USEC={os.environ['WATCHDOG_USEC']}")
    notify(*assignments)
