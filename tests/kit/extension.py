"""Installs a third party's package, as far as entry points go."""

import os


def install(project, monkeypatch, module, source, group, name, attribute):
    """Its sessions must run as subprocesses, since entry points are looked up once."""
    project.write(f"site/{module}.py", source)
    project.write(f"site/{module}-1.dist-info/METADATA", f"Name: {module}\nVersion: 1\n")
    project.write(f"site/{module}-1.dist-info/entry_points.txt", f"[{group}]\n{name} = {module}:{attribute}\n")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(filter(None, [str(project.path / "site"), os.environ.get("PYTHONPATH")]))
    )
