"""A launch script of the usual shape is converted, recorded and gated with no edit, and a hidden crash is red."""

from importlib.util import find_spec

import pytest

from kit.scripted import TRAINER
from scripts.zoo import ARGUMENTS, EITHER_FOLDER, convert

SCRIPT = """#!/bin/bash
Network="Tiny"
batch_size=16
export RANK_SIZE=2
data_path=""
{arguments}
{folder}
fresh() {{
    rm -rf ${{tests}}/output/$1
    mkdir -p ${{tests}}/output/$1
}}
{launch}
wait
log=${{tests}}/output/0/train_0.log
FPS=`grep -a -c -i loss $log`
echo "------------------ Final result ------------------"
echo "Final Performance images/sec : $FPS"
echo "Final Train Accuracy : `grep -a 'Acc@1' $log | tail -1 | awk '{{print $3}}'`"
echo "ActualFPS = $FPS" >> ${{tests}}/output/0/${{Network}}_bs${{batch_size}}_${{RANK_SIZE}}p_perf.log
"""
ONE_TRAINER = """
fresh 0
nohup python3 main.py 0 --data $data_path --batch-size=$batch_size > ${tests}/output/0/train_0.log 2>&1 &
"""
LOOP_OF_RANKS = """
for((id=0;id<RANK_SIZE;id++)); do
    fresh $id
    export RANK=$id WORLD_SIZE=$RANK_SIZE
    nohup python3 main.py --data $data_path --batch-size=$batch_size > ${tests}/output/$id/train_$id.log 2>&1 &
done
"""
# Only the first rank prints. A rank that is told to crash does so when the training is over.
WITH_TORCH = """
import os
import torch

torch.manual_seed(0)
torch.distributed.init_process_group("gloo")
rank, model = torch.distributed.get_rank(), torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
for step, inputs in enumerate(torch.randn(30, 8, 4)):
    loss = (model(inputs) - inputs.sum(1, keepdim=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if not rank:
        print("this is batch", step, "and its loss is", loss.item())
torch.distributed.destroy_process_group()
assert os.environ.get("CRASHING_RANK") != str(rank), "cannot save"
if not rank:
    print(" * Acc@1 71.500 Acc@5 90.250")
"""


def gate(project, launch, trainer, crash):
    """Return the case, its recorded baseline, and the result of a run with a crash."""
    script = SCRIPT.format(arguments=ARGUMENTS, folder=EITHER_FOLDER, launch=launch)
    project.write("models/tiny/test/train_performance_2p.sh", script)
    project.write("models/tiny/test/env_npu.sh", "export OMP_NUM_THREADS=1\n")
    project.write("models/tiny/main.py", trainer)
    (case,) = convert(project).values()
    # Gating the weights would take one more run to record.
    project.record("--fluxperf-set", "tolerance.weights=off", DATA_PATH=project.path)
    # The speed of so short a training says nothing.
    assert project.run("--fluxperf-set", "tolerance.throughput=off", DATA_PATH=project.path).ret == 0
    assert "loss_curve" in [check["metric"] for check in project.result["checks"]]
    project.run(DATA_PATH=project.path, **crash)
    assert (project.result["failures"], project.result["attempts"][0]["exit_code"]) == (["crash"], 0)
    return case


def test_script_with_one_trainer(project):
    case = gate(project, ONE_TRAINER, TRAINER.read_text(), {"EACH": "assert step < 9"})
    assert (case.get("instrument"), project.baseline["method"]["reader"]) == (None, "mmengine")
    assert project.result["headline"].endswith("AssertionError (in models/tiny/test/output/0/train_0.log)")


@pytest.mark.framework
@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_script_with_a_loop_of_ranks(project):
    case = gate(project, LOOP_OF_RANKS, WITH_TORCH, {"CRASHING_RANK": 1})
    assert (case["instrument"], project.baseline["last_step"]) == (True, 30)
    assert project.baseline["metrics"]["final_train_accuracy"] == 71.5
    assert project.result["headline"].endswith("cannot save (in models/tiny/test/output/1/train_1.log)")
