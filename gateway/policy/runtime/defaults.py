"""The default policy that this release ships."""

import functools
from collections.abc import Mapping
from pathlib import Path

from gateway.policy.runtime.files import clean


def default_policy_folder() -> Path:
    """The default policy: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    shipped = package / "default_policies"
    return shipped if shipped.is_dir() else package.parent / "policies"


@functools.cache
def default_files() -> Mapping[str, bytes]:
    """All of its files, by relative path."""
    folder = default_policy_folder()
    paths = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*")) if path.is_file()}
    kinds = (".rego", ".json", ".yaml")
    return {name: clean(name, path.read_bytes()) for name, path in paths.items() if name.endswith(kinds)}
