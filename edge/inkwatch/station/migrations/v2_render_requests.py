"""Move render requests from the outbox to a table of their own, and store file summaries in `evidence.outline`.

In format 1, a render request is an outbox row with part -1, and an outline is a copy of the file's features with at
most one placeholder line on each page.
"""

import json

from alembic import op

revision = "2"
down_revision = "1"


def _convert_outline(outline: str | bytes) -> str:
    (file,) = json.loads(outline)
    pages = [
        {
            "digest": page["digest"],
            "barcodes": page["barcodes"],
            "is_blank": not page["lines"] and not page["unchecked"],
            "has_handwriting": bool(page["lines"]),
        }
        for page in file["pages"]
    ]
    is_rejected = file["fault"] is not None
    return json.dumps({"name": file["name"], "sha256": file["sha256"], "is_rejected": is_rejected, "pages": pages})


def upgrade() -> None:
    op.execute("CREATE TABLE render_requests (sequence INTEGER PRIMARY KEY, heat_maps TEXT NOT NULL)")
    op.execute("INSERT INTO render_requests SELECT sequence, payload FROM outbox WHERE part = -1")
    op.execute("DELETE FROM outbox WHERE part = -1")

    connection = op.get_bind()
    for row_id, outline in connection.exec_driver_sql("SELECT rowid, outline FROM evidence").all():
        summary = _convert_outline(outline)
        connection.exec_driver_sql("UPDATE evidence SET outline = ? WHERE rowid = ?", (summary, row_id))
