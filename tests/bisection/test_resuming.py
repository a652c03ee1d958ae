"""A bisection that was interrupted goes on from where it was."""

import json
import os
import signal

import pytest

from kit.commands import start_fluxperf
from kit.histories import NET, WRONG_LOSS, History
from kit.processes import alive, reported
from kit.project import wait_until
from pytest_fluxperf.bisection.journal import open_journal
from pytest_fluxperf.bisection.trials import Question, Trial
from pytest_fluxperf.errors import FluxperfError

HANG = "if run == 5: open(os.environ['STARTS'] + '.pid', 'w').write(str(os.getpid())); time.sleep(600)"


def test_same_command_goes_on_after_a_signal_and_leaves_no_checkout(project):
    history = History(project)
    commits = history.grow(9, {1: {"hang": HANG}, 4: {"bug": WRONG_LOSS}})
    process = start_fluxperf(project, "bisect", NET, "--good", commits[1])
    (trainer,) = wait_until(lambda: reported(project.path / "starts.pid"))
    assert "is running already" in history.bisect("--good", commits[1]).err
    os.killpg(process.pid, signal.SIGTERM)
    _, err = process.communicate(timeout=60)
    assert (process.returncode, history.checkouts, alive(trainer)) == (130, [], False)
    assert err.endswith("interrupted; the same command goes on from here\n")
    done = history.bisect("--good", commits[1], "--json")
    assert "going on after 4 runs" in done.err
    # One more search run and two to verify, and the good end again as their reference.
    assert (done.json["commits"], done.json["runs"], project.starts) == ([commits[4]], 8, 4)
    assert history.checkouts == list(project.path.glob(".fluxperf-cache/bisections/*-*")) == []
    (stored,) = project.path.glob("fluxperf-results/*/*/bisect.json")
    assert json.loads(stored.read_text()) == done.json


def test_each_kept_answer_is_given_once_and_only_under_its_conditions(tmp_path):
    question, sizes = Question(purpose="verify", point="b", reference="a"), iter(range(10))

    def answers(conditions, count):
        with open_journal(tmp_path, NET, conditions) as journal:
            lab = journal.around(lambda question: Trial(size=next(sizes)), tmp_path, lambda entry: None)
            return [lab(question).size for _ in range(count)]

    assert [answers("torch 2.7", 2), answers("torch 2.7", 3), answers("torch 2.8", 1)] == [[0, 1], [0, 1, 2], [3]]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ('{"version": 2}', "has version 2, newer than this fluxperf"),
        ('{"version": 1, "out', "delete it to start the bisection afresh"),
        ('{"version": 1, "output": "out", "entries": [{}]}', "delete it to start the bisection afresh"),
    ],
)
def test_journal_that_cannot_be_read_is_an_error_and_is_kept(tmp_path, text, error):
    with open_journal(tmp_path, NET, None) as journal:
        journal.path.write_text(text)
    with pytest.raises(FluxperfError, match=error), open_journal(tmp_path, NET, None):
        pass
    assert journal.path.read_text() == text
