"""Timers for the periodic tasks of a polling loop."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class IntervalTimer:
    """Expires every `interval_seconds`, and for the first time after `initial_delay_seconds`."""

    def __init__(self, interval_seconds: float, initial_delay_seconds: float = 0) -> None:
        self._interval_seconds = interval_seconds
        self._next_run_time = time.monotonic() + initial_delay_seconds

    def restart_if_due(self) -> bool:
        """Return whether the timer has expired, and restart it if so."""
        now = time.monotonic()
        if now < self._next_run_time:
            return False
        self._next_run_time = now + self._interval_seconds
        return True


class DutyCycleTimer:
    """Spaces the runs of a task so that it takes at most `max_fraction` of the time, as measured by `clock`."""

    def __init__(
        self, max_fraction: float, min_delay_seconds: float = 0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_fraction = max_fraction
        self._min_delay_seconds = min_delay_seconds
        self._clock = clock
        self._next_run_time = 0.0

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_run_time

    @contextmanager
    def measure_run(self) -> Iterator[None]:
        """Time the enclosed block, and schedule the next run accordingly."""
        start_time = self._clock()
        yield
        delay_seconds = (self._clock() - start_time) / self._max_fraction
        self._next_run_time = time.monotonic() + max(self._min_delay_seconds, delay_seconds)
