"""Authority, as it is sealed in the ledger. None of it is ever read out of a checkpoint."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from gateway.model.errors import ConfigurationError
from gateway.model.identity import Identity
from gateway.sealing.cipher import Cipher


class Record(BaseModel):
    # A replica that passed over a newer release's field would drop it when it next wrote the record.
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    def encrypted(self, cipher: Cipher, purpose: str, name: str) -> bytes:
        return cipher.encrypt(purpose, name, self.model_dump_json(exclude_none=True).encode())

    @classmethod
    def decrypted(cls, cipher: Cipher, purpose: str, name: str, sealed: object) -> Self:
        try:
            return cls.model_validate_json(cipher.decrypt(purpose, name, sealed))
        except ValidationError:
            raise ConfigurationError(f"a newer release wrote this {purpose}; upgrade checkpoint-gateway") from None


class TenantRecord(Record):
    """The log's size is sealed with the revocations, so that one cannot be put back without the other."""

    generation: int = 1
    size: int = 0
    frontier: list[str] = []
    tally: str | None = None
    """Whose events the log holds, as tally.py counts them."""
    supersedes: str | None = None
    """The root that the witness held when this generation began."""
    revocations: str | None = None
    index: str | None = None
    policy: str | None = None


class FamilyRecord(Record):
    origin: str
    """What the idempotency keys that tools see are derived from."""
    version: int = 0
    ledger: str | None = None
    lost_effects: int | None = None
    """How many effects the ledger lacked when a scrub last paused the family's tasks."""
    unswept: bool = False
    """Chunks that nothing needs are waiting to be deleted."""


class ActionRef(Record):
    digest: str
    chunk: str


class ApprovalRecord(Record):
    id: str
    digest: str
    approver: Identity
    given_at: float
    expires_at: float
    revocations_before: int
    """How often the approver had been revoked when they gave it. One more voids it, even if that is lifted."""
    starts_before: int
    """How often the family had started this action. One more spends it, even in another task."""


class RejectionRecord(Record):
    action: ActionRef
    by: Identity
    at: float
    note: str | None = None
    """The name of the chunk that holds it."""
    retraction: bool = False
    """The owner withdrew its own action, and may take it up again."""
    reopened: bool = False
    """It is up for approval again, and needs one even if policy asks for none."""


class ReviewRecord(Record):
    kind: str
    by: Identity
    at: float
    seq: int


class LastRelease(Record):
    token: str
    request: str | None = None
    at: float


class LastSave(Record):
    """All that a save of changes needs to know of the head, so that it need not be loaded and verified."""

    id: str
    state: str
    size: int
    rules: str


class TaskRecord(Record):
    name: str
    status: Literal["active", "paused", "completed", "terminated", "deleted"] = "active"
    owner: Identity
    principals: list[str]
    scopes: list[str]
    handed_off: bool = False
    forked_from: str | None = None
    request: str | None = None
    """A keyed hash of the `Idempotency-Key` that made this fork."""
    tags: list[str] = []
    former_tags: list[str] = []
    """Those that a retention rule names, from checkpoints that are gone."""
    legal_hold: str | None = None
    archived: str | None = None
    """Each is the id under which the witness knows of it."""
    agent_type: str | None = None
    created_at: float
    updated_at: float

    version: int = 0
    """Counts the task's events."""
    lost_events: int | None = None
    """How many of them the log lacked when a scrub last paused the task."""
    family_version: int = 0
    generation: int
    revision: int = 0
    """Rises with whatever makes an unredeemed token stale."""
    epoch: int = 1
    holder: Identity | None = None
    """Who has this epoch's lease."""
    lease_seq: int = 0
    lease_checkpoint: str | None = None
    """The holder has seen this checkpoint and those above `lease_seq`, and may send changes against no other."""
    spent_tokens: list[str] = []
    last_release: LastRelease | None = None
    last_save: LastSave | None = None

    seq: int = 0
    head: str = ""
    abandoned: list[tuple[int, int]] = []
    index: str | None = None

    declared: list[ActionRef] = []
    requested: list[ActionRef] = []
    """Effects that were denied for want of approval."""
    started: list[ActionRef] = []
    """Those of them that have since started, and have no outcome yet."""
    approvals: list[ApprovalRecord] = []
    rejections: list[RejectionRecord] = []
    acknowledged: list[str] = []
    last_review: ReviewRecord | None = None
    instruction: str | None = None


class EffectRecord(Record):
    key: str
    action: ActionRef
    name: str
    status: Literal["unknown", "done", "failed"]
    task: str
    task_uid: str
    epoch: int
    started_at: float
    operator_settles: bool = False
    counted: int = 0
    """Its starts that count against a limit of once per family."""
    request: str | None = None
    approvals: list[ApprovalRecord] = []
    """Those that the start spent, kept until the outcome for a retry of that start."""
    result: str | None = None
