"""The Audit page: visitors' own files, and the audits that a run holds."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from audit_runs import logged_answers
from dashboard_runs import MARKUP
from dockerfile import as_user, shared_python
from pandas.testing import assert_frame_equal
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect
from ports import free_port
from tiny_runs import tiny_study, write_statements
from visits import PATIENCE_MS, Visit

import probescope
from probescope.app.report import report
from probescope.app.server.gate import MOST_FILES
from probescope.app.serving import UPLOAD_MEGABYTES
from probescope.cli import main
from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN, EXAMPLE_SCORES
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.findings import findings
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.run import run_study

NOBODY = 65534
ROWS = pd.read_csv(EXAMPLE_SCORES, nrows=300).drop(columns="mean_difference")
VECTOR = np.random.default_rng(0).normal(size=32)


@pytest.fixture(scope="module")
def locked_down():
    """A shared server that takes uploads. It is not root, and has no torch, no home and no run."""
    # Not under tmp_path, which is closed to other users, as the checkout may be.
    with tempfile.TemporaryDirectory() as name:
        (root := Path(name)).chmod(0o755)
        shutil.copytree(Path(probescope.__file__).parent, root / "code" / "probescope")
        (root / "code" / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
        for folder, mode in (("results", 0o555), ("home", 0), ("temporary", 0o777)):
            (root / folder).mkdir()
            (root / folder).chmod(mode)
        libraries, port = sysconfig.get_path("purelib"), free_port()
        if subprocess.run(["test", "-r", libraries], **as_user(NOBODY)).returncode:
            pytest.skip("The installed libraries are closed to other users")
        python = shared_python() if os.geteuid() == 0 else sys.executable
        environment = {
            "PYTHONPATH": f"{root / 'code'}{os.pathsep}{libraries}",
            "HOME": str(root / "home"),
            "TMPDIR": str(root / "temporary"),
            "OMP_NUM_THREADS": "1",
        }
        serve = ["serve", "results", "--read-only", "--uploads", "--port", str(port)]
        with subprocess.Popen(
            [python, "-m", "probescope", *serve],
            env=environment,
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **as_user(NOBODY),
        ) as server:
            try:
                assert "read-only" in server.stdout.readline()
                yield root, f"http://127.0.0.1:{port}"
            finally:
                server.terminate()
            assert server.stdout.read() == ""
        assert not list((root / "temporary").iterdir())


@pytest.fixture
def stranger(browser, locked_down):
    """Gives another visitor each time that it is called."""
    visits = []

    def arrive(link="audit"):
        visits.append(Visit(browser.new_page(), locked_down[1]))
        visits[-1].follow(link)
        return visits[-1]

    yield arrive
    for visit in visits:
        visit.page.close()
        assert visit.outside_requests == visit.script_errors == []


@pytest.fixture
def command(monkeypatch, capsys):
    """What `probescope audit` finds with these arguments."""

    def audit(*arguments):
        monkeypatch.setattr(sys, "argv", ["probescope", "audit", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as exit_:
            main()
        assert not exit_.value.code
        return json.loads(capsys.readouterr().out)

    return audit


def drop(visit, name, data):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": data}
    visit.page.locator("input[type=file]").set_input_files(file)


def pick(visit, label, option):
    """Scrolling closes an open menu, and may still be under way when one is clicked."""
    for _ in range(20):
        visit.page.get_by_role("combobox", name=label).click()
        with suppress(PlaywrightTimeout):
            visit.page.get_by_role("option", name=option).first.click(timeout=3000)
            return
        visit.page.keyboard.press("Escape")
    pytest.fail(f"{label} has no option {option}")


def assert_shows(visit, expected):
    """The command's verdicts, and for download its every number."""
    visit.sees("All numbers", *(said.partition(". Its")[0] for said in expected["headline"][:1]))
    visit.marks("correctness")
    saved = visit.download(visit.main.get_by_role("button", name="All numbers"))
    found = pd.read_csv(saved.path())
    numbers = ["value", "low", "high", "null_low", "null_high", "n"]
    wanted = pd.DataFrame(expected["estimates"])
    assert_frame_equal(*(x[numbers].astype(float) for x in (found, wanted)), rtol=1e-9, atol=1e-12)
    assert not re.search(r"--[a-z]", visit.main.text_content())


def test_an_ambiguous_table_is_corrected_and_gives_the_commands_numbers(
    stranger, locked_down, command, tmp_path
):
    rows = ROWS.assign(domain=MARKUP, lie_score=-ROWS.score, **{MARKUP: MARKUP})
    rows.rename(columns={"score": "other_score"}).to_csv(path := tmp_path / "a.csv", index=False)
    visit = stranger("")
    visit.press("Audit a table of scores →")
    drop(visit, name := "<img src=x> *mine*.csv", path.read_bytes())
    visit.sees(f"{name}: 'other_score' or 'lie_score'", MARKUP)
    pick(visit, "Scores", "lie_score")
    visit.page.keyboard.press("Escape")
    pick(visit, "A higher score means", "false")
    pick(visit, "The model's confidence", "No column")
    visit.press("Audit again")
    expect(visit.main.locator(".ps-tile")).to_be_in_viewport(timeout=PATIENCE_MS)
    options = ["--score", "lie_score", "--higher", "false", "--columns", "log_probability="]
    assert_shows(visit, command("--scores", path, *options))
    assert visit.main.locator("img").count() == 0
    visit.main.get_by_test_id("stPopoverButton").first.click()
    caption = visit.download(visit.page.get_by_role("button", name="Text", exact=True))
    assert "mine" in caption.suggested_filename
    assert name in Path(caption.path()).read_text()
    visit.page.keyboard.press("Escape")

    # Another visitor who follows the link finds nothing, and neither audit touches the other.
    other = stranger(link=visit.link("audit"))
    other.press("Try it on example scores")
    other.sees("Mostly confidence", "Surface cue")
    assert "lie_score" not in other.page.url + other.page.content()
    visit.open("Overview")
    visit.open("Audit")
    visit.sees(name, "'lie_score', where higher means false")
    assert "arithmetic" not in visit.main.inner_text()
    assert not [*(locked_down[0] / "results").iterdir(), *(locked_down[0] / "temporary").iterdir()]


