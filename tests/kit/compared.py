"""Comparisons of a training that has no framework, and whose step times are made up."""

from kit.instrumented import SCRIPTS

SCRIPT = SCRIPTS / "no_framework.py"
# Real ranks wait for each other. Without that, the first could end the window before the second has begun.
MEET = """
met = os.environ['FLUXPERF_INSTRUMENT'].rpartition('/')[0] + '/met'
rank and step == 2 and open(met, 'w').close()
while step == 3 and not os.path.exists(met): time.sleep(0.01)
"""


def compared_case(project, steps=12, **keys):
    """Write the case. Its variable SIDE is `a`, and `compare` makes it `b` on the other side."""
    env = {"SIDE": "a", "SECONDS": "0.5", "PAUSE": "0", "NOTES": str(project.path / "notes"), **keys.pop("env", {})}
    env["BEFORE"] = f"ours = os.environ['SIDE'] == 'a'\n{env.get('BEFORE', '')}"
    keys = {"command": ["python", str(SCRIPT), str(steps)], "instrument": True, **keys}
    project.case(steps=steps, env={name: value for name, value in env.items() if value is not None}, **keys)


def compare(project, *arguments, **variables):
    (project.path / "notes").unlink(missing_ok=True)
    return project.run("--fluxperf-against-set", "env.SIDE=b", *arguments, **variables)


def notes(project):
    return (project.path / "notes").read_text().splitlines()


def verdict(project):
    result = project.result
    return result["failures"], *(result["comparison"][key] for key in ("verdict", "rounds", "mode"))
