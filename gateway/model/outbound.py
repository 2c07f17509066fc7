"""What calls to other servers share: whose certificates to trust, and how long to wait when told to."""

import os
import ssl
from datetime import UTC
from email.utils import parsedate_to_datetime

from gateway.model.errors import ConfigurationError


def tls_context(ca_file: str | os.PathLike[str] | None, setting: str) -> ssl.SSLContext:
    """Trusts only the authorities in `ca_file`, or the system's if there is none. An error names `setting`."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except (OSError, TypeError):
        raise ConfigurationError(f"cannot load {ca_file}; set {setting} to a PEM file of certificates") from None


def retry_after_seconds(header: str, now: float) -> float:
    """The wait that a Retry-After header asks for, or 0 if it is past or malformed. The caller must bound it."""
    if header.strip().isdecimal():
        return float(header)
    try:
        moment = parsedate_to_datetime(header)
        return max(0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - now)
    except (ValueError, OverflowError):
        return 0
