"""The `gateway` command."""

import gc

from gateway.cli.app import app

__all__ = ["app", "main"]


def main() -> None:
    gc.freeze()  # what is imported so far lives until exit, so the collector need not keep looking at it
    app(prog_name="gateway")
