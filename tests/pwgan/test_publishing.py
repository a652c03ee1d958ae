"""Which cases reach the dashboards, and the figures of use that they take along. Nothing is trained here."""

import json

import pytest
import yaml

from pwgan.suite import CASES
from pytest_fluxperf.cases.loader import Loader
from pytest_fluxperf.devices.sampling.records import End, Header, Sample, SampledDevice, line_of
from pytest_fluxperf.workloads.pwgan.dashboard import device_use, publish


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Publishes the start of the cases in a file, or of one with these keys, and returns the names of all logs."""
    monkeypatch.setenv("LOG_PATH_INDEX_DIR", str(tmp_path / "index"))
    monkeypatch.setenv("TRAIN_LOG_DIR", str(tmp_path / "train_log"))

    def names(path=None, **keys):
        if not path:
            path = tmp_path / "case.yaml"
            path.write_text(yaml.safe_dump({"extends": str(CASES / "_pwgan_smoke.yaml"), **keys}))
        for case in Loader("cpu").load(path):
            publish(case, None, tmp_path)
        return [{log.name for log in tmp_path.glob(f"{folder}/*")} for folder in ("index", "train_log")]

    return names


def test_of_the_shipped_cases_only_the_production_ones_are_published(published, tmp_path):
    index, train_logs = published(CASES / "pwgan.yaml")
    models = "pwgan_bs6", "pwgan_bs26", "pwgan_adversarial_bs6"
    assert index == {f"speech_{model}_fp32_speed_{devices}" for model in models for devices in ("1gpus", "8gpus8p")}
    assert {"pwgan_sp_bs6_fp32_1", "pwgan_mp_bs26_fp32_8", "pwgan_smoke_mp_bs2_fp32_2"} < train_logs
    record = json.loads((tmp_path / "index/speech_pwgan_bs6_fp32_speed_8gpus8p").read_text().splitlines()[-1])
    assert record["log_file"] == str(tmp_path / "train_log/pwgan_mp_bs6_fp32_8")


def test_without_a_folder_for_training_logs_the_log_names_itself(published, tmp_path, monkeypatch):
    monkeypatch.delenv("TRAIN_LOG_DIR")
    (name,), train_logs = published(marks=["smoke", "dashboard"])
    log = tmp_path / "index" / name
    assert (json.loads(log.read_text().splitlines()[-1])["log_file"], train_logs) == (str(log), set())


@pytest.mark.parametrize("devices", [2, 3, 32])
def test_device_count_that_crashes_the_importer_is_never_published(published, devices):
    with pytest.warns(UserWarning, match=f"not written to LOG_PATH_INDEX_DIR.*crashes on a log of {devices} devices"):
        assert published(devices=devices, marks=["dashboard"]) == [set(), {f"pwgan_smoke_mp_bs2_fp32_{devices}"}]


# The use in each sample: loading, training with a stall, and the end.
TRAINING = [0, 0, 90, 0, 60, 0]


@pytest.mark.parametrize(
    ("devices", "use"),
    [
        ([TRAINING], 50),
        ([TRAINING, [80, None, 80]], 130),
        ([TRAINING, [0, 0]], 50),
        ([TRAINING, []], None),
        ([[None]], None),
        ([[]], None),
    ],
    ids=["one", "two", "one idle", "one unsampled", "no values", "no samples"],
)
def test_use_comes_from_the_samples_or_is_left_out(tmp_path, devices, use):
    sampled = tuple(SampledDevice(number, f"npu-{number}-0", 3000) for number in range(len(devices)))
    samples = [
        Sample(second, number, percent, 9000)
        for number, series in enumerate(devices)
        for second, percent in enumerate(series)
    ]
    records = Header(1, "n1", "npu", sampled, 0), *samples, End(10)
    (tmp_path / "device-samples.jsonl").write_bytes(b"".join(map(line_of, records)))
    assert device_use(tmp_path) == use
