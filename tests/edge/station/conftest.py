import time
from contextlib import closing

import pytest

from inkwatch.station import clock, database
from tests.edge.station.sheet_harness import SheetHarness

SECONDS_PER_DAY = 86400


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that lets `days` pass. With `system_only`, it steps the system clock instead."""

    def advance(days, system_only=False):
        seconds = days * SECONDS_PER_DAY
        get_system_time, get_boot_time = time.time, clock.get_boot_time
        monkeypatch.setattr(time, "time", lambda: get_system_time() + seconds)
        if not system_only:
            monkeypatch.setattr(clock, "get_boot_time", lambda: get_boot_time() + seconds)

    return advance


@pytest.fixture
def sheet_harness(tmp_path):
    """A `SheetHarness` on an empty ledger, at first without a roster."""
    with closing(database.connect(tmp_path, create=True)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        yield SheetHarness(connection, tmp_path)
