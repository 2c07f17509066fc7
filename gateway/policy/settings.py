"""The `[policy]` table of gateway.toml."""

import re
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

_HOST = re.compile(r"([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")


class PolicySettings(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    folder: Path = Path("policies")
    """Rego and data.json, used unless `bundle` or `opa_url` is set."""
    timeout_seconds: float = Field(default=5.0, gt=0, le=600)
    """How long one decision may take."""

    opa_binary: Path | None = None
    allow_network: list[str] = []
    """Hosts that `http.send` may call from the managed OPA."""

    bundle: Path | None = None
    """A versioned bundle file to serve in place of the folder."""
    bundle_keys: list[Path] = []
    """PEM public keys. The bundle must be signed by one of them."""
    bundle_allow_unsigned: bool = False
    bundle_state: Path = Path("keys/policy")
    """The folder that keeps the last good bundle. Whoever can write it can roll the policy back."""

    opa_url: str | None = None
    """An OPA server that someone else runs, in place of the managed one."""
    opa_token: SecretStr | None = None
    opa_ca_file: Path | None = None

    @field_validator("opa_url")
    @classmethod
    def _plain_http_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it like https://opa.example.com:8181")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("leave out the user, password and query; a bearer token goes in opa_token")
        if not re.fullmatch("[!-~]+", parts.geturl()):
            raise ValueError("write it in ASCII with no spaces: percent-encode the path, and give the host's xn-- form")
        return parts.geturl().rstrip("/")

    @field_validator("allow_network")
    @classmethod
    def _hosts_only(cls, hosts: list[str]) -> list[str]:
        hosts = [host.strip().lower() for host in hosts]
        if not all(map(_HOST.fullmatch, hosts)):
            raise ValueError("list each host like risk.example.com or risk.example.com:8443, with no scheme or *")
        return hosts

    @field_validator("opa_token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is None:
            return None
        text = token.get_secret_value().strip()
        if not (text and text.isascii() and text.isprintable()):
            raise ValueError("a token is one line of printable ASCII")
        return SecretStr(text)

    @model_validator(mode="after")
    def _no_setting_is_ignored(self) -> Self:
        if self.opa_url is None and (self.opa_token or self.opa_ca_file):
            raise ValueError("opa_token and opa_ca_file are for a remote OPA; set opa_url or remove them")
        if self.opa_url and (self.bundle or self.allow_network):
            raise ValueError("bundle and allow_network are for the managed OPA; set them on the server at opa_url")
        if self.opa_ca_file and not str(self.opa_url).startswith("https:"):
            raise ValueError("opa_ca_file needs an https opa_url")
        if self.bundle is None and (self.bundle_keys or self.bundle_allow_unsigned):
            raise ValueError("bundle_keys and bundle_allow_unsigned need bundle, the path of the bundle file")
        if self.bundle and bool(self.bundle_keys) == self.bundle_allow_unsigned:
            raise ValueError("a bundle needs either bundle_keys or bundle_allow_unsigned = true, and not both")
        return self
