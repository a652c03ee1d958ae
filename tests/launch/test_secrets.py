"""`repro.sh`, and the secrets that neither it nor anything else may hold."""

import base64
import html
import json
import os
import shlex
import subprocess
from urllib.parse import quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.launch.supervisor.output import Log, scrub
from pytest_fluxperf.redaction import Redactor, is_secret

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


def by_bash(script):
    def show(text):
        done = subprocess.run(["bash", "-c", script], env={"X": text}, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    return show


PRINTED = {
    "plain": str,
    "repr": lambda text: repr({"password": text}),
    "repr among quotes": lambda text: repr(f"'\"{text}"),
    "bytes": lambda text: repr(text.encode()),
    "json": json.dumps,
    "json in utf-8": lambda text: json.dumps(text, ensure_ascii=False),
    "repr in json": lambda text: json.dumps(repr([text])),
    "json in json": lambda text: json.dumps(json.dumps([text])),
    "url path": quote,
    "url query": lambda text: urlencode({"p": text}),
    "html": html.escape,
    "shlex": shlex.quote,
    "export -p": by_bash("export -p"),
}
AWKWARD = st.text("ab'\"\\/ &$+%=é模", max_size=6).map("SEKRIT{}9".format)


@pytest.mark.parametrize("how", PRINTED)
@given(secret=AWKWARD)
def test_escaped_secret_is_hidden(how, secret):
    if how != "export -p" or secret.isascii():
        assert "SEKRIT" not in Redactor([("DB_PASSWORD", secret)])(PRINTED[how](secret))


@pytest.mark.parametrize("script", ['set -x; : "$X"', 'printf %q "$X"'])
def test_secret_that_bash_has_quoted_is_hidden(script):
    secret = "SEKRIT it's $a&b\\!"
    assert "SEKRIT" not in Redactor([("DB_PASSWORD", secret)])(by_bash(script)(secret))


@pytest.mark.parametrize("user", ["me", "you", "them"])
def test_token_in_a_header_for_basic_auth_is_hidden(user):
    header = base64.b64encode(f"{user}:hf_0123456789abcdef".encode()).decode()
    before, hidden, after = Redactor([("HF_TOKEN", "hf_0123456789abcdef")])(header).partition("${HF_TOKEN}")
    assert hidden
    assert len(before + after) <= 12


@pytest.mark.parametrize(
    ("value", "printed"),
    [
        ("https://SEKRIT_as_user@host.invalid/r.git", "cannot log in as SEKRIT_as_user"),
        ("git+https://SEKRIT_as_user:x-oauth-basic@host.invalid/r.git", "SEKRIT_as_user"),
        ("https://me:SEKRIT%40in%2Furl@host.invalid", "the password SEKRIT@in/url is wrong"),
        ("https://me:pw@SEKRIT@host.invalid", "pw@SEKRIT"),
        ("https://host.invalid/data.tar?X-Amz-Signature=SEKRIT12&v=2", "GET /data.tar?X-Amz-Signature=SEKRIT12"),
        ("--lr=1 --hub_token=SEKRIT12", "hub_token='SEKRIT12'"),
        ("Authorization: Bearer SEKRIT12", "SEKRIT12"),
    ],
)
def test_secret_inside_an_ordinary_variable_or_a_command_is_hidden(value, printed):
    assert Redactor([("SOURCE", value)])(value) == "${SOURCE}"
    for redact in (Redactor([("SOURCE", value)]), Redactor([], [value])):
        assert "SEKRIT" not in redact(f"{value} {printed}")


@pytest.mark.parametrize(
    "value",
    [
        "ssh://git@host.invalid/r.git",
        "https://zhangsan@host.invalid/r.git",
        "https://administrator@host.invalid/r.git",
        "abfss://trainingdata@account.invalid/x",
        "--eos_token=<|endoftext|> --key=input_ids --max_token=1000000",
    ],
)
def test_ordinary_value_is_left_alone(value):
    assert Redactor([("USER", "administrator"), ("SOURCE", value)], [value]).names == {}


def test_each_line_of_a_private_key_is_hidden_behind_a_ranks_prefix():
    key = "-----BEGIN KEY-----\nSEKRITSEKRITSEKRIT1\nSEKRITSEKRITSEKRIT2\n"
    assert "SEKRIT" not in Redactor([("SSH_KEY", key)])(key.replace("\n", "\n[rank1]: "))


@given(secret=AWKWARD, end=st.sampled_from(["", "\\", '"']), ascii_only=st.booleans())
def test_steps_file_is_still_json_once_its_secrets_are_removed(tmp_path_factory, secret, end, ascii_only):
    path, secret = tmp_path_factory.getbasetemp() / "steps.jsonl", secret + end
    path.write_text(json.dumps({secret: repr(secret)}, ensure_ascii=ascii_only), encoding="utf-8")
    scrub(str(path), Redactor([("KEY", secret)]).names)
    assert json.loads(path.read_text()) in ({"${KEY}": "'${KEY}'"}, {"${KEY}": '"${KEY}"'})


def test_escaped_and_embedded_secrets_reach_no_file(project):
    tell = "print(dict(os.environ), sys.argv)\nreport(output='said', value=repr(sys.argv))\n"
    tell += "raise KeyError(os.environ['DB_PASSWORD'])"
    path = project.case(
        env={"AFTER": tell, "MY_TOKEN": "{params.login}"}, params={"login": "SEKRIT-1", "api_keys": ["SEKRIT-2"]}
    )
    words = "- '{params.api_keys}'\n- --hub_token\n- SEKRIT-3\n- ${REPO}\n- https://SEKRIT-number-4@host.invalid"
    path.write_text(path.read_text().replace("- '50'", f"- '50'\n{words}"))
    inherited = {"DB_PASSWORD": "SEKRIT\\'5\"", "REPO": "https://SEKRIT-number-6@host.invalid/r.git"}
    done = project.run("--junitxml=out/junit.xml", **inherited)
    written = {path.name: path.read_text() for path in project.output.rglob("*") if path.is_file()}
    assert [name for name, text in {**written, "terminal": done.stdout.str()}.items() if "SEKRIT" in text] == []
    assert "KeyError: '${DB_PASSWORD}'" in written["train.log"]
    assert "Export them first: API_KEYS COMMAND_TOKEN COMMAND_USER REPO\n" in written["repro.sh"]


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
