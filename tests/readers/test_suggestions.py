"""A log of no known dialect gets a pattern that reads it."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from readers.samples import figures, read

LOSSES = [round(2 - step / 40 + step % 3 / 10, 4) for step in range(31)]


def suggested(log):
    found = re.search(r"reads them:\n(.*)", read(log).looked_for)
    return found and yaml.safe_load(found[1])["reader"]["pattern"]


@pytest.mark.parametrize(
    "line",
    [
        "it {step} cost {loss} took 0.25s",
        "2026-01-01 10:00:{step:02},5 INFO update {step:4}/30 | lr 1e-05 | avg_loss 9.0 | loss {loss} | 250 ms",
        "{{'n': {step}, 'train_loss': {loss}, 'data_time': 0.01, 'step_time': 0.25}}",
        "epoch {epoch} batch {batch} loss={loss} 4.0 it/s",
        "[{epoch}][{batch:3}/10] loss {loss} elapsed {elapsed}",
        "第{step}步 损失：{loss} 耗时：0.25",
        "{step:5} | {loss} | 250ms",
    ],
)
def test_suggested_pattern_gives_the_steps_the_loss_and_the_time(line):
    log = "loaded 3 shards in 2.5 s\n"
    for step in range(1, 31):
        epoch, batch = divmod(step - 1, 10)
        log += line.format(step=step, loss=LOSSES[step], epoch=epoch, batch=batch + 1, elapsed=step / 4) + "\n"
        log += f"test {step} loss 7.{step}\n" * (step % 10 == 0)
    found = figures(log, pattern=suggested(log))
    assert (found.first_step, found.last_step, found.last_loss, found.speed.step_seconds) == (1, 30, LOSSES[30], 0.25)
    assert f"It gives steps 1 to 30, a last loss of {LOSSES[30]}, and 0.25 seconds a step" in read(log).looked_for


@pytest.mark.parametrize("line", ["loss {loss} lr 0.1", "copied file {step} of 30", "10:00:{step:02} loss {loss} n 4"])
def test_lines_without_a_rising_step_and_a_value_get_no_pattern(line):
    assert suggested("".join(line.format(step=step, loss=LOSSES[step]) + "\n" for step in range(1, 31))) is None


def test_wrong_pattern_gets_a_suggestion_too():
    log = "".join(f"it {step} loss {LOSSES[step]}\n" for step in range(1, 31))
    assert "It gives steps 1 to 30" in read(log, pattern=r"step (?P<step>\d+)").looked_for


def test_summary_is_offered_as_the_last_resort():
    assert "'reader: summary'" in read("Final Performance images/sec : 14.5\n").looked_for


words = st.text("ab_'\"\\[](){}|:=*?+.-/$ \t步0\0", max_size=6)


@settings(max_examples=80)
@given(before=words, between=words, after=words)
def test_any_suggestion_is_a_valid_pattern_that_gives_steps(before, between, after):
    log = "".join(f"{before} {step} {between} {LOSSES[step]} {after}\n" for step in range(1, 9))
    pattern = suggested(log)
    assert pattern is None or figures(log, pattern=pattern).last_step == 8
