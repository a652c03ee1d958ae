"""A workload with a part for each key of `lines.json`, which gives the verdicts that it reports."""

from kit.extension import install

_SOURCE = """
    import json, os, time
    from pathlib import Path

    if __name__ == "__main__":
        from pytest_fluxperf.probe import Probe

        print(os.getpid(), file=open(os.environ["STARTS"], "a"))
        for name, probe in Probe.parts():
            lines = json.loads(Path("lines.json").read_text())[name]
            assert lines != "crash"
            time.sleep(600 if lines == "hang" else 0)
            for line, verdict in lines.items():
                probe.verdict(line, verdict, failed=verdict == "wrong" or verdict == "segfault")
    else:
        from pydantic import BaseModel
        from pytest_fluxperf.workloads import Owed, Workload

        class Params(BaseModel):
            pass

        workload = Workload(
            Params,
            lambda job: ["python", __file__],
            owes=lambda params: Owed(steps=False, verdicts=True),
            parts=lambda params, folder: list(json.loads((folder / "lines.json").read_text())),
        )
"""
LINES = {"abs": {"1": "pass", "2": "wrong"}, "max": {"1": "pass"}, "sum": {"1": "pass"}}


def install_apis(project, monkeypatch):
    install(project, monkeypatch, "apis", _SOURCE, "fluxperf.workloads", "apis", "workload")
