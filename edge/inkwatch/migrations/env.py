"""The Alembic environment script. It runs the migrations in the transaction that `DatabaseSchema.upgrade` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
