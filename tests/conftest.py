"""Fixtures for the whole suite. Each imports its own heavy dependencies, so a test loads only what it uses."""

import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
hypothesis.settings.load_profile("seeded")

# The synthetic writer of each line of each sample paper.
SAMPLE_LINE_WRITERS = {"clean": [1] * 14, "forged": [3] * 10 + [4] * 5, "other": [5] * 12, "two-pages": [2] * 34}


class SamplePaper(NamedTuple):
    """A scan file, and the ground truth (`page`, `box` and `hand`) of each of its lines."""

    path: Path
    lines: list[dict[str, Any]]


def pytest_collection_modifyitems(items):
    """Move the tests that are marked `long_running` to the front."""
    items.sort(key=lambda item: item.get_closest_marker("long_running") is None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Turn skips into failures if INKWATCH_NO_SKIPS is set."""
    report = yield
    is_expected_failure = hasattr(report, "wasxfail")  # pytest reports these as skipped too
    if report.skipped and not is_expected_failure and os.environ.get("INKWATCH_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped although INKWATCH_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def require_executable():
    """A function that returns the path of an executable, and skips the test if it is not installed."""
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def nvrtc():
    return pytest.importorskip("cuda.bindings.nvrtc", reason="NVRTC is not installed")


@pytest.fixture(scope="session")
def tensorrt_rtx():
    return pytest.importorskip("tensorrt_rtx", reason="TensorRT-RTX is not installed")


@pytest.fixture(scope="session")
def host_kernels(require_executable, nvrtc, tmp_path_factory):
    """The CUDA kernels, compiled for the CPU."""
    from tests.support.fake_gpu import compile_host_kernels

    return compile_host_kernels(require_executable("g++"), tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def real_data_directory():
    """The directory of real evaluation data. The test is skipped if there is none."""
    directory = Path(os.environ.get("INKWATCH_DATA", ""), "evaluate")
    if not directory.is_dir():
        pytest.skip("INKWATCH_DATA does not name a directory of real handwriting")
    return directory


@pytest.fixture(scope="session")
def models():
    from inkwatch.models import load_models

    return load_models()


@pytest.fixture(scope="session")
def feature_extractor(models):
    from inkwatch.features.extraction import FeatureExtractor
    from inkwatch_engines.onnx_runtime import CpuDevice

    return FeatureExtractor(models, CpuDevice(2))


@pytest.fixture(scope="session")
def read_first_page():
    """A function that runs one reader on a grayscale array or a file's bytes, and returns the first page's readings."""
    from inkwatch.config import Settings
    from inkwatch.reader_registry import READER_SPECS
    from inkwatch.reading.readers import Readers
    from inkwatch.scans.loader import read_pages
    from inkwatch_engines.onnx_runtime import CpuDevice
    from tests.support.synthetic_pages import encode_png

    device = CpuDevice(2)
    readers = {analysis: Readers(device, Settings(analyses=[analysis])) for analysis in READER_SPECS}

    def read_first_page(analysis, image, dpi=None):
        content = image if isinstance(image, bytes) else encode_png(image, dpi)
        readings = next(readers[analysis].read_scans(read_pages(content)))
        assert readings.reader_errors is None
        return getattr(readings, READER_SPECS[analysis].result_field)

    return read_first_page


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """A synthetic `SamplePaper` for each name in `SAMPLE_LINE_WRITERS`, all in one directory."""
    from tools.synth.papers import PaperOptions
    from tools.synth.samples import write_sample

    directory = tmp_path_factory.mktemp("samples")
    papers = {}
    for seed, (name, line_writers) in enumerate(SAMPLE_LINE_WRITERS.items()):
        path = directory / f"{name}.tif"
        papers[name] = SamplePaper(path, write_sample(path, line_writers, seed, PaperOptions(dpi=200)))
    return papers


@pytest.fixture
def broker(tmp_path):
    """A running MQTT broker on loopback."""
    from tools.harness.broker import LocalBroker

    with closing(LocalBroker(tmp_path / "broker")) as local_broker:
        yield local_broker


@pytest.fixture
def start_mosquitto(tmp_path):
    """A function that starts Mosquitto with the given lines of configuration."""
    from tools.harness.broker import MOSQUITTO_PATH, LocalBroker

    if not MOSQUITTO_PATH:
        pytest.skip("Mosquitto is not installed")
    with ExitStack() as exit_stack:

        def start_broker(*config_lines):
            config_text = "\n".join(config_lines or ["allow_anonymous true"])
            return exit_stack.enter_context(closing(LocalBroker(tmp_path / "mosquitto", config_text)))

        yield start_broker


@pytest.fixture
def start_subscriber():
    """A function that connects a `Subscriber`, which is closed after the test."""
    from tools.harness.broker import Subscriber

    with ExitStack() as exit_stack:
        yield lambda *arguments: exit_stack.enter_context(closing(Subscriber(*arguments)))


@pytest.fixture(scope="session")
def postgresql_url():
    """The URL of a running PostgreSQL server on loopback."""
    from tools.harness.central import PG_CTL_PATH, run_postgresql

    if not PG_CTL_PATH:
        pytest.skip("PostgreSQL is not installed")
    with run_postgresql() as url:
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    """The URL of an empty central database, or None for SQLite."""
    import sqlalchemy as sa

    from inkwatch.config import CentralSettings

    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgresql_url")
    with sa.create_engine(CentralSettings(database=url).database, poolclass=sa.NullPool).begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return url


@pytest.fixture
def browser(require_executable, tmp_path):
    """A headless Chromium that resolves no host names and downloads to `tmp_path`."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = require_executable("chromium")
    for flag in ("headless=new", "disable-dev-shm-usage", "disable-background-networking"):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:  # Chromium's sandbox does not run as root
        options.add_argument("--no-sandbox")
    options.add_argument("--window-size=1400,900")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    options.add_experimental_option(
        "prefs", {"download.default_directory": str(tmp_path), "intl.accept_languages": "en"}
    )
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    with webdriver.Chrome(options, webdriver.ChromeService(require_executable("chromedriver"))) as driver:
        yield driver
