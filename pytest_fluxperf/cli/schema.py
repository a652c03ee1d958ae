"""`fluxperf schema`: prints the JSON Schema of case files."""

import json
from argparse import Namespace
from typing import Any

from pytest_fluxperf.cases.json_schema import json_schema


def register(commands: Any) -> None:
    parser = commands.add_parser("schema", help="print the JSON Schema of case files, for editors")
    parser.add_argument("--json", action="store_true", help="print JSON, as it always does")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    print(json.dumps(json_schema(), indent=1, ensure_ascii=False))
