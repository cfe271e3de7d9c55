"""Runs the commands that the docs give, as they are written there."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.tool import ROOT

SAMPLE = ROOT / "data/tiny-llama"


def code_blocks(page: str, heading: str) -> list[str]:
    """The fenced blocks from this heading to the next."""
    text = (ROOT / "docs" / page).read_text()
    section = re.search(rf"^##+ {heading}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)
    assert section, f"docs/{page} has no heading {heading}"
    return re.findall(r"^```\w+\n(.*?)^```", section[1], re.M | re.S)


def shell(script: str, folder: Path, status: int = 0, **variables: object) -> str:
    result = subprocess.run(
        ["sh", "-ec", script],
        cwd=folder,
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == status, f"{script}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def path_with(executable: Path) -> str:
    return f"{executable.parent}:{os.environ['PATH']}"
