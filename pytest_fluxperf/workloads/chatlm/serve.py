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
    """It uses http.client, which sends nothing to a proxy whatever the environment says."""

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


def run(job: RunSettings[Params]) -> None:
    # With a key in any case, so that the check of it is never left out.
    key = api.key_from_environment() or secrets.token_urlsafe()
    prompts, chat = infer.load(job)
    with serving(chat, key, job.port) as port, ThreadPoolExecutor(job.batch_size) as clients:
        client = Client(port, key)
        probe = infer.measure(job, prompts, chat, lambda batch: list(clients.map(client.ask, batch)))
        _check_refusals(client, _request(prompts[0]), probe)


@contextmanager
def serving(chat: Chat, key: str | None, port: int) -> Iterator[int]:
    """The API, in a thread. Gives its port, which is a free one if `port` is 0."""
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


def _check_refusals(client: Client, sound: bytes, probe: Probe) -> None:
    for name, sender, body, expected in (
        ("a wrong key", Client(client.port, secrets.token_urlsafe()), sound, 401),
        ("a missing key", Client(client.port, None), sound, 401),
        ("an oversized request", client, sound + b" " * api.LARGEST_BODY, 413),
        ("a malformed request", client, sound[:-1], 422),
    ):
        status, _ = sender.post(body)
        probe.check(f"{name} gets {expected}", status == expected, f"the status was {status}")


def _request(prompt: str) -> bytes:
    return json.dumps({"prompt": prompt}, ensure_ascii=False).encode()
