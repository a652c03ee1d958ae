"""Runs `fluxperf doctor` in this process."""

import argparse
import json

from pytest_fluxperf.cli.doctor import register


def run_doctor(*arguments):
    parser = argparse.ArgumentParser()
    register(parser.add_subparsers())
    parsed = parser.parse_args(["doctor", *map(str, arguments)])
    return parsed.run(parsed)


def doctor_checks(capsys, *arguments):
    """Return its checks by name, after checking what holds for every report."""
    status = run_doctor("--json", *arguments)
    rows = json.loads(capsys.readouterr().out)
    for row in rows:
        assert list(row) == ["check", "passed", "detail", "fix"]
        assert row["passed"] is True or (row["passed"] is False and row["fix"])
    assert status == (not all(row["passed"] for row in rows))
    return Checks(rows)


class Checks(dict):
    def __init__(self, rows):
        super().__init__((row["check"], row) for row in rows)
        self.failed = [row["check"] for row in rows if not row["passed"]]

    def text(self, name):
        return f"{self[name]['detail']}\nfix: {self[name]['fix']}"
