"""Runs one rendering task at a time in the worker pool, and adds its images to the outbox."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from inkwatch.errors import InkwatchError
from inkwatch.protocol.messages import ImagePart
from inkwatch.protocol.results import Result
from inkwatch.reports.records import EvidenceImage
from inkwatch.station.ledger import Ledger
from inkwatch.station.outbox import Outbox
from inkwatch.workers.pool import WorkerPool
from inkwatch.workers.tasks import Task, TaskResult

_MAX_MESSAGE_BYTES = 60_000  # Some hosted brokers accept nothing larger.
_ENVELOPE_BYTES = 700  # This bounds the size of an `ImagePart` message without its data.


class FinishedJob[Request](NamedTuple):
    """The images that were rendered for `request`, and the message of the error that ended the task, if any."""

    request: Request
    images: list[EvidenceImage]
    error_message: str | None


def _split_image(result: Result, image: EvidenceImage, max_payload_bytes: int) -> Iterator[ImagePart]:
    max_base64_bytes = max(1, min(max_payload_bytes, _MAX_MESSAGE_BYTES) - _ENVELOPE_BYTES)
    chunk_size = max_base64_bytes * 3 // 4 + 1
    offsets = range(0, len(image.data), chunk_size)
    rendering = hashlib.sha256(b"%d %b" % (chunk_size, image.data)).hexdigest()[:16]
    for part_number, offset in enumerate(offsets, 1):
        yield ImagePart(
            station=result.station,
            paper_id=result.paper_id,
            revision=result.revision,
            page=image.page,
            kind=image.kind,
            part=part_number,
            parts=len(offsets),
            rendering=rendering,
            data=image.data[offset : offset + chunk_size],
        )


class RenderRunner[Request]:
    """Occupies at most one worker of `pool`. A pool thread calls `on_progress` when a job is finished."""

    def __init__(
        self, outbox: Outbox, ledger: Ledger, pool: WorkerPool, watch_directory: Path, on_progress: Callable[[], None]
    ) -> None:
        self._outbox = outbox
        self._ledger = ledger
        self._pool = pool
        self._watch_directory = watch_directory
        self._on_progress = on_progress
        self._job: tuple[Request, Future[TaskResult[EvidenceImage]]] | None = None

    @property
    def is_idle(self) -> bool:
        return self._job is None

    @property
    def current_request(self) -> Request | None:
        return self._job[0] if self._job else None

    def list_candidate_paths(self, result: Result) -> list[list[Path]]:
        """Return, for each of `result.files`, the paths at which the ledger has recorded its content."""
        names_by_file = (self._ledger.get_file_names(file.sha256) for file in result.files)
        return [[self._watch_directory / name for name in names] for names in names_by_file]

    def start_job(self, request: Request, task: Task[EvidenceImage]) -> None:
        future = self._pool.render(task)
        future.add_done_callback(lambda _: self._on_progress())
        self._job = request, future

    def complete_job(self, store_job: Callable[[FinishedJob[Request]], None]) -> None:
        """Pass the job to `store_job` if it is finished. If that raises, as on a full disk, the job is kept."""
        if self._job is None or not self._job[1].done():
            return
        request, future = self._job
        try:
            task_result = future.result()
        except InkwatchError as error:
            store_job(FinishedJob(request, [], str(error)))
        else:
            store_job(FinishedJob(request, task_result.outputs, task_result.error and task_result.error.message))
        self._job = None

    def add_images(self, result: Result, images: Iterable[EvidenceImage], max_payload_bytes: int) -> None:
        """Add `images` to the outbox in messages of at most `max_payload_bytes`, within the caller's transaction."""
        parts = (part for image in images for part in _split_image(result, image, max_payload_bytes))
        self._outbox.add_image_parts(result, (part.encode() for part in parts))
