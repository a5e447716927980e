"""Create format 1."""

import secrets

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Double, Index, Integer, LargeBinary, Table, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    """Create the tables and the initial metadata. This is a frozen copy: `tables.py` follows the latest format."""
    metadata = sa.MetaData()
    row_id = sa.BigInteger().with_variant(Integer, "sqlite")
    facts = Table("facts", metadata, Column("name", Text, primary_key=True), Column("value", Text))
    Table(
        "results",
        metadata,
        Column("id", row_id, primary_key=True),
        Column("station", Text),
        Column("ledger", Text),
        Column("sequence", Integer),
        Column("paper_id", Text),
        Column("revision", Integer),
        Column("received_at", Double),
        Column("payload", Text),
        sa.UniqueConstraint("station", "ledger", "sequence", "paper_id", "revision"),
    )
    Table(
        "papers",
        metadata,
        Column("id", row_id, primary_key=True),
        Column("station", Text),
        Column("paper_id", Text),
        Column("revision", Integer),
        Column("ledger", Text),
        Column("sequence", Integer),
        Column("result", row_id),
        Column("batch", Text),
        Column("verdict", Text),
        Column("score", Double),
        Column("pages", Integer),
        Column("checked_at", Double),
        Column("decision", Text),
        sa.UniqueConstraint("station", "paper_id"),
        Index("papers_by_score", "score", "id"),
        Index("papers_by_verdict", "verdict", "decision", "score", "id"),
        Index("papers_by_station", "station", "verdict", "decision", "batch", "score"),
        Index("papers_by_batch", "batch", "verdict", "decision"),
        Index("papers_by_time", "checked_at"),
        sqlite_autoincrement=True,
    )
    Table(
        "replaced",
        metadata,
        Column("station", Text, primary_key=True),
        Column("paper_id", Text, primary_key=True),
        Column("ledger", Text, primary_key=True),
        Column("sequence", Integer, primary_key=True),
        Index("replaced_by_paper", "paper_id"),
    )
    Table(
        "ledgers",
        metadata,
        Column("station", Text, primary_key=True),
        Column("ledger", Text, primary_key=True),
        Column("highest", Integer),
        Column("kept_from", Integer),
        Column("complete_to", Integer),
        Column("missing", Integer),
        Column("gone", Integer),
    )
    Table(
        "stations",
        metadata,
        Column("name", Text, primary_key=True),
        Column("state", Text),
        Column("device", Text),
        Column("heard_at", Double),
        Column("heartbeat", Text),
    )
    Table(
        "pictures",
        metadata,
        Column("station", Text, primary_key=True),
        Column("paper_id", Text, primary_key=True),
        Column("revision", Integer, primary_key=True),
        Column("page", Integer, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("parts", Integer),
        Column("data", LargeBinary),
    )
    Table(
        "decisions",
        metadata,
        Column("id", row_id, primary_key=True),
        Column("paper", row_id, index=True),
        Column("result", row_id, index=True),
        Column("decision", Text),
        Column("reviewer", Text),
        Column("note", Text),
        Column("decided_at", Double),
    )
    Table(
        "set_aside",
        metadata,
        Column("id", row_id, primary_key=True),
        Column("topic", Text),
        Column("reason", Text),
        Column("payload", LargeBinary),
        Column("received_at", Double),
    )
    Table("reviewers", metadata, Column("name", Text, primary_key=True), Column("password_hash", Text))
    metadata.create_all(op.get_bind())
    initial_values = {"id": secrets.token_hex(4), "secret": secrets.token_hex(32), "set_aside": "0"}
    op.bulk_insert(facts, [{"name": name, "value": value} for name, value in initial_values.items()])
