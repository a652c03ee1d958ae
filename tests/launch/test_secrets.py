"""`repro.sh`, and the secrets that neither it nor anything else may hold."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.launch.supervisor.output import Log
from pytest_fluxperf.redaction import is_secret

SECRETS = {"HF_TOKEN": "hf_inherited_1", "DB_PASSWORD": "from 'the' case", "PROXY": "http://me:in-a-url-3@proxy"}


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "db_password", "OBS_SK", "apikey"]
)
def test_name_looks_secret(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name", ["TOKENIZERS_PARALLELISM", "max_tokens", "PWD", "OLDPWD", "PATH", "SSH_AUTH_SOCK", "MONKEY"]
)
def test_name_does_not_look_secret(name):
    assert not is_secret(name)


@pytest.mark.parametrize("ending", ["", "raise ValueError(secrets)"], ids=["recorded", "crashed"])
def test_secrets_reach_no_file_and_no_output(project, ending):
    tell = f"secrets = ' '.join([*map(os.environ.get, {list(SECRETS)}), sys.argv[2]])\nprint(secrets)\n"
    tell += "report(output='said', value=secrets)\nreport(check='it', passed=True, detail=secrets)\n"
    path = project.case(
        env={"DB_PASSWORD": SECRETS["DB_PASSWORD"], "AFTER": tell + ending}, params={"api_key": "a-param-4"}
    )
    path.write_text(path.read_text().replace("- '50'", "- '50'\n- --key={params.api_key} ${HF_TOKEN}"))
    inherited = {name: SECRETS[name] for name in ("HF_TOKEN", "PROXY")}
    done = project.run("--update-baselines", "--junitxml=out/junit.xml", **inherited)
    assert len(project.baselines) == (0 if ending else 1)
    files = [path for path in (*project.output.rglob("*"), *project.baselines) if path.is_file()]
    written = {path.name: path.read_text() for path in files} | {"terminal": done.stdout.str()}
    written["dry run"] = project.run("--fluxperf-dry-run", **inherited).stdout.str()
    secrets = ("hf_inherited_1", "the' case", "in-a-url-3", "a-param-4")
    assert [(name, secret) for name, text in written.items() for secret in secrets if secret in text] == []
    assert "${HF_TOKEN}" in written["train.log"]


@given(cuts=st.lists(st.integers(0, 40), max_size=6))
def test_secret_is_hidden_however_the_output_is_cut(tmp_path_factory, cuts):
    data, path = b"a ab abcabd! abcabcabd abcab", tmp_path_factory.getbasetemp() / "cut.log"
    path.unlink(missing_ok=True)
    log, cuts = Log(str(path), {"abcabd": "KEY"}), sorted(cuts)
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        log.write(data[start:stop])
    log.close()
    assert path.read_bytes() == b"a ab ${KEY}! abc${KEY} abcab"


def test_password_of_digits_is_not_cut_out_of_a_number(tmp_path):
    log = Log(str(tmp_path / "log"), {"123456": "PIN"})
    log.write(b"loss 0.123456 took 9123456, pin 123456.\n")
    log.close()
    assert (tmp_path / "log").read_text() == "loss 0.123456 took 9123456, pin ${PIN}.\n"


def test_repro_repeats_the_run_elsewhere_and_no_value_reaches_its_shell(project, tmp_path):
    hostile = 'it\'s $(touch pwned) `touch pwned`; "x"\nline'
    project.case(env={"TEXT": hostile, "BEFORE": "print(os.environ['TEXT'], os.environ['HF_TOKEN'], os.getcwd())"})
    project.record(HF_TOKEN="the-old-token")
    folder = project.output / "net_bs1_fp32_1p"
    steps = (folder / "steps.jsonl").read_text()
    again = subprocess.run(
        [folder / "repro.sh", tmp_path],
        env={**os.environ, "HF_TOKEN": "new"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert again.stdout == f"{hostile} new {project.path / 'cases'}\n"
    assert (tmp_path / "steps.jsonl").read_text() == (folder / "steps.jsonl").read_text() == steps
    assert not list(project.path.rglob("pwned"))
