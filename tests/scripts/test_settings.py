"""What is read from a script is right, or is listed as a doubt."""

from pathlib import Path

import pytest

from pytest_fluxperf.cli.scripts.reading import keys_for_command, read_launch_script
from scripts.zoo import ARGUMENTS, LOOP_OF_RANKS, script


@pytest.fixture
def read(tmp_path):
    def read(text, name="train.sh", **files):
        for file, content in {"main.py": "import torch", f"test/{name}": text, **files}.items():
            path = tmp_path / "net" / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content)
        return read_launch_script(tmp_path / "net/test" / name, tmp_path)

    return read


def told(reading, key):
    return reading.keys.get(key), key in reading.doubts


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("python main.py", "train.sh", (1, False)),
        ("python main.py", "train_8p.sh", (8, False)),
        ("python main.py --distributed", "train.sh", (None, True)),
        ("N=4; torchrun --nproc-per-node=$N main.py", "train_8p.sh", (4, False)),
        ('A="\n --nproc_per_node ${N:-2} \\\n --nnodes 1\n"\ntorchrun $A main.py', "train.sh", (2, False)),
        ('A=(\n --nproc_per_node 4 # all\n)\ntorchrun "${A[@]}" main.py', "train.sh", (4, False)),
        ("python -m paddle.distributed.launch --gpus='0,1,2' main.py", "train.sh", (3, False)),
        ("deepspeed --include localhost:4,5 main.py", "train.sh", (2, False)),
        ("accelerate launch --config_file a.yaml main.py", "train.sh", (None, True)),
        ("mpirun -np 4 python main.py -n 9", "train.sh", (4, False)),
        ("for i in $(seq 0 3); do python main.py & done; wait", "train.sh", (4, False)),
        ("for i in {0..5}; do (python main.py > $i.log) & done", "train.sh", (6, False)),
        ("go() { python main.py --rank $1; }\ngo 0 &\ngo 1 &\nwait", "train.sh", (2, False)),
        ("python main.py --rank 0 &\npython main.py --rank 1 &\nwait", "train.sh", (2, False)),
        ("for i in 0 1 2; do if [ $i = 2 ]; then python main.py; else python main.py & fi; done", "t.sh", (3, False)),
        ("i=0; while [ $i -lt 2 ]; do python main.py & let i++; done", "train.sh", (2, False)),
        ("RANK_SIZE=8; for i in $(seq 0 $RANK_SIZE); do python main.py & done", "train_8p.sh", (8, False)),
        ("RANK_SIZE=1; python main.py --world-size 1", "train_8p.sh", (8, True)),
        ("for seed in 1 2 3; do python main.py --seed $seed; done", "train.sh", (1, False)),
    ],
)
def test_devices(read, text, name, expected):
    assert told(read(text, name), "devices") == expected


EIGHT = "torchrun --nproc_per_node 8 main.py"
SAMPLER = "s = DistributedSampler(d)\nDataLoader(d, batch_size=args.batch_size, sampler=s)\n"


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("python main.py --batch-size 32", {}, (32, False)),
        ("b=`expr 4 \\* 8`; python main.py --batch-size $((b / 2))", {}, (16, False)),
        ("batch_size=32; python main.py --batch-size 16 --eval-batch-size 4", {}, (16, False)),
        ("batch_size=32; python main.py --batch-size $(cat size)", {}, (None, True)),
        ("if grep -q 910B info; then b=64; else b=32; fi; python main.py -b $b", {}, (None, True)),
        ("for b in 16 32; do python main.py -b $b; done", {}, (None, True)),
        (f"{EIGHT} --per_device_train_batch_size 32", {}, (32, False)),
        (f"{EIGHT} --micro-batch-size 2 --global-batch-size 64", {}, (2, False)),
        (f"{EIGHT} SOLVER.IMS_PER_BATCH 64", {}, (8, False)),
        (f"{EIGHT} --batch-size 64", {}, (None, True)),
        (f"{EIGHT} --batch-size 4", {}, (4, False)),
        (f"{EIGHT} --batch-size 64", {"main.py": SAMPLER}, (64, False)),
        (f"{EIGHT} --batch-size 64", {"main.py": f"args.batch_size //= args.world_size\n{SAMPLER}"}, (8, False)),
        (f"WORLD_SIZE=8; batch_size=$((32 * WORLD_SIZE)); {EIGHT} -b $batch_size", {}, (32, False)),
        (f"total_batch=512; {EIGHT} -b $((total_batch / 8))", {}, (64, False)),
        (script(), {}, (64, True)),
        (script(), {"main.py": "loader = create_loader(data, batch_size=args.batch_size)"}, (512, False)),
        (script(), {"main.py": f"args.batch_size = int(args.batch_size / n)\n{SAMPLER}"}, (64, True)),
        (script(batch=16), {}, (None, True)),
        (script() + "FPS=`awk 'BEGIN{print '${batch_size}'/'${time}'*8}'`", {}, (512, False)),
        (script() + "ms=`awk 'BEGIN{print '${batch_size}'*1000/'${FPS}'}'`", {}, (64, True)),
        (script(), {"test/train_1p.sh": script(batch=64, devices=1)}, (64, False)),
        (script(LOOP_OF_RANKS), {"test/train_1p.sh": script(batch=512, devices=1)}, (512, True)),
    ],
)
def test_batch_size_per_device(read, text, files, expected):
    name = "train_8p.sh" if "RANK_SIZE" in text else "train.sh"
    assert told(read(text, name, **files), "batch_size") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("python main.py --bf16 True --fp16 False", "bf16"),
        ("python main.py --fp16 False", "fp32"),
        ("python main.py --amp --opt-level O0", "fp32"),
        ("python main.py AMP 1 OPT_LEVEL O2 SEED 1", "fp16"),
        ("python main.py --apex --apex-opt-level O2", "fp16"),
        ("python main.py --amp --amp-dtype bfloat16", "bf16"),
        ("accelerate launch --mixed_precision=no main.py", "fp32"),
        ('mode=${1:-half}; if [ "$mode" = half ]; then more="--fp16"; fi; python main.py $more', "fp16"),
        ("precision_mode=must_keep_origin_dtype; python main.py", "fp32"),
        ("# --fp16\necho --bf16; python main.py", None),
        ("python main.py --precision $(cat file)", None),
    ],
)
def test_precision(read, text, expected):
    assert told(read(text), "precision") == (expected, expected is None)


