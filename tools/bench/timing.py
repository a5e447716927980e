"""Provides the time and memory measurements that the benchmarks share."""

import threading
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import psutil

_MEMORY_SAMPLE_INTERVAL_SECONDS = 0.15


class ResourceUsage(NamedTuple):
    """The wall time of a job, and the peak memory of all its processes, or None if that was not measured."""

    seconds: float
    peak_megabytes: float | None = None


class TimeComparison(NamedTuple):
    """The times that Inkwatch and a baseline take for the same job."""

    seconds: float
    baseline_seconds: float

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.seconds


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 5) -> float:
    """Return the shortest wall time of `repeat_count` calls to `function`."""
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def get_process_tree(pid: int) -> list[psutil.Process]:
    """Return process `pid` and all its descendants."""
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def get_resident_bytes(pid: int) -> int:
    """Return the total RSS of the process tree of `pid`, or 0 if a process exits. Shared pages count per process."""
    try:
        return sum(process.memory_info().rss for process in get_process_tree(pid))
    except psutil.Error:
        return 0


def measure_resource_usage(wait: Callable[[], object], pid: int) -> ResourceUsage:
    """Return the duration of the call to `wait`, and the peak memory of the process tree of `pid` during it."""
    finished = threading.Event()

    def sample_peak_bytes() -> int:
        peak_bytes = 0
        while not finished.wait(_MEMORY_SAMPLE_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, get_resident_bytes(pid))
        return peak_bytes

    with ThreadPoolExecutor(1) as executor:
        peak_bytes_future = executor.submit(sample_peak_bytes)
        try:
            seconds = measure_min_seconds(wait, repeat_count=1)
        finally:
            finished.set()
    return ResourceUsage(seconds, peak_bytes_future.result() / 1e6)
