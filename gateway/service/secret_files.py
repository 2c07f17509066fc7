"""Secrets that an operator keeps in files. They are read at each use, so replacing one needs no restart."""

from pathlib import Path

from gateway.model.encoding import decoded_text
from gateway.model.errors import ConfigurationError

_MOST_BYTES = 8192


def read_secret(file: Path, setting: str) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(_MOST_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot read {file}: {error.strerror}; check {setting}") from None
    text = decoded_text(data, "replace").strip()
    if not text or len(data) > _MOST_BYTES or not "".join(text.split()).isascii():
        raise ConfigurationError(f"{file} does not hold a short secret in ASCII; check {setting}")
    return text
