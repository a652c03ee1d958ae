"""The `fluxperf` command. Each subcommand is an entry point that adds its own parser."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from pytest_fluxperf import registry
from pytest_fluxperf.errors import FluxperfError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that the arguments name, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    parser = argparse.ArgumentParser(prog="fluxperf", description="Speed and accuracy gates for model training.")
    parser.add_argument("--version", action="version", version=f"fluxperf {version('pytest-fluxperf')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = registry.names("command")
    try:
        # Only the command that is asked for is loaded, so that a broken package cannot break the other commands.
        for name in arguments[:1] if arguments and arguments[0] in names else names:
            registry.load("command", name)(commands)
        parsed = parser.parse_args(arguments)
        status: int = parsed.run(parsed) or 0
        sys.stdout.flush()
    except FluxperfError as error:
        print(f"fluxperf: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # A program such as `head` has closed the pipe. Without this, Python would print the error as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
