import sys

from fp8conv.calibrate.cli import main

sys.exit(main())
