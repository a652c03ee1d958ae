"""The command `fluxperf chat-api`."""

from argparse import Namespace
from importlib.util import find_spec
from typing import Any

from pytest_fluxperf.cases.values import ACCELERATORS, keyword
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.workloads.chatlm import workload


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "chat-api",
        help="serve a T5 chat model over HTTP",
        description="Serves POST /api/chat. If CHATLM_API_KEY is set, a request needs 'Authorization: Bearer KEY'.",
    )
    add, default = parser.add_argument, "default: %(default)s"
    add("model", help="a model's folder, or a hub name")
    add("--tokenizer", help="a folder or a hub name; default: the model's")
    add("--accelerator", type=keyword, choices=ACCELERATORS, default="cpu", help=default)
    add("--precision", type=keyword, choices=("fp32", "fp16", "bf16"), default="bf16", help=default)
    add("--max-length", type=int, default=320, help=f"the most tokens in a prompt, and in a response; {default}")
    add("--host", default="127.0.0.1", help=default)
    add("--port", type=int, default=8812, help=f"0 takes a free one; {default}")
    parser.set_defaults(run=run)


def run(arguments: Namespace) -> None:
    if arguments.max_length < 2:
        raise FluxperfError(f"--max-length cannot be {arguments.max_length}; write 2 or more")
    if missing := [name for name in workload.imports if not find_spec(name)]:
        raise FluxperfError(f"chat-api needs {', '.join(missing)}; {workload.install}")
    from pytest_fluxperf.workloads.chatlm import api
    from pytest_fluxperf.workloads.chatlm.chat import Chat

    key = api.key_from_environment()
    # Open the port first, so that a busy port is reported before the model takes its time to load.
    with api.listen(arguments.host, arguments.port) as listener:
        chat = Chat(
            arguments.model, arguments.tokenizer, arguments.accelerator, arguments.precision, arguments.max_length
        )
        host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
        guard = f"with the key in {api.KEY_VARIABLE}" if key else f"open to all, as {api.KEY_VARIABLE} is not set"
        print(f"serving http://{host}:{listener.getsockname()[1]}/api/chat, {guard}", flush=True)
        api.server_for(api.application(chat, key)).run([listener])
