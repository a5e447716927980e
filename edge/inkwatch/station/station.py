"""The station's main loop, which owns the database connection and polls every component."""

import logging
import sqlite3
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import chain

from inkwatch import systemd
from inkwatch.config import Settings
from inkwatch.errors import InkwatchError
from inkwatch.formatting import format_path
from inkwatch.mqtt_client import MqttConnection, build_station_options
from inkwatch.protocol.messages import BrokerState, RuntimeStatus
from inkwatch.station import clock, database
from inkwatch.station.classification import build_classify_function, get_station_id
from inkwatch.station.copy_detection import fork_if_copied
from inkwatch.station.directory_watcher import DirectoryWatcher
from inkwatch.station.erasure_updates import ErasureUpdater
from inkwatch.station.image_renderer import ImageRenderer
from inkwatch.station.ingestion import IngestionQueue
from inkwatch.station.metrics import serve_metrics
from inkwatch.station.outbox import Outbox
from inkwatch.station.picture_responder import PictureResponder
from inkwatch.station.publisher import Publisher
from inkwatch.station.render_jobs import RenderRunner
from inkwatch.station.render_queue import RenderQueue
from inkwatch.station.restoration import install_staged_ledger
from inkwatch.station.retention import prune_records
from inkwatch.station.roster_ledger import ROSTER_GROUP_KEY, RosterLedger
from inkwatch.station.roster_updates import RosterUpdater
from inkwatch.station.state_directory import PaperLock, lock_state_directory
from inkwatch.station.status_reporter import StatusReporter
from inkwatch.station.stored_settings import write_station_settings
from inkwatch.station.template_store import TemplateStore
from inkwatch.timers import IntervalTimer
from inkwatch.workers.classifier_pool import ClassifierPool
from inkwatch.workers.pool import WorkerPool

logger = logging.getLogger(__name__)

_IDLE_POLL_INTERVAL_SECONDS = 0.1
_SENDING_POLL_INTERVAL_SECONDS = 0.005
_WRITE_RETRY_DELAY_SECONDS = 0.5
_REPORT_INTERVAL_SECONDS = 1
_PRUNE_INTERVAL_SECONDS = 3600
_FIRST_PRUNE_DELAY_SECONDS = 60
_MAX_GROUP_DELAY_SECONDS = 120  # After this, a group is classified even if its files are still arriving.
_MAX_SHEET_DELAY_SECONDS = 15  # The same under a roster, where a paper costs little to classify again.
_STALL_PAGE_TIMEOUT_COUNT = 3
_STALL_MARGIN_SECONDS = 60


