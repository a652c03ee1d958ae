"""What the stored samples of a run's devices say."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_fluxperf.devices.sampling.records import End, Header, Sample, SampledDevice, file_name, line_of
from pytest_fluxperf.errors import FluxperfError
from pytest_fluxperf.metrics.device_samples import read_device_samples

VERSION_1 = """\
{"version":1,"host":"n1","accelerator":"cuda","devices":[{"id":3,"key":"GPU-a","idle_mb":500}],"started":100.0}
{"time":100.5,"error":"Driver Not Loaded"}
{"time":101,"device":3,"use_percent":9,"memory_mb":1500,"temperature_c":60,"clock_mhz":1980,"full_clock_mhz":1980,\
"throttled":[],"strangers":[]}
{"time":102,"device":3,"use_percent":99,"memory_mb":1500,"temperature_c":91,"clock_mhz":990,"full_clock_mhz":1980,\
"throttled":["heat"],"strangers":[]}
{"time":103,"device":3,"use_percent":null,"memory_mb":1500,"temperature_c":null,"clock_mhz":null,\
"full_clock_mhz":null,"throttled":null,"strangers":[]}
{"ended":104.0}
"""


def write(folder, samples, rank=0, idle=3000, ended=None):
    """Write a node's file for one NPU, with a sample each second. A sample is its memory, or its fields."""
    fields = [sample if isinstance(sample, dict) else {"memory_mb": sample} for sample in samples]
    records = [
        Header(1, f"n{rank}", "npu", (SampledDevice(3, "npu-3-0", idle),), 0.0),
        *(Sample(second + 0.5, 3, **own) for second, own in enumerate(fields)),
        End(ended or len(samples)),
    ]
    (folder / file_name(rank)).write_bytes(b"".join(map(line_of, records)))
    return read_device_samples(folder)


def test_version_1_is_read(tmp_path):
    (tmp_path / "device-samples.jsonl").write_text(VERSION_1)
    samples = read_device_samples(tmp_path)
    assert samples.peak_memory_bytes == 1000 << 20
    assert samples.troubles(100, 104) == [
        "gpu 3 was throttled in 50% of the samples (1 of 2): "
        "its clock was 990 MHz instead of 1980, it was at up to 91 C, the cause was heat"
    ]
    assert samples.troubles(102.5, 104) == []


def test_later_version_is_refused_with_its_fix(tmp_path):
    (tmp_path / "device-samples.jsonl").write_text('{"version": 2}\n')
    with pytest.raises(FluxperfError, match=r"device-samples\.jsonl has version 2.*upgrade"):
        read_device_samples(tmp_path)


@pytest.mark.parametrize(
    ("samples", "keys", "peak_mb"),
    [
        pytest.param([3000, 5000, *[9000] * 5, 3000], {}, 6000, id="steady"),
        pytest.param([*[9000] * 50, 20000, 20000, 20000], {}, 6000, id="spike"),
        pytest.param([*[9000] * 40, *[20000] * 10], {}, 17000, id="second phase"),
        pytest.param(range(9000, 19000, 100), {}, 15000, id="leak"),
        pytest.param([3000, *[9000] * 5], {"idle": 6000}, 6000, id="leased while memory was being freed"),
        pytest.param([*[30000] * 5, *[{"memory_mb": 9000, "strangers": ()}] * 5], {}, 6000, id="before the run came"),
        pytest.param([3000, 3000, 3000, 9000, 9000], {}, None, id="too few"),
        pytest.param([3000, 4000, 6000, 8000, 9000], {}, None, id="still loading"),
        pytest.param([3010] * 9, {}, None, id="never used"),
        pytest.param([9000] * 9, {"ended": 60}, None, id="driver hung"),
        pytest.param([9000] * 9, {"idle": None}, None, id="busy when leased"),
        pytest.param([*[9000] * 9, {"memory_mb": 9000, "strangers": (7,)}], {}, None, id="stranger"),
    ],
)
def test_peak_memory(tmp_path, samples, keys, peak_mb):
    assert write(tmp_path, samples, **keys).peak_memory_bytes == (peak_mb and peak_mb << 20)


def test_peak_is_the_fullest_devices_and_needs_every_node(tmp_path):
    write(tmp_path, [9000] * 9)
    assert write(tmp_path, [10000] * 9, rank=1).peak_memory_bytes == 7000 << 20
    assert write(tmp_path, [], rank=1).peak_memory_bytes is None
    (tmp_path / file_name(1)).write_text("")
    assert read_device_samples(tmp_path).peak_memory_bytes is None


def test_rare_throttling_is_no_trouble_and_a_node_is_named(tmp_path):
    write(tmp_path, [{"throttled": ("heat",)}, *[{"throttled": ()}] * 19])
    assert write(tmp_path, [{"strangers": (8, 7)}, {}], rank=1).troubles(0, 20) == [
        "npu 3 of n1 was shared with a stranger in 50% of the samples (1 of 2): processes 7, 8 are not part of the run"
    ]


@given(st.integers(0, len(VERSION_1)), st.integers(0, 40), st.binary(max_size=8) | st.just(b"NaN"))
def test_damaged_file_never_raises_unless_it_claims_a_later_version(tmp_path, start, length, junk):
    start, whole = max(start, len('{"version":1,')), VERSION_1.encode()
    (tmp_path / "device-samples.jsonl").write_bytes(whole[:start] + junk + whole[start + length :])
    if samples := read_device_samples(tmp_path):
        assert samples.peak_memory_bytes is None or samples.peak_memory_bytes > 0
        assert len(samples.troubles(0, math.inf)) <= 2
