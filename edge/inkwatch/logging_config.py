"""Logging configuration shared by the main process and its workers."""

import logging
import os


def configure_logging(level: int) -> None:
    """Log to stderr at `level`. Timestamps are omitted under systemd, whose journal adds its own."""
    timestamp_format = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    logging.basicConfig(level=level, format=f"{timestamp_format}%(levelname)s %(message)s", datefmt="%H:%M:%S")
