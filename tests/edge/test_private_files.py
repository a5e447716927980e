import os
import sqlite3
import stat
from contextlib import closing, contextmanager

import pytest

from inkwatch.central.collector import build_collector_options
from inkwatch.central.database import open_database
from inkwatch.station import database


@contextmanager
def open_station_state(directory):
    with closing(database.connect(directory, create=True)) as connection:
        database.write_metadata(connection, "test", 1)
        yield directory / database.FILE_NAME


@contextmanager
def open_central_state(directory):
    engine = open_database(directory)
    build_collector_options(directory, engine)
    yield directory / "central.sqlite"
    engine.dispose()


def get_file_modes(directory):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}


@pytest.fixture
def permissive_umask():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


@pytest.mark.usefixtures("permissive_umask")
@pytest.mark.parametrize("open_state", [open_station_state, open_central_state])
def test_state_files_are_created_private_and_existing_ones_are_restricted(tmp_path, open_state):
    tmp_path.chmod(0o755)
    with open_state(tmp_path) as database_path:
        modes = get_file_modes(tmp_path)
    assert f"{database_path.name}-wal" in modes
    assert set(modes.values()) == {0o600}

    with closing(sqlite3.connect(database_path)) as connection:
        connection.execute("SELECT * FROM facts")  # This keeps the sidecar files in existence.
        for path in tmp_path.iterdir():
            path.chmod(0o644)
        with open_state(tmp_path):
            assert get_file_modes(tmp_path) == modes
