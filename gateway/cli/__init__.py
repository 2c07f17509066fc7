"""The `gateway` command."""

from gateway.cli.app import app

__all__ = ["app", "main"]


def main() -> None:
    app(prog_name="gateway")
