"""docs/tutorial.md, run as one shell session. Its `text` blocks are what the commands must print, in order."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.programs import program
from tests.servers import free_ports

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)


def session(page):
    """The page as a shell script, and the lines that it shows as output."""
    script, shown = [], []
    for file, language, text in BLOCK.findall(page):
        if file:
            script.append(f"cat > {file} <<'EOF'\n{text}EOF\n")
        elif language == "sh":
            script.append(text)
        else:
            assert language == "text"
            shown += [line for line in text.splitlines() if line != "..."]
    return "".join(script), shown


def test_the_tutorial_works_as_written(tmp_path):
    (port,) = free_ports(1)
    after_installing = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8").partition("\n## 2. ")[2]
    script, shown = session(after_installing.replace("8000", str(port)))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GATEWAY_", "FORCE_"))}
    folders = [Path(sys.executable).parent, Path(program("opa")).parent, environment["PATH"]]
    environment |= {"PATH": os.pathsep.join(map(str, folders)), "PYTHONPATH": str(ROOT), "no_proxy": "127.0.0.1"}

    log = tmp_path / "session.log"
    with log.open("w") as out:
        options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-c", script], cwd=tmp_path, env=environment, **options)
    try:
        shell.wait(timeout=300)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    printed = log.read_text(encoding="utf-8")
    lines = iter(printed.splitlines())
    assert [wanted for wanted in shown if not any(wanted in line for line in lines)] == [], printed
    assert "maria" in (tmp_path / "shop" / "report.html").read_text(encoding="utf-8")
