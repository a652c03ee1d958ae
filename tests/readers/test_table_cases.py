"""Cases that are gated on a table, a summary or an evaluation, and baselines that are imported from such files."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from kit.commands import fluxperf
from readers.dialect_samples import falling, log_in
from readers.samples import TRACEBACK, megatron

IMPORT = ("net_bs1_fp32_1p", "--baseline-platform", "lab")


def test_table_gates_a_case_and_yesterdays_never_passes(project):
    rows = "".join(f"{step},{falling(step)},0.5,\n" for step in range(1, 21))
    project.write("cases/rows.txt", f"it,cost,seconds,val_acc\n{rows}20,,,")
    command = ["sh", "-c", 'test -z "$ACC" || (cat rows.txt; echo $ACC) > metrics.csv']
    reader = {"file": "*.csv", "step": "it", "loss": "cost"}
    project.case(command=command, steps=20, reader=reader, tolerance={"val_acc": "1%"})
    project.record(ACC=0.9)
    assert (project.baseline["throughput"], project.baseline["metrics"]) == ([2], {"val_acc": 0.9})
    for accuracy, failures in [("0.9", []), ("", ["no-metrics"]), ("0.8", ["accuracy"])]:
        project.run(ACC=accuracy)
        assert project.result["failures"] == failures


def test_summary_gates_a_case_and_an_empty_value_fails_it(project):
    script = 'mkdir -p output/0; printf "ActualFPS = $FPS\\nActualLoss = 1.5\\n" > output/0/net.log'
    project.case(command=["sh", "-c", script], reader="summary")
    project.record(FPS=200)
    assert (project.baseline["throughput"], project.baseline["final_loss"]) == ([200], 1.5)
    for speed, failures in [(150, ["throughput"]), ("", ["no-metrics"])]:
        project.run("--fluxperf-confirm=0", FPS=speed)
        assert project.result["failures"] == failures


def test_imported_log_gates_the_accuracy_in_one_direction(project):
    project.write("cases/train.txt", log_in("imagenet"))
    command = ["sh", "-c", 'cat train.txt; echo " * Acc@1 $ACC"']
    project.case(command=command, steps=20, reader="imagenet", tolerance={"Acc@1": {"rel": "1%", "better": "higher"}})
    assert (
        fluxperf("baselines", "import", project.write("gpu.log", log_in("imagenet") + " * Acc@1 70"), *IMPORT)[0] == 0
    )
    for accuracy, failures in [(75, []), (65, ["accuracy"])]:
        project.run("--baseline-platform", "lab", ACC=accuracy)
        assert project.result["failures"] == failures


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (megatron() + TRACEBACK, "the run crashed"),
        (megatron(range(1, 6)), "the run was to go to step 10, and the file ends at step 5"),
        (megatron(loss=lambda step: float("nan")), "not finite at step 1"),
        ("world size: 8\n" + megatron(), "a world size of 8"),
        ("epoch,train_loss\n1,2.5\n2,1.5\n", "give the case 'reader: {file: GLOB}'"),
        ("hello\n", "found no steps"),
    ],
    ids=["crash", "short", "nan", "world size", "epochs", "nothing"],
)
def test_import_refuses_a_file_that_shows_no_sound_run_of_the_case(project, text, words):
    project.case(steps=None)
    done = fluxperf("baselines", "import", project.write("old.log", text), *IMPORT)
    assert (done.status, words in done.err, project.baselines) == (1, True, [])


def test_import_takes_the_trainers_state(project):
    state = {"global_step": 50, "log_history": [{"step": 25, "loss": 2}, {"step": 50, "loss": 1, "eval_f1": 0.5}]}
    project.case()
    assert fluxperf("baselines", "import", project.write("trainer_state.json", json.dumps(state)), *IMPORT).status == 0
    assert (project.baseline["final_loss"], project.baseline["metrics"]) == (1, {"eval_f1": 0.5})


TRAINERS = """
import lightning, torch, transformers
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def forward(self, labels):
        return {"loss": self.weight.square().sum(), "logits": labels}
    def training_step(self, batch):
        self.log("train_loss", self(batch)["loss"], on_epoch=True)
        return self(batch)["loss"]
    def validation_step(self, batch):
        self.log("val_acc", 0.75)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)

data = torch.utils.data.DataLoader(torch.zeros(10))
loggers = [CSVLogger("csv"), TensorBoardLogger("events")]
lightning.Trainer(max_epochs=2, log_every_n_steps=5, logger=loggers, accelerator="cpu").fit(Net(), data, data)

class Plain(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    forward = Net.forward

settings = transformers.TrainingArguments(
    "hf", max_steps=20, logging_steps=1, eval_strategy="steps", eval_steps=10, report_to="tensorboard", use_cpu=True,
    optim="sgd", learning_rate=0.05, lr_scheduler_type="constant", max_grad_norm=0, save_strategy="no",
)
rows, figures = [{"labels": 0.0}] * 8, lambda _: {"accuracy": 0.75}
trainer = transformers.Trainer(Plain(), settings, train_dataset=rows, eval_dataset=rows, compute_metrics=figures)
trainer.train()
trainer.save_state()
"""


@pytest.mark.framework
def test_files_of_lightning_and_the_trainer_give_the_same_training(tmp_path):
    if not find_spec("lightning"):
        pytest.skip("Lightning is not installed")
    subprocess.run([sys.executable, "-c", TRAINERS], cwd=tmp_path, check=True, capture_output=True)
    for name in ("csv/lightning_logs/version_0/metrics.csv", "events", "hf/trainer_state.json", "hf/runs"):
        found = fluxperf("read", tmp_path / name, "--json").json
        assert (found["last_step"], found["last_loss"]) == (20, pytest.approx(0.81**19, rel=0.005)), name
        assert found["metrics"]["eval_accuracy" if name.startswith("hf") else "val_acc"] == 0.75, name
