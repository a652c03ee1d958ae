import pytest

from pytest_fluxperf.cli import main


@pytest.fixture
def fluxperf(capsys):
    """Runs the command in this process, and gives its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
