"""200 cases of random widths and faults, in two pytest runs at once."""

import random

import yaml

from kit.processes import alive, reported
from kit.project import wait_until

# Each process of a run holds a lock for each of its devices. One that is taken means that a device is shared.
SCRIPT = r"""
echo $$ >> "$ROOT/pids"
for device in $(echo "$ASCEND_RT_VISIBLE_DEVICES" | tr , ' '); do
    exec {lock}> "$ROOT/device-$device"
    flock -n $lock || echo "$device" >> "$ROOT/shared"
done
if [ "$2" = daemon ]; then
    (setsid sleep 600 & echo $! >> "$ROOT/pids")
fi
sleep 0.02
echo '{"step": 1, "seconds": 1, "loss": 1}' >> "$FLUXPERF_STEPS"
case $1 in
    crash) exit 3 ;;
    kill) kill -9 $$ ;;
    segfault) ulimit -c 0; kill -SEGV $$ ;;
    hang) sleep 600 ;;
    worker) kill -9 "$(cut -d' ' -f4 /proc/$PPID/stat)"; sleep 600 ;;
esac
"""
FAILURES = {
    "pass": [],
    "crash": ["crash"],
    "kill": ["crash"],
    "segfault": ["crash"],
    "hang": ["timeout"],
    "worker": ["crash"],
}


def test_soak_shows_no_shared_device_no_survivor_and_no_lost_result(project, npus):
    chance = random.Random(2026)
    project.write("cases/run.sh", SCRIPT)
    expected = {}
    for name in ("one", "two"):
        fates = ["worker"] * 2 + chance.choices(["pass", "crash", "kill", "segfault", "hang"], [75, 8, 7, 7, 3], k=98)
        chance.shuffle(fates)
        cases = [
            {
                "network": f"{name}-{number}",
                "devices": chance.choice([1, 1, 1, 2, 2, 3, 4, 8]),
                "command": ["bash", "run.sh", fate, chance.choices(["daemon", "none"], [1, 15])[0]],
                "timeout": 0.5 if fate == "hang" else 120,
            }
            for number, fate in enumerate(fates)
        ]
        project.write(f"cases/{name}.yaml", yaml.safe_dump({"cases": cases}))
        expected[name] = {case["network"]: FAILURES[case["command"][2]] for case in cases}
    arguments = ("--npus", "8", "-n", "3", "--update-baselines")
    runs = [project.start(f"cases/{name}.yaml", *arguments, output=name, ROOT=project.path) for name in expected]
    assert [run.wait(900) for run in runs] == [1, 1]
    for name, failures in expected.items():
        assert {result["network"]: result["failures"] for result in project.results(name).values()} == failures
        assert len(list(project.path.glob(f"{name}/*/result.json"))) == 100
    assert len(project.baselines) == sum(not failed for run in expected.values() for failed in run.values())
    assert not (project.path / "shared").exists()
    wait_until(lambda: not any(map(alive, reported(project.path / "pids"))), 15)
