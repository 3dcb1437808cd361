"""`python -m xforced`, and the `xforced` command."""

import gc
import sys

from xforced.cli import main


def launch() -> int:
    """Run the command as a process of its own, which can spare the collector its libraries' objects."""
    gc.set_threshold(100_000)  # at the usual 700, a fifth of importing PyTorch is spent collecting
    status = main()
    gc.freeze()  # or they are all searched once more at exit
    return status


if __name__ == "__main__":
    sys.exit(launch())
