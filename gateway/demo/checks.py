"""The demo says only what it has checked."""

from collections.abc import Callable
from typing import TypeVar

from gateway.model.errors import GatewayError

_E = TypeVar("_E", bound=GatewayError)


class DemoFailed(GatewayError):
    """A step did not behave as the gateway promises."""

    code = "demo_failed"


def check(holds: object, promise: str) -> None:
    if not holds:
        raise DemoFailed(f"{promise}, and that did not hold; please report this as a bug")


def refused(kind: type[_E], attempt: Callable[[], object], what: str) -> _E:
    try:
        attempt()
    except kind as error:
        return error
    raise DemoFailed(f"{what} should be refused, and was not; please report this as a bug")
