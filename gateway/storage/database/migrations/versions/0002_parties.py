"""Whose revocation stops each task, and the table of escrowed values."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # The service fills it in, since that takes the families' keys.
    op.add_column("tasks", sa.Column("parties", sa.Text))
    op.create_table(
        "escrow",
        sa.Column("task_uid", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_index("escrow_by_expiry", "escrow", ["expires_at"])
