"""The stored versions of the roster and of the central server's assignments."""

import sqlite3

from inkwatch.protocol.messages import DocumentState


class DocumentStore:
    """Accesses the table `documents`. Each write is one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def read_state(self, name: str) -> DocumentState:
        """Return the digest of the latest version of the document `name`, and the error if it was refused."""
        row = self._connection.execute("SELECT digest, error FROM documents WHERE name = ?", (name,)).fetchone()
        return DocumentState(digest=row[0], error=row[1]) if row else DocumentState()

    def read_data(self, name: str) -> bytes | None:
        """Return `Document.data` of the latest valid version."""
        row = self._connection.execute("SELECT data FROM documents WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def write_version(self, name: str, digest: str, data: bytes | None) -> None:
        with self._connection as connection:
            connection.execute("REPLACE INTO documents (name, digest, data) VALUES (?, ?, ?)", (name, digest, data))

    def write_error(self, name: str, digest: str, error: str) -> None:
        """Record that the version `digest` was refused, and keep the latest valid one."""
        with self._connection as connection:
            connection.execute(
                "INSERT INTO documents (name, digest, error) VALUES (?, ?, ?)"
                " ON CONFLICT (name) DO UPDATE SET digest = excluded.digest, error = excluded.error",
                (name, digest, error),
            )

    def delete_others(self, prefix: str, kept_name: str) -> None:
        """Delete the documents whose names start with `prefix`, except `kept_name`."""
        with self._connection as connection:
            connection.execute("DELETE FROM documents WHERE instr(name, ?) = 1 AND name != ?", (prefix, kept_name))
