"""Sets everything up for the story, and takes it all away again."""

import logging
import os
import signal
import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gateway.demo.lines import Line
from gateway.demo.process import AgentProcess
from gateway.model.errors import ConfigurationError

_WHERE_OPA_IS = "GATEWAY_POLICY__OPA_BINARY"


def play() -> Generator[Line, None, None]:
    """Each line comes as soon as its step has been checked. Close the iterator to clean up."""
    with ExitStack() as stage:
        stage.enter_context(_own_settings())
        stage.enter_context(_unwinding_on_signals())
        logging.disable(logging.ERROR)  # the server's own account of the tampering would interrupt the story's
        stage.callback(logging.disable, logging.NOTSET)
        first = stage.enter_context(AgentProcess())

        # The server takes as long to import as the agent takes to start, so the two overlap.
        from gateway.demo.insurer import Insurer
        from gateway.demo.story import Story
        from gateway.testing import TemporaryGateway

        try:
            gateway = stage.enter_context(TemporaryGateway())
        except ConfigurationError as error:
            error.add_note(f"The demo reads no gateway.toml. It finds OPA on PATH, or through {_WHERE_OPA_IS}.")
            raise
        insurer = stage.enter_context(Insurer(gateway.folder / "keys" / "public.jwks.json"))
        yield from Story(gateway, insurer).tell(first)


@contextmanager
def _own_settings() -> Iterator[None]:
    """A variable that names the user's database or keys must not lead the demo there."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.upper().startswith("GATEWAY_")}
    if hidden.get(_WHERE_OPA_IS):
        os.environ[_WHERE_OPA_IS] = str(Path(hidden[_WHERE_OPA_IS]).expanduser().absolute())
    try:
        yield
    finally:
        os.environ.update(hidden)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """`kill` and a closed terminal then clean up as Ctrl-C does."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, lambda number, _: sys.exit(128 + number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
