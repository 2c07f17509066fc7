"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def key(name: str, kind: type[sa.Text | sa.BigInteger] = sa.Text) -> sa.Column[object]:
        return sa.Column(name, kind, primary_key=True)

    def required(name: str, kind: type[sa.Text | sa.LargeBinary | sa.Boolean]) -> sa.Column[object]:
        return sa.Column(name, kind, nullable=False)

    op.create_table("deployment", key("id"))
    op.create_table(
        "tenants", key("tenant"), required("wrapped_key", sa.LargeBinary), required("record", sa.LargeBinary)
    )
    op.create_table("policies", key("tenant"), key("digest"), required("source", sa.LargeBinary))
    op.create_table(
        "families",
        key("family"),
        required("tenant", sa.Text),
        sa.Column("wrapped_key", sa.LargeBinary),
        sa.Column("record", sa.LargeBinary),
        sa.Column("untidy", sa.Boolean),
    )
    op.create_table(
        "tasks",
        key("uid"),
        *(required(name, sa.Text) for name in ("tenant", "name")),
        sa.Column("live", sa.Boolean),
        *(required(name, sa.Text) for name in ("family", "status", "owner")),
        sa.Column("agent_type", sa.Text),
        required("pending", sa.Boolean),
        sa.Column("record", sa.LargeBinary),
    )
    op.create_index("tasks_by_name", "tasks", ["tenant", "name", "live"], unique=True)
    op.create_index("tasks_by_family", "tasks", ["family"])
    op.create_table(
        "checkpoints",
        key("task_uid"),
        key("seq", sa.BigInteger),
        required("id", sa.Text),
        required("manifest", sa.LargeBinary),
        required("kid", sa.Text),
        required("signature", sa.LargeBinary),
        required("pruned", sa.Boolean),
    )
    op.create_index("checkpoints_by_id", "checkpoints", ["id"], unique=True)
    op.create_table("chunks", key("family"), key("name"), required("data", sa.LargeBinary))
    op.create_table("index_nodes", key("owner"), key("prefix"), required("data", sa.LargeBinary))
    op.create_table(
        "sessions",
        key("name"),
        required("tenant", sa.Text),
        sa.Column("expires_at", sa.BigInteger, nullable=False),
        required("record", sa.LargeBinary),
    )
    op.create_table(
        "announcements",
        key("name"),
        *(required(name, sa.Text) for name in ("tenant", "task_uid")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("since", "attempts")),
        sa.Column("due_at", sa.BigInteger),
    )
    op.create_index("announcements_by_task", "announcements", ["task_uid"])
    op.create_index("announcements_due", "announcements", ["due_at"])
    op.create_table("followed", key("tenant"), sa.Column("size", sa.BigInteger, nullable=False))
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        required("tenant", sa.Text),
        sa.Column("position", sa.BigInteger),
        sa.Column("task_uid", sa.Text),
        *(sa.Column(name, sa.BigInteger) for name in ("task_version", "checkpoint_seq")),
        *(required(name, sa.LargeBinary) for name in ("leaf", "mac")),
        sa.Column("detail", sa.LargeBinary),
    )
    op.create_index("events_by_position", "events", ["tenant", "position"], unique=True)
    op.create_index("events_by_task", "events", ["task_uid", "task_version"], unique=True)
    waiting = sa.text("position IS NULL")
    op.create_index("events_waiting", "events", ["tenant", "id"], sqlite_where=waiting, postgresql_where=waiting)
