"""What the engine tests keep in the user's cache: each engine's packages, and the tiny models."""

import hashlib
import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from tests.support.tool import ROOT

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fp8conv"
ZOO = CACHE / "zoo"
ZOOS = {"transformers": ("tiny", "served"), "vllm": ("served",), "sglang": ("served",)}


def _is_current(folder: Path, sources: Iterable[Path]) -> bool:
    """Empties a folder that was made from other sources."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()
    stamp = folder / "made-from"
    if stamp.exists() and stamp.read_text() == digest:
        return True
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    stamp.write_text(digest)
    return False


def environment_for(engine: str) -> dict[str, str]:
    """Installs the engine's pinned packages. Engines pin different ones, so each has a folder."""
    pins, packages = HERE / "pins" / f"{engine}.txt", CACHE / "engines" / engine
    if not _is_current(packages, [pins]) or not (packages / "complete").exists():
        install = "install", "--quiet", "--no-deps", "--upgrade", "--target", str(packages)
        subprocess.run([sys.executable, "-m", "pip", *install, "-r", str(pins)], check=True)
        (packages / "complete").touch()
    return os.environ | {
        "PYTHONPATH": f"{ROOT}:{packages}",
        "OMP_NUM_THREADS": "1",
        "TQDM_DISABLE": "1",
    }


def in_zoo_process(*arguments: str) -> str:
    """Some models need packages that only transformers' folder has."""
    command = [sys.executable, "-m", "tests.engines.folders", *arguments]
    return subprocess.check_output(command, env=environment_for("transformers"), text=True)


def _build(cases: list[str]) -> None:
    for zoo in {case.partition("/")[0] for case in cases}:
        _is_current(
            ZOO / zoo, [*HERE.glob(f"zoo/{zoo}*.py"), ROOT / "tests/interop/constraints.txt"]
        )
    for case in cases:
        zoo, _, name = case.partition("/")
        if not (ZOO / case).exists():
            unfinished = ZOO / zoo / "unfinished"
            shutil.rmtree(unfinished, ignore_errors=True)
            importlib.import_module(f"tests.engines.zoo.{zoo}").build(name, unfinished)
            unfinished.rename(ZOO / case)


if __name__ == "__main__":
    if sys.argv[1] == "build":
        _build(sys.argv[2:])
    else:
        for zoo in sys.argv[2:]:
            names = importlib.import_module(f"tests.engines.zoo.{zoo}").CASES
            print(*(f"{zoo}/{name}" for name in names))
