"""Add the tables for grouping by a roster, and record the grouping rule of each paper."""

from alembic import op

revision = "4"
down_revision = "3"

_STATEMENTS = (
    # `digest` and `error` are those of the latest version of a document, and `data` is the latest valid version.
    "CREATE TABLE documents (name TEXT PRIMARY KEY, digest TEXT NOT NULL, error TEXT, data BLOB)",
    # The files that were read under a roster, in order of arrival. Files with the same `series` are neighbors:
    # it is their directory, until a scanner reuses names there. `layout` is the features without embeddings.
    """CREATE TABLE sheet_files (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, sha256 TEXT, series TEXT, sort_key TEXT NOT NULL,
        page_count INTEGER NOT NULL, pages_per_sheet INTEGER, is_split INTEGER NOT NULL, recorded_at REAL NOT NULL,
        summary TEXT NOT NULL, layout BLOB NOT NULL
    )""",
    "CREATE INDEX sheet_files_by_position ON sheet_files (series, sort_key)",
    "CREATE INDEX sheet_files_by_name ON sheet_files (name)",
    "CREATE INDEX sheet_files_by_content ON sheet_files (sha256)",
    "CREATE INDEX sheet_files_to_split ON sheet_files (id) WHERE NOT is_split",
    # `scope` is that of the sheet's paper. `pinned_exam` is the exam in which the sheet stays when the roster changes.
    """CREATE TABLE sheets (
        id INTEGER PRIMARY KEY, scope TEXT NOT NULL, scan_order INTEGER NOT NULL, pinned_exam TEXT,
        placement TEXT NOT NULL
    )""",
    "CREATE INDEX sheets_by_scope ON sheets (scope)",
    """CREATE TABLE sheet_pages (
        file_id INTEGER NOT NULL REFERENCES sheet_files, number INTEGER NOT NULL,
        sheet_id INTEGER NOT NULL REFERENCES sheets ON DELETE CASCADE, position INTEGER NOT NULL,
        PRIMARY KEY (file_id, number)
    ) WITHOUT ROWID""",
    "CREATE INDEX sheet_pages_by_sheet ON sheet_pages (sheet_id, position)",
    # The papers whose sheets have changed. A forced one gets a new revision even if its result would be the same.
    "CREATE TABLE pending_papers (scope TEXT PRIMARY KEY, is_forced INTEGER NOT NULL)",
    """CREATE TABLE assignments (
        sha256 TEXT NOT NULL, file_page INTEGER NOT NULL, assignment TEXT NOT NULL, PRIMARY KEY (sha256, file_page)
    ) WITHOUT ROWID""",
    "ALTER TABLE papers ADD COLUMN rule TEXT",
    "CREATE INDEX outbox_by_paper ON outbox (paper_id, sequence) WHERE part = 0",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
