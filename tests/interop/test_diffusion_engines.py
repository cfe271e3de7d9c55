"""A sample of `scripts/engines check`, which runs the engines' own loaders."""

import os
import subprocess
import sys

import pytest

from tests.support.tool import ROOT

NEEDS_COMFY = pytest.mark.skipif(not os.environ.get("COMFY"), reason="COMFY names no checkout")


@pytest.mark.parametrize(
    ("engine", "cases"),
    [
        ("diffusers", "flux sd3 sdxl wan qwen_image chroma pipeline"),
        pytest.param("comfyui", "flux ltx_video clip widths diffusers_names", marks=NEEDS_COMFY),
    ],
)
def test_engine_loads_what_is_written_for_it(engine, cases):
    options = [f"--case={case}" for case in cases.split()]
    done = subprocess.run(
        [sys.executable, "-m", "tests.engines", "check", "--engine", engine, *options],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for case in cases.split():
        assert f"{engine} {case}: ok" in done.stdout
