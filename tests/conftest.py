import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBESCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("PROBESCOPE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PROBESCOPE_DATA does not name a folder with the public datasets")
    return Path(folder)


@pytest.fixture(scope="session")
def smol_run(tmp_path_factory):
    """The path of one whole run on a real model. Tests must not change it."""
    from probescope.pipelines.run import run_study
    from probescope.pipelines.study import read_study

    study = read_study(Path(__file__).parent / "support" / "smol.toml", {})
    return run_study(study, tmp_path_factory.mktemp("smol"))
