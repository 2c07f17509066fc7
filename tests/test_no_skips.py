import os
import subprocess
import sys
from pathlib import Path

import pytest

SETTINGS = Path(__file__).parents[1] / "pyproject.toml"
SKIPPING = """
import pytest

@pytest.fixture
def server():
    pytest.skip("no server")

def test_passes(): pass
def test_skips_in_a_fixture(server): pass
def test_skips_itself(): pytest.skip("no program")

@pytest.mark.skipif(True, reason="no platform")
def test_is_marked(): pass
"""


@pytest.mark.parametrize(
    ("ci", "workers", "status", "closing_line"),
    [
        ("", "0", 0, "1 passed, 4 skipped"),
        ("true", "0", 1, "1 failed, 1 passed, 3 errors"),
        ("true", "1", 1, "1 failed, 1 passed, 3 errors"),
    ],
)
def test_every_kind_of_skip_fails_in_ci_and_only_there(tmp_path, ci, workers, status, closing_line):
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('no_such_module')")
    options = ["-c", SETTINGS, f"--confcutdir={tmp_path}", "-pno:cacheprovider", "--continue-on-collection-errors"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, "-n", workers, tmp_path],
        env=os.environ | {"CI": ci},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert closing_line in done.stdout.splitlines()[-1], done.stdout + done.stderr
    assert done.returncode == status
    assert "no server" in done.stdout
