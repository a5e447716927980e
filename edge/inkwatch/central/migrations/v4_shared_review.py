"""Add claims on papers, dismissals of sheets, and what is needed to undo a decision."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import Column, Double, Integer, Text

revision = "4"
down_revision = "3"

_ROW_ID = sa.BigInteger().with_variant(Integer, "sqlite")


def upgrade() -> None:
    op.add_column("decisions", Column("previous_id", _ROW_ID))
    op.add_column("decisions", Column("was_revised", sa.Boolean))
    op.add_column("decisions", Column("undone_at", Double))
    op.create_table(
        "dismissals",
        *(Column(name, Text, primary_key=True) for name in ("station", "paper_id")),
        Column("reviewer", Text),
        Column("dismissed_at", Double),
    )
    op.create_table(
        "claims", Column("reviewer", Text, primary_key=True), Column("paper", _ROW_ID), Column("expires_at", Double)
    )
