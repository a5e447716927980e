"""Add sessions, image sequence numbers, and what is needed to recognize a paper that several ledgers send."""

from contextlib import suppress

import sqlalchemy as sa
from alembic import op
from pydantic import ValidationError
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

from inkwatch.central.paper_content import compute_content_key
from inkwatch.protocol.received_results import ResultMessage

revision = "2"
down_revision = "1"

_CHUNK_SIZE = 5000


def _fill_content_keys() -> None:
    connection = op.get_bind()
    query = sa.text(
        "SELECT papers.id, payload FROM papers JOIN results ON results.id = papers.result"
        " WHERE papers.id > :last_id ORDER BY papers.id LIMIT :limit"
    )
    last_id = 0
    while rows := connection.execute(query, {"last_id": last_id, "limit": _CHUNK_SIZE}).all():
        updates = []
        for last_id, payload in rows:
            with suppress(ValidationError):  # Such a paper is still matched by its ID.
                updates.append({"id": last_id, "key": compute_content_key(ResultMessage.model_validate_json(payload))})
        if updates:
            connection.execute(sa.text("UPDATE papers SET content_key = :key WHERE id = :id"), updates)


def _upgrade_papers() -> None:
    op.add_column("papers", Column("content_key", Text))
    _fill_content_keys()
    op.create_index("papers_by_paper_id", "papers", ["paper_id"])
    op.create_index("papers_by_content", "papers", ["content_key"])
    op.create_table(
        "paper_aliases",
        *(Column(name, Text, primary_key=True) for name in ("paper_id", "station", "ledger")),
        Column("paper", sa.BigInteger().with_variant(Integer, "sqlite"), index=True),
    )
    op.create_table(
        "station_overlaps",
        *(Column(name, Text, primary_key=True) for name in ("station", "other_station")),
        Column("detected_at", Double),
    )


def _upgrade_images() -> None:
    op.create_table(
        "image_parts",
        Column("station", Text, primary_key=True),
        Column("paper_id", Text, primary_key=True),
        Column("revision", Integer, primary_key=True),
        Column("page", Integer, primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("rendering", Text, primary_key=True),
        Column("part", Integer, primary_key=True),
        Column("parts", Integer),
        Column("data", LargeBinary),
    )
    op.execute(
        "INSERT INTO image_parts SELECT station, paper_id, revision, page, kind, '', part, parts, data FROM pictures"
    )
    op.drop_table("pictures")
    op.create_table(
        "image_ledgers",
        *(Column(name, Text, primary_key=True) for name in ("station", "ledger")),
        *(Column(name, Integer) for name in ("highest", "kept_from", "complete_to", "gone")),
    )
    op.create_table(
        "image_sequences",
        *(Column(name, Text, primary_key=True) for name in ("station", "ledger")),
        Column("sequence", Integer, primary_key=True),
    )


def upgrade() -> None:
    _upgrade_papers()
    _upgrade_images()
    op.drop_column("ledgers", "missing")  # It is now counted when it is read.
    for name in ("verified_until", "first_heard_at", "heard_at", "reused_at"):
        op.add_column("ledgers", Column(name, Double))
    op.create_table(
        "sessions", Column("token_hash", Text, primary_key=True), Column("reviewer", Text), Column("expires_at", Double)
    )
