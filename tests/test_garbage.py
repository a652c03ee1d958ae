import subprocess
import sys

PROGRAM = """
import gc
from pytest_fluxperf.garbage import loading_for_good

counts = []
for _ in range(2):
    kept = [[] for _ in range(1000)]
    with loading_for_good():
        import wave
    counts.append(gc.get_freeze_count())
print(counts[0] > 1000, counts[1] <= counts[0], gc.isenabled(), any(one is kept for one in gc.get_objects()))
"""


def test_only_the_first_import_hides_objects_from_the_collector():
    assert subprocess.check_output([sys.executable, "-c", PROGRAM], text=True).split() == ["True"] * 4
