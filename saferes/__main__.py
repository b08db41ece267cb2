"""`python -m saferes`."""

import sys

from saferes.cli import main

if __name__ == "__main__":
    sys.exit(main())
