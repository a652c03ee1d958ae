"""The API over real HTTP, on ports that the system picks."""

import argparse
import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatlm.stages import MARKS
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm import api, cli
from pytest_fluxperf.workloads.chatlm.chat import Chat
from pytest_fluxperf.workloads.chatlm.serve import serving

pytestmark = MARKS
KEY = "a-key-for-this-test"
QUESTION = json.dumps({"prompt": "兔子爱吃什么？"}).encode()


@pytest.fixture(scope="module")
def chat(tiny):
    return Chat(str(tiny), None, "cpu", "fp32", 32)


@pytest.fixture(scope="module")
def port(chat):
    with serving(chat, KEY, 0) as port:
        yield port


def send(port, body=QUESTION, authorization=f"Bearer {KEY}", method="POST", path="/api/chat"):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, {"Authorization": authorization} if authorization else {})
        response = connection.getresponse()
        return response.status, json.loads(response.read())


def parsed(*words):
    parser = argparse.ArgumentParser()
    cli.register(parser.add_subparsers())
    return parser.parse_args(["chat-api", *map(str, words)])


def test_question_is_answered_up_to_the_length_that_it_asks_for(port):
    status, whole = send(port)
    assert (status, whole["response"]) == (200, "兔子爱吃青草。")
    _, short = send(port, '\ufeff{"prompt": "兔子爱吃什么？", "max_new_tokens": 2}'.encode())
    assert short["tokens"] == 2 < whole["tokens"]
    assert whole["response"].startswith(short["response"])


@pytest.mark.parametrize(
    "authorization", [None, "Bearer", "Bearer wrong", f"Bearer {KEY}x", f"Basic {KEY}", "Bearer é"]
)
def test_wrong_key_gets_401_before_the_body_is_looked_at(port, authorization):
    assert send(port, QUESTION, authorization)[0] == send(port, b"{", authorization)[0] == 401


def test_health_needs_no_key(port):
    assert send(port, None, None, "GET", "/health") == (200, {"status": "ok"})


def test_without_a_key_the_api_is_open(chat):
    with serving(chat, None, 0) as port:
        assert send(port, authorization=None)[0] == 200


@pytest.mark.parametrize(
    ("body", "status", "detail"),
    [
        pytest.param(QUESTION + b" " * 1_000_000, 413, "more than 65536 bytes", id="large"),
        pytest.param([b" " * 1000] * 100, 413, "more than 65536 bytes", id="large-in-chunks"),
        pytest.param(json.dumps({"prompt": "？" * 32}), 413, "has 33 tokens, and the most is 32", id="long"),
        pytest.param(b"[" * 10_000, 422, "body: Invalid JSON", id="deep"),
        (b"", 422, "body: Invalid JSON"),
        ('{"prompt": "你好"}'.encode("gbk"), 422, "send UTF-8 JSON"),
        (b'{"prompt": "\\ud83d"}', 422, "body: Invalid JSON"),
        (b"[]", 422, "body: Input should be an object"),
        (b"{}", 422, "prompt: Field required"),
        (b'{"prompt": 7}', 422, "prompt: Input should be a valid string"),
        (b'{"prompt": " "}', 422, "prompt: it is blank"),
        (b'{"prompt": "a", "temperature": 1}', 422, "temperature: Extra inputs"),
        (b'{"prompt": "a", "max_new_tokens": 0}', 422, "max_new_tokens: Input should be greater than 0"),
        (b'{"prompt": "a", "max_new_tokens": 33}', 422, "max_new_tokens: the most is 32"),
    ],
)
def test_oversized_or_malformed_request_gets_a_4xx_that_says_why(port, body, status, detail):
    got, answer = send(port, body)
    assert got == status
    assert detail in answer["detail"]


@settings(max_examples=40)
@given(st.binary() | st.text().map(lambda text: json.dumps({"prompt": text, "max_new_tokens": 1}).encode()))
def test_no_body_gets_a_5xx(port, body):
    assert send(port, body)[0] in (200, 413, 422)


def test_client_that_hangs_up_leaves_the_api_serving(port):
    with socket.create_connection(("127.0.0.1", port)) as connection:
        head = f"POST /api/chat HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 99\r\n\r\n{{"
        connection.sendall(head.encode())
    assert send(port)[0] == 200


def test_command_defaults_to_the_loopback_address():
    arguments = parsed("model")
    assert (arguments.host, arguments.port, arguments.precision) == ("127.0.0.1", 8812, "bf16")


def test_busy_port_is_named(port, tiny):
    with pytest.raises(FluxperfError, match=f"cannot listen on 127.0.0.1:{port}"):
        cli.run(parsed(tiny, "--port", port))


def test_key_that_no_header_could_carry_is_refused_and_not_shown(monkeypatch):
    monkeypatch.setenv("CHATLM_API_KEY", "我的密钥")
    with pytest.raises(FluxperfError, match=r"^CHATLM_API_KEY could not be sent in a header; [ -~]*$"):
        api.key_from_environment()


def test_command_serves_with_the_key_of_its_environment_until_it_is_interrupted(tiny):
    command = [sys.executable, "-m", "pytest_fluxperf.cli", "chat-api", tiny, "--port", "0"]
    variables = {**os.environ, "CHATLM_API_KEY": KEY, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            line = next(line for line in server.stdout if line.startswith("serving"))
            port = int(re.search(r"127\.0\.0\.1:(\d+)", line)[1])
            assert send(port)[1]["response"] == "兔子爱吃青草。"
            assert send(port, authorization="Bearer wrong", path=f"/api/chat?key={KEY}")[0] == 401
            server.send_signal(signal.SIGINT)
            printed = line + server.communicate(timeout=120)[0]
        finally:
            server.kill()
    assert KEY not in printed
    assert "Traceback" not in printed
