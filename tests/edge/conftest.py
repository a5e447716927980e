"""Fixtures that run the pipeline and the daemons."""

from functools import partial

import pytest

from inkwatch.config import Settings
from inkwatch.features.records import FileFeatures
from tools.harness.central import LocalCentral
from tools.harness.station import LocalStation


@pytest.fixture(scope="session")
def default_classifier():
    from inkwatch.pipeline import PaperClassifier

    return PaperClassifier(Settings())


@pytest.fixture
def check_paper(feature_extractor, default_classifier):
    """A function that returns the result of one paper made of the pages of the given file contents."""
    from inkwatch.scans.loader import read_pages
    from tests.support.factories import build_paper

    def check_contents(*contents, classifier=default_classifier):
        pages = [page for content in contents for page in feature_extractor.extract_features(read_pages(content))]
        file_features = FileFeatures(name="paper", sha256="0", device="cpu", pages=tuple(pages))
        return classifier.classify_paper(build_paper(file_features)).result

    return check_contents


@pytest.fixture
def create_daemon(tmp_path):
    """A function that creates a daemon in a directory of its own. The test starts it, and the fixture stops it."""
    created_daemons = []

    def create_daemon(daemon_class, broker=None, **settings):
        if broker:
            settings = {"broker": broker.url, "mqtt__protocol": broker.protocol, **settings}
        daemon = daemon_class(tmp_path / f"daemon-{len(created_daemons)}", **settings)
        created_daemons.append(daemon)
        return daemon

    yield create_daemon
    for daemon in created_daemons:
        if hasattr(daemon, "process"):
            daemon.stop()


@pytest.fixture
def create_station(create_daemon, monkeypatch):
    """A function that creates a station with short waits for files to become stable.

    It has one worker, because starting a worker takes most of a test's time. See `all_cores`.
    """
    monkeypatch.setenv("PYTHON_CPU_COUNT", "1")
    return partial(
        create_daemon, LocalStation, folder__quiet_seconds=0.3, folder__incomplete_seconds=0.5, station="room-12"
    )


@pytest.fixture
def all_cores(create_station, monkeypatch):
    """Give the stations of a test a worker for each core."""
    monkeypatch.delenv("PYTHON_CPU_COUNT")


@pytest.fixture
def create_central(create_daemon):
    """A function that creates a central server."""
    return partial(create_daemon, LocalCentral)
