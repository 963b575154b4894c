"""The viewer image, made from the Dockerfile's own steps. .ci/installs runs this file."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from dockerfile import build
from playwright.sync_api import sync_playwright
from ports import free_port
from visits import Visit, launch

from probescope.pipelines import EXAMPLE_RUN

CHECKOUT = Path(__file__).parents[2]
INSTALL = "pip install '.[model]'"


def folder_in_memory():
    """Where there is one with room: some disks take a minute to delete an environment."""
    if Path("/dev/shm").is_dir():
        disk = os.statvfs("/dev/shm")
        if disk.f_bavail * disk.f_frsize > 4e9 and not disk.f_flag & os.ST_NOEXEC:
            return "/dev/shm"
    return None


@pytest.fixture(scope="module")
def image():
    # Not under tmp_path, which is closed to other users.
    with tempfile.TemporaryDirectory(dir=folder_in_memory()) as folder:
        root = Path(folder)
        root.chmod(0o755)
        built = build(CHECKOUT, "viewer", root, free_port())
        shutil.copy(EXAMPLE_RUN, root / "results" / "mounted.duckdb")
        (root / "results").chmod(0o555)
        yield built


@pytest.fixture
def serve(image):
    """Starts a command of the image, and gives a visitor to it. SIGTERM must end it cleanly."""
    started = []

    def start(command):
        server = image.start(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        started.append(server)
        url = f"http://127.0.0.1:{image.port}"
        assert url in server.stdout.readline()
        return Visit(browser.new_page(), url)

    with sync_playwright() as playwright, launch(playwright) as browser:
        yield start
    for server in started:
        server.terminate()
        assert server.communicate(timeout=10)[0] == ""
        assert server.returncode == 0


def test_it_has_no_torch_and_its_user_can_write_neither_results_nor_a_home(image):
    assert image.user != 0
    assert "No module named 'torch'" in image.run(["python", "-c", "import torch"])[1]
    assert image.run(["sh", "-c", "test -w results || test -w $HOME"])[0] == 1


def test_it_serves_every_page_of_the_mounted_run_and_passes_its_health_check(image, serve):
    assert image.run(image.commands["HEALTHCHECK"])[0] != 0
    visit = serve(image.commands["ENTRYPOINT"] + image.commands["CMD"])
    assert image.run(image.commands["HEALTHCHECK"]) == (0, "")
    visit.open("Overview")
    visit.sees("mounted", "Findings")
    titles = visit.page.get_by_test_id("stSidebarNav").get_by_role("link").all_inner_texts()
    assert "Probe quality" in titles
    assert "Live probe" not in titles
    for title in titles:
        visit.open(title)
        assert visit.main.locator(".ps-error").count() == 0
    visit.page.goto(f"{visit.url}/probe-quality?run={EXAMPLE_RUN.stem}")
    visit.marks("sAwMIL")
    assert visit.outside_requests == visit.script_errors == []


def test_its_live_pages_name_the_install_command(image, serve):
    visit = serve(["probescope", "serve", "--example", "--port", str(image.port)])
    visit.open("Live probe")
    visit.main.get_by_role("button", name="Probe", exact=True).click()
    visit.sees(INSTALL)


def test_commands_that_need_a_model_name_the_install_command(image):
    status, output = image.run(["probescope", "probe", "results/mounted.duckdb", "Ice is cold."])
    assert status == 1
    assert INSTALL in output
    assert len(output.splitlines()) == 1


def test_it_writes_a_report(image):
    out = image.root / "out"
    out.mkdir()
    out.chmod(0o777)
    assert image.run(["probescope", "report", "results", "--out", "out/report.html"])[0] == 0
    assert "<svg" in (out / "report.html").read_text()
