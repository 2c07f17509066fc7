"""The newest bundle version that was ever active, kept on disk: a signature does not stop an older bundle."""

from dataclasses import dataclass
from pathlib import Path

from gateway.model.errors import ConfigurationError
from gateway.policy.runtime.answer import REVISION
from gateway.policy.runtime.disk import write_whole
from gateway.policy.runtime.files import BrokenPolicy, Problem


@dataclass(frozen=True, order=True)
class Kept:
    version: int
    digest: str
    path: Path


class KeptVersions:
    """One file for each revision, so that processes which share the folder cannot move each other back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def newest(self) -> Kept | None:
        return max(self._all(), default=None)

    def require_not_older(self, version: int, digest: str) -> None:
        newest = self.newest()
        if newest and version <= newest.version and (version, digest) != (newest.version, newest.digest):
            raise older(version, newest.version)

    def keep(self, version: int, digest: str, archive: bytes) -> None:
        try:
            write_whole(self._folder / f"{version}.{digest}", archive)
            for kept in self._all():
                if kept.version < version:
                    kept.path.unlink(missing_ok=True)
        except OSError as error:
            raise self._unusable(error) from None

    def _all(self) -> list[Kept]:
        try:
            paths = list(self._folder.iterdir())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise self._unusable(error) from None
        return [Kept(int(match[1]), match[2], path) for path in paths if (match := REVISION.fullmatch(path.name))]

    def _unusable(self, error: OSError) -> ConfigurationError:
        remedy = "set bundle_state to a folder that the gateway can write"
        return ConfigurationError(f"cannot keep the policy's version in {self._folder}: {error.strerror}; {remedy}")


def older(version: int, newest: int) -> BrokenPolicy:
    message = f"it is version {version}, and version {newest} has been active; build it as {newest + 1} or higher"
    return BrokenPolicy(Problem("older", message))
