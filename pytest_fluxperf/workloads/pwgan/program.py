"""The error handling that the stages and the trainer share."""

import sys
from collections.abc import Callable
from typing import NoReturn

from pytest_fluxperf.errors import FluxperfError


def run(main: Callable[[], None]) -> NoReturn:
    """Run `main` and exit. A problem with the input or the host is printed as a message, without a traceback."""
    try:
        main()
    except FluxperfError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"{error.filename}: {error.strerror}; check the path, its permissions and the free space")
    sys.exit(0)
