"""The HTTP API: `POST /api/chat`, in our form and in ChatLM-mini's, and `GET /health`."""

import asyncio
import hmac
import json
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, TypeAdapter, ValidationError

from pytest_fluxperf.workloads.chatlm.answering.chat import Chat

LARGEST_BODY = 1 << 16
NO_ANSWER = "抱歉，这个问题我答不上来，请换一种问法。"
"""ChatLM-mini's clients never get an empty response, but an apology."""


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    prompt: Annotated[str, Field(pattern=r"\S")]
    max_new_tokens: Annotated[int, Field(gt=0)] | None = None
    stream: bool = False


class OriginalQuestion(Question):
    """The request of ChatLM-mini's own server, which takes a blank text and ignores fields that it does not know."""

    model_config = ConfigDict(extra="ignore")

    prompt: Annotated[str, Field(alias="input_txt")]


def _form_of(body: Any) -> str:
    return "original" if isinstance(body, dict) and "input_txt" in body and "prompt" not in body else "ours"


_FORMS: TypeAdapter[Question] = TypeAdapter(
    Annotated[Annotated[Question, Tag("ours")] | Annotated[OriginalQuestion, Tag("original")], Discriminator(_form_of)]
)


def application(chat: Chat, key: str | None) -> FastAPI:
    app = FastAPI(openapi_url=None)
    # Answer one request at a time. In a batch, an answer would depend on the other requests that arrived with it.
    thread = ThreadPoolExecutor(max_workers=1)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    # The body is read here and not by FastAPI, so that the key and the size are checked before it is held.
    @app.post("/api/chat")
    async def ask(request: Request) -> Response:
        if key:
            _authorise(request, key)
        question = _question(await _body(request))
        if not question.stream:
            return JSONResponse(await asyncio.wrap_future(thread.submit(_answer, chat, question)))
        # A stream's status is sent first, so a refusal must be known before it starts.
        await asyncio.wrap_future(thread.submit(_check_lengths, chat, question))
        # The second header stops nginx from holding the events back.
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(_events(chat, question, thread), media_type="text/event-stream", headers=headers)

    return app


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
        question = _FORMS.validate_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        problem = "it is blank" if first["type"] == "string_pattern_mismatch" else first["msg"]
        # The location starts with the name of the form.
        where = ".".join(map(str, first["loc"][1:]))[:60] or "body"
        raise HTTPException(422, f'{where}: {problem}; send UTF-8 JSON such as {{"prompt": "你好"}}') from error
    if not question.prompt:
        raise HTTPException(406, "input_txt: it is empty; send a question")
    return question


def _check_lengths(chat: Chat, question: Question) -> None:
    if (question.max_new_tokens or 0) > chat.max_length:
        raise HTTPException(422, f"max_new_tokens: the most is {chat.max_length}; ask for fewer")
    if (length := chat.length(question.prompt)) > (most := chat.encoder.max_length):
        raise HTTPException(413, f"the prompt has {length} tokens, and the most is {most}; shorten it")


def _answer(chat: Chat, question: Question, send: Callable[[str], None] | None = None) -> dict[str, Any]:
    _check_lengths(chat, question)
    is_original = isinstance(question, OriginalQuestion)
    answer = chat.answer_one(question.prompt, question.max_new_tokens, tidy=is_original, send=send)
    if not is_original:
        return asdict(answer)
    if send and not answer.response:
        send(NO_ANSWER)
    return {"response": answer.response or NO_ANSWER}


async def _events(chat: Chat, question: Question, thread: Executor) -> AsyncIterator[str]:
    """Yield a server-sent event for each piece of the answer, and a last one with the whole response."""
    loop, pieces, hung_up = asyncio.get_running_loop(), asyncio.Queue[str | None](), threading.Event()

    def send(piece: str) -> None:
        if hung_up.is_set():
            raise ConnectionAbortedError
        if piece:
            loop.call_soon_threadsafe(pieces.put_nowait, piece)

    whole = asyncio.wrap_future(thread.submit(_answer, chat, question, send))
    whole.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while (piece := await pieces.get()) is not None:
            yield _event({"delta": piece})
        yield _event(await whole)
    finally:
        # If the client has gone, the requests behind it need not wait for the rest of its answer.
        whole.cancel()
        hung_up.set()


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n"