@pytest.mark.parametrize(
    ("text", "files", "expected"),
    [
        ("python main.py", {"main.py": "import os, paddle"}, (True, False)),
        ("python main.py", {"main.py": "from engine import go", "engine.py": "import torch.nn as nn"}, (True, False)),
        ("python main.py", {"main.py": "import mindspore"}, (None, False)),
        ("python main.py", {"main.py": "print(1)"}, (None, True)),
        ("export PYTHONPATH=$PYTHONPATH:.; python main.py", {}, (True, False)),
        ("export PYTHONPATH=.; python main.py", {}, (None, True)),
        ("sudo python main.py", {}, (None, True)),
    ],
)
def test_instrument_is_on_where_it_works(read, text, files, expected):
    assert told(read(text, **files), "instrument") == expected


DATA = "${NET_DATA_PATH:-${DATA_PATH}}"
SPACED = "while [ $# -gt 0 ]; do\n case $1 in\n --data_path)\n data_path=$2; shift 2;;\n *) shift;;\n esac\ndone\n"
JOINED = (
    'for a in "$@"; do\n case "$a" in\n --data_path=*) data_path="${a#*=}";;\n --ckpt=*) ckpt=${a#*=};;\nesac\ndone\n'
)


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (ARGUMENTS, [f"--data_path={DATA}"]),
        (f"data_path=/data/imagenet\n{ARGUMENTS}", ["--data_path=${NET_DATA_PATH:-/data/imagenet}"]),
        (f"data_path=$HOME/imagenet\n{ARGUMENTS}", []),
        (SPACED + '[ -n "$data_path" ] || exit 1\n', ["--data_path", DATA]),
        (JOINED, [f"--data_path={DATA}"]),
        (JOINED + 'if [ -z "$ckpt" ]; then exit 1; fi\n', [f"--data_path={DATA}", "--ckpt=${NET_CKPT:-${CKPT}}"]),
        ("data_path=$1\n", [DATA]),
        (JOINED.replace("ckpt", "device_id") + "[ $device_id ] || exit 1\n", [f"--data_path={DATA}", "--device_id=0"]),
    ],
)
def test_required_arguments_become_variables(read, text, arguments):
    reading = read(text + "python main.py --data $data_path")
    assert (reading.keys["command"][2:], "command" in reading.doubts) == (arguments, False)


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("if [ $# -lt 2 ]; then\n exit 1\nfi\npython main.py", "would exit at line 2"),
        ("export A=1", "no training command"),
        ("for b in 16 32; do python main.py -b $b; done", "trains more than once"),
        ("python train_it.py", "train_it.py was not found"),
        ("torchrun --nnodes 2 --nproc_per_node 8 main.py", "one of 2 hosts"),
        ("python main.py\nif [ a ]; then (", "was not understood"),
    ],
)
def test_script_that_needs_a_hand_says_why(read, text, doubt):
    assert doubt in " ".join(read(text).doubts.values())


def test_training_is_told_from_its_helpers_and_followed_into_another_script(read):
    text = "python prepare.py -b 1\nbash tools/dist.sh 4 --fp16 > log &\nwait\npython eval.py --batch-size 7 > log2"
    reading = read(text, **{"tools/dist.sh": 'N=$1\ntorchrun --nproc_per_node=$N $(dirname "$0")/../main.py ${@:2}'})
    assert (reading.keys["devices"], reading.keys["precision"], told(reading, "batch_size")) == (
        4,
        "fp16",
        (None, True),
    )


def test_device_that_the_platform_would_name_is_the_leases_first(read):
    assert read("python main.py --npu=$ASCEND_DEVICE_ID").keys["env"] == {"ASCEND_DEVICE_ID": "0"}


def test_megatron_is_read_from_its_log_and_counted_in_samples(read):
    keys = read(f"G=$((2*48)); {EIGHT} --micro-batch-size 2 --global-batch-size $G --train-iters 9 --seq-length 8").keys
    assert (keys["reader"], keys["measure"]) == ("megatron", {"unit": "samples/s", "samples_per_step": 96})


@pytest.mark.parametrize(
    ("command", "source", "keys"),
    [
        ("python main.py", "import time", {}),
        ("python main.py", "import torch", {"instrument": True}),
        ("python -I main.py", "import torch", {}),
        ("python -m main", "import paddle", {"instrument": True}),
        ("torchrun --nproc_per_node 2 main.py", "", {"devices": 2, "instrument": True}),
        ("bash go.sh", "import torch", {"instrument": True}),
        (
            "python main.py",
            "from transformers import AutoTokenizer",
            {"instrument": True, "measure": {"unit": "samples/s"}},
        ),
    ],
)
def test_command_gets_the_keys_that_its_first_run_needs(tmp_path: Path, command, source, keys):
    (tmp_path / "main.py").write_text(source)
    (tmp_path / "go.sh").write_text("python main.py > log")
    assert keys_for_command(command.split(), tmp_path) == keys
