"""Makes the checkout in $COMFY importable, for a CPU. Import this before any of its modules."""

import importlib
import logging
import os
import sys
from pathlib import Path
from unittest import mock

CHECKOUT = Path(os.environ["COMFY"])

sys.path.insert(0, str(CHECKOUT))
importlib.import_module("comfy.options").enable_args_parsing()
with mock.patch.object(sys, "argv", ["comfyui", "--cpu"]):
    importlib.import_module("comfy.cli_args")
logging.disable(logging.WARNING)
VERSION: str = importlib.import_module("comfyui_version").__version__
