import shutil

import pytest
from playwright.sync_api import sync_playwright
from ports import free_port
from visits import Visit, launch

from probescope.app.launcher import dashboard
from probescope.db.reader import Run


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, launch(playwright) as launched:
        yield launched


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """One server for all tests, so that the model loads once."""
    folder = tmp_path_factory.mktemp("served")
    with dashboard(folder, port=free_port()) as served:
        yield folder, served.url


@pytest.fixture
def folder(server):
    """The served folder, empty."""
    for file in server[0].iterdir():
        file.unlink()
    return server[0]


@pytest.fixture
def publish(folder, smol_run):
    """Puts the run in the folder as a stage does: whole, by a rename."""

    def put(name=smol_run.stem):
        draft = shutil.copy(smol_run, folder / ".draft")
        return Run(draft.replace(folder / f"{name}.duckdb"))

    return put


@pytest.fixture
def run(publish):
    return publish()


@pytest.fixture
def planted(folder, tiny_llama, tmp_path_factory):
    """A tiny model's run, with planted answers, in the folder."""
    from dashboard_runs import full_run

    made = full_run(tiny_llama[0], tmp_path_factory.getbasetemp() / "full")
    return Run(shutil.copy(made, folder / ".draft").replace(folder / made.name))


@pytest.fixture
def visit(browser, server):
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        visitor = Visit(context.new_page(), server[1])
        yield visitor
    assert visitor.outside_requests == []
    assert visitor.script_errors == []
