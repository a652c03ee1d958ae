"""Pretrains a tiny T5 until it has memorised the corpus: `python -m <this module> CORPUS FOLDER`."""

import argparse
from pathlib import Path

from pytest_fluxperf.workloads import RunSettings
from pytest_fluxperf.workloads.chatlm.params import Params
from pytest_fluxperf.workloads.chatlm.training import train


def make(corpus: Path, folder: Path) -> None:
    """Train the model into `folder/model`. Its greedy choices are far from ties, so they are the same on every CPU."""
    params = Params(
        stage="pretrain",
        tokenizer=str(corpus / "tokenizer"),
        train_file=str(corpus / "pretrain_train.parquet"),
        d_model=64,
        d_ff=128,
        d_kv=16,
        num_heads=4,
        num_layers=1,
        num_decoder_layers=1,
        # ReLU's gradient jumps at zero, so differences in rounding would make the losses on two CPUs diverge.
        feed_forward_proj="gated-gelu",
        dropout=0,
        epochs=12,
        # AdamW, or a higher rate, would also make them diverge.
        optimizer="adafactor",
        schedule="one-cycle",
        learning_rate=4e-4,
        warmup_steps=20,
    )
    sizes = {"batch_size": 16, "grad_accum": 1, "devices": 1, "steps": None}
    settings = {"params": params, "precision": "fp32", "accelerator": "cpu", "output_dir": folder, "port": 0, **sizes}
    train.run(RunSettings[Params].model_validate(settings))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pretrain a tiny T5 on the small chat corpus.")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    make(**vars(parser.parse_args()))
