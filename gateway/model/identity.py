"""Who is calling."""

from typing import Any

from pydantic import BaseModel, ConfigDict

ROLES = ("agent", "approver", "operator", "auditor", "publisher")
TENANT_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"
SCOPE_PATTERN = r"[\x21\x23-\x5b\x5d-\x7e]{1,200}"  # RFC 6749's scope-token
MAX_SUBJECT_LENGTH = 255


class Identity(BaseModel):
    """An issuer's subject. In a delegated token `subject` is the agent, and `on_behalf_of` the person."""

    model_config = ConfigDict(frozen=True)

    issuer: str
    subject: str
    on_behalf_of: str | None = None

    @property
    def subjects(self) -> list[str]:
        return [self.subject] if self.on_behalf_of is None else [self.subject, self.on_behalf_of]


class Caller(BaseModel):
    """What a verified identity token said."""

    model_config = ConfigDict(frozen=True)

    identity: Identity
    tenant: str
    roles: tuple[str, ...] = ()
    scopes: tuple[str, ...] = ()
    earlier_actors: tuple[str, ...] = ()
    """Subjects of nested `act` claims: the agents that the delegation passed through, most recent first."""
    groups: tuple[str, ...] = ()
    client: str | None = None
    """The OAuth client that the token was issued to."""
    people_client: bool = False
    """The issuer's settings say that people use that client directly."""
    delegated_by_client: bool = False
    """It is a delegation only because they do not: the token itself names just the person."""
    claims: dict[str, Any] = {}
    auth_time: int | None = None
    amr: tuple[str, ...] = ()
    acr: str | None = None
    expires_at: int

    @property
    def subjects(self) -> list[str]:
        """Everyone whose revocation stops this caller."""
        return [*self.identity.subjects, *self.earlier_actors]
