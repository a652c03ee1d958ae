"""The command `fluxperf chat-api`."""

from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from pytest_fluxperf.accelerators import ACCELERATORS
from pytest_fluxperf.cases.values import folded, keyword
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm import workload

# uvicorn's `trace` is left out, because it logs each request's whole address, where a client may have put its key.
_LOG_LEVELS = ("critical", "error", "warning", "info", "debug")


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "chat-api",
        help="serve a T5 chat model over HTTP",
        description="Serves POST /api/chat. If CHATLM_API_KEY is set, a request needs 'Authorization: Bearer KEY'.",
    )
    add, default = parser.add_argument, "default: %(default)s"
    add("model", help="a model's folder, a hub name, or a state dict such as chat_small_t5.best.bin")
    add("--config-file", help="a state dict's config, as JSON; default: the one beside it, or the weights' own sizes")
    add("--tokenizer", help="a folder or a hub name; default: the model's")
    add("--accelerator", type=keyword, choices=ACCELERATORS, default="cpu", help=default)
    add("--precision", type=keyword, choices=("fp32", "fp16", "bf16"), default="bf16", help=default)
    add("--max-length", type=int, default=320, help=f"the most tokens in a prompt, and in a response; {default}")
    add("--max-prompt-length", type=int, help="another limit for prompts alone; default: --max-length")
    add("--host", default="127.0.0.1", help=default)
    add("--port", type=int, default=8812, help=f"0 takes a free one; {default}")
    add("--workers", type=int, default=1, help=f"processes that answer, each with a copy of the model; {default}")
    add("--log-level", type=folded, choices=_LOG_LEVELS, default="warning", help=f"info logs each request; {default}")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    for name, least in (("max_length", 2), ("max_prompt_length", 2), ("workers", 1)):
        if (value := getattr(arguments, name)) is not None and value < least:
            raise FluxperfError(f"--{name.replace('_', '-')} cannot be {value}; write {least} or more")
    if missing := [name for name in workload.imports if not find_spec(name)]:
        raise FluxperfError(f"chat-api needs {', '.join(missing)}; {workload.install}")
    from pytest_fluxperf.workloads.chatlm.answering import server

    variable = server.KEY_VARIABLE
    guard = f"with the key in {variable}" if server.key_from_environment() else f"open to all, as {variable} is not set"
    host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
    # Open the port first, so that a busy port is reported before the model takes its time to load.
    with server.listen(arguments.host, arguments.port) as listener:
        line = f"serving http://{host}:{listener.getsockname()[1]}/api/chat, {guard}"
        serve = server.serve if arguments.workers == 1 else server.serve_in_workers
        serve(arguments, listener, lambda: print(line, flush=True))
