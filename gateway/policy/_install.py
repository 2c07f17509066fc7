"""Install one conda-forge package: `python _install.py SPEC PREFIX PACKAGE_CACHE`.

It runs as a process of its own because py-rattler can take its interpreter down with it.
"""

import asyncio
import os
import sys
from pathlib import Path


async def _install(spec: str, prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=cache / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:
        print(f"{type(error).__name__}: {error}", flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an orderly interpreter shutdown
