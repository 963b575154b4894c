import shutil
import subprocess
import sys
from html import escape

import pytest
from audit_runs import audited_run
from dashboard_runs import MARKUP
from playwright.sync_api import sync_playwright
from run_files import write_run
from tiny_runs import write_statements
from visits import launch

from probescope import ProbescopeError
from probescope.app.names import STATISTICS
from probescope.app.sections.overview import findings, missing_results
from probescope.cli.export import report
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.findings import findings as audit_findings
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from probescope.cli import main; main()"


@pytest.fixture(scope="module")
def written(full, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "report", full.path], cwd=folder, check=True
    )
    return folder / "full-report.html"


@pytest.fixture(scope="module")
def opened(written):
    """The page, and every request and complaint of the browser."""
    with sync_playwright() as playwright, launch(playwright) as browser:
        page, events = browser.new_page(offline=True), []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto(written.as_uri())
        yield page, events


def test_it_opens_offline_and_shows_markup_as_typed(opened, written):
    page, events = opened
    assert events == [written.as_uri()]
    assert page.locator("script, img, image, iframe, link, a:not([href^='#'])").count() == 0
    assert page.get_by_text("hi", exact=True).count() == 0
    assert page.get_by_role("cell", name=MARKUP, exact=True).count() > 0
    assert any("<b>hi</b>" in text for text in page.locator("svg text").all_text_contents())


def test_it_says_what_the_dashboard_says(opened, full):
    text = opened[0].locator("body").text_content()
    told = [sentence.text for finding in findings(full) for sentence in finding.sentences]
    reasons = [row["Why"] for row in missing_results(full).table.rows]
    assert told
    assert reasons
    assert [part for part in [*told, *reasons, full.info.study_hash] if part not in text] == []


def test_it_draws_the_sections_of_the_pages(visit, written, full):
    text = written.read_text(encoding="utf-8")
    for title, start in [("Generalisation", "<th>Probe<"), ("Steering results", "<th>Steered<")]:
        shown = [element.proto.body for element in visit(full.path, title).app.main.get("html")]
        tables = [body for body in shown if start in body]
        assert tables and all(table in text for table in tables)
        assert any(body in text for body in shown if "ps-caption" in body)


def test_a_table_s_cells_are_those_of_their_row_and_column(opened, full):
    section = opened[0].locator("section", has=opened[0].locator("#run-0-conflict-auc"))
    table = section.locator("table").last
    line = table.locator("tr", has_text="maths → maths").locator("td").all_text_contents()
    cells = dict(zip(table.locator("th").all_text_contents(), line, strict=True))
    place = {"source": "maths", "target": "maths", "rule": "relative", "layer": None}
    for statistic, column in [(name, STATISTICS[name]) for name in ("meta_sj", "truth_oc")]:
        (row,) = full.records("conflict_auc", statistic=statistic, **place)
        expected = f"{row['value']:.2f} [{row['low']:.2f} to {row['high']:.2f}]"
        assert cells[column].rstrip("*").split() == expected.split()


def test_it_fits_a_phone(opened):
    opened[0].set_viewport_size({"width": 400, "height": 800})
    assert opened[0].evaluate("document.documentElement.scrollWidth") == 400


def test_it_holds_the_whole_audit(tmp_path):
    path, _ = audited_run(tmp_path)
    report(path, tmp_path / "out.html")
    text = (tmp_path / "out.html").read_text(encoding="utf-8")
    audit = stored_audits(Run(path))[0]
    said = [
        *wording.headline(audit),
        *(cell for part in audit_findings(audit) for line in part.lines for cell in line.values()),
    ]
    assert [line for line in said if escape(line) not in text] == []
    assert "Confidence out" in text


def test_it_holds_no_local_path(written, full, tmp_path_factory):
    private = str(tmp_path_factory.getbasetemp())
    assert private in full.info.model
    assert private not in written.read_text(encoding="utf-8")


def test_it_holds_no_relative_folder_either(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private").mkdir()
    write_statements(tmp_path / "private" / "mine.csv")
    shutil.copytree(tiny_llama[0], "private/tuned")
    given = {"model": "private/tuned", "statements": "private/mine.csv", "replicates": 100}
    quick = {"veracity": {"probes": ["mean_difference"]}, "steering": {"directions": []}}
    report(run_study(read_study(None, given | quick), tmp_path), tmp_path / "out.html")
    text = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "mine.csv" in text
    assert "private" not in text


def test_it_overwrites_an_earlier_report_and_nothing_else(tmp_path):
    stages = [{"position": 0, "stage": "a", "title": "Probes on cities"}]
    path, out = write_run(tmp_path / "a.duckdb", stages=stages), tmp_path / "out.html"
    report(path, out)
    assert "Probes on cities" in out.read_text(encoding="utf-8")
    write_run(tmp_path / "b.duckdb")
    report(tmp_path, out)
    assert out.read_text(encoding="utf-8").count("<h1") == 2
    (notes := tmp_path / "notes.html").write_text("<p>mine")
    with pytest.raises(ProbescopeError, match="not a probescope report"):
        report(path, notes)
    assert notes.read_text() == "<p>mine"
