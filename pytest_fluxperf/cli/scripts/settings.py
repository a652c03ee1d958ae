"""Works out a training's devices, batch size and precision. Each is given only where the script makes it plain."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from pytest_fluxperf.cli.scripts.trainer import Trainer
from pytest_fluxperf.shell.words import UNKNOWN, whole_number

T = TypeVar("T")

_PROCESSES = r"nproc_per_node|num_processes|num_gpus|local_worker_num"
_DEVICE_LISTS = r"(selected_)?(gpus|npus|xpus|devices)|(device|gpu|npu)_(list|ids)|include"
_DEVICE_COUNTS = r"(n|num_)(gpu|npu|device)s?(_per_node)?|(gpu|npu|device)s?_num|world_size"
_DEVICE_VARIABLES = ("RANK_SIZE", "WORLD_SIZE", "NPUS_PER_NODE", "GPUS_PER_NODE")
_SPREADS = r".*distributed.*|dist_.*|ddp|local_rank|nproc.*|multi_?(gpu|npu).*"

_PER_DEVICE = (
    r"(.*\.)?(per_(device|gpu|npu)_(train_)?batch_size|(train_)?(micro|local)_batch_size(_per_gpu)?"
    r"|(train_)?batch_size_per_(gpu|npu|device|card)|(samples|imgs|videos)_per_gpu|max_sentences"
    r"|train_dataloader\.batch_size|train\.sampler\.batch_size|trainreader\.batch_size)"
)
_TOGETHER = r"(.*\.)?((global|total)_(train_)?batch_size|ims_per_batch)"
_EITHER = r"(\w+\.)?(train_)?batch(_?size|_?sz)?|b|bs"
_BATCH_VARIABLE = re.compile(r"(train_)?batch_?size|bs", re.IGNORECASE)
_COUNT = r"world_?size|rank_?size|n_?gpus?|n_?npus?|nprocs?|num_(gpu|npu|device|task|replica)s?|(device|gpu|npu)s?_num"
_DIVIDES = re.compile(rf"batch_?size\)?\s*//?=?\s*[\w.(]*({_COUNT})", re.IGNORECASE)
_LOADS_AS_GIVEN = re.compile(r"batch_size\s*=\s*(args|opts?)\.(train_)?batch(_?size|_?sz)?(_per_\w+)?\s*[,)]", re.I)
_CHANGES = re.compile(r"\.(train_)?batch(_?size|_?sz)?\s*(//?=|=(?!=).*/)", re.IGNORECASE)
_SAMPLES_BY_RANK = re.compile(r"Distributed\w*Sampler|create_loader\(")

_PRECISIONS = {
    **dict.fromkeys(("bf16", "bfloat16", "bf16-mixed", "amp_bf16"), "bf16"),
    **dict.fromkeys(("fp16", "float16", "16", "16-mixed", "amp", "o1", "o2", "o3"), "fp16"),
    **dict.fromkeys(("allow_mix_precision", "allow_fp32_to_fp16", "force_fp16"), "fp16"),
    **dict.fromkeys(("fp32", "float32", "32", "no", "o0", "must_keep_origin_dtype"), "fp32"),
    "fp8": "fp8",
}
_PRECISION_NAME = r"(.*[._])?(precision(_mode)?|dtype)"


@dataclass(frozen=True)
class Told(Generic[T]):
    """A value that was read from a script. With a doubt, the value is None or rests on a convention."""

    value: T | None
    doubt: str = ""


def launched_devices(trainer: Trainer) -> int | None:
    """Return how many processes the command's launcher starts on each host, if it says."""
    if trainer.launcher in ("mpirun", "horovodrun"):
        return trainer.number("np") or trainer.number("n")
    return (trainer.launcher and (trainer.number(_PROCESSES) or _listed(trainer))) or None


def devices_of(trainer: Trainer | None, variables: Mapping[str, str], file_name: str) -> Told[int]:
    if trainer and (launched := launched_devices(trainer)):
        return Told(launched)
    named = re.search(r"(?<![a-z\d])([1-9]\d{0,3})p(?![a-z])", file_name.lower())
    signs = {name: whole_number(variables.get(name)) for name in _DEVICE_VARIABLES}
    signs["its file name"] = int(named[1]) if named else None
    if trainer:
        copies = max(call.copy for call in trainer.calls) if trainer.calls[0].in_background else 1
        # A 1 in a flag often counts hosts, and one copy may start further processes itself.
        several = {"its loop": copies, "its flags": _listed(trainer) or trainer.number(_DEVICE_COUNTS) or 1}
        signs |= {name: count for name, count in several.items() if count > 1}
    said = {name: count for name, count in signs.items() if count and count > 0}
    if not said:
        is_single = trainer and not trainer.launcher and not trainer.values(_SPREADS)
        return Told(1) if is_single else Told(None, "it names no number of devices")
    ranking = Counter(said.values()).most_common()
    if len(ranking) == 1 or ranking[0][1] > ranking[1][1]:
        return Told(ranking[0][0])
    # A lease that is too large wastes devices. One that is too small breaks the training.
    return Told(max(said.values()), ", ".join(f"{name} says {count}" for name, count in said.items()))


def _listed(trainer: Trainer) -> int | None:
    lists = {value.rpartition(":")[2] for value in trainer.values(_DEVICE_LISTS)}
    counts = {len(value.split(",")) for value in lists if re.fullmatch(r"\d+(, ?\d+)+" + "|0", value)}
    return counts.pop() if len(counts) == 1 else None


