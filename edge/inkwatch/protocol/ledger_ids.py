"""Ledger IDs, and the digest with which a receipt shows that it is about the station's own results."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Sequence

_FORK_ID_PATTERN = re.compile(r"(?P<root>[0-9a-f]{6})-[0-9a-f]{6}")


def get_root_ledger_id(ledger_id: str) -> str:
    """Return the ID with which the ledger was created, before any fork."""
    match = _FORK_ID_PATTERN.fullmatch(ledger_id)
    return match["root"] if match else ledger_id


def create_fork_id(ledger_id: str) -> str:
    """Return a new ID for a copy of the ledger `ledger_id`."""
    return f"{get_root_ledger_id(ledger_id)}-{secrets.token_hex(3)}"


def compute_receipt_digest(rows: Iterable[Sequence[object]]) -> str:
    """Return the digest of `rows`, each of which is the sequence number, paper ID and revision of a result."""
    return hashlib.sha256(json.dumps(sorted(map(tuple, rows))).encode()).hexdigest()[:32]
