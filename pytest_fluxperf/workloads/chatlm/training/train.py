"""The one training loop, for pretraining, SFT and DPO."""

from itertools import islice
from pathlib import Path

from accelerate import Accelerator

from pytest_fluxperf.probe import Probe
from pytest_fluxperf.workloads import RunSettings, torch_ranks
from pytest_fluxperf.workloads.chatlm.data.rows import Rows
from pytest_fluxperf.workloads.chatlm.meter import Meter
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.t5 import adapter, model
from pytest_fluxperf.workloads.chatlm.training import checkpoints, ranks
from pytest_fluxperf.workloads.chatlm.training.learner import Learner
from pytest_fluxperf.workloads.chatlm.training.objectives import Likelihood, Preference
from pytest_fluxperf.workloads.chatlm.training.schedule import Schedule


def run(settings: RunSettings[Params]) -> None:
    accelerator = ranks.join(settings)
    _train(settings, accelerator)
    torch_ranks.leave(accelerator)


def _train(settings: RunSettings[Params], accelerator: Accelerator) -> None:
    params = settings.params
    columns = (Preference if params.stage == "dpo" else Likelihood).columns
    schedule = Schedule.of(settings, Rows(str(params.train_file), columns), accelerator.num_processes)
    held_out = {split: Rows(file, columns) for split, file in params.held_out.items()}
    learner = Learner(settings, accelerator)
    done = checkpoints.resume(learner, schedule, Path(params.resume_from).expanduser()) if params.resume_from else 0
    accelerator.print(
        f"{params.stage}: steps {done + 1} to {schedule.last_step}, {schedule.steps_per_epoch} to an epoch"
    )

    meter = Meter(accelerator.num_processes, accelerator.device)
    for step, rows in schedule.steps(done):
        figures = {**learner.update(step, rows, schedule.rate(step)), "learning_rate": schedule.rate(step)}
        seconds = meter.step(step, len(rows), **figures)
        if step % params.log_every == 0 or step in (done + 1, schedule.last_step):
            figures |= {"samples/s": len(rows) / seconds, "tokens/s": figures.pop("tokens") / seconds}
            accelerator.print(
                f"step {step}/{schedule.last_step}", *(f"{k} {v:.5g}" for k, v in figures.items()), sep="  "
            )
        if params.save_every and step % params.save_every == 0:
            loss = learner.evaluate(held_out["validation"])["loss"] if "validation" in held_out else None
            if accelerator.is_main_process:
                checkpoints.save(learner, schedule, step, loss, settings.output_dir / "checkpoints")
            accelerator.wait_for_everyone()
            meter.restart()

    scores = {f"{split}_{k}": v for split, rows in held_out.items() for k, v in learner.evaluate(rows).items()}
    if params.bleu:
        scores["test_bleu4"] = learner.bleu4(held_out["test"])
    if accelerator.is_main_process:
        meter.finish()
        for name, value in scores.items():
            meter.figure(name, value)
        _save_result(settings, learner, schedule.rows, meter.probe)


def _save_result(settings: RunSettings[Params], learner: Learner, rows: Rows, probe: Probe) -> None:
    trained = learner.model
    if settings.params.lora_rank:
        model.save(trained, learner.tokenizer, settings.output_dir / "adapter")
        trained = adapter.merge(trained, learner.encoder.batch(list(islice(rows, settings.batch_size))), probe)
    model.save(trained, learner.tokenizer, settings.output_dir / "model")
