"""`fluxperf init --scripts` writes a case for each launch script."""

import pytest

from kit.project import REPOSITORY
from pytest_fluxperf.cli import main
from scripts.zoo import LOOP_OF_RANKS, ONE_TRAINER, case_of, convert, model, script


@pytest.mark.parametrize("launch", [ONE_TRAINER, LOOP_OF_RANKS], ids=["one trainer", "loop of ranks"])
def test_usual_script_gives_a_whole_case_and_is_not_run(project, launch):
    assert case_of(project, script(launch, before="touch $HOME/ran ran; echo `touch ran`")) == {
        "network": "Net",
        "command": ["bash", "test/train_performance_8p.sh", "--data_path=${NET_DATA_PATH:-${DATA_PATH}}"],
        "cwd": "../models/net",
        "devices": 8,
        "batch_size": 64,
        "precision": "fp16",
        "instrument": True,
    }
    assert not list(project.path.rglob("ran"))


def test_converted_script_is_recorded_and_gated_on_its_own_data(project):
    trainer = """
        import sys
        from pytest_fluxperf.probe import Probe
        probe = Probe()
        for step in range(10):
            probe.step(loss=float(sys.argv[2]) / (1 + step), seconds=1)
    """
    model(project, script(devices=1, before="mkdir -p $tests/output/0"), name="train_1p.sh", trainer=trainer)
    convert(project)
    project.run().stdout.fnmatch_lines(["*the variable DATA_PATH is not set*"])
    project.record(DATA_PATH=1)
    assert project.run(DATA_PATH=1).ret == 0
    project.run(DATA_PATH=1, NET_DATA_PATH=2)
    assert project.result["failures"] == ["loss"]


@pytest.mark.parametrize(
    ("folder", "launch", "cwd"),
    [
        ("here=`pwd`\n", "python3 $here/../main.py > $here/output/log &", "../models/net/test"),
        ("cd ..\n", "python3 main.py > test/log &", "../models/net/test"),
        ("source ./env_npu.sh\ncd $(dirname $0)/..\n", "python3 main.py &", "../models/net/test"),
        ("source test/env_npu.sh\n", "python3 main.py &", "../models/net"),
        ('top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.."; pwd)\n', "python3 $top/main.py &", "../models/net"),
        ("", "python3 models/net/main.py 2>&1 | tee log", ".."),
    ],
)
def test_script_is_started_in_the_folder_from_which_it_finds_its_files(project, folder, launch, cwd):
    case = case_of(project, script(launch, folder=folder))
    assert case["cwd"] == cwd
    assert (project.path / "cases" / cwd / case["command"][1]).is_file()


def test_ids_are_unique_and_say_which_script_they_are(project):
    for folder in ("models/a/net", "models/b/net"):
        model(project, script(), folder)
    for name in ("train_full_8p.sh", "train_performance_8p.sh"):
        model(project, script(network="Other"), "models/other", name)
    model(project, script(network="Other", devices=1, batch=64), "models/other", "train_full_1p.sh")
    assert list(convert(project)) == [
        "Net_performance_a_bs64_fp16_8p",
        "Net_performance_b_bs64_fp16_8p",
        "Other_bs64_fp16_1p",
        "Other_full_bs64_fp16_8p",
        "Other_performance_bs64_fp16_8p",
    ]
    project.run("--collect-only").stdout.fnmatch_lines(["*5 tests collected*"])


def test_names_that_are_alike_as_ids_are_numbered(project):
    for folder in ("models/视觉/模型", "models/语音/网络", "models/语音/模型"):
        model(project, script(network="模型"), folder)
    assert len(convert(project)) == 3
    project.run("--collect-only").stdout.fnmatch_lines(["*3 tests collected*"])


def test_second_call_keeps_edited_and_moved_cases_and_adds_new_scripts(project, capsys):
    model(project, script())
    convert(project)
    (first,) = project.path.glob("cases/*")
    edited = first.read_text().replace("batch_size: 64", "batch_size: 512").replace("../", "../../")
    first.unlink()
    moved = project.write("cases/vision/mine.yaml", edited)
    assert convert(project) == {}
    assert "kept the cases of 1 script" in capsys.readouterr().out
    model(project, script(batch=4096), name="train_full_8p.sh")
    assert (list(convert(project)), moved.read_text()) == (["Net_full_bs512_fp16_8p"], edited)


