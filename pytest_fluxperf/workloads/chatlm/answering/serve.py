"""The serving stage: starts the API on the leased port, and measures it through HTTP."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import FluxperfError, RunSettings
from pytest_fluxperf.workloads.chatlm.answering import api, infer, server
from pytest_fluxperf.workloads.chatlm.answering.chat import Answer, Chat
from pytest_fluxperf.workloads.chatlm.params import Params

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Client:
    """A client of the API. It uses http.client, which ignores the environment's proxy settings."""

    port: int
    key: str | None

    def post(self, body: bytes) -> tuple[int, bytes]:
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {self.key}"} if self.key else {})}
        with closing(HTTPConnection(_LOOPBACK, self.port)) as connection:
            connection.request("POST", "/api/chat", body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, prompt: str) -> tuple[Answer, float]:
        start = time.perf_counter()
        status, body = self.post(_request(prompt))
        if status != 200:
            raise FluxperfError(f"the API answered {status} to the prompt {prompt[:40]!r}: {body.decode()}")
        return Answer(**json.loads(body)), time.perf_counter() - start


def run(settings: RunSettings[Params]) -> None:
    # Always use a key, so that the API's check of the key is always tested.
    key = server.key_from_environment() or secrets.token_urlsafe()
    prompts, chat = infer.load(settings)
    with serving(chat, key, settings.port) as port, ThreadPoolExecutor(settings.batch_size) as clients:
        client = Client(port, key)
        probe = infer.measure(settings, prompts, chat, lambda batch: list(clients.map(client.ask, batch))).probe
        _check_refusals(client, _request(prompts[0]), probe)
        _check_forms(client, prompts[0], probe)


@contextmanager
def serving(chat: Chat, key: str | None, port: int) -> Iterator[int]:
    """Run the API in a thread, and yield its port. If `port` is 0, a free one is chosen."""
    running = server.server_for(api.application(chat, key))
    with server.listen(_LOOPBACK, port) as listener:
        thread = threading.Thread(target=running.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not running.started:
                if not thread.is_alive():
                    raise FluxperfError("the API did not start; see the log above")
                time.sleep(0.01)
            yield listener.getsockname()[1]
        finally:
            running.should_exit = True
            thread.join()


def _check_refusals(client: Client, valid_body: bytes, probe: Probe) -> None:
    for name, sender, body, expected in (
        ("a wrong key", Client(client.port, secrets.token_urlsafe()), valid_body, 401),
        ("a missing key", Client(client.port, None), valid_body, 401),
        ("an oversized request", client, valid_body + b" " * api.LARGEST_BODY, 413),
        ("a malformed request", client, valid_body[:-1], 422),
    ):
        status, _ = sender.post(body)
        probe.check(f"{name} gets {expected}", status == expected, f"the status was {status}")


def _check_forms(client: Client, prompt: str, probe: Probe) -> None:
    """Check that the other ways to ask give the answer that the baseline gates."""
    expected = client.ask(prompt)[0].response
    status, body = client.post(_request(prompt, stream=True))
    events = [json.loads(line.removeprefix(b"data: ")) for line in body.splitlines() if line.startswith(b"data: ")]
    streamed = "".join(event.get("delta", "") for event in events)
    detail = f"the status was {status}, and the text {streamed[:80]!r}"
    probe.check("a streamed answer is the same", status == 200 and streamed == expected, detail)

    status, body = client.post(json.dumps({"input_txt": prompt}).encode())
    # That form removes some spaces, so all spaces are left out of the comparison.
    wanted = (expected or api.NO_ANSWER).replace(" ", "")
    same = status == 200 and json.loads(body)["response"].replace(" ", "") == wanted
    probe.check("input_txt gets the same answer", same, f"the status was {status}, and the body {body.decode()[:80]!r}")


def _request(prompt: str, **fields: bool) -> bytes:
    return json.dumps({"prompt": prompt, **fields}, ensure_ascii=False).encode()
