"""An error gives the file, the line and the fix."""

import pytest

from pytest_fluxperf.errors import FluxperfError

BASE = "network: net\ncommand: [python, train.py]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("batchsize: 2", "case.yaml:3: unknown key 'batchsize'; did you mean 'batch_size'?"),
        ("measure:\n  windw: [1, 2]", "case.yaml:4: unknown key 'windw'; did you mean 'window'?"),
        ("steps: 1\nsteps: 2", "case.yaml:4: repeated key 'steps', first set on line 3; remove one"),
        ("batch_size: many", "case.yaml:3: 'batch_size' cannot be 'many'; write a whole number"),
        ("batch_size: 0", "case.yaml:3: 'batch_size' cannot be '0'; it must be greater than 0"),
        ("batch_size: [1, 2]", "case.yaml:3: 'batch_size' cannot be this list; write a whole number"),
        ("precision: int4", "case.yaml:3: 'precision' cannot be 'int4'; it must be 'fp32', 'fp16', 'bf16' or 'fp8'"),
        ("timeout: soon", "case.yaml:3: 'timeout' cannot be 'soon'; write a duration such as 90s"),
        ("tolerance: {loss: 5}", "case.yaml:3: 'tolerance.loss' cannot be '5'; write a percentage such as 5%"),
        ("measure: {window: [9, 3]}", "write the first step, then the last"),
        ("steps: 10\nmeasure: {window: [20, 30]}", "case.yaml:4: the window starts after the last step, 10"),
        ("devices: 3\nnodes: 2", "case.yaml:4: 3 devices do not spread evenly over 2 nodes"),
        ("workload: x", "a case has a 'command' or a 'workload', not both"),
        ("reader: {pattern: '('}", "correct the regular expression"),
        ("reader: tqmd", "case.yaml:3: unknown reader 'tqmd'"),
        ("env: {A: '{params.x}'}", "case.yaml:3: {params.x} has no value"),
        ("when:\n  tpu: {steps: 1}", "case.yaml:4: unknown key 'tpu'"),
        ("when:\n  npu: {steps: x}", "case.yaml:4: 'steps' cannot be 'x'"),
        ("matrix: {batchsize: [1]}", "case.yaml:3: unknown key 'batchsize'"),
        ("matrix: {batch_size: []}", "case.yaml:3: the axis 'batch_size' has no values"),
        ("matrix: {batch_size: [2, 2]}", "duplicate case id 'net_bs2_fp32_1p'"),
        ("extends: case.yaml", "case.yaml:3: 'extends' makes a cycle (case.yaml -> case.yaml)"),
        ("extends: _none.yaml", "case.yaml:3: cannot extend '_none.yaml'"),
        ("env:\n\tA: 1", "indent with spaces, not tabs"),
        ("steps：5\nbatch_size: 2", "replace the full-width '：'"),
        ("steps: !!python/object/apply:os.getpid []", "case.yaml:3: the tag"),
        ("<<<<<<< HEAD\nsteps: 1\n=======\nsteps: 2\n>>>>>>> other", "case.yaml:3: the file holds a merge conflict"),
        ("---\nnetwork: other", "a second YAML document"),
        ("prepare: {../up: [ls]}", "name a stage with letters"),
    ],
)
def test_error_names_place_and_fix(load, text, message):
    with pytest.raises(FluxperfError) as raised:
        load(BASE + text)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "case.yaml:1: expected the keys of a case"),
        ("command: [ls]", "the key 'network' is missing"),
        ("network: net", "the case has nothing to run"),
        ("network: net\nworkload: kontxt", "case.yaml:2: unknown workload 'kontxt'; did you mean 'kontext'?"),
        ("network: net\ncommand: python a.py | tee log", "case.yaml:2: a command is not run by a shell"),
        ("defaults: {network: net}", "expected a list 'cases:'"),
    ],
)
def test_file_that_is_no_case_is_refused(load, text, message):
    with pytest.raises(FluxperfError) as raised:
        load(text)
    assert message in str(raised.value)


def test_file_over_4_mb_is_refused(load):
    with pytest.raises(FluxperfError, match="over 4 MB"):
        load(BASE + "#" * (4 << 20))


def test_alias_bomb_is_refused(load):
    layers = "".join(f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 20))
    with pytest.raises(FluxperfError, match="aliases make this file too large"):
        load(f"{BASE}params:\n  a0: &a0 x\n{layers}")


def test_deep_nesting_is_refused(load):
    with pytest.raises(FluxperfError, match="nested more than"):
        load(f"{BASE}params: {'[' * 50_000}")


def test_matrix_over_100_000_cases_is_refused(load):
    axes = "".join(f"  params.p{n}: {list(range(100))}\n" for n in range(12))
    with pytest.raises(FluxperfError, match=r"case\.yaml:3: the matrix makes more than 100,000 cases"):
        load(f"{BASE}matrix:\n{axes}")
