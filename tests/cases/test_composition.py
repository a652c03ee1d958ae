"""The matrix, `extends`, `when`, variables and overrides."""

import pytest

from pytest_fluxperf.errors import FluxperfError

BASE = "network: net\ncommand: [python, train.py]\n"


def test_matrix_names_each_further_axis_in_the_id(load):
    cases = load(BASE + "matrix: {devices: [1, 8], params.lr: [1e-5, 0.1]}\nexclude: [{devices: 8, params.lr: 0.1}]")
    assert [case.id for case in cases] == [
        "net_bs1_fp32_1p_params.lr-1e-5",
        "net_bs1_fp32_1p_params.lr-0.1",
        "net_bs1_fp32_8p_params.lr-1e-5",
    ]
    assert [case.params["lr"] for case in cases] == ["1e-5", "0.1", "1e-5"]


def test_values_that_cannot_be_spelt_still_get_distinct_ids(load):
    assert len({case.id for case in load(BASE + "matrix: {params.prompt: [你好, 再见]}")}) == 2


@pytest.mark.parametrize("name", ["../../etc/x", "/abs", "a b;$(rm x)", "..", "-rf"])
def test_no_name_leads_out_of_a_folder(load, name, tmp_path):
    (case,) = load(f"network: '{name}'\ncommand: [ls]\nmatrix: {{params.x: ['{name}']}}")
    assert (tmp_path / case.id).resolve().parent == tmp_path
    assert case.id[0] not in ".-"


def test_extends_merges_mappings_and_replaces_the_rest(load, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/_base.yaml").write_text("env: {A: 1, B: 1}\nmarks: [a]\ncwd: scripts")
    (case,) = load(BASE + "extends: shared/_base.yaml\nenv: {B: 2}\nmarks: [b]")
    assert (case.env, case.marks) == ({"A": "1", "B": "2"}, ("b",))
    assert case.cwd == str(tmp_path / "shared/scripts")


def test_error_in_an_inherited_file_names_that_file(load, tmp_path):
    (tmp_path / "_base.yaml").write_text("\nsteps: x")
    with pytest.raises(FluxperfError, match=r"_base\.yaml:2: 'steps'"):
        load(BASE + "extends: _base.yaml")


def test_defaults_apply_to_each_listed_case(load):
    cases = load(
        "defaults: {network: net, command: [ls], batch_size: 2}\ncases:\n- name: a\n- {name: b, batch_size: 4}"
    )
    assert [case.id for case in cases] == ["a_bs2_fp32_1p", "b_bs4_fp32_1p"]


@pytest.mark.parametrize(("accelerator", "env"), [("npu", {"A": "1", "Q": "2"}), ("cpu", {"A": "1"})])
def test_when_applies_on_its_accelerator_alone(load, accelerator, env):
    (case,) = load(BASE + "env: {A: 1}\nwhen: {npu: {env: {Q: 2}}}", accelerator)
    assert case.env == env


def test_variables_are_filled_in_and_do_not_define_the_case(load):
    (case,) = load(BASE + "params:\n  a: ${A}\n  b: ${B:-x y}\n  c: $${C}", A="1")
    assert case.params == {"a": "1", "b": "x y", "c": "${C}"}
    assert case.definition["params"]["a"] == "${A}"


def test_value_of_a_variable_never_adds_arguments(load):
    (case,) = load("network: net\ncommand: python train.py ${A}", A="x; rm -rf $(y) 'z")
    assert case.command[2:] == ("x; rm -rf $(y) 'z",)


def test_unset_variable_is_kept_for_when_the_case_runs(load):
    (case,) = load(BASE + "steps: ${STEPS}")
    assert case.origin.unset == (
        "case.yaml:3: the variable STEPS is not set; export it, or give a default: ${STEPS:-value}",
    )


def test_override_replaces_a_key_and_collapses_its_axis(load):
    keys = "matrix: {batch_size: [1, 2]}\nparams: {a: 1, b: 2}\nenv: {B: '{params.b}'}"
    (case,) = load(BASE + keys, overrides=["batch_size=4", "params.b=x:y"])
    assert (case.id, case.params, case.origin.overridden) == ("net_bs4_fp32_1p", {"a": "1", "b": "x:y"}, True)


@pytest.mark.parametrize("override", ["batch_size=2", "env.A=1", "tolerance.loss=9%"])
def test_override_that_leaves_the_case_what_it_was_is_gated_as_usual(load, override):
    assert not any(case.origin.overridden for case in load(BASE + "matrix: {batch_size: [1, 2]}", overrides=[override]))


@pytest.mark.parametrize(("devices", "kept"), [(1, "one"), (4, "eight")])
def test_cases_that_an_override_gives_one_id_become_one(load, devices, kept):
    text = "defaults: {network: net, command: [ls]}\ncases:\n- {devices: 8, marks: eight}\n- {devices: 1, marks: one}"
    assert [case.marks for case in load(text, overrides=[f"devices={devices}"])] == [(kept,)]


def test_override_misfits_only_the_combinations_that_refuse_it(load):
    one, two = load(BASE + "matrix: {devices: [1, 2]}", overrides=["nodes=2"])
    assert ("do not spread evenly" in one.origin.misfit, two.origin.misfit, two.nodes) == (True, None, 2)


def test_accelerate_config_beside_the_cases_is_no_case(load):
    assert load("compute_environment: LOCAL_MACHINE\ndistributed_type: DEEPSPEED") == []
