"""A real PyTorch training in a real repository, with a data loader that has a worker."""

import pytest

from kit.revisions import Repo, case_text

pytestmark = pytest.mark.framework

TRAINING = """
import time
import torch

class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 18

    def __getitem__(self, index):
        time.sleep(READ_SECONDS)
        return torch.full([64], index / 10)

torch.manual_seed(0)
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
for batch in torch.utils.data.DataLoader(Slow(), num_workers=1):
    time.sleep(0.03)
    model(batch).square().mean().backward()
    optimizer.step()
"""


def test_a_slower_loader_and_a_doubled_rate_show_against_the_last_commit(project, shared_cores):
    repo = Repo(project.path)
    case = case_text(instrument=True, measure={"window": [3, 18]})
    repo.commit({"cases/net.yaml": case, "train.py": f"READ_SECONDS, RATE = 0, 1e-6{TRAINING}"})
    repo.write({"train.py": f"READ_SECONDS, RATE = 0.3, 2e-6{TRAINING}"})
    done = project.run("--fluxperf-against", "main", "--fluxperf-budget", "1")
    result = project.result
    assert (result["failures"], result["comparison"]["mode"]) == (["undecided", "weights"], "turns")
    # The loader's sleeps alone make it ten times as slow, so this holds on a busy host too.
    assert result["comparison"]["change"] < -0.3
    done.stdout.fnmatch_lines(["*the weights moved twice as far as main's*", "*fluxperf bisect net_* --good main*"])
