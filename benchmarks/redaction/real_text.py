"""What the redactor changes in the sources of published packages, and how much of that is a false alarm.

    python -m benchmarks.redaction.real_text {development,held-out} FOLDER [--show]

The packages are downloaded into FOLDER once. A finding is a changed line, counted once however often it recurs.
"""

import argparse
import hashlib
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from benchmarks.redaction import packages
from gateway.model.errors import InvalidValue
from gateway.redaction import Redactor

LABELS = Path(__file__).with_name("real_text_labels.txt")


def changed_lines(text: str, result: str) -> Iterator[tuple[str, str]]:
    """Each changed line and what became of it. A secret of several lines counts by its first."""
    before, after = text.split("\n"), result.split("\n")
    for change, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if change == "replace":
            for old, new in zip(before[start:end], after[new_start:new_end], strict=False):
                if old != new:
                    yield old.strip(), new.strip()


def line_id(line: str) -> str:
    """Labels are kept by digest, so that no package's text, and no secret, is copied here."""
    return hashlib.sha256(line.encode()).hexdigest()[:8]


def read_labels() -> dict[str, str]:
    rows = [line.split() for line in LABELS.read_text().splitlines() if not line.startswith("#")]
    return {digest: label for label, *digests in rows for digest in digests}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", choices=packages.PACKAGES)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print each finding")
    options = parser.parse_args()
    packages.download(options.corpus, options.folder / options.corpus)
    redactor = Redactor()
    totals: Counter[str] = Counter()
    found: set[str] = set()
    for name, text in packages.text_files(options.folder / options.corpus):
        totals.update({"files": 1, "bytes": len(text.encode())})
        try:
            result, findings = redactor.redact(text, ("state",))
        except InvalidValue:
            totals["refused files"] += 1
            continue
        totals["changed files"] += bool(findings)
        for old, new in changed_lines(text, result) if findings else ():
            if options.show and line_id(old) not in found:
                print(line_id(old), name, repr(old), repr(new), sep="\t")
            found.add(line_id(old))
    print(", ".join(f"{count:,} {label}" for label, count in (totals | Counter(findings=len(found))).items()))
    if options.corpus == "held-out":
        labels = read_labels()
        outcomes = Counter(labels.get(digest, "unlabelled") for digest in found)
        for label, count in sorted(outcomes.items()):
            print(f"  {label:12}{count:6,} = {count / len(found):.1%}")
        kept = sum(label == "credential" and digest not in found for digest, label in labels.items())
        print(f"  labelled credentials that are kept: {kept}")


if __name__ == "__main__":
    main()
