"""The `[storage]` table."""

from pydantic import BaseModel, ConfigDict, Field


class StorageSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True, str_strip_whitespace=True)

    database: str = Field("data/gateway.db", repr=False)
    chunks: str | None = Field(None, repr=False)
    witness: str = Field("keys/witness", repr=False)
