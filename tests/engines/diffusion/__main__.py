"""Derives the catalogs of diffusers and ComfyUI from their loaders, or checks fp8conv against them.

ComfyUI is on no registry, so it is run only where $COMFY names a checkout.
"""

import argparse
import os
import subprocess
import sys

from tests.engines.folders import environment_for

ENGINES = "diffusers", "comfyui"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.engines.diffusion", description=__doc__)
    add = parser.add_argument
    add("command", choices=("derive", "check"))
    add("--engine", action="append", choices=ENGINES, help="may be repeated; default: both")
    add("--case", action="append", metavar="GLOB", help="to check, such as 'flux*'; default: all")
    options = parser.parse_args()
    if options.case and options.command == "derive":
        parser.error("derive writes a whole catalog, so it takes no --case")
    failed = False
    for engine in options.engine or ENGINES:
        if engine == "comfyui" and not os.environ.get("COMFY"):
            print("comfyui: skipped, since COMFY names no checkout")
            continue
        worker = "-m", "tests.engines.diffusion.worker", options.command, engine
        command = [sys.executable, *worker, *(options.case or ["*"])]
        failed |= subprocess.run(command, env=environment_for(engine)).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
