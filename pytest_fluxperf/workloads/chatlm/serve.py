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
from pytest_fluxperf.workloads.chatlm import api, infer
from pytest_fluxperf.workloads.chatlm.chat import Answer, Chat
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
    key = api.key_from_environment() or secrets.token_urlsafe()
    prompts, chat = infer.load(settings)
    with serving(chat, key, settings.port) as port, ThreadPoolExecutor(settings.batch_size) as clients:
        client = Client(port, key)
        probe = infer.measure(settings, prompts, chat, lambda batch: list(clients.map(client.ask, batch)))
        _check_refusals(client, _request(prompts[0]), probe)


@contextmanager
def serving(chat: Chat, key: str | None, port: int) -> Iterator[int]:
    """Run the API in a thread, and yield its port. If `port` is 0, a free one is chosen."""
    server = api.server_for(api.application(chat, key))
    with api.listen(_LOOPBACK, port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                if not thread.is_alive():
                    raise FluxperfError("the API did not start; see the log above")
                time.sleep(0.01)
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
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


def _request(prompt: str) -> bytes:
    return json.dumps({"prompt": prompt}, ensure_ascii=False).encode()
