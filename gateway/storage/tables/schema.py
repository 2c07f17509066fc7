"""The tables. Plain columns only find rows: whatever a decision rests on is read from a sealed `record`."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, MetaData, Table, Text, text

REVISION = "0003"

metadata = MetaData()

deployment = Table("deployment", metadata, Column("id", Text, primary_key=True))

tenants = Table(
    "tenants",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("wrapped_key", LargeBinary, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

# Each policy that has decided in a tenant, so that its decisions can be explained and replayed.
policies = Table(
    "policies",
    metadata,
    Column("tenant", Text, primary_key=True),
    Column("digest", Text, primary_key=True),
    Column("source", LargeBinary, nullable=False),
)

families = Table(
    "families",
    metadata,
    Column("family", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("wrapped_key", LargeBinary),  # null once erased
    Column("record", LargeBinary),
    Column("untidy", Boolean),  # whether unused chunks, or what an erasure leaves, await deletion
)

tasks = Table(
    "tasks",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("live", Boolean),  # null once deleted, which frees the name: nulls never collide in a unique index
    Column("family", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("agent_type", Text),
    Column("pending", Boolean, nullable=False),  # whether any action awaits its outcome
    Column("record", LargeBinary),
    Column("parties", Text),  # the owner and its person, as `tasks.party` writes them; null in a row of format 1
    Index("tasks_by_name", "tenant", "name", "live", unique=True),
    Index("tasks_by_family", "family"),
)

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("task_uid", Text, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("id", Text, nullable=False),
    Column("manifest", LargeBinary, nullable=False),
    Column("kid", Text, nullable=False),
    Column("signature", LargeBinary, nullable=False),
    Column("pruned", Boolean, nullable=False),  # the row stays, since evidence needs its seal
    Index("checkpoints_by_id", "id", unique=True),
)

chunks = Table(
    "chunks",
    metadata,
    Column("family", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

index_nodes = Table(
    "index_nodes",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("prefix", Text, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

escrow = Table(
    "escrow",
    metadata,
    Column("task_uid", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("expires_at", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("escrow_by_expiry", "expires_at"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("name", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("expires_at", BigInteger, nullable=False),
    Column("record", LargeBinary, nullable=False),
)

proofs = Table(
    "proofs",
    metadata,
    Column("name", Text, primary_key=True),  # a hash of the key's thumbprint and the proof's id
    Column("expires_at", BigInteger, nullable=False),
    Index("proofs_by_expiry", "expires_at"),
)

announcements = Table(
    "announcements",
    metadata,
    Column("name", Text, primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("task_uid", Text, nullable=False),
    Column("since", BigInteger, nullable=False),
    Column("attempts", BigInteger, nullable=False),
    Column("due_at", BigInteger),  # null once delivered: the row stays, so that the action is not announced again
    Index("announcements_by_task", "task_uid"),
    Index("announcements_due", "due_at"),
)

# How much of each tenant's log the webhook has looked through.
followed = Table(
    "followed", metadata, Column("tenant", Text, primary_key=True), Column("size", BigInteger, nullable=False)
)

events = Table(
    "events",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("tenant", Text, nullable=False),
    Column("position", BigInteger),  # in the tenant's tree: null until it joins, negative if it never will
    Column("task_uid", Text),
    Column("task_version", BigInteger),
    Column("checkpoint_seq", BigInteger),  # for a save, whose seal the evidence carries
    Column("leaf", LargeBinary, nullable=False),
    Column("mac", LargeBinary, nullable=False),
    Column("detail", LargeBinary),
    Index("events_by_position", "tenant", "position", unique=True),
    Index("events_by_task", "task_uid", "task_version", unique=True),
    Index(
        "events_waiting",
        "tenant",
        "id",
        sqlite_where=text("position IS NULL"),
        postgresql_where=text("position IS NULL"),
    ),
)
