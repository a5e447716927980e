"""The Alembic revisions of the ledger. Each ID is the format number that the revision produces."""
