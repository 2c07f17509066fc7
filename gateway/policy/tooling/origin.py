"""Which default policy a folder was copied from, so that its team's edits can be told from a release's changes."""

import json
from collections.abc import Mapping
from importlib import resources

from gateway.policy.runtime.defaults import default_files
from gateway.policy.runtime.files import DATA, BrokenPolicy, Problem, is_plain_name

RECORD = ".defaults"
"""Holds the default files as they were copied. With no extension, OPA does not load it as data."""


def current() -> dict[str, bytes]:
    """This release's files. data.json is the team's from the start."""
    return {name: content for name, content in default_files().items() if name != DATA}


def recorded(files: Mapping[str, bytes]) -> bytes:
    return json.dumps({name: files[name].decode().split("\n") for name in sorted(files)}, indent=0).encode() + b"\n"


def unrecorded_release() -> dict[str, bytes]:
    """The files of 3c72d10, the only release that left no record in the folder."""
    return read_record(resources.files("gateway.policy.tooling").joinpath("releases/3c72d10.json").read_bytes())


def read_record(record: bytes) -> dict[str, bytes]:
    try:
        files = {name: "\n".join(lines).encode() for name, lines in json.loads(record).items()}
    except (ValueError, TypeError, AttributeError, RecursionError):
        files = {}
    if not files or DATA in files or not all(is_plain_name(name) and all(name.split("/")) for name in files):
        message = "this record of the default policy is damaged; take it from version control, or remove it"
        raise BrokenPolicy(Problem("record", message, RECORD))
    return files
