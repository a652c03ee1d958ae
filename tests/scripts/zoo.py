"""Launch scripts in the shapes that model collections have."""

import yaml

from pytest_fluxperf.cli import main

ARGUMENTS = """
for item in $*
do
    if [[ $item == --data_path* ]];then
        data_path=`echo ${item#*=}`
    elif [[ $item == --batch_size* ]];then
        batch_size=`echo ${item#*=}`
    fi
done
if [[ $data_path == "" ]];then
    echo "no data"
    exit 1
fi
"""
EITHER_FOLDER = """
here=`pwd`
if [ x"${here##*/}" == x"test" ];then
    tests=${here}
    cd ..
else
    tests=${here}/test
fi
source ${tests}/env_npu.sh
"""
ONE_TRAINER = "nohup python3 main.py --data $data_path -b $batch_size --amp > ${tests}/output/0/train_0.log 2>&1 &"
LOOP_OF_RANKS = """
for((rank=0;rank<$((RANK_SIZE+0));rank++));
do
    if [ $(uname -m) = "aarch64" ]; then
        taskset -c $((rank*24))-$((rank*24+23)) python3 main.py --batch-size=$batch_size --amp \\
            > ${tests}/output/$rank/train_$rank.log 2>&1 &
    else
        python3 main.py --batch-size=$batch_size --amp > ${tests}/output/$rank/train_$rank.log 2>&1 &
    fi
done
"""


def script(launch=ONE_TRAINER, *, network="Net", batch=512, devices=8, folder=EITHER_FOLDER, before=""):
    head = f'# 网络名称\nNetwork="{network}"\nbatch_size={batch}\nexport RANK_SIZE={devices}\ndata_path=""\n'
    return f'{head}{ARGUMENTS}{folder}{before}\n{launch}\nwait\necho "Final Performance images/sec : $FPS"\n'


def model(project, text, folder="models/net", name="train_performance_8p.sh", trainer="import torch\n"):
    project.write(f"{folder}/main.py", trainer)
    project.write(f"{folder}/test/env_npu.sh", "export TASK_QUEUE_ENABLE=1\n")
    path = project.path / folder / "test" / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def convert(project, pattern="models/**/train_*.sh"):
    """Return the keys of all cases, by file name."""
    assert main(["init", "--scripts", pattern]) == 0
    return {path.stem: yaml.safe_load(path.read_text()) for path in sorted(project.path.glob("cases/*.yaml"))}


def case_of(project, text, **options):
    model(project, text, **options)
    (case,) = convert(project).values()
    return case
