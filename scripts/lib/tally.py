"""Print `N passed, N failed, N skipped` for folders of results that steps.sh recorded.

Every JUnit test case counts once. A step that failed with no failing case to show for it (a build,
a linter, a crashed runner) counts as one failure, so the line never looks better than the run was.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count_step(folder: Path, name: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    junit = folder / f"{name}.xml"
    if junit.exists():
        counts.update(map(outcome, ElementTree.parse(junit).iter("testcase")))
    if (folder / f"{name}.failed").exists():
        counts["failed"] = max(counts["failed"], 1)
    return counts


def main() -> int:
    total: Counter[str] = Counter()
    for folder in map(Path, sys.argv[1:]):
        for name in sorted({path.stem for path in folder.glob("*")}):
            counts = count_step(folder, name)
            if counts["failed"]:
                print(f"FAILED: {name} (results in {folder})")
            total += counts
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