def written_batch(trainer: Trainer | None, variables: Mapping[str, str]) -> int | None:
    """Return the batch size as the script writes it, which may be for one device or for all."""
    if trainer and trainer.values(_EITHER):
        return trainer.number(_EITHER)
    numbers = {whole_number(value) for name, value in variables.items() if _BATCH_VARIABLE.fullmatch(name)}
    number = numbers.pop() if len(numbers) == 1 else None
    return number if number and number > 0 else None


def global_batch(trainer: Trainer) -> int | None:
    return trainer.number(_TOGETHER)


def batch_of(
    trainer: Trainer | None,
    variables: Mapping[str, str],
    text: str,
    devices: int | None,
    on_one_device: Callable[[], int | None],
) -> Told[int]:
    """Return the batch size per device. `on_one_device` gives that of the same script's form for one device."""
    if trainer and trainer.values(_PER_DEVICE):
        number = trainer.number(_PER_DEVICE)
        return Told(number, "" if number else "its batch size is not one plain number")
    together = global_batch(trainer) if trainer else None
    if not (batch := together or written_batch(trainer, variables)):
        return Told(None, "it names no batch size as one plain number")
    if devices == 1:
        return Told(batch)
    if devices is None:
        return Told(None, f"{batch} may be for one device or for all")
    share = None if batch % devices else batch // devices
    if together:
        return Told(share, "" if share else f"{batch} does not divide among {devices} devices")
    # From the strongest evidence to the weakest.
    source = trainer.source if trainer else ""
    if share and _DIVIDES.search(source):
        return Told(share)
    if not share or _is_scaled(batch, devices, variables, text):
        return Told(batch)
    if _LOADS_AS_GIVEN.search(source) and not _CHANGES.search(source) and _SAMPLES_BY_RANK.search(source):
        return Told(batch)
    if _is_product(devices, text):
        return Told(share)
    if (single := on_one_device()) == share:
        return Told(share)
    if single == batch:
        return Told(batch, f"{batch} is taken to be for each device, since the script for one device has the same")
    # A small batch, such as 16 on 8 devices, is usually that of one device whatever the convention says.
    is_usual = (
        "RANK_SIZE" in variables and "Network" in variables and whole_number(variables.get("batch_size")) == batch
    )
    if is_usual and share >= devices:
        return Told(share, f"{batch} is taken to be for all {devices} devices, as is usual in ModelZoo")
    return Told(None, f"{batch} may be for one device or for all {devices}")


def _is_scaled(batch: int, devices: int, variables: Mapping[str, str], text: str) -> bool:
    """Return whether the script treats `batch` as one device's: it multiplies it, or has made it by dividing."""
    numbers = {name: whole_number(value) for name, value in variables.items()}
    if any(n == batch * devices and re.search("batch|g?bs$", name, re.IGNORECASE) for name, n in numbers.items()):
        return True
    # For example, FPS=`awk 'BEGIN{print '${batch_size}'/'${step_time}'*8}'`.
    name = "|".join(name for name, n in numbers.items() if n == batch and _BATCH_VARIABLE.fullmatch(name)) or UNKNOWN
    count = _count(devices)
    return any(
        re.search(rf"\b({name})(/[\w.]+)?\*{count}|{count}\*({name})\b", line, re.IGNORECASE)
        for line in _products(text)
        if not re.search(rf"\b({name})=", line)
    )


def _is_product(devices: int, text: str) -> bool:
    """Return whether the script makes its batch size by multiplying something with the number of devices."""
    formula = rf"\b(train_)?batch_?size=\(* ?(expr )?(\w+\*{_count(devices)}|{_count(devices)}\*\w+)"
    return any(re.search(formula, line, re.IGNORECASE) for line in _products(text))


def _count(devices: int) -> str:
    return rf"(?<![\w.])({devices}(?![\d.])|{_COUNT})"


def _products(text: str) -> Iterator[str]:
    """Yield the lines that may multiply, without the shell's quotes and the spaces around operators."""
    for line in text.splitlines():
        if "*" in line and not line.lstrip().startswith("#"):
            yield re.sub(r" ?([*/]) ?", r"\1", " ".join(re.sub(r"['\"`${}\\]", "", line).split()))


def precision_of(trainer: Trainer | None, variables: Mapping[str, str]) -> Told[str]:
    by_variable = {value for name, value in variables.items() if re.fullmatch(_PRECISION_NAME, name.lower())}
    levels = []
    if trainer:
        switches = {name for name in ("fp16", "bf16", "fp8") if trainer.is_on(rf"(use_|\w+\.)?{name}")}
        mixed = r"(\w+\.)?(use_|apex_|native_)?(amp|apex)(_cfg|\.enabled)?"
        levels = [
            switches | trainer.values(_PRECISION_NAME),
            trainer.values(r"(.*_)?(opt_level|amp[._]level)"),
            {"amp"} if trainer.is_on(mixed) else {"fp32"} if trainer.values(f"{mixed}|fp16|bf16") else set(),
        ]
    for written in (*levels, by_variable):
        found = {_PRECISIONS[word.lower()] for word in written if word.lower() in _PRECISIONS}
        if any(UNKNOWN in word for word in written) or len(found) > 1:
            return Told(None, "its precision is not one plain word")
        if found:
            return Told(found.pop())
    return Told(None, "it names no precision")
