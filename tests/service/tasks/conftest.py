from tests.console.conftest import plain

__all__ = ["plain"]
