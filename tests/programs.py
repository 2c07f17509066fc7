"""Real programs for tests, installed once from conda-forge."""

import functools
import shutil
from pathlib import Path

import pytest

from gateway.model.errors import ConfigurationError
from gateway.policy.programs import find_opa, install

PACKAGES = {
    "regal": ("regal", "0.39.0"),
    "temporal": ("temporalio-cli", "1.7.0"),
}
"""By program: its conda-forge package and pinned version."""


def program(name: str) -> Path:
    """The path of a program. Skips the test, saying why, when it cannot be had."""
    found = _find(name)
    if isinstance(found, str):
        pytest.skip(f"{name} is not available: {found}")
    return found


@functools.cache
def _find(name: str) -> Path | str:
    try:
        return find_opa() if name == "opa" else install(*PACKAGES[name], program=name)
    except ConfigurationError as error:
        on_path = shutil.which(name) if name != "opa" else None
        return Path(on_path) if on_path else str(error)
