"""Lists the public names of the installed fluxperf. `python surface.py` prints them in the form of surface.json."""

import argparse
import inspect
import json
import re
from importlib import import_module
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from pytest_fluxperf import registry
from pytest_fluxperf.cases.loading.inheritance import CASE_KEYS
from pytest_fluxperf.cases.reader_choice import reader_names
from pytest_fluxperf.cases.schema import Settings
from pytest_fluxperf.errors import Failure
from pytest_fluxperf.plugin import hooks
from pytest_fluxperf.plugin.options import _FLAGS, _INI

_EXPORTING = ("pytest_fluxperf.workloads", "pytest_fluxperf.metrics.readers")


def surface():
    workloads = registry.names("workload")
    names = {
        "flags": _FLAGS,
        "ini options": _INI,
        "case keys": {*CASE_KEYS, *_keys(Settings)},
        "params": [key for name in workloads for key in _keys(registry.load("workload", name).params, f"{name}: ")],
        "commands": _commands(),
        "readers": reader_names(),
        "variables": _variables(),
        "failures": get_args(Failure),
        "python": _python_names(),
    }
    return {kind: sorted(set(members)) for kind, members in names.items()}


def _variables():
    """Return the environment variables that the docs name and the code uses."""
    root = Path(__file__).parents[2]
    documented, used = (
        {name for path in root.glob(files) for name in re.findall(r"FLUXPERF_\w+", path.read_text(encoding="utf-8"))}
        for files in ("docs/*.md", "pytest_fluxperf/**/*.py")
    )
    return documented & used


def _keys(annotation, prefix=""):
    if inspect.isclass(annotation) and not get_args(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from _keys(field.annotation, f"{prefix}{name}.")
    for inner in get_args(annotation):
        yield from _keys(inner, prefix)


def _commands():
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers()
    for name in registry.names("command"):
        registry.load("command", name)(commands)
    return _options(parser, "fluxperf")


def _options(parser, command):
    yield command
    for action in parser._actions:
        yield from (f"{command} {option}" for option in action.option_strings if option not in ("-h", "--help"))
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from _options(inner, f"{command} {name}")


def _python_names():
    exported = [(module, name) for module in _EXPORTING for name in import_module(module).__all__]
    for module, name in [*exported, ("pytest_fluxperf.probe", "Probe"), (hooks.__name__, "pytest_fluxperf_result")]:
        value = getattr(import_module(module), name)
        yield from _parameters(f"{module}.{name}", value)
        for member in vars(value) if inspect.isclass(value) and not issubclass(value, BaseModel) else ():
            if not member.startswith("_"):
                yield from _parameters(f"{module}.{name}.{member}", getattr(value, member), defaults=vars(value))


def _parameters(name, value, defaults=()):
    """A parameter that can be given by position is listed with its place, since callers rely on that too."""
    yield name
    is_default = name.rpartition(".")[2] in dict(defaults).get("__dataclass_fields__", ())
    if callable(value) and not is_default and not (inspect.isclass(value) and issubclass(value, Exception)):
        for place, parameter in enumerate(inspect.signature(value).parameters.values()):
            by_position = parameter.kind == parameter.POSITIONAL_OR_KEYWORD
            yield f"{name}({place}: {parameter.name})" if by_position else f"{name}({parameter.name})"


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
