import os
from pathlib import Path

import pytest

# A test gets these markers from the fixtures that it uses, directly or through other fixtures.
_DOWNLOADING = {"real_model_name", "smol_run"}
_SLOW = {*_DOWNLOADING, "browser", "cluster", "full", "hub", "public_data"}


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
def real_model_name():
    """For a test that downloads a pretrained model itself."""
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def smol_run(tmp_path_factory):
    """The path of one whole run on a real model. Tests must not change it."""
    from probescope.pipelines.run import run_study
    from probescope.pipelines.study import read_study

    study = read_study(Path(__file__).parent / "support" / "smol.toml", {})
    return run_study(study, tmp_path_factory.mktemp("smol"))


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """A random model's folder, and the model in plain transformers."""
    from tiny_models import save_tiny_model

    folder = tmp_path_factory.mktemp("tiny-llama")
    return folder, save_tiny_model(folder)


@pytest.fixture(scope="session")
def tiny_run(tiny_llama, tmp_path_factory):
    """The path of a run on `tiny_llama`, with statements only. Tests must not change it."""
    from tiny_runs import tiny_study

    from probescope.pipelines.run import run_study

    return run_study(tiny_study(tiny_llama[0]), tmp_path_factory.mktemp("tiny-run"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _DOWNLOADING.intersection(item.fixturenames):
            item.add_marker(pytest.mark.real_model)
        if _SLOW.intersection(item.fixturenames) or item.get_closest_marker("real_model"):
            item.add_marker(pytest.mark.slow)
        if "browser" in item.fixturenames:
            # A click can miss while a page still shifts. A failed assertion is never tried again.
            item.add_marker(pytest.mark.flaky(reruns=1, only_rerun=r"Locator\.click: Timeout"))
    # Tests that share a costly fixture go to the same one of pytest-xdist's workers.
    on_smol = {item.path for item in items if "smol_run" in item.fixturenames}
    for item in items:
        item.add_marker(pytest.mark.xdist_group("smol" if item.path in on_smol else item.path.stem))
