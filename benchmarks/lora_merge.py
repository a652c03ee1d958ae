"""`fluxperf merge-lora` beside PEFT's load, merge and save, on a Flux transformer of full width and fewer blocks.

Each is a process of its own, timed from start to exit. It needs 25 GB of disk and 6 GB of memory.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from harness import Row, report

from pytest_fluxperf.wording import size

# Double and single blocks. FLUX.1 has 19 and 38.
BLOCKS = {"small": (2, 4), "large": (9, 15)}
RANK = 16
LAYERS = [
    *("to_q", "to_k", "to_v", "to_out.0", "add_q_proj", "add_k_proj", "add_v_proj", "to_add_out"),
    *("ff.net.0.proj", "ff.net.2", "ff_context.net.0.proj", "ff_context.net.2", "proj_mlp"),
]
INDEX = "diffusion_pytorch_model.safetensors.index.json"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float


def make(folder: Path, name: str, heads: str) -> None:
    """Writes a base and an adapter with random weights, a shard at a time."""
    import torch
    from diffusers import FluxTransformer2DModel
    from huggingface_hub import split_torch_state_dict_into_shards
    from peft import LoraConfig, get_peft_model, get_peft_model_state_dict
    from safetensors.torch import save_file

    torch.manual_seed(0)
    pool = torch.randn(1 << 27) * 0.02

    def filled(like: torch.Tensor) -> torch.Tensor:
        start = int(torch.randint(len(pool) - like.numel(), ()))
        return pool[start : start + like.numel()].reshape(like.shape).to(like.dtype, copy=True)

    double, single = BLOCKS[name]
    config = LoraConfig(r=RANK, lora_alpha=RANK, target_modules=LAYERS)
    with torch.device("meta"):
        model = FluxTransformer2DModel(
            num_layers=double, num_single_layers=single, num_attention_heads=int(heads), guidance_embeds=True
        )
        base = {key: weight.bfloat16() for key, weight in model.state_dict().items()}
        adapter = get_peft_model_state_dict(get_peft_model(model, config))
    model.save_config(folder / "base")
    split = split_torch_state_dict_into_shards(base, filename_pattern="diffusion_pytorch_model{suffix}.safetensors")
    for file, keys in split.filename_to_tensors.items():
        save_file({key: filled(base[key]) for key in keys}, folder / "base" / file, {"format": "pt"})
    if split.is_sharded:
        index = {"metadata": split.metadata, "weight_map": split.tensor_to_filename}
        (folder / "base" / INDEX).write_text(json.dumps(index))
    config.save_pretrained(folder / "adapter")
    save_file({key: filled(like) for key, like in adapter.items()}, folder / "adapter" / "adapter_model.safetensors")
    print(sum(weight.numel() for weight in base.values()))


def peft_merge(folder: Path) -> None:
    import torch
    from diffusers import FluxTransformer2DModel
    from peft import PeftModel

    start = time.perf_counter()
    model = FluxTransformer2DModel.from_pretrained(folder / "base", torch_dtype=torch.bfloat16)
    merged = PeftModel.from_pretrained(model, folder / "adapter").merge_and_unload()
    merged.save_pretrained(folder / "peft", max_shard_size="5GB")
    print(time.perf_counter() - start)


def compare(folder: Path) -> None:
    """Prints the share of the weights in which the two outputs are equal, bit for bit."""
    from safetensors.torch import load_file

    ours, theirs = (
        {key: weight for file in (folder / name).glob("*.safetensors") for key, weight in load_file(file).items()}
        for name in ("ours", "peft")
    )
    equal = sum(int((ours[key] == weight).count_nonzero()) for key, weight in theirs.items())
    print(equal / sum(weight.numel() for weight in theirs.values()))


STEPS = {step.__name__: step for step in (make, peft_merge, compare)}


def measure(*arguments: object) -> tuple[Cost, str]:
    # Nobody pays for what the one before left unwritten.
    os.sync()
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        cost = Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(errors.read() or f"{arguments} was killed")
        return cost, output.read()


def step(name: str, *arguments: object) -> tuple[Cost, float]:
    cost, text = measure(__file__, name, *arguments)
    return cost, float(text.split()[-1])


def our_merge(folder: Path) -> Cost:
    paths = {"base_model_path": "base", "lora_weights_path": "adapter", "output_path": "ours"}
    flags = (f"--{flag}={folder / name}" for flag, name in paths.items())
    return measure("-m", "pytest_fluxperf.cli", "merge-lora", *flags)[0]


def rows(folder: Path, heads: int, runs: int) -> list[Row]:
    _, parameters = step("make", folder / "small", "small", heads)
    our_costs, their_costs, their_work = [], [], []
    for _ in range(runs):
        for name in ("ours", "peft"):
            shutil.rmtree(folder / "small" / name, ignore_errors=True)
        our_costs.append(our_merge(folder / "small"))
        cost, work = step("peft_merge", folder / "small")
        their_costs.append(cost)
        their_work.append(work)
    ours, theirs = (Cost(*map(median, zip(*costs, strict=True))) for costs in (our_costs, their_costs))
    _, equal = step("compare", folder / "small")
    shutil.rmtree(folder / "small")
    _, more_parameters = step("make", folder / "large", "large", heads)
    large = our_merge(folder / "large")

    time_, cpu, memory = (mine / peer for mine, peer in zip(ours, theirs, strict=True))
    growth = large.peak_bytes / ours.peak_bytes
    small_model, large_model = (f"{count / 1e9:.2f} B parameters" for count in (parameters, more_parameters))
    their_time = f"PEFT {theirs.seconds:.1f} s, {median(their_work):.1f} s without imports"
    peaks = [size(cost.peak_bytes) for cost in (ours, theirs, large)]
    return [
        Row(f"time, {small_model}", f"{ours.seconds:.1f} s ({time_:.2f}x)", their_time, "0.5x", time_ <= 1 / 2),
        Row("CPU time", f"{ours.cpu_seconds:.1f} s ({cpu:.2f}x)", f"PEFT {theirs.cpu_seconds:.1f} s"),
        Row("peak memory", f"{peaks[0]} ({memory:.2f}x)", f"PEFT {peaks[1]}", "0.33x", memory <= 1 / 3),
        Row("weights equal to PEFT's", f"{equal:.4%}", "", "99.9%", equal >= 0.999),
        Row(f"peak memory, {large_model}", f"{peaks[2]} ({growth:.2f}x)", f"itself {peaks[0]}", "1.1x", growth <= 1.1),
        Row("time (CPU time)", f"{large.seconds:.1f} s ({large.cpu_seconds:.1f} s)", ""),
    ]


def main() -> None:
    if sys.argv[1:] and sys.argv[1] in STEPS:
        STEPS[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", help="where the models are written (default: the temporary folder)")
    parser.add_argument("--heads", type=int, default=24, help="fewer make a narrower model (default: 24, as FLUX.1)")
    parser.add_argument("--runs", type=int, default=3, help="of each merge, taking turns; the median counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        table = rows(Path(folder), arguments.heads, arguments.runs)
    report(table)


if __name__ == "__main__":
    main()
