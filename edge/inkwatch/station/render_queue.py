"""The persistent queue of papers whose evidence images have not been rendered yet.

Unless the station pushes its images, a request only keeps the heat maps until the central server asks for them.
"""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import TypeAdapter

from inkwatch.authorship.heat_map import HeatMap
from inkwatch.protocol.results import Result
from inkwatch.station.clock import read_clock

type HeatMaps = dict[int, HeatMap]  # The keys are page numbers, in the order of rendering.
type ImageKey = tuple[int, str]  # page number and kind

_SECONDS_PER_DAY = 86400
_HEAT_MAPS_ADAPTER: TypeAdapter[HeatMaps] = TypeAdapter(HeatMaps)


@dataclass(frozen=True)
class RenderRequest:
    """A stored result, and the heat map of each page to render for it.

    `stored_images` are those that the `failure_count` earlier attempts added to the outbox.
    """

    result: Result
    heat_maps: HeatMaps
    failure_count: int = 0
    stored_images: frozenset[ImageKey] = frozenset()


class RenderQueue:
    """Accesses the table `render_requests`. Every write is part of the caller's transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def add_request(self, result: Result, heat_maps: HeatMaps) -> None:
        """Queue a request for `result`, which must be in the outbox."""
        self._connection.execute(
            "INSERT INTO render_requests (sequence, heat_maps) VALUES (?, ?)",
            (result.sequence, _HEAT_MAPS_ADAPTER.dump_json(heat_maps).decode()),
        )

    def get_due_request(self, excluded_results: Collection[Result] = ()) -> RenderRequest | None:
        """Return the oldest request that is due, except for `excluded_results`. Those that failed most sort last."""
        # CROSS JOIN fixes the join order, so that polling an empty queue never scans the outbox.
        row = self._connection.execute(
            "SELECT payload, heat_maps, requests.attempts, stored_images"
            " FROM render_requests AS requests CROSS JOIN results USING (sequence)"
            " WHERE requests.not_before <= ? AND requests.sequence NOT IN (SELECT value FROM json_each(?))"
            " ORDER BY requests.attempts, requests.sequence LIMIT 1",
            (read_clock(self._connection).uptime, json.dumps([result.sequence for result in excluded_results])),
        ).fetchone()
        if row is None:
            return None
        payload, heat_maps, failure_count, stored_images = row
        return RenderRequest(
            Result.model_validate_json(payload),
            _HEAT_MAPS_ADAPTER.validate_json(heat_maps),
            failure_count,
            frozenset(map(tuple, json.loads(stored_images))),
        )

    def count_failed_requests(self) -> int:
        return int(self._connection.execute("SELECT count(*) FROM render_requests WHERE attempts").fetchone()[0])

    def postpone_request(
        self, request: RenderRequest, delay_seconds: float, stored_images: Collection[ImageKey]
    ) -> None:
        """Record a failed attempt, after which the outbox has `stored_images`."""
        due_time = read_clock(self._connection).uptime + delay_seconds
        self._connection.execute(
            "UPDATE render_requests SET attempts = attempts + 1, not_before = ?, stored_images = ? WHERE sequence = ?",
            (due_time, json.dumps(sorted(stored_images)), request.result.sequence),
        )

    def read_heat_maps(self, result: Result) -> HeatMaps:
        """Return the heat maps that are queued for `result`, if any."""
        query = "SELECT heat_maps FROM render_requests WHERE sequence = ?"
        row = self._connection.execute(query, (result.sequence,)).fetchone()
        return _HEAT_MAPS_ADAPTER.validate_json(row[0]) if row else {}

    def remove_request(self, result: Result) -> None:
        self._connection.execute("DELETE FROM render_requests WHERE sequence = ?", (result.sequence,))

    def remove_old_requests(self, max_age_days: float) -> None:
        """Remove the requests whose results are older than `max_age_days`, so that those can be pruned."""
        self._connection.execute(
            "DELETE FROM render_requests"
            " WHERE (SELECT made_at FROM results WHERE results.sequence = render_requests.sequence) < ?",
            (read_clock(self._connection).uptime - max_age_days * _SECONDS_PER_DAY,),
        )

    def clear(self) -> None:
        self._connection.execute("DELETE FROM render_requests")
