import pytest
from mock_hub import mock_hub
from tiny_models import FAMILIES, save_tiny_model

from probescope.pipelines.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.progress import Progress


@pytest.fixture(scope="session", params=FAMILIES)
def family(request, tmp_path_factory):
    """A family's name, its model in plain transformers, and the same as probescope loads it."""
    folder = tmp_path_factory.mktemp(request.param)
    plain = save_tiny_model(folder, request.param)
    return request.param, plain, open_checkpoint(str(folder), device="cpu")


@pytest.fixture
def model(family):
    return CachedModel(family[2], {}, Progress())


@pytest.fixture
def plain(family):
    return family[1]


@pytest.fixture
def hub(tmp_path_factory):
    with mock_hub(tmp_path_factory.mktemp("hub")) as mocked:
        yield mocked
