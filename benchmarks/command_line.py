"""How long `gateway --help` and `gateway demo` take, beside a Python that only imports httpx and pydantic."""

import os
import statistics
import subprocess
import sys

ROUNDS = 5
PEER = 'python -c "import httpx, pydantic"'
COMMANDS = {
    PEER: ["-c", "import httpx, pydantic"],
    "gateway --help": ["-m", "gateway", "--help"],
    "gateway demo": ["-m", "gateway", "demo"],
}


def seconds(arguments: list[str]) -> tuple[float, float]:
    """CPU time, with that of the children it waited for, and elapsed time."""
    before = os.times()
    subprocess.run([sys.executable, "-P", *arguments], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user - before.children_system
    return cpu, after.elapsed - before.elapsed


def main() -> None:
    rounds = [{name: seconds(arguments) for name, arguments in COMMANDS.items()} for _ in range(ROUNDS)]
    for name in COMMANDS:
        cpu, elapsed = map(statistics.median, zip(*(times[name] for times in rounds), strict=True))
        ratio = statistics.median(times[name][0] / times[PEER][0] for times in rounds)
        print(f"{name:36} {cpu:5.2f} s CPU, {ratio:5.2f} times the peer; {elapsed:5.2f} s elapsed")


if __name__ == "__main__":
    main()
