"""The API over real HTTP, on ports that the system picks."""

import argparse
import json
import multiprocessing
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chatlm.stages import MARKS, torch
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm import cli
from pytest_fluxperf.workloads.chatlm.answering import api, server
from pytest_fluxperf.workloads.chatlm.answering.chat import Answer, Chat, Pieces, tidied
from pytest_fluxperf.workloads.chatlm.answering.serve import serving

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


def stream(port, **body):
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(
            "POST", "/api/chat", json.dumps({**body, "stream": True}), {"Authorization": f"Bearer {KEY}"}
        )
        response = connection.getresponse()
        assert response.headers.get_content_type() == "text/event-stream"
        return [json.loads(event.removeprefix(b"data: ")) for event in response.read().split(b"\n\n")[:-1]]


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


def test_request_in_the_originals_form_gets_the_originals_response(port, chat, monkeypatch):
    body = json.dumps({"input_txt": "兔子爱吃什么？", "user": 7})
    assert send(port, body) == (200, {"response": "兔子爱吃青草。"})
    assert send(port, b'{"input_txt": " "}')[0] == 200
    monkeypatch.setattr(chat.encoder.tokenizer, "decode", lambda ids, **options: "你好 , 世界 !")
    assert (send(port, body)[1]["response"], send(port)[1]["response"]) == ("你好, 世界!", "你好 , 世界 !")
    monkeypatch.setattr(chat.encoder.tokenizer, "decode", lambda ids, **options: "")
    assert (send(port, body)[1]["response"], send(port)[1]["response"]) == (api.NO_ANSWER, "")
    assert stream(port, input_txt="？") == [{"delta": api.NO_ANSWER}, {"response": api.NO_ANSWER}]


@pytest.mark.parametrize("field", ["prompt", "input_txt"])
def test_streamed_pieces_add_up_to_the_response(port, field):
    *pieces, last = stream(port, **{field: "兔子爱吃什么？"})
    assert last == send(port, json.dumps({field: "兔子爱吃什么？"}))[1]
    assert len(pieces) > 2
    assert "".join(piece["delta"] for piece in pieces) == "兔子爱吃青草。"


@given(st.lists(st.sampled_from([" ", " ", "'", "n", "t", "ve", "s", ",", "兔", "🥺", "\n"])))
def test_pieces_add_up_though_a_token_is_one_byte_and_spaces_are_removed(parts):
    def decode(ids):
        return tidied(bytes(ids).decode(errors="replace"))

    text, sent = "".join(parts), []
    pieces = Pieces(decode, sent.append)
    for byte in b"\0" + text.encode():
        pieces.put(torch.tensor([byte]))
    pieces.end()
    assert "".join(sent) == tidied(text)


def test_deeply_indented_answer_is_streamed():
    # A pattern that could split a run of spaces in several ways would never finish with this one.
    text, sent = " " * 80 + "return", []
    Pieces(lambda ids: text, sent.append).put(torch.tensor([0]))
    assert sent == [text]


def test_piece_arrives_before_the_answer_ends_and_hanging_up_stops_it(port, chat, monkeypatch):
    ended = []

    def endless(prompt, max_new_tokens, tidy, send):
        for _ in range(6000 if send else 0):
            send("兔")
            time.sleep(0.01)
        ended.append(prompt)
        return Answer("", 1)

    monkeypatch.setattr(chat, "answer_one", endless)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/api/chat", '{"prompt": "a", "stream": true}', {"Authorization": f"Bearer {KEY}"})
        with connection.getresponse() as response:
            assert response.readline().decode() == 'data: {"delta": "兔"}\n'
    assert send(port, b'{"prompt": "b"}')[0] == 200
    assert ended == ["b"]


def test_prompts_may_have_a_limit_of_their_own(tiny):
    with serving(Chat(str(tiny), None, "cpu", "fp32", 2, max_prompt_length=40), KEY, 0) as port:
        assert send(port)[1]["tokens"] == 2
        assert "the most is 40" in send(port, json.dumps({"input_txt": "？" * 40}))[1]["detail"]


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
        pytest.param(json.dumps({"prompt": "？" * 32, "stream": True}), 413, "has 33 tokens", id="long-stream"),
        (b'{"input_txt": ""}', 406, "input_txt: it is empty"),
        (b'{"input_txt": 7}', 422, "input_txt: Input should be a valid string"),
        (b'{"input_txt": "a", "prompt": "a"}', 422, "input_txt: Extra inputs"),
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
        server.key_from_environment()


@pytest.mark.parametrize("flag", ["--workers", "--max-length", "--max-prompt-length"])
def test_flag_that_is_too_small_is_named(flag):
    with pytest.raises(FluxperfError, match=f"{flag} cannot be 0"):
        cli.run(parsed("model", flag, 0))


def test_two_workers_serve_with_the_key_of_the_environment_until_they_are_interrupted(tiny):
    command = [sys.executable, "-m", "pytest_fluxperf.cli", "chat-api", tiny, "--port", "0"]
    command += ["--workers", "2", "--log-level", "info"]
    variables = {**os.environ, "CHATLM_API_KEY": KEY, "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            printed = ""
            while "serving" not in printed or printed.count("startup complete") < 2:
                printed += next(process.stdout)
            port = int(re.search(r"serving http://127\.0\.0\.1:(\d+)", printed)[1])
            assert send(port)[1]["response"] == "兔子爱吃青草。"
            assert send(port, authorization="Bearer wrong", path=f"/api/chat?key={KEY}")[0] == 401
            assert send(port, path=f"/api/chat/{KEY}")[0] == 404
            process.send_signal(signal.SIGINT)
            printed += process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert len(set(re.findall(r"Finished server process \[(\d+)", printed))) == 2
    assert '"POST /api/chat HTTP/1.1" 401' in printed
    assert KEY not in printed
    assert "Traceback" not in printed


def _fails_to_load(arguments, listener, report):
    report.send("cannot load the model")


def _dies(arguments, listener, report):
    os._exit(9)


@pytest.mark.parametrize(("work", "message"), [(_fails_to_load, "cannot load the model"), (_dies, "with status 9")])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_that_ends_stops_the_command_and_nothing_is_announced(monkeypatch, capsys, work, message):
    # A forked worker starts at once, where a spawned one would import the frameworks.
    fork = multiprocessing.get_context("fork")
    monkeypatch.setattr(multiprocessing, "get_context", lambda method: fork)
    monkeypatch.setattr(server, "_work", work)
    with pytest.raises(FluxperfError, match=message):
        cli.run(parsed("model", "--port", 0, "--workers", 2))
    assert "serving" not in capsys.readouterr().out
