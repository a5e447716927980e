import io
import os
import signal
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import pytest
from PIL import Image, TiffImagePlugin

from inkwatch.batch import BatchChecker
from inkwatch.config import Settings
from inkwatch.errors import ErrorRecord, InkwatchError, Reason
from inkwatch.scans.loader import read_pages
from inkwatch.workers.pool import WorkerPool
from inkwatch.workers.tasks import RenderEvidence
from inkwatch_engines.device import DeviceError
from inkwatch_engines.onnx_runtime import CpuDevice
from tools.harness.broker import wait_until

CPU_SETTINGS = Settings(device="cpu")


def find_child_processes(entry_point_name):
    return [child for child in psutil.Process().children() if entry_point_name in child.cmdline()]


@pytest.fixture
def blocking_fifo(tmp_path):
    """A file that blocks its reader, which simulates a decoder that hangs."""
    path = tmp_path / "blocked.tif"
    os.mkfifo(path)
    return path


@pytest.fixture
def valid_file(samples):
    return samples["clean"][0]


@pytest.fixture(scope="module")
def evidence_task(samples):
    """A request for the images of a flagged paper, whose first candidate path does not exist."""
    path = samples["forged"][0]
    with closing(BatchChecker(CPU_SETTINGS, 1)) as checker:
        (classification,) = checker.check_files([path])
    return RenderEvidence(classification.result, classification.heat_maps, [[path.with_name("missing.tif"), path]])


def test_pool_page_timeout_rejects_only_the_blocked_file(blocking_fifo, valid_file):
    settings = Settings(device="cpu", checking={"page_timeout_seconds": 3})
    with closing(WorkerPool(settings, file_count=1)) as pool:
        blocked_future = pool.extract_features(blocking_fifo, "blocked")
        valid_future = pool.extract_features(valid_file, "valid")
        assert blocked_future.result().error == ErrorRecord(
            Reason.TIMED_OUT, "reading the file took over 3 s. Check its disk or network share"
        )
        assert len(valid_future.result().pages) == 1


def test_pool_worker_with_other_networks_is_refused(valid_file):
    with closing(WorkerPool(CPU_SETTINGS, file_count=1)) as pool:
        pool.networks = "those loaded before an upgrade"
        with pytest.raises(InkwatchError, match="model files have changed"):
            pool.extract_features(valid_file, "valid").result()


def test_pool_worker_killed_once_retries_the_file(valid_file):
    with closing(WorkerPool(CPU_SETTINGS, file_count=1)) as pool:
        pool.wait_until_ready()
        (worker,) = find_child_processes("run_worker")
        os.kill(worker.pid, signal.SIGKILL)
        assert pool.extract_features(valid_file, "valid").result().error is None


