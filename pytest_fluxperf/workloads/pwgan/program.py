"""What the stages and the trainer share as programs."""

import sys
from collections.abc import Callable
from typing import NoReturn

from pytest_fluxperf.errors import FluxperfError


def run(main: Callable[[], None]) -> NoReturn:
    """A fault in the input or the host ends the program with its text, and no traceback."""
    try:
        main()
    except FluxperfError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"{error.filename}: {error.strerror}; check the path, its permissions and the free space")
    sys.exit(0)
