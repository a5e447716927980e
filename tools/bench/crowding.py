"""Measure a station under a burst of files, and while it is idle with many processed files in its watch directory."""

import argparse
import io
import tempfile
import time
from contextlib import closing
from pathlib import Path

from PIL import Image

from tools.bench.interfaces import add_processed_files
from tools.bench.timing import get_process_tree, get_resident_bytes
from tools.harness.broker import LocalBroker, Subscriber, wait_until
from tools.harness.station import LocalStation

_MEMORY_SAMPLE_COUNT = 10
_POLL_INTERVAL_SECONDS = 0.5
_WARMUP_SECONDS = 5


def _encode_blank_scan(index: int) -> bytes:
    """Return a unique, small and blank JPEG, so that the station's overhead dominates the measurement."""
    buffer = io.BytesIO()
    Image.new("L", (160, 220), 250).save(buffer, "JPEG", dpi=(75, 75), comment=str(index))
    return buffer.getvalue()


def _get_cpu_seconds(pid: int) -> float:
    cpu_times = [process.cpu_times() for process in get_process_tree(pid)]
    return sum(times.user + times.system for times in cpu_times)


def _measure_burst(directory: Path, broker: LocalBroker, file_count: int) -> None:
    with closing(Subscriber(broker)) as subscriber:
        station = LocalStation(directory, broker=broker.url, mqtt__protocol=broker.protocol).start()
        wait_until(lambda: subscriber.get_payloads("status"), "the station")
        start_time = time.monotonic()
        for index in range(file_count):
            (station.watch_directory / f"{index}.jpg").write_bytes(_encode_blank_scan(index))
        memory_megabytes = []
        for sample_number in range(1, _MEMORY_SAMPLE_COUNT + 1):
            while len(subscriber.get_payloads("results")) < file_count * sample_number // _MEMORY_SAMPLE_COUNT:
                time.sleep(_POLL_INTERVAL_SECONDS)
            memory_megabytes.append(round(get_resident_bytes(station.process.pid) / 1e6))
        file_names = {result["files"][0]["name"] for result in subscriber.get_payloads("results")}
        elapsed_seconds = time.monotonic() - start_time
        print(f"burst: {len(file_names)} of {file_count} files have a result after {elapsed_seconds:.0f} s")
        print("memory after each tenth of the files, MB:", *memory_megabytes, flush=True)
        station.stop()


def _measure_idle(directory: Path, broker: LocalBroker, file_count: int, idle_seconds: float) -> None:
    station = LocalStation(directory, broker=broker.url, mqtt__protocol=broker.protocol)
    add_processed_files(station, file_count)
    with closing(Subscriber(broker)) as subscriber:
        station.start()
        wait_until(lambda: subscriber.get_payloads("stats"), "the station")
        time.sleep(_WARMUP_SECONDS)

        initial_cpu_seconds = _get_cpu_seconds(station.process.pid)
        time.sleep(idle_seconds)
        cpu_load = (_get_cpu_seconds(station.process.pid) - initial_cpu_seconds) / idle_seconds
        print(f"idle with {file_count} processed files: {cpu_load:.1%} of a core")

        start_time = time.monotonic()
        (station.watch_directory / "new.jpg").write_bytes(_encode_blank_scan(0))
        subscriber.wait_for_results(1)
        print(f"latency of a new file, including quiet_seconds: {time.monotonic() - start_time:.1f} s")
        station.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--burst", type=int, default=10_000, help="the number of files in the burst")
    parser.add_argument("--finished", type=int, default=200_000, help="the number of processed files while idle")
    parser.add_argument("--idle-seconds", type=float, default=180, help="the duration of the idle measurement")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, closing(LocalBroker(Path(directory, "broker"))) as broker:
        _measure_burst(Path(directory, "burst"), broker, arguments.burst)
        _measure_idle(Path(directory, "idle"), broker, arguments.finished, arguments.idle_seconds)


if __name__ == "__main__":
    main()
