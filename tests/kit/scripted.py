"""Cases that run a shell script around the printing trainer."""

import shutil
from pathlib import Path

TRAINER = Path(__file__).with_name("printing_trainer.py")
RANKS = "for rank in 0 1; do nohup python train.py $rank > train_$rank.log 2>&1 & done; wait"
# No reading of the script's text can tell this folder, so its files must be found while the run lasts.
UNCLEAR = "$(cat /proc/self/cmdline > /dev/null; printenv PWD | cat)"


def scripted(project, script, name="net", **keys):
    """Write a case whose script runs in the folder `cases`, beside train.py."""
    project.write(f"cases/{name}.sh", f"{script}\n")
    shutil.copy(TRAINER, project.path / "cases/train.py")
    return project.case(name, **{"command": ["bash", f"{name}.sh"], "steps": None, **keys})


def steps_text(steps=range(1, 21), loss=lambda step: 1 + 2 / step):
    """Return what the trainer prints."""
    return "".join(f"Iter(train) [{step}/20]  time: 0.5  data_time: 0.01  loss: {loss(step):.4f}\n" for step in steps)


def copies(project):
    """Return the text of each copy of an output file, by its name."""
    (folder,) = project.output.glob("*/output-files")
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}
