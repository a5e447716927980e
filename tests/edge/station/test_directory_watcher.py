import os
import queue
import time
from contextlib import ExitStack, closing

import pytest
from watchdog.observers.api import BaseObserver

from inkwatch.config import WatchSettings
from inkwatch.station.directory_watcher import DirectoryWatcher
from tools.harness.broker import wait_until

QUIET_SECONDS = 0.5


@pytest.fixture
def start_watcher(tmp_path):
    with ExitStack() as exit_stack:

        def start(root=tmp_path, processed_signatures=(), was_mounted=False, listing_seconds=0.1):
            settings = WatchSettings(quiet_seconds=QUIET_SECONDS, listing_seconds=listing_seconds)
            watcher = DirectoryWatcher(root, settings, dict(processed_signatures), was_mounted)
            exit_stack.enter_context(closing(watcher))
            watcher.thread.start()
            wait_until(lambda: watcher.get_present_names() is not None or watcher.health_error, "the first listing")
            return watcher

        yield start


@pytest.fixture
def disabled_events(monkeypatch):
    """Simulate a network share, which sends no file events."""
    monkeypatch.setattr(BaseObserver, "schedule", lambda *_, **__: None)


def take_stable_files(watcher, expected_count):
    """Assert that exactly `expected_count` files are reported, and return their signatures by name."""
    files = [watcher.stable_files.get(timeout=30) for _ in range(expected_count)]
    with pytest.raises(queue.Empty):
        watcher.stable_files.get(timeout=2 * QUIET_SECONDS)
    return {file.name: file.signature for file in files}


def test_watcher_repeatedly_appended_file_is_reported_once(start_watcher, tmp_path):
    watcher = start_watcher()
    for _ in range(8):
        with (tmp_path / "scan.pdf").open("ab") as stream:
            stream.write(b"page")
        time.sleep(QUIET_SECONDS / 4)
    assert take_stable_files(watcher, 1).keys() == {"scan.pdf"}


def test_watcher_without_listings_reports_renamed_file(start_watcher, tmp_path):
    watcher = start_watcher(listing_seconds=3600)
    (tmp_path / "scan.tif.part").write_bytes(b"1")
    (tmp_path / "scan.tif.part").rename(tmp_path / "scan.tif")
    assert take_stable_files(watcher, 1).keys() == {"scan.tif"}


def test_watcher_without_events_reports_all_regular_non_temporary_files(start_watcher, tmp_path, disabled_events):
    (tmp_path / "existing").touch()
    watcher = start_watcher()
    names = {"room 1/deep/1.tif", os.fsdecode(b"\xf0\xe0\xe1.tif"), "a\nb"}
    for name in (*names, "~lock", "x.tmp", ".hidden/1.tif", "@eaDir/1.tif"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "pipe")
    assert take_stable_files(watcher, 4).keys() == {"existing", *names}
    assert watcher.temporary_count == 5


def test_watcher_follows_links_once_and_reports_broken_ones(start_watcher, tmp_path):
    root = tmp_path / "scans"
    for path in (root / "room/1.tif", tmp_path / "share/2.tif", tmp_path / "unrelated/3.tif"):
        path.parent.mkdir(parents=True)
        path.touch()
    watcher = start_watcher(root)
    for name, target in {"alias": "room", "loop": ".", "up": "..", "linked": "../share", "gone": "../x"}.items():
        (root / name).symlink_to(target)
    (tmp_path / "share/deep").mkdir()
    (tmp_path / "share/deep/4.tif").touch()
    assert take_stable_files(watcher, 3).keys() == {"room/1.tif", "linked/2.tif", "linked/deep/4.tif"}
    assert "gone' is a link that cannot be followed" in wait_until(lambda: watcher.link_error, "the link error")
    assert (watcher.temporary_count, watcher.health_error) == (3, None)


def test_watcher_rewrite_with_same_size_and_mtime_is_reported(start_watcher, tmp_path, disabled_events):
    path = tmp_path / "1.tif"
    path.write_bytes(b"one")
    original_stat = path.stat()
    watcher = start_watcher()
    original_signatures = take_stable_files(watcher, 1)
    path.write_bytes(b"two")
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert take_stable_files(watcher, 1) != original_signatures


def test_watcher_burst_is_reported_once_across_restart(start_watcher, tmp_path):
    watcher = start_watcher()
    for index in range(2000):
        (tmp_path / f"{index}.tif").touch()
    signatures = take_stable_files(watcher, 2000)
    assert len(signatures) == 2000
    assert take_stable_files(start_watcher(processed_signatures=signatures), 0) == {}


def test_watcher_temporarily_missing_root_reports_error_then_only_new_files(start_watcher, tmp_path):
    root = tmp_path / "share"
    root.mkdir()
    (root / "old").touch()
    watcher = start_watcher(root)
    take_stable_files(watcher, 1)
    root.rename(tmp_path / "moved")
    assert "cannot be listed" in wait_until(lambda: watcher.health_error, "the listing error")
    assert watcher.get_present_names() is None
    (tmp_path / "moved").rename(root)
    (root / "new").touch()
    assert take_stable_files(watcher, 1).keys() == {"new"}
    assert watcher.health_error is None


def test_watcher_empty_former_mount_point_reports_error(start_watcher):
    assert "no longer mounted" in start_watcher(was_mounted=True).health_error
