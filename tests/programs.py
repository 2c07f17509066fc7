"""Real programs for tests, installed once from conda-forge or else found on the system.

`python -m tests.programs [NAME ...]` installs the named ones, or all, and prints their paths.
"""

import functools
import os
import shutil
import sys
from pathlib import Path

import pytest

from gateway.model.errors import ConfigurationError
from gateway.policy.programs import find_opa, install

_POSTGRESQL = ("postgresql", "18.6")
PACKAGES = {
    "initdb": _POSTGRESQL,
    "pg_ctl": _POSTGRESQL,
    "postgres": _POSTGRESQL,
    "redis-server": ("redis-server", "8.8.0"),
    "regal": ("regal", "0.39.0"),
    "temporal": ("temporalio-cli", "1.7.0"),
    "vault": ("vault", "2.0.1"),
    "weed": ("seaweedfs", "4.18"),
}
"""By program: its conda-forge package and pinned version. Any other, such as chromium, comes from the system."""


def program(name: str) -> Path:
    """The path of a program. Skips the test, saying why, when it cannot be had."""
    found = _find(name)
    if isinstance(found, str):
        pytest.skip(f"{name} is not available: {found}")
    return found


@functools.cache
def _find(name: str) -> Path | str:
    try:
        if name == "opa":
            return find_opa()
        if name in PACKAGES:
            return install(*PACKAGES[name], program=name)
    except ConfigurationError as error:
        return (name != "opa" and _on_system(name)) or str(error)
    return _on_system(name) or "install it with the system's package manager"


def _on_system(name: str) -> Path | None:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))  # Debian's place for servers
    return Path(found) if found else None


if __name__ == "__main__":
    for wanted in sys.argv[1:] or ["opa", *PACKAGES]:
        if isinstance(path := _find(wanted), str):
            sys.exit(f"{wanted} is not available: {path}")
        print(path)
