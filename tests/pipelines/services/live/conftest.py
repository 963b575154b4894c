import pytest

from probescope.db.reader import Run
from probescope.pipelines.services.run_model import loaded_model


@pytest.fixture(scope="module")
def run(tiny_run):
    return Run(tiny_run)


@pytest.fixture
def model(run):
    return loaded_model(run)
