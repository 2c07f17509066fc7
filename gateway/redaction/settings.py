"""The `[redaction]` table of gateway.toml."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

OptionalGroup = Literal["email", "iban", "national_id"]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CustomRule(_Table):
    """A team's own rule. `Redactor` checks it, so that an error can name it."""

    kind: str = Field(description="What findings and placeholders call the secret, such as `acme_token`.")
    pattern: str | None = Field(None, description="An RE2 pattern. With a group, only the first group is removed.")
    keys: list[str] = Field([], description="Names of fields and variables whose value is always this secret.")
    examples: list[str] = Field([], description="Texts that the pattern must match, checked at start-up.")


class Exemption(_Table):
    """A place where only some kinds are left alone."""

    path: str
    kinds: list[str] = Field(min_length=1)


class RedactionSettings(_Table):
    """What counts as a secret in this deployment, and what happens to one."""

    on_secret: Literal["redact", "refuse"] = "redact"
    optional: list[OptionalGroup] = Field([], description="Groups of personal data to remove as well.")
    rules: list[CustomRule] = []
    exempt: list[str | Exemption] = Field([], description="Paths left alone, such as `state.messages[*].id`.")
    work_limit: int = Field(100_000, ge=1, description="Steps of close inspection allowed for each MiB of text.")
