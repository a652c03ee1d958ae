"""The programs that `fluxperf doctor` starts in a child: `describe` and `train`.

They run in the user's interpreter, which may be Python 3.8 and may have nothing installed but one framework. So they
import only the standard library, the probe and that framework. They cannot live in `workloads`, which needs pydantic.
"""
