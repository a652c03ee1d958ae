"""Runs the API on a port, in this process or in several workers. Only a process that answers imports torch."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import threading
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait

import uvicorn
from fastapi import FastAPI

from pytest_fluxperf.errors import FluxperfError

KEY_VARIABLE = "CHATLM_API_KEY"


def key_from_environment() -> str | None:
    """Return the API key, if one is set. It is never a flag or a param, since any user can read a command line."""
    key = os.environ.get(KEY_VARIABLE, "")
    if key and not (key.strip() and key.strip().isascii() and key.strip().isprintable()):
        raise FluxperfError(f"{KEY_VARIABLE} could not be sent in a header; use printable ASCII characters")
    return key.strip() or None


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise FluxperfError(f"cannot listen on {host}:{port} ({error}); choose another address or port") from error
    # Connections inherit this option. Without it, each body waits about 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server_for(app: FastAPI, log_level: str = "warning") -> uvicorn.Server:
    # WebSockets are off, because their log would show a request's address and headers.
    config = uvicorn.Config(app, log_level=log_level, ws="none")
    logging.getLogger("uvicorn.access").addFilter(_hide_address)
    return uvicorn.Server(config)


def _hide_address(record: logging.LogRecord) -> bool:
    """Keep only the route in a line of the access log, because a client may have put its key in the address."""
    if isinstance(record.args, tuple):
        client, method, address, *rest = record.args
        path = str(address).partition("?")[0]
        record.args = (client, method, path if path in ("/api/chat", "/health") else "(unknown route)", *rest)
    return True


def serve(arguments: Namespace, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Load the model that the command's arguments name, call `ready`, and answer until a signal ends this process."""
    import torch

    from pytest_fluxperf.workloads.chatlm.answering import api
    from pytest_fluxperf.workloads.chatlm.answering.chat import Chat

    if "OMP_NUM_THREADS" not in os.environ:
        # Each worker would otherwise start a thread for every core.
        torch.set_num_threads(max(torch.get_num_threads() // arguments.workers, 1))
    chat = Chat(
        arguments.model,
        arguments.tokenizer,
        arguments.accelerator,
        arguments.precision,
        arguments.max_length,
        max_prompt_length=arguments.max_prompt_length,
        config_file=arguments.config_file,
    )
    server = server_for(api.application(chat, key_from_environment()), arguments.log_level)
    ready()
    server.run([listener])


def serve_in_workers(arguments: Namespace, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Serve in several processes that share the port. If one of them ends, all are ended.

    uvicorn's own supervisor is not used, since some of its releases restart for ever a worker that cannot load its
    model, and others leave a dead one unnoticed.
    """
    # A forked process could not use an accelerator.
    context = multiprocessing.get_context("spawn")
    reports, report = context.Pipe(duplex=False)
    workers = [context.Process(target=_work, args=(arguments, listener, report)) for _ in range(arguments.workers)]
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for worker in workers:
            worker.start()
        loading = len(workers)
        while reports in (events := wait([reports, *(worker.sentinel for worker in workers)])):
            if error := reports.recv():
                raise FluxperfError(error)
            if not (loading := loading - 1):
                ready()
        ended = next(worker for worker in workers if worker.sentinel in events)
        ended.join()
        raise FluxperfError(
            f"the worker with process id {ended.pid} ended with status {ended.exitcode}, so the others were stopped; "
            "see the log above, and lower --workers if memory ran out"
        )
    finally:
        started = [worker for worker in workers if worker.pid]
        for worker in started:
            worker.terminate()
        for worker in started:
            worker.join()
        signal.signal(signal.SIGTERM, previous)


def _work(arguments: Namespace, listener: socket.socket, report: Connection) -> None:
    """Be one worker. It reports None once its model is loaded, or else the error's message."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt):
        try:
            serve(arguments, listener, lambda: report.send(None))
        except FluxperfError as error:
            report.send(str(error))


def _end_with_parent() -> None:
    """End this worker if the command is killed, so that it does not keep the port and the device."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
