import shutil
import subprocess

import pytest

pytestmark = [pytest.mark.framework, pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng")]
SENTENCES = ["The night run has begun.", "Eight cards share one host.", "The loss is falling.", "Well done."]


def speak(folder, sentences):
    """A corpus whose durations know only where each clip's sound begins and ends."""
    import soundfile

    (folder / "Wave").mkdir(parents=True)
    with (folder / "durations.txt").open("w") as durations:
        for number, sentence in enumerate(sentences, 1):
            subprocess.run(["espeak-ng", "-w", path := folder / "Wave" / f"{number:06}.wav", sentence], check=True)
            wave, rate = soundfile.read(path)
            start, end, total = (int(n * 80 / rate) for n in (*(abs(wave) > 0.01).nonzero()[0][[0, -1]], len(wave)))
            print(f"{number:06}|espeak|sil {start} speech {end - start} sil {total - end}", file=durations)


@pytest.mark.slow
def test_full_size_model_trains_on_speech(suite, tmp_path):
    speak(tmp_path / "corpus", SENTENCES)
    params = {"segment_frames": 6, "discriminator_start": 2}
    suite.case("production", accelerator="cpu", steps=3, measure={"window": [2, 3]}, cooldown=0, params=params)
    result = suite.run(PWGAN_CORPUS=tmp_path / "corpus")
    assert (result["failures"], result["metrics"]["last_step"]) == (["no-baseline"], 3)
    assert result["metrics"]["dev_loss"] > 0

    name, lines, record = suite.dashboard
    assert "generator: 1330151 parameters" in "".join(lines)
    assert ["discriminator_loss" in line for line in lines if "iter:" in line] == [False, False, True]
    # A missing baseline is no failure of the training.
    assert (name, record["JOB_FAIL_FLAG"]) == ("speech_pwgan_bs1_fp32_speed_1gpus", 0)
