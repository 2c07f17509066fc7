"""Telling a process from the children that fork() makes of it."""

import os
import sys
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

Process = tuple[int, int]

_depth = 0


def this_process() -> Process:
    """The id alone could be that of an ancestor that has ended. The depth alone would miss a fork made in C."""
    return os.getpid(), _depth


class PerProcess(Generic[T]):
    """A value that each process makes for itself, such as a lock or a pool of connections.

    A child keeps its parent's value and never touches it: even to collect it could close what the parent is using.
    """

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._made = {this_process(): make()}

    def get(self) -> T:
        process = this_process()
        if process not in self._made:
            self._made.setdefault(process, self._make())  # if two threads race, both get the first
        return self._made[process]


def _count_fork() -> None:
    global _depth
    _depth += 1


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_count_fork)
