"""Makes a workload's command with the code of a checkout, where the workload is a part of the project.

pytest has imported the working tree's workload. With that, a changed default of a param would apply to both sides.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from pytest_fluxperf.cases.workload import RunSettings
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.revisions.checkout import Checkout
from pytest_fluxperf.revisions.reach import reached_files
from pytest_fluxperf.revisions.variables import variables_in

# It may run on an older fluxperf, so it uses only the names of the first release.
_PROGRAM = """
import json, pkgutil, sys
from pytest_fluxperf.workloads import Job

workload, settings = pkgutil.resolve_name(sys.argv[1]), json.load(sys.stdin)
settings["params"] = workload.params.model_validate(settings["params"])
words = workload.command(Job[workload.params](**settings))
print("\\n" + json.dumps([str(word) for word in words]))
"""


def workload_differs(name: str, checkout: Checkout) -> bool:
    """Return whether the module that defines this workload, or one that it imports, differs in the checkout."""
    tree, working_tree = checkout.tree, checkout.repository.tree()
    (entry, *_) = entry_points(group="fluxperf.workloads", name=name)
    files = reached_files(["-m", entry.module], tree.root, tree)
    return any(tree.read(file) != working_tree.read(file) for file in files)


def command_in(
    checkout: Checkout, name: str, loaded_files: Path, settings: RunSettings[Any], params: Mapping[str, Any]
) -> list[str]:
    """Return the command that the checkout's workload makes. What that imports is listed in `loaded_files`."""
    (entry, *_) = entry_points(group="fluxperf.workloads", name=name)
    # pytest's own `sys.path` may be what leads to the workload.
    own = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), "FLUXPERF_LOADED_FILES": str(loaded_files)}
    variables = {**os.environ, **variables_in(checkout, own, checkout.relocation.cache)}
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM, f"{entry.module}:{entry.attr}"],
        input=json.dumps({**settings.model_dump(mode="json", exclude={"params"}), "params": params}),
        env={variable: value for variable, value in variables.items() if value is not None},
        cwd=checkout.home,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        reason = "\n".join(line for line in done.stderr.splitlines()[1:] if not line.startswith("  "))
        raise FluxperfError(f"the workload '{name}' of {checkout.commit[:10]} makes no command for the case\n{reason}")
    return list(json.loads(done.stdout.splitlines()[-1]))
