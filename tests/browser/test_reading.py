"""A reader's journeys: from a finding to its rows, and from a view to its link and its files."""

import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from dashboard_runs import MARKUP, altered_copy
from playwright.sync_api import expect
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines import run as running
from probescope.pipelines.analyses.self_judgement import stages as self_judgement
from probescope.pipelines.core.context import Stage
from probescope.pipelines.study import read_study


def button(visit, name):
    return visit.main.get_by_role("button", name=name).first


def saved(visit, name):
    return pd.read_csv(visit.download(button(visit, name)).path(), keep_default_na=False)


def log_study(tmp_path):
    lines = [
        f"q{n},right,1,{0.1 if n < 3 else 0.9}\nq{n},=1+1,0,0.8\nq{n},so,0,0.8" for n in range(5)
    ]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["question,response,correct,p_judge", *lines]))
    return read_study(None, {"answers": [str(log)], "name": "logged"})


def test_a_finding_leads_to_a_point_and_its_conflicts(visit, planted):
    visit.open("Overview")
    visit.main.get_by_role("link", name="Conflict AUC →").first.click()  # the absolute rule leads
    visit.link("conflict-auc", "comparison=maths~maths", "rule=absolute")
    visit.click_mark("W_truth", "Layer: 1")
    visit.link("point=truth_oc~1")
    key = {"source": "maths", "target": "maths", "rule": "absolute", "layer": 1}
    (point,) = planted.records("conflict_auc", **key, statistic="truth_oc")
    visit.sees(f"{point['n']} answers in conflict", "Score along W_truth", "Along W_meta")
    rows = saved(visit, f"Download {point['n']} rows")
    assert roc_auc_score(rows.correct, rows.w_truth) == pytest.approx(point["value"], abs=1e-4)
    visit.settle()
    visit.page.go_back()
    expect(visit.main.locator(".ps-rows")).to_have_count(0, timeout=60_000)


def test_a_point_and_a_cell_of_a_probe_list_their_statements(visit, planted):
    key = {"dataset": "cities", "target": "cities", "probe": "logistic", "layer": 1}
    key |= {"metric": "mcc", "polarity": "all", "own_pooling": True}
    (point,) = planted.records("probe_metrics", **key)
    visit.follow("probe-quality?run=full&probes=logistic&probe=logistic")
    visit.click_mark("Logistic regression", "Layer: 1")
    visit.sees(f"{point['n']} statements on which", "First component")
    rows = saved(visit, f"Download {point['n']} rows")
    assert matthews_corrcoef(rows.label, rows.call) == pytest.approx(point["value"])

    cell = visit.marks("Label: True", "call: Abstain")
    count = cell.get_attribute("aria-label").partition("Value: ")[2].partition(";")[0]
    cell.click()
    visit.sees(f"{count} statements labelled true, and given no call")
    first = visit.main.locator(".ps-rows").last.locator("td").first
    text, address = (
        first.locator("div").inner_text(),
        first.locator("a").first.get_attribute("href"),
    )
    assert address.startswith("live-probe?")  # relative, for a path prefix
    visit.follow(address)
    expect(visit.main.get_by_role("textbox").first).to_have_value(text, timeout=60_000)
    expect(visit.main.get_by_role("combobox", name="Probe")).to_have_value("Logistic regression")


def test_a_searched_quadrant_has_a_link_and_keeps_text_as_typed(visit, planted):
    visit.open("Quadrant counts")
    button(visit, "Right, but it says wrong").click()
    search = visit.main.get_by_role("searchbox", name="Search")
    search.fill("q1 <b>")
    search.press("Enter")
    visit.sees("hold “q1 <b>”")
    link, rows = visit.link("rows-search="), visit.main.locator(".ps-rows tbody tr")
    before = rows.all_inner_texts()
    assert before
    assert all(text.startswith("q1") and MARKUP in text for text in before)

    visit.follow(link)
    visit.sees("hold “q1 <b>”")
    assert rows.all_inner_texts() == before
    assert visit.main.locator("img, b:text-is('hi')").count() == 0
    table = saved(visit, f"Download {len(before)} rows")
    assert set(table.reference) == {"'=1+1"}
    assert table.question.str.endswith(MARKUP).all()
    address = urlsplit(rows.first.locator("a").get_attribute("href"))
    assert (address.path, parse_qs(address.query)["answer"]) == ("live-answer", [table.response[0]])


