"""The 1,000-step LangGraph run, and a plot of its cost against its length."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import langgraph_run
from benchmarks.langgraph_run import BYTES_TARGET, OURS, PEER, TIME_TARGET, Cost
from benchmarks.speed.kit import MB, Result


def run(share: float, plot: Path | None = None) -> Iterator[Result]:
    steps = round(1000 * share)
    costs = langgraph_run.measure(steps, rounds=2)
    ours, peer = costs[OURS], costs[PEER]
    yield Result(f"LangGraph, {steps:,} steps: time", ours.seconds, peer.seconds, "s", TIME_TARGET)
    yield Result("the same: stored", ours.stored_bytes / MB, peer.stored_bytes / MB, "MB", BYTES_TARGET)
    yield Result(
        "the same: time with no checkpointer at all", costs["no checkpointer"].seconds, peer.seconds, "s", None
    )
    ours, peer = costs[f"{OURS}, DeltaChannel"], costs[f"{PEER}, DeltaChannel"]
    yield Result("the same, both with `DeltaChannel`: time", ours.seconds, peer.seconds, "s", None)
    yield Result(
        "the same, both with `DeltaChannel`: stored", ours.stored_bytes / MB, peer.stored_bytes / MB, "MB", None
    )
    if plot is not None:
        _plot(costs, steps, plot)


def _plot(costs: dict[str, Cost], steps: int, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    time_axes, size_axes = figure.subplots(1, 2)
    lengths = [max(1, round(steps * part)) for part in (0.05, 0.125, 0.25, 0.5)]
    for name, cost in costs.items():
        colour = "tab:blue" if name.startswith(OURS) else "tab:orange" if name.startswith(PEER) else "grey"
        style = {"color": colour, "linestyle": "--" if "Delta" in name else "-", "label": name}
        time_axes.plot(cost.seconds_at_step, **style)
        if cost.stored_bytes:
            sizes = [*(langgraph_run.run_once(name, length).stored_bytes for length in lengths), cost.stored_bytes]
            size_axes.plot([*lengths, steps], [size / MB for size in sizes], marker=".", **style)
    time_axes.set(xlabel="steps", ylabel="seconds so far", title="Time")
    size_axes.set(xlabel="steps", ylabel="MB, on a log scale", title="Stored", yscale="log")
    time_axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
