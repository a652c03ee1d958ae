"""The HTTP API: `POST /api/chat` and `GET /health`."""

import asyncio
import hmac
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm.chat import Answer, Chat

KEY_VARIABLE = "CHATLM_API_KEY"
LARGEST_BODY = 1 << 16


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    prompt: Annotated[str, Field(pattern=r"\S")]
    max_new_tokens: Annotated[int, Field(gt=0)] | None = None


def key_from_environment() -> str | None:
    """Return the API key, if one is set. It is never a flag or a param, since any user can read a command line."""
    key = os.environ.get(KEY_VARIABLE, "")
    if key and not (key.strip() and key.strip().isascii() and key.strip().isprintable()):
        raise FluxperfError(f"{KEY_VARIABLE} could not be sent in a header; use printable ASCII characters")
    return key.strip() or None


def application(chat: Chat, key: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Answer one request at a time. In a batch, an answer would depend on the other requests that arrived with it.
    worker = ThreadPoolExecutor(max_workers=1)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    # The body is read here and not by FastAPI, so that the key and the size are checked before it is held.
    @app.post("/api/chat")
    async def ask(request: Request) -> dict[str, Any]:
        if key:
            _authorise(request, key)
        question = _question(await _body(request))
        return asdict(await asyncio.wrap_future(worker.submit(_answer, chat, question)))

    return app


def server_for(app: FastAPI) -> uvicorn.Server:
    # The access log is off, because a client may have put its key in the address.
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise FluxperfError(f"cannot listen on {host}:{port} ({error}); choose another address or port") from error
    # Connections inherit this option. Without it, each body waits about 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _authorise(request: Request, key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        detail = "the API key is wrong or missing; send the header 'Authorization: Bearer KEY'"
        raise HTTPException(401, detail, headers={"WWW-Authenticate": "Bearer"})


async def _body(request: Request) -> bytes:
    body, more = b"", True
    while more:
        # A client that has hung up gives a last message with no body.
        message = await request.receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > LARGEST_BODY:
            raise HTTPException(413, f"the request has more than {LARGEST_BODY} bytes; send a shorter prompt")
    return body


def _question(body: bytes) -> Question:
    try:
        return Question.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        problem = "it is blank" if first["type"] == "string_pattern_mismatch" else first["msg"]
        where = ".".join(map(str, first["loc"]))[:60] or "body"
        raise HTTPException(422, f'{where}: {problem}; send UTF-8 JSON such as {{"prompt": "你好"}}') from error


def _answer(chat: Chat, question: Question) -> Answer:
    if (question.max_new_tokens or 0) > chat.max_length:
        raise HTTPException(422, f"max_new_tokens: the most is {chat.max_length}; ask for fewer")
    if (length := chat.length(question.prompt)) > chat.max_length:
        raise HTTPException(413, f"the prompt has {length} tokens, and the most is {chat.max_length}; shorten it")
    return chat.answer([question.prompt], question.max_new_tokens)[0]
