"""Creates and upgrades the station and central databases with Alembic.

Each database stores a format number, which every release checks, so an old release refuses a newer database. That
number is authoritative: the Alembic revision that produces format N has the id "N", and Alembic's version table is
set from the number before each upgrade. SQLAlchemy and Alembic are slow to import, so only `upgrade` imports them.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from inkwatch.errors import SettingsError

if TYPE_CHECKING:
    from sqlalchemy import Connection, Engine

_POSTGRESQL_LOCK_ID = 0x696E6B


@dataclass(frozen=True, kw_only=True)
class DatabaseSchema:
    """The revisions of one database, and the accessors of its format number. An empty database has format 0."""

    versions_directory: Path
    latest_format: int
    read_format: Callable[[Connection], int]
    write_format: Callable[[Connection, int], object]

    def needs_upgrade(self, stored_format: int, database_name: str) -> bool:
        """Return whether `stored_format` is older than `latest_format`. Raise `SettingsError` if it is newer."""
        if stored_format > self.latest_format:
            raise SettingsError(
                f"{database_name} has format {stored_format}, from a newer Inkwatch."
                f" This version supports formats up to {self.latest_format}: upgrade Inkwatch"
            )
        return stored_format < self.latest_format

    def upgrade(self, engine: Engine, database_name: str) -> None:
        """Create the database or upgrade it to `latest_format`, in one transaction that excludes other upgrades."""
        with engine.begin() as connection:
            _lock_database(connection)
            stored_format = self.read_format(connection)
            if self.needs_upgrade(stored_format, database_name):
                self._run_revisions(connection, stored_format)
                self.write_format(connection, self.latest_format)

    def _run_revisions(self, connection: Connection, stored_format: int) -> None:
        logging.getLogger("alembic").setLevel(logging.WARNING)  # Alembic logs its plugins at INFO when imported.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        options = {
            "script_location": Path(__file__).parent,
            "version_locations": self.versions_directory,
            "path_separator": "newline",
        }
        for name, value in options.items():
            config.set_main_option(name, str(value).replace("%", "%%"))  # configparser interpolates %
        command.stamp(config, str(stored_format) if stored_format else "base", purge=True)
        command.upgrade(config, str(self.latest_format))


def _lock_database(connection: Connection) -> None:
    """Take a lock that is held until the transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_POSTGRESQL_LOCK_ID})")
    else:
        # This also makes the upgrade atomic: sqlite3 does not open a transaction for DDL statements.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