def test_file_of_another_case_is_not_overwritten(project):
    model(project, script())
    other = project.write("cases/Net_bs64_fp16_8p.yaml", "network: other\ncommand: [python, other.py]\n")
    assert list(convert(project)) == [other.stem, "Net_performance_bs64_fp16_8p"]
    assert "other.py" in other.read_text()


@pytest.mark.parametrize(
    ("line", "warning", "exclusive"),
    [
        ("pkill -9 python", "kills processes by name", True),
        ("ps -ef | grep main.py | awk '{print $2}' | xargs kill -9", "kills processes by name", True),
        ("kill -9 $(pgrep -f main.py)", "kills processes by name", True),
        ("trap 'killall python3' EXIT", "kills processes by name", True),
        ("export ASCEND_RT_VISIBLE_DEVICES=0,1", "sets the visible devices", True),
        ("CUDA_VISIBLE_DEVICES=3 ./check", "sets the visible devices", True),
        ('sed -i "s|pass|break|g" $here/main.py', "edits its sources", False),
        ("sed -E -i.bak s/a/b/ config.yaml", "edits its sources", False),
        ("cp patches/utils.py lib/utils.py", "edits its sources", False),
        ("# pkill python; sed -i s/a/b/ main.py", None, False),
        ('echo "pkill python"; kill $!; sed s/a/b/ main.py; sed -i s/a/b/ train.log', None, False),
        ("export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES:-0}", None, False),
    ],
)
def test_harmful_lines_are_warned_of(project, capsys, line, warning, exclusive):
    text = script(before=line)
    assert case_of(project, text).get("exclusive", False) == exclusive
    place = f"models/net/test/train_performance_8p.sh:{text.splitlines().index(line) + 1}"
    warnings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("warning")]
    assert warnings == ([f"warning: {place} {warning}"] if warning else [])


def test_harmful_line_in_a_sourced_file_is_warned_of(project, capsys):
    model(project, script())
    project.write("models/net/test/env_npu.sh", "export A=1\nexport ASCEND_RT_VISIBLE_DEVICES=4\n")
    convert(project)
    assert "warning: models/net/test/env_npu.sh:2 sets the visible devices" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("encoding", "end", "warned"),
    [("utf-8", "\r\n", True), ("utf-16", "\n", True), ("gbk", "\n", False), ("utf-8-sig", "\n", False)],
)
def test_script_is_read_however_it_was_saved(project, capsys, encoding, end, warned):
    case = case_of(project, script(LOOP_OF_RANKS).replace("\n", end).encode(encoding))
    assert (case["network"], case["batch_size"], case["devices"], case["precision"]) == ("Net", 64, 8, "fp16")
    assert ("dos2unix" in capsys.readouterr().out) == warned


def test_what_could_not_be_told_is_listed_and_left_out_of_the_case(project, capsys):
    case = case_of(project, "torchrun --nproc_per_node $(nproc) main.py --batch-size 64\n", name="train_all.sh")
    assert not case.keys() & {"devices", "batch_size", "precision"}
    for text in (capsys.readouterr().out, next(project.path.glob("cases/*")).read_text()):
        assert "devices: it names no number of devices" in text
        assert "batch_size: 64 may be for one device or for all" in text


def test_pattern_that_matches_nothing_writes_nothing(project, capsys):
    model(project, script())
    assert main(["init", "--scripts", "models/**/*_8p.sh", "modles/*.sh"]) == 1
    assert "no file matches 'modles/*.sh'" in capsys.readouterr().err
    assert not (project.path / "cases").exists()


def test_file_that_is_no_script_is_named_and_the_others_are_converted(project, capsys):
    model(project, script())
    model(project, b"\x7fELF\x02\x01\0\0\0", name="train_binary.sh")
    assert main(["init", "--scripts", "models/**/train_*.sh"]) == 1
    assert "train_binary.sh is not a shell script" in capsys.readouterr().err
    assert len(list(project.path.glob("cases/*"))) == 1


def test_example_of_the_docs(project):
    trainer = "import torch\nargs.batch_size = int(args.batch_size / ngpus_per_node)\n"
    model(project, script(network="ResNet50", batch=4096), "models/resnet50", trainer=trainer)
    convert(project)
    page = (REPOSITORY / "docs/from-shell-script.md").read_text(encoding="utf-8")
    shown = page.partition("<!-- case -->\n```yaml\n")[2].partition("```")[0]
    assert (project.path / "cases/ResNet50_bs512_fp16_8p.yaml").read_text() == shown
