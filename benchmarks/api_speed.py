"""Measures the lines a second of `fluxperf api-check` with one worker, their verdicts, and the checker's overhead."""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from harness import Row, real_data, report

from pytest_fluxperf.workloads.paddle_api.lines.values import api_of
from pytest_fluxperf.workloads.paddle_api.settings import Settings, WorkerOptions

# This program prints the command's own peak memory, without that of its workers.
_MEASURED = (
    "import sys; from pytest_fluxperf.cli import main; main(sys.argv[1:]);"
    "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def api_check(lines: Path, folder: Path, *flags: str) -> tuple[float, float]:
    """Run `api-check` on a file, and return its time in seconds and its peak memory in MB."""
    command = [sys.executable, "-c", _MEASURED, "api-check", "--accuracy=True", "--cpus=1", *flags]
    command.append("--filing_seconds=0")
    start = time.perf_counter()
    printed = subprocess.check_output([*command, f"--api_config_file={lines}", f"--log_dir={folder}"], text=True)
    return time.perf_counter() - start, int(printed.split()[-1]) / 1024


def peak_for(count: int, folder: Path) -> float:
    """Return the peak memory in MB for reading and sorting `count` lines.

    The line that sorts first is damaged, so the run ends as soon as all lines are sorted.
    """
    with (folder / "many.txt").open("w") as file:
        file.write("paddle.a(\n")
        file.writelines(f'paddle.abs(Tensor([{number}, 3],"float32"), )\n' for number in range(count))
    return api_check(folder / "many.txt", folder / f"log-{count}", "--exit_on_error=True")[1]


def bare_seconds(lines: list[str]) -> float:
    """Return the time of only the forward and backward calls of both frameworks, without Paddle's check flags."""
    os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
    from pytest_fluxperf.workloads.paddle_api.engine.frameworks import set_up_frameworks
    from pytest_fluxperf.workloads.paddle_api.engine.prepared_line import PreparedLine

    frameworks, total = set_up_frameworks(WorkerOptions(settings=Settings(), folder=Path())), 0.0
    frameworks.torch.framework.set_num_threads(1)
    warnings.simplefilter("ignore")
    for line in lines:
        prepared = PreparedLine(line, frameworks.options.settings)
        for side in (frameworks.paddle, frameworks.torch):
            if side.run(prepared).refusal:
                continue
            tensors = side.leaves(prepared, True)
            try:
                call, start = side.call(prepared, tensors), time.perf_counter()
                result = call()
                total += time.perf_counter() - start
                backward, start = side.backward(prepared, tensors, side.flattened(result)), time.perf_counter()
                backward and backward()
                total += time.perf_counter() - start
            except RuntimeError:
                continue  # Torch lacks the dtype, and the checker ran it in a wider one.
    return total


def main() -> None:
    from pytest_fluxperf.workloads.paddle_api.references import reference_for

    data = real_data() / "paddle-api"
    with tempfile.TemporaryDirectory() as name:
        seconds, _ = api_check(data / "calls.txt", Path(name, "log"), "--timeout=10")
        results = [json.loads(text) for text in Path(name, "log", "results.jsonl").read_text().splitlines()]
        few, many = peak_for(10_000, Path(name)), peak_for(1_000_000, Path(name))
    counts = Counter(result["verdict"] for result in results)
    print(dict(counts.most_common()))
    timed_out = [result["seconds"] for result in results if result["verdict"] == "timeout"]
    rate = (len(results) - len(timed_out)) / (seconds - sum(timed_out))
    mapped = sum(reference_for(api) is not None for api in {api_of(result["line"]) for result in results})
    passes = [result for result in results if result["verdict"] == "pass"]
    gradients = sum(result["gradients"] for result in passes)
    unchecked = (counts["config_input"] + counts["config_convert"] + counts["skip"]) / len(results)
    sample = [r for r in passes[::10] if "distributions" not in r["detail"] and "sparse" not in r["line"]]
    whole, bare = (
        total * 1000 / len(sample)
        for total in (sum(r["seconds"] for r in sample), bare_seconds([r["line"] for r in sample]))
    )
    report(
        [
            Row("APIs with a reference", str(mapped), "686, PaddleAPITest", ">= 700", mapped >= 700),
            Row("lines that pass", str(len(passes)), "7828", "> 7828", len(passes) > 7828),
            Row("with gradients compared", str(gradients), "4385", "> 5000", gradients > 5000),
            Row("config_input, config_convert, skip", f"{unchecked:.1%}", "5%", "<= 2%", unchecked <= 0.02),
            Row("lines/s", f"{len(results) / seconds:.0f}", ""),
            Row("lines/s, time-outs aside", f"{rate:.0f}", "", ">= 110", rate >= 110),
            Row("ms for a passing line", f"{whole:.2f}", f"{bare:.2f}, the bare calls"),
            Row("MB for 1,000,000 lines", f"{many:.0f}", f"{few:.0f} for 10,000", "< 1.5 times", many < 1.5 * few),
        ]
    )


if __name__ == "__main__":
    main()
