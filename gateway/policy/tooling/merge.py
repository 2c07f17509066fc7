"""Compare and merge versions of a text file."""

import difflib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from gateway.policy.runtime.disk import write_files


def diff(name: str, before: bytes, after: bytes) -> str:
    old, new = (content.decode().splitlines() for content in (before, after))
    return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))


def three_way(yours: bytes, base: bytes, new: bytes) -> bytes | None:
    """Both sets of changes to `base`. None if they touch the same lines, or git is not installed."""
    if (git := shutil.which("git")) is None:
        return None
    with tempfile.TemporaryDirectory(prefix="gateway-merge-") as scratch:
        versions = {"yours": yours, "base": base, "new": new}
        write_files(Path(scratch), versions)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        done = subprocess.run([git, "merge-file", "-p", *versions], cwd=scratch, env=environment, capture_output=True)
    return done.stdout if done.returncode == 0 else None
