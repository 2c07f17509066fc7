"""The server's memory, at rest and with a 64 MiB state, and how long the package takes to start. Linux only."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import orjson

from benchmarks.speed.chat import Chat
from benchmarks.speed.kit import KB, MB, Result, deployment, interleaved, serving
from gateway import Client


def memory(share: float) -> Iterator[Result]:
    size = round(63.5 * MB * share)
    body = orjson.dumps({"state": Chat().state(size)})
    with (
        deployment() as (folder, token),
        serving("gateway", "serve", cwd=folder) as (url, pid),
        Client(url, token) as client,
        httpx.Client(base_url=f"{url}/v1", headers={"authorization": f"Bearer {token}"}, timeout=120) as http,
    ):
        client.start("small", Chat().state(4 * KB))
        small = client.resume("small")
        yield Result("memory at rest, with OPA", sum(_mib(each, "VmRSS") for each in _family(pid)), None, "MB", 200)

        def save_large() -> None:
            http.post("tasks/large/checkpoints", content=body).raise_for_status()

        def resume_large() -> None:
            http.post("resume", json={"token": client.request_token("large").token}).raise_for_status()

        resting = _mib(pid, "VmRSS")
        for verb, work in (("saving", save_large), ("resuming", resume_large)):
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
            with ThreadPoolExecutor(1) as other_thread:
                started, running, longest = time.perf_counter(), other_thread.submit(work), 0.0
                while not running.done():
                    before = time.perf_counter()
                    small.save(before)
                    longest = max(longest, time.perf_counter() - before)
                running.result()
                took = time.perf_counter() - started
            added = _mib(pid, "VmHWM") - resting
            yield Result(f"memory added by {verb} a state, against its size", added, len(body) / MB, "MB", 6)
            yield Result(
                "meanwhile: another caller's slowest save, against that", 1000 * longest, 1000 * took, "ms", None
            )


def start(share: float) -> Iterator[Result]:
    def python(*arguments: str):
        return lambda _: subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)

    contenders = (
        python("-c", "import gateway"),
        python("-m", "gateway", "--help"),
        python("-c", "import httpx, pydantic"),
    )
    importing, helping, baseline = interleaved(round(20 * share), dict, *contenders)
    yield Result("`import gateway`, against `import httpx, pydantic`", importing, baseline, "ms", 2)
    yield Result("`gateway --help`, against the same", helping, baseline, "ms", 2)


def _mib(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / KB


def _family(pid: int) -> Iterator[int]:
    yield pid
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"PPid:\t{pid}\n" in status.read_text():
                yield from _family(int(status.parent.name))
        except OSError:
            continue  # it has ended
