"""Find OPA, or install a pinned program from conda-forge once into the user's cache."""

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gateway.model.errors import ConfigurationError
from gateway.policy.settings import PolicySettings

OPA_VERSION = "1.17.0"
_INSTALL_SECONDS = 600
_OPA_REMEDY = (
    "install OPA 1.x (https://www.openpolicyagent.org/docs#1-download-opa) and put it on PATH, "
    "or set opa_binary or opa_url under [policy] in gateway.toml"
)


def find_opa(settings: PolicySettings | None = None) -> Path:
    """The configured binary, else `opa` 1.x on PATH, else the pinned build."""
    if settings and settings.opa_binary:
        if not _is_opa_1(settings.opa_binary):
            raise ConfigurationError(f"opa_binary {settings.opa_binary} does not run as OPA 1.x; correct or remove it")
        return settings.opa_binary.absolute()
    on_path = shutil.which("opa")
    if on_path and _is_opa_1(Path(on_path)):
        return Path(on_path).absolute()
    try:
        return install("opa", OPA_VERSION)
    except ConfigurationError as error:
        raise ConfigurationError(f"{error}. To work offline, {_OPA_REMEDY}") from None


def install(package: str, version: str, program: str | None = None) -> Path:
    """The path of `program` from this conda-forge package, which is installed on first use.

    Each attempt installs into a folder of its own, and only a finished one is named in the `installed` file. So
    concurrent first runs need no lock, an interrupted one is never used, and no installed prefix has to move.
    """
    home = cache_folder() / f"{package}-{version}-{sys.platform}-{platform.machine().lower()}"
    program = program or package
    if found := _installed(home, program):
        return found
    print(f"Installing {package} {version} from conda-forge into {home} (once) ...", file=sys.stderr, flush=True)
    started = time.monotonic()
    try:
        found = _attempt(f"{package}=={version}", home, program)
    except OSError as error:
        raise ConfigurationError(
            f"cannot install {package} into {home}: {error.strerror}; set XDG_CACHE_HOME to a folder you can write"
        ) from None
    print(f"Installed {package} in {time.monotonic() - started:.1f} s.", file=sys.stderr, flush=True)
    return found


def cache_folder() -> Path:
    usual = {"darwin": "~/Library/Caches", "win32": "~/AppData/Local"}.get(sys.platform, "~/.cache")
    return Path(os.environ.get("XDG_CACHE_HOME") or usual).expanduser().absolute() / "checkpoint-gateway"


def _attempt(spec: str, home: Path, program: str) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    _sweep(home)
    attempt = Path(tempfile.mkdtemp(prefix="try-", dir=home))
    try:
        _run_installer(spec, attempt)
        if _program_in(attempt, program) is None:
            raise ConfigurationError(f"conda-forge's {spec} holds no program called {program}")
        shutil.rmtree(attempt / "downloads", ignore_errors=True)
        if found := _installed(home, program):  # another process finished first
            shutil.rmtree(attempt, ignore_errors=True)
            return found
        (attempt / "finished").touch()
        (attempt / "name").write_text(attempt.name)
        (attempt / "name").replace(home / "installed")
    except BaseException:
        shutil.rmtree(attempt, ignore_errors=True)
        raise
    found = _program_in(attempt, program)
    assert found
    return found


def _run_installer(spec: str, attempt: Path) -> None:
    script = Path(__file__).with_name("_install.py")
    command = [sys.executable, "-P", str(script), spec, str(attempt / "prefix"), str(attempt / "downloads")]
    # On a terminal the installer draws its progress bars on stderr. Its stdout carries only the cause of a failure.
    bars = None if os.isatty(2) else subprocess.DEVNULL
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=bars, timeout=_INSTALL_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"no result in {_INSTALL_SECONDS} s"
    else:
        if done.returncode == 0:
            return
        said = " ".join(done.stdout.decode(errors="replace").split())
        cause = re.sub(r"//[^/\s]*@", "//", said)[:300] or f"the installer ended with status {done.returncode}"
    raise ConfigurationError(f"cannot install {spec} from conda-forge ({cause}); check the network and try again")


def _sweep(home: Path) -> None:
    """Remove what killed installs left, once they are too old to be still running."""
    for attempt in home.glob("try-*"):
        try:
            abandoned = time.time() - attempt.stat().st_mtime > 2 * _INSTALL_SECONDS
        except FileNotFoundError:
            continue
        if abandoned and not (attempt / "finished").exists():
            shutil.rmtree(attempt, ignore_errors=True)


def _installed(home: Path, program: str) -> Path | None:
    try:
        return _program_in(home / (home / "installed").read_text(), program)
    except OSError:
        return None


def _program_in(attempt: Path, program: str) -> Path | None:
    places = (f"bin/{program}", f"bin/{program}.exe", f"Library/bin/{program}.exe")
    return next((path for place in places if (path := attempt / "prefix" / place).is_file()), None)


def _is_opa_1(binary: Path) -> bool:
    try:
        return _version_of(binary.absolute(), binary.stat().st_mtime_ns).startswith(b"Version: 1.")
    except (OSError, subprocess.TimeoutExpired):
        return False


@functools.cache
def _version_of(binary: Path, _modified: int) -> bytes:
    return subprocess.run([binary, "version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=30).stdout
