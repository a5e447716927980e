"""Track receipts, stubs, image sequence numbers and render attempts, and add the clock's checkpoint."""

import json
import time

from alembic import op

revision = "3"
down_revision = "2"

_STATEMENTS = (
    # A receipt covers the result. Earlier formats did not record that, so the next receipt has to cover it again.
    "ALTER TABLE outbox ADD COLUMN confirmed INTEGER NOT NULL DEFAULT 0",
    "CREATE INDEX outbox_unconfirmed ON outbox (sequence) WHERE part = 0 AND NOT confirmed",
    # The message did not fit when it was last published, so at most a stub was sent.
    "ALTER TABLE outbox ADD COLUMN oversize INTEGER NOT NULL DEFAULT 0",
    "UPDATE outbox SET oversize = 1 WHERE state = 'oversize'",
    "CREATE INDEX outbox_oversize ON outbox (part) WHERE oversize",
    # Image parts are numbered from 1, independently of the results.
    "ALTER TABLE outbox ADD COLUMN image_sequence INTEGER",
    "CREATE UNIQUE INDEX outbox_by_image_sequence ON outbox (image_sequence) WHERE image_sequence IS NOT NULL",
    "ALTER TABLE render_requests ADD COLUMN attempts INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE render_requests ADD COLUMN not_before REAL NOT NULL DEFAULT 0",
    # A JSON list of the page number and kind of each image that an earlier attempt added to the outbox.
    "ALTER TABLE render_requests ADD COLUMN stored_images TEXT NOT NULL DEFAULT '[]'",
)


def upgrade() -> None:
    for statement in _STATEMENTS:
        op.execute(statement)
    connection = op.get_bind()

    row_ids = connection.exec_driver_sql("SELECT rowid FROM outbox WHERE part > 0 ORDER BY sequence, part").all()
    for image_sequence, (row_id,) in enumerate(row_ids, 1):
        connection.exec_driver_sql("UPDATE outbox SET image_sequence = ? WHERE rowid = ?", (image_sequence, row_id))

    # The stored timestamps are Unix times, and the clocks continue from the newest, as after a reboot.
    now = time.time()
    start_time = min(now, connection.exec_driver_sql("SELECT max(seen_at) FROM files").scalar() or now)
    checkpoint = dict.fromkeys(("uptime", "elapsed", "system_time"), start_time) | {"boot_time": 0, "boot_id": "none"}
    connection.exec_driver_sql(
        "INSERT INTO facts VALUES ('image_sequence', ?), ('clock', ?)", (len(row_ids), json.dumps(checkpoint))
    )
