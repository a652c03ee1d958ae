"""Python imports this file as it starts, since fluxperf puts this folder first in PYTHONPATH.

It starts the instrument, and then runs the `sitecustomize` that it hides. Any Python that a launch script calls gets
here, so this file has no syntax that an old one would refuse.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

if (os.environ.get("FLUXPERF_INSTRUMENT") or os.environ.get("FLUXPERF_CHECKOUT")) and sys.version_info >= (3, 8):
    try:
        import importlib.util

        # The package gets a name of its own, since the script may import another copy of fluxperf, or have none.
        _path = os.path.join(os.path.dirname(_folder), "__init__.py")
        _spec = importlib.util.spec_from_file_location("_fluxperf_instrument", _path)
        if _spec and _spec.loader:
            sys.modules[_spec.name] = _package = importlib.util.module_from_spec(_spec)
            _spec.loader.exec_module(_package)
            _package.start_process()
    except Exception as error:
        sys.stderr.write("fluxperf: the instrument did not start: " + repr(error) + "\n")

_own = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    # The import that runs this file expects to find a module of this name afterwards.
    sys.modules.setdefault("sitecustomize", _own)
