"""What the policy answers."""

from pydantic import BaseModel, ConfigDict

from gateway.model.errors import Reason


class ActionNeeds(BaseModel):
    """What policy data asks of one action, and how many of its approvals count."""

    model_config = ConfigDict(frozen=True, strict=True)

    scopes: list[str]
    approvals_required: int
    approvals_valid: int
    why: list[str] = []


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True)

    allow: bool
    reasons: list[Reason]
    scopes: list[str] = []
    """What the grant may carry."""
    approvals: list[str] = []
    """Ids of the approvals that the decision relied on."""
    operator_settles: bool = False
    """Whether only an operator may settle this effect if its outcome is lost."""
    idempotent: bool = False
    """Whether this effect may be started again under its key, on the approvals that its first start spent."""
    needs: dict[str, ActionNeeds] = {}
    """By action digest."""
    policy: str
    """The digest of the policy that made this decision. The engine adds it; Rego does not."""
