"""Starts the agent, listens to it and kills it."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self

from gateway.demo.checks import DemoFailed

# The agent must find this copy of the package however the demo was started, and nothing in the current folder.
_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from gateway.demo.agent import main; main()"


class AgentProcess:
    """It starts at once, and so loads Python while the demo does other things, but does nothing before `assign`."""

    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed in __exit__
        command = [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[2])]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self.pid = self._process.pid

    def assign(self, **job: Any) -> None:
        """Through a pipe, since other users can read a command line."""
        with contextlib.suppress(BrokenPipeError):  # `report` says why it ended
            self._input.write(json.dumps(job).encode() + b"\n")
            self._input.flush()

    def try_again(self) -> None:
        self.assign()

    def report(self, expected: str) -> dict[str, Any]:
        """Every call that the agent makes has a time-out, so this ends."""
        line = self._output.readline()
        if not line:
            status = self._process.wait()
            self._errors.seek(0)
            last_words = self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DemoFailed(f"the agent ended with status {status} before it reported `{expected}`: {last_words}")
        facts: dict[str, Any] = json.loads(line)
        if facts["event"] != expected:
            raise DemoFailed(f"the agent should have reported `{expected}`, and reported `{facts['event']}`")
        return facts

    def kill(self) -> int:
        """Returns its exit status."""
        self._process.kill()
        return self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        for stream in (self._input, self._output, self._errors):
            with contextlib.suppress(BrokenPipeError):
                stream.close()
