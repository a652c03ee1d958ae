"""Cases that change what a stand-in driver shows while they run."""

import textwrap

from kit.npus import common_answer, info_table

# The run lasts until its samples are there, so no test depends on the host's speed.
_HELPERS = """
def put(path, text):
    draft = Path(f"{path}.{os.getpid()}")
    draft.write_text(text)
    draft.replace(path)

def wait_for(text, count):
    rank = int(os.environ.get("NODE_RANK", 0))
    file = output / (f"device-samples.{rank}.jsonl" if rank else "device-samples.jsonl")
    while not file.exists() or file.read_text().count(text) < count:
        time.sleep(0.05)
"""


def scene(text):
    """Return a BEFORE for the kit's trainer, in which `put` replaces a file and `wait_for` waits for samples."""
    return _HELPERS + textwrap.dedent(text)


def npu_scene(npus, *, memory=13300, clock=1800, pids="[os.getpid()]", samples=8, cards=1):
    """Return a BEFORE that keeps the NPUs busy for so many samples. `pids` is a Python expression."""
    for card in range(cards):
        (npus.folder / f"common-{card}").write_text(common_answer(card, clock, use=97))
    busy = info_table(cards).replace("| 0   0    / 0    3300 /", f"| 97   0    / 0    {memory} /")
    return scene(f"""
        rows = "".join(f"| {{card}}   0   | {{pid}} | python | 900 |\\n" for card in range({cards}) for pid in {pids})
        put("{npus.folder}/info", {busy!r} + rows)
        wait_for('"memory_mb":{memory}', {samples})
        if "NODE_RANK" not in os.environ:
            put("{npus.folder}/info", {info_table(cards)!r})
    """)