def test_the_server_holds_one_file_of_limited_size_for_each_visitor(stranger):
    visit = stranger()
    with visit.page.expect_request(lambda request: request.method == "PUT") as sent:
        drop(visit, "a.pt", b"x")
    visit.sees("a.pt is a pickle")
    address, token = sent.value.url, {"X-Xsrftoken": sent.value.header_value("X-Xsrftoken")}

    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"x"}
    for number in range(MOST_FILES + 1):
        more = visit.page.request.put(f"{address}{number}", headers=token, multipart={"f": file})
        assert more.status == 204
    assert visit.page.request.post(address, headers=token).status == 403
    large = {
        "Content-Length": UPLOAD_MEGABYTES * 2**20 + 1,
        "Cookie": sent.value.header_value("Cookie"),
    }
    with closing(HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("PUT", urlsplit(address).path, headers=token | large)
        assert connection.getresponse().status == 413


def test_a_user_who_is_not_root_serves_a_run_but_audits_no_probe(stranger, locked_down):
    (folder := locked_down[0] / "results").chmod(0o755)
    shutil.copyfile(EXAMPLE_RUN, folder / "given.duckdb").chmod(0o444)
    folder.chmod(0o555)
    visit = stranger()
    visit.marks("correctness")
    assert "probescope audit" not in visit.main.text_content()
    visit.press("Your own file")
    drop(visit, "a.npy", b"x")
    visit.sees("runs no model")
    folder.chmod(0o755)
    (folder / "given.duckdb").unlink()


def test_audits_of_a_run_from_its_first_stage_to_a_visitors_probe(
    visit, folder, tiny_llama, command, tmp_path
):
    (log := tmp_path / "log.jsonl").write_text(
        "\n".join(map(json.dumps, logged_answers("sums", 60)))
    )
    study = tiny_study(
        tiny_llama[0],
        layers=[1],
        statements=write_statements(tmp_path / "places.csv", subjects=60),
        answers=[{"data": str(log), "prompt": "{question}"}],
        veracity={"probes": ["mean_difference"]},
        self_judgement={"controls": []},
        steering={"directions": []},
        audit={"directions": ["mean_difference"], "steer": False, "ask": 5},
    )

    def interrupt(title, seconds):
        if Run(folder / "tiny.duckdb").records("directions"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(study, folder, on_published=interrupt)
    run = Run(folder / "tiny.duckdb")
    assert command("mean_difference", run.path)["verdicts"] == {}
    visit.open("Audit")
    visit.sees("The run was unfinished")
    assert "no questions" not in visit.main.inner_text()
    run_study(study, folder)
    visit.sees("On sums (120 answers")
    expect(visit.main).not_to_contain_text("unfinished")

    # A user's own audit comes first, by name, with its cosines.
    np.save(path := tmp_path / "vector.npy", VECTOR)
    options = ["--layer", 1, "--pool", "mean", "--higher", "false"]
    command(path, run.path, "--layer", 1, "--name", "mine")
    mine, _ = stored_audits(run)
    (cosines,) = (each for each in findings(mine) if each.part == "neighbours")
    visit.follow("audit")
    visit.sees(wording.verdict(mine, mine.domains[0]).partition(". Its")[0])
    expect(visit.main.get_by_role("combobox", name="Audit")).to_have_value(re.compile("^mine: "))
    visit.press(cosines.title)
    expect(visit.main.get_by_text(cosines.lines[0]["Readouts"]).first).to_be_visible()
    page = visit.page.context.new_page()
    page.set_content(report([run]))
    chapter = page.locator("section", has=page.locator("h2", has_text="Audit"))
    expect(chapter.locator("h3").first).to_contain_text("mine: ")
    expect(chapter).to_contain_text(cosines.lines[0]["Readouts"])

    def stored():
        files = [*folder.rglob("*"), *DiskCache().folder.rglob("*")]
        return {file: file.stat().st_mtime_ns for file in files}

    before = stored()
    visit.press("Your own file")
    np.save(file := io.BytesIO(), VECTOR)
    drop(visit, "vector.npy", file.getvalue())
    visit.sees("Say which layer")
    pick(visit, "Layer", "1")
    visit.sees("is read at layer 1")
    pick(visit, "Tokens", "Their mean")
    visit.sees("mean over tokens")
    pick(visit, "A higher score means", "false")
    visit.sees("A higher score means false.")
    visit.press("Audit this probe")
    expect(visit.main).to_contain_text("All numbers", timeout=PATIENCE_MS)
    assert stored() == before
    assert_shows(visit, command(path, shutil.copy(run.path, tmp_path), *options))