def test_a_model_that_always_says_yes_and_its_charts_downloads(visit, planted):
    visit.open("Conflict AUC")
    visit.choose("Directions fitted on", f"maths → {MARKUP}")
    visit.sees("B has 0")
    visit.press("Absolute")
    visit.sees("Not estimable")
    visit.main.get_by_text("Not estimable, wholly or in part").click()
    expect(visit.main.get_by_text("B and D are empty").first).to_be_visible()
    visit.press("Relative")
    visit.marks("W_meta", "Layer: 1")
    key = {"source": "maths", "target": MARKUP, "rule": "relative", "layer": 1}
    (point,) = planted.records("conflict_auc", **key, statistic="meta_sj")
    visit.main.get_by_test_id("stPopoverButton").first.click()
    numbers = visit.download(visit.page.get_by_role("button", name="CSV"))
    visit.page.keyboard.press("Escape")
    table = pd.read_csv(numbers.path()).query("statistic == 'meta_sj' and layer == 1")
    assert (table.target.item(), table.value.item()) == (MARKUP, pytest.approx(point["value"]))

    visit.open("Quadrant counts")
    visit.press("Where the questions went")
    visit.marks("Judged").wait_for()
    visit.settle()
    visit.centre(visit.main.get_by_test_id("stVegaLiteChart")).hover()
    picture = visit.download(button(visit, "Download as PNG"))
    assert picture.path().read_bytes().startswith(b"\x89PNG")
    # Its own CSV button would leave formulas as they are.
    expect(visit.main.get_by_role("button", name="Show data")).to_have_count(0)


def test_corrected_grades_go_back_by_the_command_shown(visit, folder, tmp_path):
    running.run_study(log_study(tmp_path), folder)
    visit.open("Quadrant counts")
    visit.press("Found a wrong grade?")
    download = visit.download(button(visit, "Download the answers"))
    log = pd.read_csv(download.path(), dtype=str, keep_default_na=False)
    assert "'=1+1" in set(log.response)
    log.loc[log.question == "q0", "correct"] = log.correct.map({"True": "no", "False": "yes"})
    log.to_csv(tmp_path / download.suggested_filename, index=False)
    command = shlex.split(visit.main.locator("code").inner_text())
    subprocess.run([sys.executable, "-m", *command, "--out", folder], cwd=tmp_path, check=True)
    counts = Run(folder / "logged-regraded.duckdb").table("quadrant_counts", rule="absolute")
    assert counts.sort_values("quadrant").n.tolist() == [3, 2, 4, 1]
    visit.choose("Run", "logged-regraded")
    visit.link("run=logged-regraded")


def test_runs_compare_and_a_link_to_one_that_has_gone_says_so(visit, folder, planted):
    other = altered_copy(planted.path, folder / "other.duckdb")
    visit.follow("compare-runs?run=other&probe=mean_difference")
    visit.sees("test rows and labels of cities (other against full)")
    for name in ("full", "other"):
        visit.marks(f"Curve: {name}", "Relative depth")
    link = visit.link("runs=full")
    other.unlink()
    visit.sees("There is no run “other” here")
    visit.follow(link.replace("run=other", "run=full"))
    visit.sees("runs “other”")


@pytest.mark.parametrize("fails", [False, True])
def test_a_half_finished_run_shows_what_it_has(visit, folder, tmp_path, monkeypatch, fails):
    reached, released, stages = threading.Event(), threading.Event(), self_judgement.stages

    def last():
        reached.set()
        released.wait()
        if fails:
            raise ProbescopeError(f"{tmp_path / 'shard.bin'} is damaged.")
        return {"notes": pd.DataFrame([{"source": "log", "note": "The last word."}])}

    later = Stage("last", "Last things", last)
    monkeypatch.setattr(self_judgement, "stages", lambda c: [*stages(c), later])
    with ThreadPoolExecutor() as pool:
        pool.submit(running.run_study, log_study(tmp_path), folder)
        try:
            assert reached.wait(120)
            visit.open("Overview")
            visit.sees(
                "logged is running",
                "Still to come in logged: Last things",
                "of the 5 right answers",
            )
        finally:
            released.set()
    if fails:
        visit.sees("failed during “Last things”", "shard.bin is damaged", "logged is incomplete")
    else:
        visit.sees("The last word.")


def test_a_phone_in_the_dark_needs_no_sideways_scrolling(visit, planted):
    visit.page.emulate_media(color_scheme="dark")
    visit.page.set_viewport_size({"width": 400, "height": 800})
    visit.follow("conflict-auc?run=full&point=delta_cb~1")
    visit.sees("answers in conflict", "Along W_truth", "Every comparison")
    assert visit.main.evaluate("main => main.scrollWidth <= main.clientWidth")
    name = visit.main.locator("svg text", has_text="Right, but").first
    assert name.get_attribute("fill") == "#FAFAFA"
