"""Tracks which paper each reviewer has open, so that two reviewers are not given the same one."""

import time
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from inkwatch.central.database import upsert_rows
from inkwatch.central.tables import claims

_CLAIM_LIFETIME_SECONDS = 600


def select_claimed_ids(reviewer: str) -> sa.Select[Any]:
    """Return a query for the row ids of the papers that reviewers other than `reviewer` have open."""
    return sa.select(claims.c.paper).where(claims.c.reviewer != reviewer, claims.c.expires_at > time.time())


def find_claimants(connection: sa.Connection, row_ids: Iterable[int], reviewer: str) -> dict[int, str]:
    """Return who, other than `reviewer`, has each of the papers `row_ids` open."""
    query = select_claimed_ids(reviewer).add_columns(claims.c.reviewer).where(claims.c.paper.in_(row_ids))
    return {row.paper: row.reviewer for row in connection.execute(query)}


def claim_paper(connection: sa.Connection, row_id: int, reviewer: str) -> None:
    """Make `row_id` the one paper that `reviewer` has open."""
    row = {"reviewer": reviewer, "paper": row_id, "expires_at": time.time() + _CLAIM_LIFETIME_SECONDS}
    upsert_rows(connection, claims, [row])


def release_claim(connection: sa.Connection, reviewer: str) -> None:
    """Delete the claim of `reviewer`, if there is one."""
    connection.execute(sa.delete(claims).filter_by(reviewer=reviewer))
