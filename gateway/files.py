"""Writing files so that they outlive a power cut, one process at a time."""

import os
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

DRAFTS = "*.draft"
"""The glob for what a crash during `drafting` can leave behind."""


@contextmanager
def drafting(
    path: Path, *, mode: int = 0o600, draft: Path | None = None, before_rename: Callable[[Path], None] | None = None
) -> Iterator[IO[bytes]]:
    """A stream that replaces `path` if the block ends well, so that readers see the old content or the new.

    The draft is a new file, by default a hidden one beside `path`, and has `mode` less the umask from its first byte.
    `before_rename` gets it once it is complete. The new content is durable once the folder is synced too.
    """
    draft = draft or path.with_name(f".gateway-{secrets.token_hex(12)}.draft")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            _sync(descriptor)
        if before_rename is not None:
            before_rename(draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync_folder(folder.parent)


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)


def lock_exclusively(descriptor: int) -> None:
    """Excludes other threads and processes until the file is closed. The system lets go if the holder dies.

    It waits in the kernel, where the filelock package polls. With four busy writers of one witness document, the 99th
    percentile of the wait is 10 ms here, 150 to 200 ms with `FileLock`, and 20 to 35 ms when filelock polls every
    millisecond (`python -m benchmarks.speed.locks`, two shared x86-64 cores).
    """
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where fsync stops at the drive's cache
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError:  # network file systems lack it
            pass
    os.fsync(descriptor)
