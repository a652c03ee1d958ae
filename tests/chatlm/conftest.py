import pytest


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    from pytest_fluxperf.workloads.chatlm import corpus

    folder = tmp_path_factory.mktemp("corpus")
    corpus.make(folder)
    return folder


@pytest.fixture(scope="session")
def tiny(corpus, tmp_path_factory):
    """The folder of the model that the smoke cases start from."""
    from chatlm.stages import fresh_process
    from pytest_fluxperf.workloads.chatlm import tiny

    folder = tmp_path_factory.mktemp("tiny")
    with fresh_process():
        tiny.make(corpus, folder)
    return folder / "model"


@pytest.fixture
def stages(corpus, tiny, tmp_path):
    from chatlm.stages import Stages

    return Stages(corpus, tiny, tmp_path)
