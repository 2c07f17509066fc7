"""What the redactor changes in real text: the standard library's sources, and installed packages' descriptions.

    python -m benchmarks.redaction.real_text [--show]

Neither holds a live secret, though both hold examples of some. `--show` prints the changed lines.
"""

import argparse
import sysconfig
from collections import Counter
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from gateway.redaction import Redactor

_NOT_LIBRARY = {"test", "tests", "idle_test", "site-packages"}


def standard_library() -> Iterator[tuple[str, str]]:
    root = Path(sysconfig.get_path("stdlib"))
    for file in sorted(root.rglob("*.py")):
        if _NOT_LIBRARY.isdisjoint(file.relative_to(root).parts):
            yield str(file.relative_to(root)), file.read_text(encoding="utf-8", errors="replace")


def package_descriptions() -> Iterator[tuple[str, str]]:
    for distribution in metadata.distributions():
        yield distribution.name, distribution.read_text("METADATA") or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--show", action="store_true")
    show = parser.parse_args().show
    redactor = Redactor()
    for source in (standard_library, package_descriptions):
        totals: Counter[str] = Counter()
        for name, text in source():
            kept = set(redactor.redact(text, ("state",))[0].splitlines())
            changed = [line for line in text.splitlines() if line not in kept]
            totals.update({"files": 1, "bytes": len(text.encode()), "lines": text.count("\n")})
            totals.update({"changed files": bool(changed), "changed lines": len(changed)})
            for line in changed if show else ():
                print(f"  {name}: {line.strip()[:160]!r}")
        print(f"{source.__name__}:", ", ".join(f"{count:,} {label}" for label, count in totals.items()))


if __name__ == "__main__":
    main()
