"""The ledger counts that `inkwatch status`, the heartbeat and the Prometheus metrics report."""

import sqlite3

from inkwatch.protocol.messages import FileCounts, LedgerCounts, PageCounts, PaperCounts, ResultCounts
from inkwatch.station.outbox import count_receipts

_RECENT_FILE_COUNT = 100


def _count_rows(connection: sqlite3.Connection, table: str, column: str) -> dict[str, int]:
    """Return the number of rows for each value of `column`, and their sum under the key `total`."""
    counts = dict(connection.execute(f"SELECT {column}, count(*) FROM {table} GROUP BY {column}"))
    return {"total": sum(counts.values()), **counts}


def read_counts(connection: sqlite3.Connection) -> LedgerCounts:
    """Count files, papers, results and pages in one consistent snapshot."""
    with connection:
        connection.execute("BEGIN")
        page_count, blank_count = map(
            int, connection.execute("SELECT total(pages), total(blanks) FROM files").fetchone()
        )
        return LedgerCounts(
            files=FileCounts(**_count_rows(connection, "files", "outcome")),
            papers=PaperCounts(**_count_rows(connection, "papers", "verdict")),
            results=ResultCounts(**_count_rows(connection, "results", "state")),
            receipts=count_receipts(connection),
            pages=PageCounts(total=page_count, used=page_count - blank_count, blank=blank_count),
        )


def read_recent_page_counts(connection: sqlite3.Connection) -> list[int]:
    """Return the number of pages that are not blank in each of the most recently read files."""
    rows = connection.execute(
        "SELECT pages - blanks FROM files WHERE pages > blanks ORDER BY seen_at DESC LIMIT ?", (_RECENT_FILE_COUNT,)
    )
    return [page_count for (page_count,) in rows]
