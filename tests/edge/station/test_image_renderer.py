"""Tests of rendering through a real worker pool."""

import base64
import io
import json
import os
from collections import defaultdict
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from inkwatch.config import Settings
from inkwatch.pipeline import PaperClassifier
from inkwatch.station import database, image_renderer
from inkwatch.station.directory_watcher import StableFile
from inkwatch.station.image_renderer import ImageRenderer, select_heat_maps
from inkwatch.station.ledger import Ledger
from inkwatch.station.outbox import Outbox
from inkwatch.station.paper_store import ClassifiedPaper
from inkwatch.station.render_jobs import RenderRunner
from inkwatch.station.render_queue import RenderQueue
from inkwatch.workers.pool import WorkerPool
from tests.support.synthetic_pages import encode_png
from tools.harness.broker import wait_until

MAX_PAYLOAD_BYTES = 20_000


class RendererHarness:
    """A ledger and a renderer that share `directory` with the scans."""

    def __init__(self, connection, pool, settings, directory):
        self.queue = RenderQueue(connection)
        self.outbox = Outbox(connection, has_broker=True)
        self.ledger = Ledger(connection, self.outbox, settings.papers, networks="current")
        self.runners = [RenderRunner(self.outbox, self.ledger, pool, directory, lambda: None) for _ in range(2)]
        self.renderer = ImageRenderer(connection, self.runners)
        self._pool = pool
        self._classifier = PaperClassifier(settings)
        self._directory = directory

    def _classify_paper(self, paper, identity):
        classification = self._classifier.classify_paper(paper, identity)
        return ClassifiedPaper(classification.result, select_heat_maps(classification))

    def check_scan(self, name, content):
        path = self._directory / name
        path.write_bytes(content + name.encode())  # The trailing bytes make the content unique.
        self.ledger.record_features(StableFile(name, 0), self._pool.extract_features(path, name).result())
        (result,) = self.ledger.classify_group(self.ledger.get_group_key(name), self._classify_paper)
        return result

    def render_all(self):
        """Work off the due requests, and return the payloads of the image messages."""

        def poll_until_empty():
            self.renderer.poll(MAX_PAYLOAD_BYTES, can_read_scans=True)
            return self.queue.get_due_request() is None

        wait_until(poll_until_empty, "an empty render queue")
        return [message.payload for message in self.outbox.get_due_messages(1000, ()) if message.key.is_image]


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setattr(image_renderer, "_RETRY_DELAYS_SECONDS", (3600,))
    settings = Settings(device="cpu", checking={"page_timeout_seconds": 10})
    with closing(database.connect(tmp_path, create=True)) as connection, closing(WorkerPool(settings, 1)) as pool:
        yield RendererHarness(connection, pool, settings, tmp_path)


def test_renderer_flagged_paper_gives_complete_images_within_payload_limit(harness, samples, caplog):
    harness.check_scan("clean.tif", samples["clean"][0].read_bytes())
    flagged = harness.check_scan("forged.tif", samples["forged"][0].read_bytes())
    payloads = harness.render_all()
    assert max(map(len, payloads)) <= MAX_PAYLOAD_BYTES
    images = defaultdict(bytes)
    for part in map(json.loads, payloads):
        assert part["paper_id"] == flagged.paper_id
        images[part["kind"]] += base64.urlsafe_b64decode(part["data"])
    assert list(images) == ["scan", "heat", "chart"]
    assert len(images["scan"]) > MAX_PAYLOAD_BYTES
    assert Image.open(io.BytesIO(images["scan"])).convert("L").getextrema()[1] > 200
    assert "cannot render" not in caplog.text


def test_renderer_three_papers_are_rendered_two_at_a_time_and_once_each(harness):
    content = encode_png(np.random.default_rng(0).integers(0, 40, (400, 300), np.uint8))  # too dark to check
    paper_ids = [harness.check_scan(f"{index}.png", content).paper_id for index in range(3)]
    harness.renderer.poll(MAX_PAYLOAD_BYTES, can_read_scans=True)
    assert [runner.current_request.result.paper_id for runner in harness.runners] == paper_ids[:2]
    parts = map(json.loads, harness.render_all())
    assert [part["paper_id"] for part in parts if (part["kind"], part["part"]) == ("scan", 1)] == paper_ids


def test_renderer_removed_scan_is_logged_retried_and_given_up(harness, samples, tmp_path, caplog, advance_clock):
    removed, present = (harness.check_scan(name, samples["forged"][0].read_bytes()) for name in ("1.tif", "2.tif"))
    (tmp_path / "1.tif").unlink()
    assert {json.loads(payload)["paper_id"] for payload in harness.render_all()} == {present.paper_id}
    assert f"paper {removed.paper_id}: the scans of pages [1] have been removed or changed; will retry" in caplog.text
    advance_clock(days=1)
    harness.render_all()
    assert "giving up" in caplog.text
    assert harness.renderer.get_problems() == []


def test_renderer_failed_worker_is_logged_and_retried(harness, samples, tmp_path, caplog, advance_clock, monkeypatch):
    monkeypatch.setattr("inkwatch.workers.pool._MAX_CPU_ATTEMPTS", 1)  # Each attempt waits for the page timeout.
    blocked, valid = (harness.check_scan(name, samples["forged"][0].read_bytes()) for name in ("1.tif", "2.tif"))
    (tmp_path / "1.tif").rename(tmp_path / "saved")
    os.mkfifo(tmp_path / "1.tif")  # Opening it blocks, because it has no writer, so the pool kills the worker.
    assert {json.loads(payload)["paper_id"] for payload in harness.render_all()} == {valid.paper_id}
    assert f"paper {blocked.paper_id}: a page took over 10 s" in caplog.text
    assert "could not be rendered yet: 1" in harness.renderer.get_problems()[0]

    (tmp_path / "saved").replace(tmp_path / "1.tif")
    advance_clock(days=1)
    parts = [part for part in map(json.loads, harness.render_all()) if part["paper_id"] == blocked.paper_id]
    assert [part["kind"] for part in parts if part["part"] == 1] == ["scan", "heat", "chart"]
    assert harness.renderer.get_problems() == []