class Station:
    """A station that is ready when the constructor returns, and stops when `exit_stack` is closed."""

    def __init__(self, settings: Settings, exit_stack: ExitStack) -> None:
        watch_directory = settings.require_directory("watch").absolute()
        self._state_directory = settings.require_directory("state")
        self._settings = settings
        self._wake_event = threading.Event()
        self._write_error: str | None = None
        self.reload_error: str | None = None

        exit_stack.enter_context(lock_state_directory(self._state_directory))
        install_staged_ledger(self._state_directory)
        self._paper_lock = exit_stack.enter_context(closing(PaperLock(self._state_directory)))
        self._connection = exit_stack.enter_context(closing(database.connect(self._state_directory, create=True)))
        self._save_clock_checkpoint()
        exit_stack.callback(self._save_clock_checkpoint)
        self._station_id = get_station_id(settings, self._connection)
        mqtt_connection = None
        if settings.broker:
            mqtt_connection = MqttConnection(settings.broker, settings.mqtt, build_station_options(self._station_id))
        self._pool = exit_stack.enter_context(closing(WorkerPool(settings)))
        classify_paper = build_classify_function(
            settings, self._connection, settings.allows_pictures, settings.sends_templates
        )
        self._classifiers = exit_stack.enter_context(closing(ClassifierPool(classify_paper)))
        outbox = Outbox(self._connection, has_broker=mqtt_connection is not None)
        fork_if_copied(self._connection, outbox, self._state_directory)
        self._ledger = RosterLedger(self._connection, outbox, settings.papers, self._pool.networks)
        self._roster_updater = RosterUpdater(
            self._connection, self._ledger, settings.roster, settings.folder.quiet_seconds
        )
        exit_stack.callback(self._roster_updater.close)
        self._erasure_updater = ErasureUpdater(self._connection, self._roster_updater.receiver)

        self._mount_metadata_key = f"mounted {format_path(watch_directory)}"
        self._was_mounted = bool(database.read_metadata(self._connection, self._mount_metadata_key))
        self._watcher = DirectoryWatcher(
            watch_directory, settings.folder, self._ledger.get_processed_signatures(), self._was_mounted
        )
        exit_stack.callback(self._watcher.close)
        self._ledger.get_present_names = self._watcher.get_present_names
        self._ingestion = IngestionQueue(
            self._watcher, self._pool, self._ledger, settings.folder.incomplete_seconds, self._wake_event.set
        )
        exit_stack.callback(self._ingestion.close)
        self._threads = [self._watcher.thread, self._roster_updater.thread]

        def create_render_runner[Request]() -> RenderRunner[Request]:
            return RenderRunner(outbox, self._ledger, self._pool, watch_directory, self._wake_event.set)

        self._responder = PictureResponder(self._connection, create_render_runner(), settings.picture_policy)
        self._templates = TemplateStore(self._connection)
        if not settings.sends_templates:
            with suppress(sqlite3.OperationalError):  # A full disk must not prevent delivery.
                self._templates.clear()
        self._publisher = None
        if mqtt_connection:
            outbox.requeue_unsent()
            self._publisher = Publisher(
                mqtt_connection,
                outbox,
                settings.mqtt,
                self._station_id,
                self._pool.device_name,
                self._roster_updater.receiver,
                self._responder,
                self._templates if settings.sends_templates else None,
            )
            self._threads.append(mqtt_connection.thread)
        self._renderer = None
        if mqtt_connection and settings.picture_policy == "push":
            self._renderer = ImageRenderer(self._connection, [create_render_runner() for _ in range(self._pool.size)])
        if not settings.allows_pictures:
            with self._connection:  # Images that were queued under earlier settings must not be sent.
                outbox.delete_image_parts()
                RenderQueue(self._connection).clear()

        self._pool.wait_until_ready()
        with suppress(sqlite3.OperationalError), self._connection:  # A full disk must not prevent delivery.
            self._ledger.papers.set_missing_rules()
            write_station_settings(self._connection, settings)
        for thread in self._threads:
            thread.start()
        if self._publisher:
            exit_stack.callback(self._publisher.close)

        self._group_pending_times = dict.fromkeys(self._ledger.get_pending_groups(), time.monotonic())
        self._report_timer = IntervalTimer(_REPORT_INTERVAL_SECONDS)
        self._checkpoint_timer = IntervalTimer(clock.CHECKPOINT_INTERVAL_SECONDS, clock.CHECKPOINT_INTERVAL_SECONDS)
        self._prune_timer = IntervalTimer(_PRUNE_INTERVAL_SECONDS, _FIRST_PRUNE_DELAY_SECONDS)
        self._reporter = StatusReporter(
            self._connection, self._state_directory, self._publisher, settings.mqtt.heartbeat_seconds, settings.papers
        )
        self._report_status()
        exit_stack.callback(self._report_final_status)
        exit_stack.enter_context(serve_metrics(settings.metrics, self._reporter.get_snapshot))
        logger.info(
            "station %s watches %s; device: %s", self._station_id, format_path(watch_directory), self._pool.device_name
        )
        if not mqtt_connection:
            logger.info("no broker is set: results stay in the state directory, and `inkwatch export` prints them")

    def _save_clock_checkpoint(self) -> None:
        with suppress(sqlite3.OperationalError):  # The clocks also run from an older checkpoint.
            clock.save_checkpoint(self._connection)

    def _list_ready_groups(self) -> list[str]:
        """Return each pending group that has no more files on the way, or that has waited too long."""
        now = time.monotonic()
        self._group_pending_times = {
            group_key: self._group_pending_times.get(group_key, now) for group_key in self._ledger.get_pending_groups()
        }
        unstable_groups = set()
        if self._group_pending_times and (self._settings.papers.by != "file" or self._ledger.roster is not None):
            unstable_groups = {self._ledger.get_group_key(name) for name in self._watcher.get_pending_names()}
        ready_groups = []
        for group_key, pending_time in self._group_pending_times.items():
            expects_files = group_key in unstable_groups or self._ingestion.has_jobs_in_group(group_key)
            max_delay_seconds = _MAX_SHEET_DELAY_SECONDS if group_key == ROSTER_GROUP_KEY else _MAX_GROUP_DELAY_SECONDS
            if not expects_files or now - pending_time > max_delay_seconds:
                ready_groups.append(group_key)
        return ready_groups

    def _classify_ready_groups(self) -> None:
        group_keys = self._list_ready_groups()
        self._classifiers.prefetch_papers(chain.from_iterable(map(self._ledger.iter_pending_papers, group_keys)))
        for group_key in group_keys:
            for result in self._ledger.classify_group(group_key, self._classifiers.classify_paper):
                outcome = result.reason or result.verdict
                logger.info("paper %s revision %d: %s", result.paper_id, result.revision, outcome)
            if group_key != ROSTER_GROUP_KEY or not self._ledger.sheets.has_pending_work():
                del self._group_pending_times[group_key]
            elif not self._ledger.get_stale_files():
                self._wake_event.set()

    def _run_maintenance(self) -> None:
        if self._roster_updater.is_adoption_due and (present_names := self._watcher.get_present_names()) is not None:
            self._roster_updater.adopt_recent_papers(present_names)
        for name in self._ledger.take_retry_requests():
            self._watcher.invalidate_file(name)
        was_mounted = self._watcher.was_mounted
        if was_mounted != self._was_mounted:
            database.write_metadata(self._connection, self._mount_metadata_key, was_mounted)
            self._was_mounted = was_mounted
        if self._checkpoint_timer.restart_if_due():
            self._save_clock_checkpoint()
        if self._prune_timer.restart_if_due():
            if not self._renderer:
                with self._connection:
                    RenderQueue(self._connection).remove_old_requests(self._settings.keep_days)
            prune_records(
                self._connection,
                keep_days=self._settings.keep_days,
                late_sheet_hours=self._settings.papers.late_sheet_hours,
                present_names=self._watcher.get_present_names(),
                prune_unconfirmed=self._settings.prune_unconfirmed,
            )
            self._templates.delete_expired_templates(self._settings.link.keep_days)

    def _get_runtime_status(self) -> RuntimeStatus:
        errors = [self._watcher.health_error, self._watcher.link_error, self._write_error, self.reload_error]
        errors += self._roster_updater.get_problems() + self._erasure_updater.get_problems()
        broker_state: BrokerState = "none"
        if self._publisher:
            broker_state = "connected" if self._publisher.is_connected else "disconnected"
            errors += self._publisher.get_problems()
        if self._renderer:
            errors += self._renderer.get_problems()
        return RuntimeStatus(
            station=self._station_id,
            device=self._pool.device_name,
            waiting=self._ingestion.count_waiting_files(),
            temporary=self._watcher.temporary_count,
            broker=broker_state,
            problems=[error for error in errors if error],
        )

    def _report_status(self, *, force: bool = False) -> None:
        has_roster = self._ledger.roster is not None
        self._reporter.report_status(self._get_runtime_status(), force=force, has_roster=has_roster)

    def _report_final_status(self) -> None:
        with suppress(sqlite3.Error):
            self._report_status(force=True)

    def _is_stalled(self) -> bool:
        """Return whether a read or a kill is blocked in the kernel, where the pool's page timeout cannot help."""
        page_timeout_seconds = self._settings.checking.page_timeout_seconds
        idle_seconds = time.monotonic() - max(self._pool.last_message_time, self._ingestion.last_progress_time)
        return idle_seconds > _STALL_PAGE_TIMEOUT_COUNT * page_timeout_seconds + _STALL_MARGIN_SECONDS

    def _update_papers(self, is_maintenance_due: bool) -> None:
        """Record files and classify papers, unless `inkwatch recheck` is storing its revisions."""
        with self._paper_lock.acquire(blocking=False) as is_acquired:
            if not is_acquired:
                self._ingestion.last_progress_time = time.monotonic()
                return
            if any([self._roster_updater.poll(), self._erasure_updater.poll()]) and self._publisher:
                self._publisher.needs_heartbeat = True
            self._ingestion.poll()
            self._classify_ready_groups()
            if is_maintenance_due:
                self._run_maintenance()

    def _deliver_results(self) -> None:
        if self._publisher:
            for renderer in (self._responder, self._renderer):
                if renderer and self._publisher.is_connected:
                    renderer.poll(self._publisher.max_payload_bytes, can_read_scans=not self._watcher.health_error)
            self._publisher.poll()

    def run_iteration(self) -> None:
        """Do all work that is possible now, then wait briefly for more."""
        self._wake_event.clear()
        for thread in self._threads:
            if not thread.is_alive():
                raise InkwatchError(f"the {thread.name} thread has died; see the log above")

        is_report_due = self._report_timer.restart_if_due()
        initial_change_count = self._connection.total_changes
        try:
            self._update_papers(is_report_due)
            self._deliver_results()
            if self._connection.total_changes != initial_change_count:
                self._write_error = None
        except sqlite3.OperationalError as error:
            if not self._write_error:
                logger.error("cannot write to %s (%s); papers wait in the scan directory", self._state_directory, error)
            self._write_error = f"the state directory cannot be written to: {error}"
            time.sleep(_WRITE_RETRY_DELAY_SECONDS)

        if is_report_due:
            needs_heartbeat = self._publisher is not None and self._publisher.needs_heartbeat
            self._report_status(force=needs_heartbeat)
            if not self._is_stalled():
                systemd.notify("WATCHDOG=1")
        is_sending = self._publisher is not None and self._publisher.has_messages_in_flight
        self._wake_event.wait(_SENDING_POLL_INTERVAL_SECONDS if is_sending else _IDLE_POLL_INTERVAL_SECONDS)