def test_pool_repeated_crash_rejects_only_the_crashing_file(blocking_fifo, valid_file):
    def kill_blocked_worker():
        """Kill the worker if it is reading the FIFO. Return whether the pool has stopped retrying."""
        try:
            write_descriptor = os.open(blocking_fifo, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # The FIFO has no reader.
            return crashing_future.done()
        for worker in find_child_processes("run_worker"):
            os.kill(worker.pid, signal.SIGKILL)
            worker.wait()
        os.close(write_descriptor)
        return False

    with closing(WorkerPool(CPU_SETTINGS, file_count=1)) as pool:
        crashing_future = pool.extract_features(blocking_fifo, "crashing")
        wait_until(kill_blocked_worker, "the rejection")
        assert crashing_future.result().error.reason == Reason.CRASHED
        assert pool.extract_features(valid_file, "valid").result().error is None


def compute_line_embeddings(pages):
    lines = [line for page in pages for line in page.lines]
    return np.array(
        [np.frombuffer(line.window_embeddings, "<f2").reshape(len(line.window_weights), -1).mean(0) for line in lines],
        float,
    )


def test_pool_gpu_error_restarts_the_server_and_loses_no_file(
    host_kernels, tensorrt_rtx, feature_extractor, samples, tmp_path
):
    from tests.support.fake_gpu import open_fake_gpu

    paths = [samples[name].path for name in ("clean", "other")]
    error_trigger = tmp_path / "error-trigger"
    gpu_factory = partial(open_fake_gpu, host_kernels, error_trigger)
    with closing(WorkerPool(Settings(state=tmp_path), gpu_factory=gpu_factory)) as pool:
        pool.wait_until_ready()
        assert pool.self_test_summary.startswith("3 sample papers have the CPU's verdicts")
        (original_server,) = find_child_processes("run_gpu_server")
        error_trigger.touch()
        futures = [pool.extract_features(path, path.name) for path in paths]
        all_features = [future.result() for future in futures]
        (current_server,) = find_child_processes("run_gpu_server")
    assert current_server.pid != original_server.pid
    for path, features in zip(paths, all_features, strict=True):
        assert features.device == "tensorrt"
        assert features.error is None
        expected = compute_line_embeddings(feature_extractor.extract_features(read_pages(path.read_bytes())))
        np.testing.assert_allclose(compute_line_embeddings(features.pages), expected, atol=0.06)


def open_device_or_crash(backend, _models, _cache_directory):
    print("output from a library", flush=True)
    if backend != "cuda":
        os._exit(1)
    return CpuDevice(1)


def test_pool_first_backend_crashes_uses_the_next_and_keeps_stdout_empty(valid_file, capfd, caplog):
    with closing(WorkerPool(Settings(), file_count=1, gpu_factory=open_device_or_crash)) as pool:
        assert len(find_child_processes("run_gpu_server")) == 1
        assert pool.extract_features(valid_file, "valid").result().error is None
    assert "a worker stopped while loading" in caplog.text
    assert capfd.readouterr().out == ""


class DistortingDevice(CpuDevice):
    """Scales the writer model's embeddings, which leaves the layout as it is."""

    def run(self, model, inputs):
        outputs = super().run(model, inputs)
        return outputs | {"embedding": 0.3 * outputs["embedding"]} if model.name == "writer" else outputs


def open_distorting_device(backend, _models, _cache_directory):
    if backend != "cuda":
        raise DeviceError("not installed")
    return DistortingDevice(1)


def test_pool_auto_device_that_changes_sample_scores_is_not_used(caplog):
    with closing(WorkerPool(Settings(), file_count=1, gpu_factory=open_distorting_device)) as pool:
        assert pool.self_test_summary is None
        assert not find_child_processes("run_gpu_server")
    assert "failed its self-test: the sample two_hands.tif" in caplog.text


@pytest.mark.parametrize("page_without_dpi", [None, 2, 9])
def test_pool_long_file_gives_the_same_pages_as_one_process(page_without_dpi, feature_extractor, valid_file, tmp_path):
    gray = np.array(Image.open(valid_file).convert("L"))
    buffer = io.BytesIO()
    tiff = TiffImagePlugin.AppendingTiffWriter(buffer)
    for page_number in range(1, 12):
        options = {} if page_number == page_without_dpi else {"dpi": (200, 200)}
        Image.fromarray(gray[400 : 700 + 10 * page_number]).save(tiff, "TIFF", **options)
        tiff.newFrame()
    path = tmp_path / "long.tif"
    path.write_bytes(buffer.getvalue())
    with closing(WorkerPool(CPU_SETTINGS, file_count=1)) as pool:
        features = pool.extract_features(path, "long").result()
        was_sharded = len(find_child_processes("run_worker")) > 1
    assert was_sharded == (page_without_dpi != 2 and pool.size > 1)
    assert features.pages == tuple(feature_extractor.extract_features(read_pages(path.read_bytes())))


def test_pool_damaged_page_in_a_later_shard_rejects_the_whole_file(tmp_path):
    path = tmp_path / "long.tif"
    pages = [Image.fromarray(np.random.default_rng(seed).random((300, 600)) > 0.02) for seed in range(12)]
    pages[0].save(path, save_all=True, append_images=pages[1:], compression="group4", dpi=(200, 200))
    with Image.open(path) as tiff, path.open("r+b") as file:
        tiff.seek(9)
        file.seek(tiff.tag_v2[TiffImagePlugin.STRIPOFFSETS][0] + 100)
        file.write(bytes(512))
    with closing(WorkerPool(CPU_SETTINGS)) as pool:
        features = pool.extract_features(path, "long").result()
    assert features.pages == ()
    assert features.error.reason == Reason.DAMAGED
    assert "page 10" in features.error.message


@pytest.mark.parametrize("gpu_factory", [None, open_device_or_crash])
def test_pool_render_evidence_returns_scan_heat_map_and_chart(gpu_factory, evidence_task):
    settings = Settings(device="cuda" if gpu_factory else "cpu")
    with closing(WorkerPool(settings, file_count=1, gpu_factory=gpu_factory)) as pool:
        result = pool.render(evidence_task).result()
    assert result.error is None
    images = [(image.page, image.kind, Image.open(io.BytesIO(image.data)).format) for image in result.outputs]
    assert images == [(1, "scan", "JPEG"), (1, "heat", "PNG"), (1, "chart", "JPEG")]


def test_pool_render_backlog_does_not_starve_extraction(evidence_task, valid_file):
    with closing(WorkerPool(CPU_SETTINGS)) as pool:
        render_futures = [pool.render(evidence_task) for _ in range(6 * pool.size)]
        assert pool.extract_features(valid_file, "valid").result().error is None
        assert sum(future.done() for future in render_futures) < 4 * pool.size
