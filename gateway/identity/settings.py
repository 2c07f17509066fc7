"""The `[identity]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from gateway.model.identity import ROLES, TENANT_PATTERN
from gateway.model.urls import secure_url

Algorithm = Literal["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]


_Url = Annotated[str, AfterValidator(secure_url)]
_Text = Annotated[str, Field(min_length=1)]
ClaimPath = _Text | Annotated[list[_Text], Field(min_length=1)]
"""A claim's name, a dotted path, or a list of the names along a path."""

_STRICT = ConfigDict(extra="forbid", str_strip_whitespace=True, allow_inf_nan=False, hide_input_in_errors=True)


class IssuerSettings(BaseModel):
    """One `[[identity.issuers]]` entry: an OpenID Connect provider."""

    model_config = _STRICT

    issuer: _Url
    audience: _Text | None = None
    """Defaults to `identity.audience`."""
    jwks_url: _Url | None = None
    """Skips discovery."""
    ca_file: Path | None = None
    algorithms: list[Algorithm] = Field(default=list(get_args(Algorithm)), min_length=1)
    tenant: Annotated[str, Field(pattern=f"^{TENANT_PATTERN}$")] | None = None
    """Every caller from this issuer belongs to this tenant, whatever its token says."""
    tenants: list[Annotated[str, Field(pattern=rf"^(\*|{TENANT_PATTERN})$")]] = []
    """The tenants that `tenant_claim` may name. `*` is any."""
    tenant_claim: ClaimPath = "tenant"
    roles_claim: ClaimPath = "roles"
    scopes_claim: ClaimPath = "scope"
    role_map: dict[str, str | list[str]] | None = None
    """From the issuer's names to the gateway's roles. If it is set, no other name gives a role."""
    keys_max_age: float = Field(300.0, gt=0)
    keys_grace: float = Field(900.0, ge=0)
    timeout: float = Field(5.0, gt=0, le=300)

    @field_validator("role_map")
    @classmethod
    def _known_roles(cls, role_map: dict[str, str | list[str]] | None) -> dict[str, str | list[str]] | None:
        for roles in (role_map or {}).values():
            if not set([roles] if isinstance(roles, str) else roles) <= set(ROLES):
                raise ValueError(f"map each of the issuer's names to one or more of: {', '.join(ROLES)}")
        return role_map

    @model_validator(mode="after")
    def _bounded_tenancy(self) -> Self:
        if (self.tenant is not None) == bool(self.tenants):
            raise ValueError('set either tenant (such as "default") or tenants, the ones that its tokens may name')
        if self.tenant is not None and self.tenant_claim != "tenant":
            raise ValueError("a fixed tenant ignores tenant_claim; remove one, or list tenants instead")
        return self


class IdentitySettings(BaseModel):
    model_config = _STRICT

    audience: _Text = "checkpoint-gateway"
    local_issuer: bool = True
    leeway: float = Field(30.0, ge=0, le=300)
    """Seconds by which an issuer's clock may differ from the gateway's."""
    issuers: list[IssuerSettings] = []

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if len({entry.issuer for entry in self.issuers}) < len(self.issuers):
            raise ValueError("an issuer is listed twice; keep one entry")
        return self
