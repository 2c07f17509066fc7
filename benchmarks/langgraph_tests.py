"""LangGraph's own checkpointer tests, on its SQLite saver and on GatewaySaver.

    python -m benchmarks.langgraph_tests [--folder F] [--http] [-k FILTER] [other pytest options]

It fetches the source package of the installed LangGraph with pip, and runs each test that takes the SQLite saver twice:
as it is, and with GatewaySaver in that saver's place. It lists those that pass only on SQLite, and then exits with 1.
This module is also the pytest plugin that makes the swap.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pytest

from gateway.integrations.langgraph import GatewaySaver
from gateway.testing import TemporaryGateway

REPOSITORY = Path(__file__).parents[1]
PLUGINS = ("pytest-mock", "syrupy")
"""What LangGraph's tests need beyond the `test` extra."""
ON_SQLITE = {("sync_checkpointer", "sqlite"), ("async_checkpointer", "sqlite_aio")}

_passed: dict[str, bool] = {}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--saver", choices=["sqlite", "local", "http"])
    parser.addoption("--outcomes", type=Path)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    def takes_sqlite(item: Any) -> bool:
        return hasattr(item, "callspec") and any(item.callspec.params.get(name) == kind for name, kind in ON_SQLITE)

    items[:] = filter(takes_sqlite, items)


@pytest.fixture(scope="session", autouse=True)
def _swap_saver(pytestconfig: pytest.Config) -> Iterator[None]:
    kind = pytestconfig.getoption("saver")
    if kind == "sqlite":
        yield
        return
    with TemporaryGateway() as gateway, pytest.MonkeyPatch.context() as patch:

        @contextmanager
        def saver() -> Iterator[GatewaySaver]:
            with gateway.in_tenant(os.urandom(16).hex()) as tenant:  # some of the tests make uuid4 repeat itself
                yield GatewaySaver(tenant.client(local=kind == "local"))

        @asynccontextmanager
        async def async_saver() -> AsyncIterator[GatewaySaver]:
            with saver() as made:
                yield made

        patch.setattr("tests.conftest._checkpointer_sqlite", saver)
        patch.setattr("tests.conftest._checkpointer_sqlite_aio", async_saver)
        yield


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _passed[report.nodeid] = _passed.get(report.nodeid, True) and report.passed


def pytest_sessionfinish(session: pytest.Session) -> None:
    session.config.getoption("outcomes").write_text(json.dumps(_passed))


def fetch(folder: Path) -> Path:
    """A folder with LangGraph's tests and their plugins, but without its code, so that the installed one is tested."""
    wanted = version("langgraph")
    source = folder / f"langgraph-{wanted}"
    if not (source / "tests").exists():
        pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--no-deps", "--upgrade", "--target", source, *PLUGINS], check=True)
        download = ["download", "--no-deps", "--no-binary", "langgraph", "--dest", folder, f"langgraph=={wanted}"]
        subprocess.run([*pip, *download], check=True)
        with tarfile.open(folder / f"{source.name}.tar.gz") as archive:
            tests = [member for member in archive if member.name.startswith(f"{source.name}/tests/")]
            archive.extractall(folder, tests, filter="data")
        (source / "pytest.ini").touch()
    return source


def run(source: Path, saver: str, options: list[str]) -> dict[str, bool]:
    """Whether each test passed."""
    files = [str(path) for path in sorted(source.glob("tests/test_*.py")) if b"sync_checkpointer" in path.read_bytes()]
    environment = os.environ | {"NO_DOCKER": "true", "PYTHONPATH": os.pathsep.join([str(source), str(REPOSITORY)])}
    environment |= {f"{prefix}_TRACING{end}": "false" for prefix in ("LANGSMITH", "LANGCHAIN") for end in ("", "_V2")}
    with tempfile.TemporaryDirectory() as scratch:
        outcomes, started = Path(scratch, "outcomes.json"), time.monotonic()
        command = [sys.executable, "-m", "pytest", "-p", "benchmarks.langgraph_tests", f"--saver={saver}"]
        command += [f"--outcomes={outcomes}", "-q", "--tb=short", "--disable-warnings", "--snapshot-warn-unused"]
        status = subprocess.run([*command, *options, *files], cwd=source, env=environment).returncode
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            sys.exit(f"pytest ran no test or did not finish (status {status}); see its output above")
        passed: dict[str, bool] = json.loads(outcomes.read_text())
    print(f"{saver}: {sum(passed.values())} of {len(passed)} passed in {time.monotonic() - started:.0f} s", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--folder", type=Path, help="keep the download here, for the next run")
    parser.add_argument("--http", action="store_true", help="call the gateway over HTTP, and not in this process")
    arguments, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        source = fetch((arguments.folder or Path(scratch)).resolve())
        expected = [test for test, passed in run(source, "sqlite", options).items() if passed]
        ours = run(source, "http" if arguments.http else "local", options)
    missed = [test for test in expected if not ours.get(test)]
    print(f"\nOf {len(expected)} tests that pass on SQLite, {len(expected) - len(missed)} pass on GatewaySaver.")
    for test in missed:
        print("  fails:" if test in ours else "  not run:", test)
    return 1 if missed or not expected else 0


if __name__ == "__main__":
    sys.exit(main())
