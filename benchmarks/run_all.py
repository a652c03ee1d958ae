"""Runs every benchmark, or those that are named, and prints one table."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import GATHER, Row, report


def main() -> None:
    here = Path(__file__).parent
    names = sys.argv[1:] or sorted({path.stem for path in here.glob("[!_]*.py")} - {"harness", "run_all"})
    rows = []
    for name in names:
        print(f"{name} ...", file=sys.stderr)
        with tempfile.NamedTemporaryFile("r") as file:
            subprocess.run([sys.executable, here / f"{name}.py"], env={**os.environ, GATHER: file.name}, check=False)
            rows += [Row(*json.loads(line)) for line in file] or [Row(name, "did not run", "", met=False)]
    report(rows)


if __name__ == "__main__":
    main()
