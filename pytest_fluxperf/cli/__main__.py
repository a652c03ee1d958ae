import sys

from pytest_fluxperf.cli import main

if __name__ == "__main__":
    sys.exit(main())
