"""The proxy command for one SSH connection through Session Manager."""

import sys

from .ssm import main

if __name__ == "__main__":
    main(*sys.argv[1:])
