"""The table of DPoP proofs that have been used."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "proofs",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
    )
    op.create_index("proofs_by_expiry", "proofs", ["expires_at"])
