import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit.npus import common_answer, info_table
from pytest_fluxperf.devices.hardware import ascend
from pytest_fluxperf.devices.hardware.npu_smi import Clock, parse_clocks, parse_info, parse_map
from pytest_fluxperf.errors import FluxperfError

TWO_CHIPS = """\
| NPU   Name   | Health | Power(W) Temp(C) Hugepages-Usage(page)|
| Chip  Phy-ID | Bus-Id | AICore(%) Memory-Usage(MB) HBM-Usage(MB) |
+==+
| 3  Ascend910 | OK     | 150.0  30  0 / 0 |
| 0  6         | 0000:01:00.0 | 0  0 / 0  3000 / 65536 |
+--+
| 3  Ascend910 | Alarm  | -  30  0 / 0 |
| 1  7         | NA     | 0  0 / 0  3100/ 65536 |
+==+
| NPU  Chip | Process id | Process name | Process memory(MB) | Process id in container |
| 3    1    | 77         |              | 100                | NA |
[WARNING] something
"""


def test_two_chips_on_a_card_are_two_devices_ranked_without_a_map(npus):
    npus.answer(TWO_CHIPS)
    found = [(d.id, d.key, d.health, d.memory_used_mb, d.busy) for d in ascend.inventory().devices]
    assert found == [(0, "npu-3-0", "OK", 3000, False), (1, "npu-3-1", "Alarm", 3100, True)]


def test_logical_ids_come_from_the_map(npus):
    npus.answer(TWO_CHIPS, "NPU ID  Chip ID  Chip Logic ID  Chip Name\n-1 0 - Mcu\n3 0 6 Ascend910\n3 1 7 Ascend910\n")
    assert [device.id for device in ascend.inventory().devices] == [6, 7]


def test_much_memory_in_use_is_busy_even_with_no_process_shown(npus):
    npus.answer(info_table(2).replace("3300 /", "40000/", 1))
    assert [device.busy for device in ascend.inventory().devices] == [True, False]


@pytest.mark.parametrize(("mask", "ids"), [("4,5,7", [4, 5, 7]), ("1,9,2", [1]), ("2, 3", [2]), ("", [])])
def test_inherited_mask_is_read_as_the_runtime_reads_it(npus, monkeypatch, mask, ids):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", mask)
    assert [device.id for device in ascend.inventory().devices] == ids


@pytest.mark.parametrize("status", [0, 1])
def test_error_reply_is_quoted_with_its_fix(npus, status):
    npus.script(f"echo 'the device is used. ret is -8020'; exit {status}")
    with pytest.raises(FluxperfError, match=r"ret is -8020.*another container"):
        ascend.inventory()


def test_hung_npu_smi_is_given_up_on(npus, monkeypatch):
    monkeypatch.setattr(ascend, "ANSWER_SECONDS", 0.3)
    npus.script("sleep 600")
    with pytest.raises(FluxperfError, match="timed out"):
        ascend.inventory()


def test_versions_of_driver_and_cann_are_found(npus, tmp_path, monkeypatch):
    (tmp_path / "ascend_toolkit_install.info").write_text("innerversion=V1\nversion=8.2.RC1\ncompatible_version=x\n")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    assert ascend.inventory().versions == {"driver": "24.1.0", "cann": "8.2.RC1"}


@given(st.integers(1, 16), st.sets(st.integers(0, 15)), st.integers(0, 5), st.sampled_from(["\n", "\r\n", " \n"]))
def test_table_is_read_at_any_column_width(count, busy, padding, end):
    text = info_table(count, busy=busy).replace(" |", " " * padding + "|").replace("\n", end)
    info = parse_info(text)
    assert [(chip.position, chip.name, chip.used_mb) for chip in info.chips] == [
        ((n, 0), "910B3", 3300) for n in range(count)
    ]
    assert set(info.processes) == {(card, 0) for card in busy if card < count}


@given(st.text("|+-=/ \n0123456789OKx²", max_size=200))
def test_any_text_gives_whole_numbers_or_nothing(text):
    positions = [*(chip.position for chip in parse_info(text).chips), *parse_map("Logic ID\n" + text)]
    assert all(type(number) is int for position in positions for number in position)


def test_real_output_gives_the_expected_values(real_data, subtests):
    folder = real_data / "npu-smi"
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        if not name.startswith(("info_", "error_")):
            continue
        with subtests.test(name):
            info, devices = parse_info((folder / name).read_text()), expected.get("devices", [])
            assert [(chip.position, chip.name, chip.health, chip.used_mb, chip.total_mb) for chip in info.chips] == [
                (
                    (device["npu_id"], device["chip_id"] or 0),
                    *(device["name"], device["health"]),
                    *(
                        device[f"{'hbm' if device.get('hbm_total_mb') else 'ddr'}_{side}_mb"]
                        for side in ("used", "total")
                    ),
                )
                for device in devices
            ]
            assert set(info.processes) == {(d["npu_id"], d["chip_id"] or 0) for d in devices if d.get("processes")}


@given(st.sampled_from(["91.0", "-", "NA"]), st.integers(-20, 120), st.integers(0, 100), st.integers(1, 4194304))
def test_use_temperature_and_process_ids_are_read_with_or_without_a_power(power, temperature, use, pid):
    text = info_table(1, busy=[0]).replace("4242", str(pid)).replace("91.0   40", f"{power}   {temperature}")
    info = parse_info(text.replace("| 0   0    / 0    3300", f"| {use}   0    / 0    3300"))
    assert [(chip.temperature_c, chip.use_percent) for chip in info.chips] == [(temperature, use)]
    assert info.processes == {(0, 0): [pid]}


def test_missing_reading_is_not_taken_from_the_next_column():
    (chip,) = parse_info(info_table(1).replace("91.0   40", "NA   NA").replace("| 0   0    / 0 ", "| 0 / 0 ")).chips
    assert (chip.temperature_c, chip.use_percent, chip.used_mb) == (None, None, 3300)


@given(st.lists(st.tuples(st.integers(1, 3000), st.integers(0, 100)), max_size=4), st.sampled_from(["\n", " \r\n"]))
def test_each_chip_of_a_card_has_its_own_clock(chips, end):
    answers = (common_answer(5, *chip).replace(": 0\n", f": {number}\n", 1) for number, chip in enumerate(chips))
    expected = {(5, number): Clock(clock, 1800, use) for number, (clock, use) in enumerate(chips)}
    assert parse_clocks("".join(answers).replace("\n", end), 5) == expected


@given(
    st.lists(st.tuples(st.sampled_from(["Chip ID", "Aicore Freq(MHZ)", "Aicore curFreq(MHZ)"]), st.text("019-NA²: ")))
)
def test_any_values_give_positive_clocks_or_nothing(lines):
    clocks = parse_clocks("\n".join(f"{name} : {value}" for name, value in lines), 0)
    assert all(clock.current_mhz > 0 and clock.rated_mhz > 0 for clock in clocks.values())


def test_real_output_gives_each_chips_use_temperature_and_process_ids(real_data):
    folder = real_data / "npu-smi"
    for name, expected in json.loads((folder / "expected.json").read_text())["files"].items():
        if name.startswith("info_"):
            info = parse_info((folder / name).read_text())
            pids = [[process["pid"] for process in device["processes"] or ()] for device in expected["devices"]]
            assert [info.processes.get(chip.position, []) for chip in info.chips] == pids, name
            assert all(25 < chip.temperature_c < 70 and 0 <= chip.use_percent <= 100 for chip in info.chips), name
