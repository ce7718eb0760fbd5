"""``python -m lanework`` is the same as ``lanework``."""

import sys

from lanework.cli import main

if __name__ == "__main__":
    sys.exit(main())
