"""Renders the evidence images of papers that need review in the worker pool, and adds them to the outbox."""

import logging
import sqlite3
from collections.abc import Sequence
from functools import partial

from inkwatch.pipeline import Classification
from inkwatch.protocol.pictures import select_page_numbers
from inkwatch.station.render_jobs import FinishedJob, RenderRunner
from inkwatch.station.render_queue import HeatMaps, RenderQueue, RenderRequest
from inkwatch.workers.tasks import RenderEvidence

logger = logging.getLogger(__name__)

_RETRY_DELAYS_SECONDS = (1, 5, 30, 120, 600, 3600, 4 * 3600, 12 * 3600)


def select_heat_maps(classification: Classification) -> HeatMaps | None:
    """Return the heat maps of the pages to render, or None if the paper is clean. Without a verdict, they are empty."""
    result = classification.result
    if not (result.reason or result.regions):
        return None
    page_numbers = select_page_numbers(result, "review")
    return {number: [] if result.reason else classification.heat_maps[number] for number in page_numbers}


class ImageRenderer:
    """Works through the render queue, one paper per runner. Call `poll` from the thread that owns `connection`."""

    def __init__(self, connection: sqlite3.Connection, runners: Sequence[RenderRunner[RenderRequest]]) -> None:
        self._connection = connection
        self._queue = RenderQueue(connection)
        self._runners = runners

    def _store_job(
        self, runner: RenderRunner[RenderRequest], max_payload_bytes: int, job: FinishedJob[RenderRequest]
    ) -> None:
        """Add the new images of `job` to the outbox. If any are missing, schedule another attempt."""
        request, images, failure = job
        result = request.result
        if failure is None and (missing_pages := request.heat_maps.keys() - {image.page for image in images}):
            failure = f"the scans of pages {sorted(missing_pages)} have been removed or changed"
        new_images = {key: image for image in images if (key := (image.page, image.kind)) not in request.stored_images}
        should_retry = failure is not None and request.failure_count < len(_RETRY_DELAYS_SECONDS)
        with self._connection:
            runner.add_images(result, new_images.values(), max_payload_bytes)
            if should_retry:
                delay_seconds = _RETRY_DELAYS_SECONDS[request.failure_count]
                self._queue.postpone_request(request, delay_seconds, request.stored_images.union(new_images))
            else:
                self._queue.remove_request(result)
        if failure is not None:
            outcome = "will retry" if should_retry else "giving up"
            logger.error("cannot render all images of paper %s: %s; %s", result.paper_id, failure, outcome)

    def get_problems(self) -> list[str]:
        """Describe the papers whose images await a retry, if there are any."""
        failed_count = self._queue.count_failed_requests()
        return [f"papers whose images could not be rendered yet: {failed_count}. See the log"] if failed_count else []

    def poll(self, max_payload_bytes: int, *, can_read_scans: bool) -> None:
        """Store finished papers' images in messages of at most `max_payload_bytes`, and start the next papers."""
        for runner in self._runners:
            runner.complete_job(partial(self._store_job, runner, max_payload_bytes))
        if can_read_scans:
            self._start_jobs()

    def _start_jobs(self) -> None:
        running_results = [runner.current_request.result for runner in self._runners if runner.current_request]
        idle_runners = [runner for runner in self._runners if runner.is_idle]
        for runner in idle_runners:
            request = self._queue.get_due_request(running_results)
            if request is None:
                return
            candidate_paths = runner.list_candidate_paths(request.result)
            runner.start_job(request, RenderEvidence(request.result, request.heat_maps, candidate_paths))
            running_results.append(request.result)
