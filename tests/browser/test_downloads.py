import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from run_files import SMALL_MODEL_RUN

from probescope.app.sections.methods import methods
from probescope.db.reader import Run

pytestmark = pytest.mark.slow


def test_a_chart_a_table_and_the_methods_are_saved_as_the_page_shows_them(visit, folder):
    run = Run(shutil.copy(SMALL_MODEL_RUN, folder / ".draft").replace(folder / "mine.duckdb"))

    def saved(label):
        return visit.download(visit.page.get_by_role("button", name=label, exact=True).first)

    def open_menu(kind):
        visit.settle()
        visit.centre(visit.main.locator(f"[class*=st-key-under-{kind}] button").first).click()

    visit.follow("generalisation?run=mine&probe=ttpd")
    visit.sees("Every probe")
    assert visit.page.get_by_test_id("stDownloadButton").count() == 0
    open_menu("chart")
    picture = saved("SVG")
    assert picture.suggested_filename.endswith("-column.svg")
    root = ElementTree.parse(picture.path()).getroot()
    key = {"probe": "ttpd", "metric": "mcc", "polarity": "all", "own_pooling": True}
    stored = run.table("probe_metrics", **key, chosen=True)["value"]
    assert root.get("width") == "3.3in"
    assert {f"{value:.2f}" for value in stored} <= set(root.itertext())
    assert saved("PDF").path().read_bytes().startswith(b"%PDF")
    assert sorted(pd.read_csv(saved("CSV").path())["value"]) == pytest.approx(sorted(stored))
    assert "probe=ttpd" in saved("Text").path().read_text(encoding="utf-8")
    visit.page.keyboard.press("Escape")
    visit.page.get_by_role("button", name="SVG").first.wait_for(state="hidden")

    visit.press("Every probe")
    open_menu("table")
    assert f"{stored[0]:.2f}" in saved("LaTeX").path().read_text(encoding="utf-8")
    visit.page.keyboard.press("Escape")

    visit.open("Methods")
    assert saved("BibTeX").path().read_bytes() == methods(run).bibtex()
