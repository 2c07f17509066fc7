"""What policy authors do before a policy ships: check, test, build, sign and verify."""

from pathlib import Path


def default_policy_folder() -> Path:
    """The default policy: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    shipped = package / "default_policies"
    return shipped if shipped.is_dir() else package.parent / "policies"
