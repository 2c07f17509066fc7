"""`gateway demo`."""

import textwrap
import time
from contextlib import closing

from gateway.cli import common
from gateway.demo.lines import Line

_MARKS = {"fact": ("·", "-", "dim"), "success": ("✓", "+", "green"), "refusal": ("■", "!", "yellow")}
_INDENT = 15


def demo(as_json: common.Json = False) -> None:
    """Watch an agent crash, resume, wait for approval and be audited, on a real gateway in a temporary folder.

    It reads no gateway.toml, leaves nothing behind, and exits 1 if any step does not behave.
    """
    from gateway.demo.stage import play

    started, chapter = time.monotonic(), 0
    if not as_json:
        common.say(("Checkpoint gateway", "bold"), ": state can be rewound, authority cannot.")
        common.say()
    with closing(play()) as lines:
        for line in lines:
            if as_json:
                common.print_json(line._asdict(), indent=None)
            elif line.kind == "heading":
                chapter += 1
                common.say()
                common.say((f"{chapter}. {line.text}", "bold"))
            else:
                _show(line)
    if not as_json:
        common.say()
        common.say(("Every step behaved", "bold green"), f", in {time.monotonic() - started:.1f} s.")
        common.say("Set up your own with `gateway init`.")


def _show(line: Line) -> None:
    screen = common.console()
    fancy, plain, style = _MARKS[line.kind]
    mark = fancy if screen.encoding.startswith("utf") else plain
    width = max(screen.width - _INDENT, 30) if screen.is_terminal else len(line.text)
    first, *rest = textwrap.wrap(line.text, width, break_on_hyphens=False)
    common.say("   ", (mark, style), (f" {line.who:<10}", "cyan"), first)
    for more in rest:
        common.say(" " * _INDENT, more)
