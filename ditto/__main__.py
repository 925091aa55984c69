"""`python -m ditto`, which is also what `accelerate launch -m ditto` and `torchrun -m ditto` run."""

import sys

from ditto.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
