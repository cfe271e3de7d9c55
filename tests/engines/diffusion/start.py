"""Starts the worker for diffusers or ComfyUI.

ComfyUI is on no registry, so it is run only where $COMFY names a checkout.
"""

import os
import subprocess
import sys

from tests.engines.folders import environment_for

ENGINES = "diffusers", "comfyui"


def run_diffusion(command: str, engine: str, globs: list[str] | None) -> int:
    """Returns 0 if there is no fault. `derive` always writes the whole catalog."""
    if engine == "comfyui" and not os.environ.get("COMFY"):
        print("comfyui: skipped, since COMFY names no checkout")
        return 0
    cases = globs if globs and command == "check" else ["*"]
    worker = [sys.executable, "-m", "tests.engines.diffusion.worker", command, engine, *cases]
    return int(subprocess.run(worker, env=environment_for(engine)).returncode != 0)
