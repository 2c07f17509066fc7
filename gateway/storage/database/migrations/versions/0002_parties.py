"""Whose revocation stops each task. The service fills it in, since that takes the families' keys."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("parties", sa.Text))
