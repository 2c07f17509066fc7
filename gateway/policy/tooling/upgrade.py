"""Bring this release's default policy into a team's folder: first a plan, and then, if it is sound, the writes."""

import itertools
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gateway.files import drafting, sync_folder
from gateway.model.errors import ConfigurationError, InvalidValue
from gateway.policy.programs import find_opa
from gateway.policy.runtime.disk import UPGRADING, list_folder, write_files, write_whole
from gateway.policy.runtime.files import DATA, Problem, clean, is_served
from gateway.policy.runtime.syntax import dotted, parse
from gateway.policy.settings import PolicySettings
from gateway.policy.tooling import merge, origin, tools
from gateway.policy.tooling.lint_shapes import FORMS

Files = Mapping[str, bytes]
Action = Literal["add", "update", "remove", "merge", "conflict", "move", "replace", "keep", "skip"]

_MARKER = b"`gateway policy upgrade` is writing this folder. If it has stopped, run it again.\n"


@dataclass(frozen=True)
class Change:
    file: str
    action: Action
    saved_as: str | None = None
    """Where the team's own version goes."""
    diff: str = ""
    """What a merge would change. For a conflict, what this release changed."""


@dataclass
class Plan:
    folder: Path
    found: Files = field(repr=False)
    """The folder as it was read."""
    changes: list[Change] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    writes: dict[str, bytes | None] = field(default_factory=dict, repr=False)
    """In an order that a later run can carry on from. None removes a file."""

    @property
    def touches_edits(self) -> bool:
        return any(change.action in ("merge", "move") for change in self.changes)


def plan(
    folder: Path, settings: PolicySettings | None = None, *, keep: Collection[str] = (), replace: Collection[str] = ()
) -> Plan:
    """Writes nothing. Of the edited files, those in `keep` stay as they are, and those in `replace` make way."""
    tools.require_folder(folder)
    new, result = origin.current(), Plan(folder, _read(folder))
    record = result.found.get(origin.RECORD)
    base = origin.unrecorded_release() if record is None else origin.read_record(record)
    ours = {name: clean(name, content) for name, content in result.found.items() if name != origin.RECORD}
    ours.pop(UPGRADING, None)
    if not any(is_served(name) and name in ours for name in base):
        raise ConfigurationError(
            f"{folder} has none of the default policy's files, so there is nothing to upgrade; "
            "`gateway init` writes them to a new folder"
        )
    if wrong := {*keep, *replace} - (new.keys() & ours.keys()) | {*keep} & {*replace}:
        raise InvalidValue(f"{min(wrong)!r} is no default file of this folder, or is named twice; name each one once")

    for name in sorted(base.keys() | new.keys()):
        choice = "keep" if name in keep else "replace" if name in replace else None
        if change := _plan_file(result, name, ours, base, new.get(name), choice):
            result.changes.append(change)
    if record is None or base != new:
        result.writes[origin.RECORD] = origin.recorded(new)
    if UPGRADING in result.found:
        result.writes[UPGRADING] = None

    result.problems = [_conflict(change.file) for change in result.changes if change.action == "conflict"]
    if result.writes and not result.problems:
        after = {name: content for name, content in (ours | result.writes).items() if content is not None}
        result.problems = _checked(after, settings) or list(_merging_rules(after, base, new, settings))
    return result


def carry_out(planned: Plan) -> None:
    """While the marker is there, gateways wait or refuse, so none decides on half of the writes."""
    folder = planned.folder
    if planned.problems or _read(folder) != planned.found:
        raise ConfigurationError(f"the plan for {folder} has problems, or the folder has since changed; run this again")
    if not planned.writes:
        return
    try:
        write_whole(folder / UPGRADING, _MARKER)
        for name, content in planned.writes.items():
            if name != UPGRADING:
                _write(folder / name, content)
        _write(folder / UPGRADING, None)
    except OSError as error:
        raise ConfigurationError(
            f"cannot write in {folder}: {error.strerror}; correct that, and run this again"
        ) from None


