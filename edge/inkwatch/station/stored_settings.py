"""Records the daemon's settings in the ledger, so that `inkwatch recheck` does not fall back to the defaults."""

import json
import re
import sqlite3
from pathlib import Path
from typing import Any

from inkwatch.config import Settings, load_settings
from inkwatch.station import database

_METADATA_KEY = "settings"
# `inkwatch run` takes these as options too, so its configuration file may lack them.
_OPTION_KEYS = ("watch", "station", "roster", "papers")
_RULE_KEYS = ("by", "pages", "pattern")


def _encode_value(value: Path | re.Pattern[str]) -> str:
    return str(value.absolute()) if isinstance(value, Path) else value.pattern


def _encode_settings(settings: Settings) -> str:
    return json.dumps(settings.model_dump(exclude_unset=True, exclude={"central"}), default=_encode_value)


def _read_values(connection: sqlite3.Connection) -> dict[str, Any]:
    return dict(json.loads(str(database.read_metadata(connection, _METADATA_KEY) or "{}")))


def write_station_settings(connection: sqlite3.Connection, settings: Settings) -> None:
    database.write_metadata(connection, _METADATA_KEY, _encode_settings(settings))


def read_station_settings(connection: sqlite3.Connection) -> Settings:
    """Return the settings with which the daemon last started, or the defaults."""
    return load_settings(None, _read_values(connection))


def inherit_station_settings(connection: sqlite3.Connection, settings: Settings, *, has_config: bool) -> Settings:
    """Fill what `settings` leave unset from the daemon's. With `has_config`, only what its options may have set."""
    stored, values = _read_values(connection), json.loads(_encode_settings(settings))
    stored_papers, papers = stored.get("papers", {}), values.get("papers", {})
    if has_config:
        stored = {key: value for key, value in stored.items() if key in _OPTION_KEYS}
        stored_papers = {key: value for key, value in stored_papers.items() if key in (*_RULE_KEYS, "exam")}
    if "by" in papers:
        stored_papers = {key: value for key, value in stored_papers.items() if key not in _RULE_KEYS}
    return load_settings(None, stored | values | {"papers": stored_papers | papers})
