import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SERVER_LIBRARIES = {"alembic", "fastapi", "opa_client", "rattler", "re2", "sqlalchemy", "starlette", "typer", "uvicorn"}
PRIVATE_FILES = ["keys/keyring.json", "keys/policy/1.tar.gz", "data/gateway.db", "gateway.toml", "policy-signer.pem"]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def loaded_by(module):
    """The gateway's parts, and the other top-level packages, that a fresh interpreter loads with this module."""
    names = python("-c", f"import sys, {module}; print(*sys.modules)", cwd=ROOT).split()
    parts = {name.split(".")[1] for name in names if name.startswith("gateway.")}
    return parts, {name.partition(".")[0] for name in names}


def files_in(folder):
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    return {name for name in names if "__pycache__" not in name}


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    """The unpacked source distribution of a checkout in which `gateway init` has run."""
    checkout, out = tmp_path_factory.mktemp("checkout"), tmp_path_factory.mktemp("sdist")
    for name in ("gateway", "policies"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, checkout)
    for name in PRIVATE_FILES:
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text("private")
    python("-m", "hatchling", "build", "--target=sdist", cwd=checkout)
    with tarfile.open(next(checkout.glob("dist/*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(out)
    return next(out.iterdir())


@pytest.fixture(scope="module")
def installed(sdist, tmp_path_factory):
    """The unpacked wheel, built from the source distribution as a release is."""
    out = tmp_path_factory.mktemp("wheel")
    python("-m", "hatchling", "build", "--target=wheel", f"--directory={out}", cwd=sdist)
    with zipfile.ZipFile(next(out.glob("*.whl"))) as wheel:
        wheel.extractall(out / "site")
    return out / "site"


def test_importing_gateway_loads_only_the_client():
    parts, packages = loaded_by("gateway")
    assert parts == {"client", "model"}
    assert packages & SERVER_LIBRARIES == set()


def test_importing_the_verifier_loads_no_server_database_or_opa_code():
    parts, packages = loaded_by("gateway.audit.verifier")
    assert parts == {"audit", "client", "model"}
    assert packages & SERVER_LIBRARIES == set()


def test_source_distribution_leaves_out_a_checkouts_keys_and_data(sdist):
    assert files_in(sdist) & {"pyproject.toml", *PRIVATE_FILES} == {"pyproject.toml"}


def test_wheel_ships_the_whole_package_with_its_types_and_migrations(installed):
    shipped = files_in(installed / "gateway")
    assert {"py.typed", "storage/database/migrations/env.py"} <= shipped
    assert any(name.startswith("storage/database/migrations/versions/") for name in shipped)
    assert {name for name in shipped if not name.startswith("default_policies/")} == files_in(ROOT / "gateway")
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["gateway"]


def test_wheel_finds_its_own_copy_of_the_default_policies(installed):
    ask = "from gateway.policy.tooling.tools import default_policy_folder; print(default_policy_folder())"
    folder = Path(python("-c", ask, cwd=installed.parent, env=os.environ | {"PYTHONPATH": str(installed)}).strip())
    assert folder.is_relative_to(installed.resolve())
    assert files_in(folder) == files_in(ROOT / "policies")
    assert {"data.json", "schemas/input.json"} <= files_in(folder)
    assert list(folder.rglob("*.rego"))
