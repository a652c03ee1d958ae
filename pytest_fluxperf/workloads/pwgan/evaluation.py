"""The evaluation of a trained generator on clips that it has not seen."""

from pathlib import Path
from statistics import fmean

import numpy as np
import paddle
import soundfile

from pytest_fluxperf.workloads.pwgan.losses import StftLoss
from pytest_fluxperf.workloads.pwgan.model import Generator
from pytest_fluxperf.workloads.pwgan.params import Params
from pytest_fluxperf.workloads.pwgan.stages import store

_MAX_DEV_CLIPS = 8


@paddle.no_grad()
def dev_loss(generator: Generator, stft_loss: StftLoss, params: Params) -> float:
    """Return the mean STFT loss on the first sequence of up to 8 dev clips. A short clip is repeated."""
    losses = []
    for clip in store.read_clips(params.data, "dev")[:_MAX_DEV_CLIPS]:
        feats = np.resize(np.load(params.data / "dev" / clip.feats), (params.segment_frames, params.mels))
        wave = np.resize(np.load(params.data / "dev" / clip.wave), (1, 1, params.segment_frames * params.hop))
        both = stft_loss(_generate(generator, feats, params), paddle.to_tensor(wave))
        losses.append(sum(loss.item() for loss in both))
    return fmean(losses)


@paddle.no_grad()
def vocode(generator: Generator, params: Params, folder: Path) -> Path:
    """Generate the whole first test clip from its features, write it as a WAV file, and return the path."""
    clip = store.read_clips(params.data, "test")[0]
    wave = _generate(generator, np.load(params.data / "test" / clip.feats), params).numpy().ravel()
    path = folder / f"{clip.utt_id}.wav"
    soundfile.write(path, wave.clip(-1, 1), params.sample_rate, subtype="PCM_16")
    return path


def _generate(generator: Generator, feats: np.ndarray, params: Params) -> paddle.Tensor:
    mel = np.pad(feats.T, ((0, 0), (params.context_frames,) * 2), mode="edge")
    noise = np.random.RandomState(params.seed).standard_normal((1, 1, len(feats) * params.hop)).astype(np.float32)
    return generator(paddle.to_tensor(noise), paddle.to_tensor(np.ascontiguousarray(mel[None])))
