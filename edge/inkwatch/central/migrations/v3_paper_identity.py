"""Add each paper's exam, candidate and search index, decisions that outlast a revision, and assignments of sheets."""

import logging
from contextlib import suppress

import sqlalchemy as sa
from alembic import op
from pydantic import ValidationError
from sqlalchemy import Column, Double, Integer, Text

from inkwatch.central.paper_content import build_identity_columns
from inkwatch.protocol.received_results import ResultMessage

revision = "3"
down_revision = "2"

logger = logging.getLogger(__name__)

_CHUNK_SIZE = 5000
_ROW_ID = sa.BigInteger().with_variant(Integer, "sqlite")
_IDENTITY_COLUMNS = ("exam", "candidate", "reason", "sheet_codes", "search_text")
_FTS_INSERT = "INSERT INTO paper_search (rowid, search_text) VALUES (new.id, new.search_text);"
_FTS_DELETE = "INSERT INTO paper_search (paper_search, rowid, search_text) VALUES ('delete', old.id, old.search_text);"


def _fill_identity_columns() -> None:
    connection = op.get_bind()
    query = sa.text(
        "SELECT papers.id, payload FROM papers JOIN results ON results.id = papers.result"
        " WHERE papers.id > :last_id ORDER BY papers.id LIMIT :limit"
    )
    update = sa.text(f"UPDATE papers SET {', '.join(f'{name} = :{name}' for name in _IDENTITY_COLUMNS)} WHERE id = :id")
    last_id = 0
    while rows := connection.execute(query, {"last_id": last_id, "limit": _CHUNK_SIZE}).all():
        updates = []
        for last_id, payload in rows:
            with suppress(ValidationError):
                updates.append({"id": last_id, **build_identity_columns(ResultMessage.model_validate_json(payload))})
        if updates:
            connection.execute(update, updates)


def _create_sqlite_search_index() -> None:
    op.execute(
        "CREATE VIRTUAL TABLE paper_search USING fts5(search_text, content=papers, content_rowid=id, columnsize=0,"
        " tokenize='trigram case_sensitive 1')"
    )
    op.execute("INSERT INTO paper_search (paper_search) VALUES ('rebuild')")
    op.execute(f"CREATE TRIGGER paper_search_insert AFTER INSERT ON papers BEGIN {_FTS_INSERT} END")
    op.execute(f"CREATE TRIGGER paper_search_delete AFTER DELETE ON papers BEGIN {_FTS_DELETE} END")
    op.execute(
        "CREATE TRIGGER paper_search_update AFTER UPDATE OF search_text ON papers"
        f" WHEN old.search_text IS NOT new.search_text BEGIN {_FTS_DELETE} {_FTS_INSERT} END"
    )


def _create_postgresql_search_index() -> None:
    try:
        with op.get_bind().begin_nested():
            op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
            op.execute("CREATE INDEX paper_search ON papers USING gin (search_text gin_trgm_ops)")
    except sa.exc.DBAPIError as error:
        logger.warning("pg_trgm is unavailable, so each search reads every paper; see docs/central.md: %s", error.orig)


def upgrade() -> None:
    for name in _IDENTITY_COLUMNS:
        op.add_column("papers", Column(name, Text))
    op.add_column("papers", Column("decision_id", _ROW_ID))
    for name in ("is_revised", "is_split"):
        op.add_column("papers", Column(name, sa.Boolean, server_default=sa.false()))
    _fill_identity_columns()
    op.execute(
        "UPDATE papers SET decision_id = (SELECT max(id) FROM decisions WHERE decisions.paper = papers.id)"
        " WHERE decision <> 'none'"
    )
    op.create_index("papers_by_candidate", "papers", ["candidate", "exam"])
    op.create_index("papers_by_exam", "papers", ["exam", "verdict", "decision", "score"])
    op.create_index("papers_by_decision_id", "papers", ["decision_id"])
    needs_review = sa.text("(verdict = 'second_hand' OR is_revised)")
    op.create_index(
        "papers_to_review",
        "papers",
        ["decision", "score", "id"],
        sqlite_where=needs_review,
        postgresql_where=needs_review,
    )
    if op.get_bind().dialect.name == "sqlite":
        _create_sqlite_search_index()
    else:
        _create_postgresql_search_index()
    op.create_table(
        "assignments",
        Column("id", _ROW_ID, primary_key=True),
        Column("station", Text, index=True),
        Column("sha256", Text, index=True),
        Column("file_page", Integer),
        *(Column(name, Text) for name in ("exam", "candidate", "sheet_code", "reviewer")),
        Column("assigned_at", Double),
    )
