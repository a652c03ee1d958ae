"""A stand-in `npu-smi`, first on PATH."""

import os

_RULE = "+===========================+===============+====================================================+\n"


def info_table(count, health=None, busy=(), name="910B3"):
    text = (
        "| npu-smi 24.1.0                   Version: 24.1.0                                               |\n"
        "| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|\n"
        "| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |\n" + _RULE
    )
    for card in range(count):
        text += f"| {card}     {name}   | {(health or {}).get(card, 'OK')}   | 91.0   40   0    / 0   |\n"
        text += f"| 0   | 0000:C{card:X}:00.0  | 0   0    / 0    3300 / 65536 |\n{_RULE}"
    text += f"| NPU     Chip  | Process id    | Process name   | Process memory(MB)  |\n{_RULE}"
    for card in range(count):
        idle = f"| No running processes found in NPU {card}   |\n"
        text += (f"| {card}   0   | 4242   | python   | 900   |\n" if card in busy else idle) + _RULE
    return text


def common_answer(card, clock=1800, use=0):
    """What `npu-smi info -t common -i CARD` prints."""
    chip = {"Chip ID": 0, "Aicore Usage Rate(%)": use, "Aicore Freq(MHZ)": 1800, "Aicore curFreq(MHZ)": clock}
    blocks = [{"NPU ID": card, "Chip Count": 1}, chip, {"Chip Name": "mcu", "Temperature(C)": 33}]
    return "\n".join("".join(f"\t{name:31}: {value}\n" for name, value in block.items()) for block in blocks)


class Npus:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.usual = f'case "$2" in -m) cat {folder}/map;; -t) cat {folder}/common-$5;; *) cat {folder}/info;; esac'
        self.script(self.usual)
        self.set(8)
        monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def script(self, text):
        (self.folder / "npu-smi").write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / "npu-smi").chmod(0o755)

    def set(self, count, **state):
        rows = "".join(f"  {card}   0   {card}   Ascend 910B3\n  {card}   1   -   Mcu\n" for card in range(count))
        self.answer(info_table(count, **state), f"  NPU ID   Chip ID   Chip Logic ID   Chip Name\n{rows}")

    def answer(self, info, mapping=""):
        for name, text in (("map", mapping), ("info", info)):
            (self.folder / "draft").write_text(text)
            (self.folder / "draft").replace(self.folder / name)
