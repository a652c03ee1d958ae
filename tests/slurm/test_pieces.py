"""The parsers and rules of the Slurm executor."""

import signal
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.project import wait_until
from pytest_fluxperf.devices.scontrol import numbers, units
from pytest_fluxperf.errors import CaseError
from pytest_fluxperf.launch.executor import Launch
from pytest_fluxperf.launch.slurm import admission
from pytest_fluxperf.launch.slurm.messages import Order, ReportJoiner, decode, encode, pieces
from pytest_fluxperf.launch.slurm.pool_limit import wait_for_turn
from pytest_fluxperf.launch.slurm.states import State, job_end_of, parse_states
from pytest_fluxperf.launch.slurm.submission import Cluster
from pytest_fluxperf.observer import Observer


def ranges(indices):
    starts = sorted(index for index in indices if index - 1 not in indices)
    ends = sorted(index for index in indices if index + 1 not in indices)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in zip(starts, ends, strict=True))


@given(
    st.dictionaries(st.sampled_from(["npu", "npu2", "gpu", "mps"]), st.sets(st.integers(0, 40), min_size=1)), st.data()
)
def test_each_resource_s_indices_are_read_back(held, data):
    kinds = st.sampled_from(["", ":910b", ":a100_1g.5gb"])
    listing = ",".join(f"{name}{data.draw(kinds)}:{len(own)}(IDX:{ranges(own)})" for name, own in held.items())
    found = units(listing, "npu")
    assert (found.count, found.indices) == (len(held.get("npu", ())), tuple(sorted(held.get("npu", ()))))


@given(st.text("npu:(),-|IDXCNT019\n", max_size=30))
def test_any_answer_is_read_without_error(text):
    assert units(text, "npu").count >= len(units(text, "npu").indices)
    assert all(number >= 0 for number in numbers(text))
    assert len(parse_states(text)) <= len(text.splitlines())


@given(st.text("ab ,:|[]-", min_size=1).map(str.strip), st.booleans())
def test_a_job_s_reason_may_hold_anything(reason, preempted):
    line = f"12|PENDING|{'2026-01-02T03:04:05' if preempted else 'N/A'}|{reason}\n"
    assert parse_states(f"squeue: a warning\n{line}") == {"12": State("PENDING", reason, preempted)}


@given(st.lists(st.text("a|+. fluxperf 1", min_size=1), min_size=1, max_size=3), st.randoms(), st.integers(1, 5000))
def test_long_reports_of_several_nodes_arrive_whole_among_other_output(texts, random, size):
    texts = [text * 300 for text in texts]
    queues = [list(pieces(rank, text)) for rank, text in enumerate(texts)] + [[b"Welcome\n", b"no newline", b"\xff\n"]]
    assert all(len(line) < 1024 for queue in queues for line in queue)
    stream = b""
    while queues := [queue for queue in queues if queue]:
        stream += random.choice(queues).pop(0)
    joiner, size = ReportJoiner(), size + 100
    found = dict(one for start in range(0, len(stream), size) for one in joiner.feed(stream[start : start + size]))
    assert found == {rank: text.encode() for rank, text in enumerate(texts)}


@given(st.text(st.sampled_from("a \n'\"模\udcff"), min_size=1))
def test_launch_crosses_unchanged_whatever_its_text(text):
    launch = Launch((text,), {text: text, "GONE": None}, Path(text), Path("log"), files={Path(text): text}, timeout=1.5)
    line = encode(Order((launch,)))
    assert "\n" not in line
    assert decode(Order, line.encode("ascii")) == Order((launch,))


@pytest.mark.parametrize(
    ("state", "error_output", "signals", "unanswered", "expected"),
    [
        (State("RUNNING"), "", (), False, None),
        (State(), "", (), False, None),
        (State("RUNNING", preempted=True), "", (), False, "lost"),
        (State("RUNNING"), "", [signal.SIGTERM], False, "lost"),
        (State("COMPLETING", "NodeDown"), "", [signal.SIGTERM], True, "lost"),
        (State("CANCELLED"), "*** STEP 3.0 ON n1 CANCELLED AT 2026 ***", (), True, "lost"),
        (State("COMPLETING"), "*** STEP 3.0 ON n1 CANCELLED AT 2026 ***", [signal.SIGTERM], True, "interrupted"),
        (State("COMPLETING"), "CANCELLED AT 2026 DUE TO TIME LIMIT ***", [signal.SIGTERM], True, "timeout"),
        (State("TIMEOUT"), "", (), True, "timeout"),
    ],
)
def test_only_a_lost_node_or_a_preemption_displaces_a_run(state, error_output, signals, unanswered, expected):
    job_end = job_end_of(state, error_output, signals, unanswered)
    assert (job_end and job_end.ending) == expected


def test_wide_case_is_not_overtaken_by_a_narrow_one_that_would_fit(tmp_path):
    waiting, served = set(), []

    def ask(count):
        observer = Observer()
        observer.show = lambda phase, text: waiting.add(count)
        with wait_for_turn(tmp_path, count, 4, "NPU", observer):
            served.append(count)

    threads = {count: threading.Thread(target=ask, args=[count]) for count in (4, 1)}
    with ExitStack() as running:
        running.enter_context(wait_for_turn(tmp_path, 2, 4, "NPU", Observer()))
        for count, thread in threads.items():
            thread.start()
            wait_until(lambda count=count: count in waiting)
    for thread in threads.values():
        thread.join()
    assert served == [4, 1]


class QueuedJob:
    """A job whose last polled reason is out of date."""

    id, nodes, node_infos, node_errors, signals, srun_ended, has_started = "7", 1, (), (), (), False, False

    def listen(self, seconds):
        pass

    def state(self, fresh=False):
        return State("PENDING", "PartitionTimeLimit" if fresh else "PartitionConfig")


@pytest.mark.parametrize(
    ("limits", "words"), [({"patience": 0}, "cannot start its job 7"), ({"queue_timeout": 1e-9}, "did not start in")]
)
def test_job_is_given_up_with_slurm_s_latest_reason(monkeypatch, limits, words):
    monkeypatch.setattr(admission, "_FIRST_POLL", -1)
    with pytest.raises(CaseError, match=rf"{words}.*\(PartitionTimeLimit\)"):
        admission.admit(QueuedJob(), Cluster("npu", "npu", **limits), "1 NPU", Observer())


def test_job_that_the_controller_never_took_is_given_no_number():
    job = QueuedJob()
    job.id, job.state = None, lambda fresh=False: State()
    with pytest.raises(CaseError, match=r"^its job, which Slurm has not taken yet, did not start in"):
        admission.admit(job, Cluster("npu", "npu", queue_timeout=1e-9), "1 NPU", Observer())