def _plan_file(
    plan: Plan, name: str, ours: Files, bases: Files, new: bytes | None, choice: str | None
) -> Change | None:
    yours, base = ours.get(name), bases.get(name)
    if yours == new:
        return None
    if yours is None:
        if base == new:
            return None
        is_test = name.endswith("_test.rego")
        if base is not None or (is_test and not any(old.endswith("_test.rego") and old in ours for old in bases)):
            return Change(name, "skip")  # the team removed it, or all of the default tests
        plan.writes[name] = new
        return Change(name, "add")
    if choice == "keep":
        return Change(name, "keep")
    if yours == base:
        plan.writes[name] = new
        return Change(name, "remove" if new is None else "update")
    if new is None or (base == new and not choice):
        return Change(name, "keep")
    if choice == "replace":
        return Change(name, "replace", _set_aside(plan, name, f"{name}.orig{{}}", new))
    if base is None:  # the team's own file has the name of a new default
        suffix = next((end for end in ("_test.rego", ".rego") if name.endswith(end)), Path(name).suffix)
        return Change(name, "move", _set_aside(plan, name, f"{name.removesuffix(suffix)}_team{{}}{suffix}", new))
    if (merged := merge.three_way(yours, base, new)) is None:
        return Change(name, "conflict", diff=merge.diff(name, base, new))
    if merged == yours:
        return Change(name, "keep")
    return Change(name, "merge", _set_aside(plan, name, f"{name}.orig{{}}", merged), merge.diff(name, yours, merged))


def _set_aside(plan: Plan, name: str, pattern: str, successor: bytes) -> str:
    """Plan a copy of the team's file, under a name that is free or that an interrupted run gave it."""
    content = plan.found[name]
    names = (pattern.format(number if number > 1 else "") for number in itertools.count(1))
    aside = next(each for each in names if plan.found.get(each) == content or not (plan.folder / each).exists())
    plan.writes |= {aside: content, name: successor}
    return aside


def _conflict(name: str) -> Problem:
    how = "" if shutil.which("git") else " (with git installed, they may merge by themselves)"
    message = (
        f"your edits and this release's changes could not be merged{how}; make the changes by hand and give "
        f"--keep {name}, or move your edits to a file of your own and give --replace {name}"
    )
    return Problem("conflict", message, name)


def _checked(files: Files, settings: PolicySettings | None) -> list[Problem]:
    with tempfile.TemporaryDirectory(prefix="gateway-upgrade-") as scratch:
        write_files(Path(scratch), files)
        return tools.check(Path(scratch), settings).problems


def _merging_rules(after: Files, base: Files, new: Files, settings: PolicySettings | None) -> Iterator[Problem]:
    """Rego joins rules of one name with "or", so a team's rule would widen a new default that shares its name."""
    served = {name: clean(name, content) for name, content in after.items() if is_served(name)}
    if served.keys() <= {DATA, *new}:
        return
    opa = find_opa(settings)
    before = {rule.path for rule in parse(opa, {name: base[name] for name in filter(is_served, base)}).rules}
    rules = parse(opa, served).rules
    added = {rule.path: rule.module.file for rule in rules if rule.module.file in new and rule.path not in before}
    for rule in rules:
        if rule.module.file not in new and rule.path in added and rule.name not in FORMS:
            message = f"the new {added[rule.path]} also defines {dotted(rule.path[1:])}, and the two would merge"
            yield Problem("shared_helper", f"{message}; rename yours", rule.module.file, rule.line)


def _read(folder: Path) -> dict[str, bytes]:
    """Every file that a check or an upgrade looks at."""
    try:
        names = [*list_folder(folder, lambda name: name == DATA or name.endswith(".rego")), origin.RECORD]
        return {name: (folder / name).read_bytes() for name in {*names, *origin.current()} if (folder / name).exists()}
    except OSError as error:
        raise ConfigurationError(f"cannot read {error.filename}: {error.strerror}; check its permissions") from None


def _write(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        same_mode = (lambda draft: shutil.copymode(path, draft)) if path.exists() else None
        with drafting(path, mode=0o666, before_rename=same_mode) as file:
            file.write(content)
    sync_folder(path.parent)
