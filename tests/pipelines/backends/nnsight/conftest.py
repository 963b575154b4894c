import pytest
from mock_hub import mock_hub

from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.core.progress import Progress


@pytest.fixture
def model(tiny_llama):
    return CachedModel(open_checkpoint(str(tiny_llama[0]), device="cpu"), {}, Progress())


@pytest.fixture
def plain(tiny_llama):
    return tiny_llama[1]


@pytest.fixture
def hub(tmp_path_factory):
    with mock_hub(tmp_path_factory.mktemp("hub")) as mocked:
        yield mocked
