"""Create the ledger, and give it a random ID."""

import secrets

from alembic import op

revision = "1"
down_revision = None

_STATEMENTS = (
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID",
    # The latest version of each file. `outcome` is read, rejected, duplicate or skipped.
    """CREATE TABLE files (
        name BLOB PRIMARY KEY, signature INTEGER NOT NULL, sha256 TEXT, outcome TEXT NOT NULL,
        pages INTEGER NOT NULL, blanks INTEGER NOT NULL, seen_at REAL NOT NULL, retry INTEGER NOT NULL DEFAULT 0
    ) WITHOUT ROWID""",
    "CREATE INDEX files_by_content ON files (sha256)",
    "CREATE INDEX files_to_retry ON files (retry) WHERE retry",
    # The groups of files that can still receive a late sheet, and the summary and features of each file.
    "CREATE TABLE scopes (scope TEXT PRIMARY KEY, changed_at REAL NOT NULL, judged INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX scopes_to_judge ON scopes (judged) WHERE NOT judged",
    """CREATE TABLE evidence (
        scope TEXT NOT NULL REFERENCES scopes ON DELETE CASCADE, name BLOB NOT NULL,
        outline TEXT NOT NULL, content BLOB NOT NULL, PRIMARY KEY (scope, name)
    )""",
    # The latest revision of each paper. `marks` is a JSON list of the fingerprints that match the next revision.
    """CREATE TABLE papers (
        paper_id TEXT PRIMARY KEY, scope TEXT, content_id TEXT NOT NULL, marks TEXT NOT NULL,
        revision INTEGER NOT NULL, verdict TEXT NOT NULL, judged_at REAL NOT NULL
    ) WITHOUT ROWID""",
    "CREATE INDEX papers_by_scope ON papers (scope)",
    "CREATE INDEX papers_by_content ON papers (content_id)",
    # Each result (part 0) and its image parts. `state` is local, pending, delivered or oversize.
    """CREATE TABLE outbox (
        sequence INTEGER NOT NULL, part INTEGER NOT NULL, paper_id TEXT NOT NULL, state TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0, not_before REAL NOT NULL DEFAULT 0, made_at REAL NOT NULL,
        payload TEXT NOT NULL, UNIQUE (sequence, part)
    )""",
    "CREATE INDEX outbox_by_state ON outbox (state, attempts, sequence, part)",
    "CREATE VIEW results AS SELECT * FROM outbox WHERE part = 0",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
    op.get_bind().exec_driver_sql("INSERT INTO facts VALUES ('ledger', ?), ('sequence', 0)", (secrets.token_hex(3),))
