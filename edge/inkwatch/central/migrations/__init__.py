"""The Alembic revisions of the central database. `inkwatch.migrations` runs them."""
