import re
import shutil
import subprocess
import sys
import time

import pytest
from dashboard_runs import MARKUP, altered_copy

from probescope.app.names import quadrant_name
from probescope.app.sections import overview
from probescope.app.sections.steering import verdict
from probescope.db.reader import Run
from probescope.pipelines.core.progress import RunStatus
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

STORED = [
    "Overview",
    "Quadrant counts",
    "Conflict AUC",
    "Robustness",
    "Probe quality",
    "Generalisation",
    "Transcripts",
    "Cosine directions",
    "Steering results",
    "Audit",
    "Compare runs",
    "Methods",
]
PAGES = [*STORED, "Live probe", "Live answer", "Live steering"]


@pytest.mark.parametrize("title", PAGES)
def test_a_page_shows_no_missing_value_or_path_and_no_stored_text_as_markdown(
    visit, full, tiny_llama, title
):
    link = {"comparison": f"maths~{MARKUP}"} if title == "Robustness" else {}
    page = visit(full.path, title, **link)
    assert page.app.title[0].value == title
    assert not re.search(r"\b(nan|None|NaN|<NA>)\b", page.text)
    assert "<b>hi" not in "".join(element.proto.body for element in page.app.get("html"))
    assert "img" not in page.tags
    for kind in ("markdown", "caption", "subheader", "info", "warning", "error", "table"):
        assert not any("a.png" in str(element.value) for element in page.app.get(kind))
    if title in STORED[:4]:
        assert MARKUP in page.text
    assert full.info.model == str(tiny_llama[0])
    assert str(tiny_llama[0].parent) not in page.text + " ".join(c.value for c in page.app.code)
    if title == "Overview":
        assert tiny_llama[0].name in page.text


def test_quadrants_open_on_the_absolute_rule_only_where_it_is_estimable(visit, full):
    page = visit(full.path, "Quadrant counts")
    for row in full.records("quadrant_counts", domain="maths", rule="absolute"):
        assert f"**{row['n']}**" in page.app.button(f"quadrant-{row['quadrant']}").label
    assert page.app.query_params["rule"] == "absolute"
    page.set("selectbox", "Domain", MARKUP)
    assert page.app.query_params["rule"] == "relative"
    assert page.app.button("quadrant-C").label.endswith(quadrant_name("C", "relative"))
    assert "B has 0, D has 0" in page.text


def test_the_threshold_moves_the_counts_and_the_funnels_last_step(visit, full):
    page = visit(full.path, "Quadrant counts")
    assert not page.notices
    page.set("select_slider", "Threshold on the probability of Yes", 0.9)
    cells = full.records(
        "quadrant_sweep", domain="maths", rule="absolute", threshold=0.9, filter="pairs"
    )
    assert f"{sum(row['n'] for row in cells)} answers to {cells[0]['questions']} " in page.text
    assert len(page.notices["info"]) == 1  # that this is not the main sample


@pytest.mark.parametrize("title", ["Conflict AUC", "Robustness"])
def test_an_inestimable_rule_gives_its_reason_and_no_chart(visit, full, title):
    page = visit(full.path, title, comparison=f"maths~{MARKUP}")
    key = {"source": "maths", "target": MARKUP, "layer": None}
    for name in ("meta_sj", "truth_oc", "delta_cb"):
        (row,) = full.records("conflict_auc", **key, rule="relative", statistic=name)
        assert f"{row['value']:.2f} [{row['low']:.2f} to {row['high']:.2f}]" in page.text
    assert "ΔFE" in page.text
    assert page.app.get("vega_lite_chart")
    page.set("button_group", "Rule for self-judgement", "absolute")
    (row,) = full.records("conflict_auc", **key, rule="absolute", statistic="delta_cb")
    assert row["reason"] in page.text
    assert not page.app.get("vega_lite_chart")


def test_a_null_is_worded_as_a_band(visit, full):
    key = {"source": "maths", "target": MARKUP, "rule": "relative", "statistic": "meta_sj"}
    (row,) = full.records("conflict_estimates", **key, control="shuffled_labels")
    expected = f"null band {row['low']:.2f} to {row['high']:.2f}"
    assert expected in visit(full.path, "Robustness", comparison=f"maths~{MARKUP}").text


@pytest.mark.parametrize("title", ["Robustness", "Steering results"])
def test_judgement_steering_is_set_against_random_directions(visit, full, title):
    text = visit(full.path, title, rule="relative").text
    assert "0.400 [0.250 to 0.550]" in text  # the lead
    assert f"0.500 [0.400 to 0.600] {verdict(0.05, 19)}" in text
    assert f"0.100 [-0.100 to 0.300] {verdict(0.55, 19)}" in text


def test_alpha_moves_coverage(visit, full):
    page = visit(full.path, "Probe quality")
    page.set("selectbox", "Probe", "logistic")
    (fit,) = full.records("fitted_probes", dataset="cities", probe="logistic", chosen=True)
    key = {"dataset": "cities", "target": "cities", "probe": "logistic", "layer": fit["layer"]}
    scores = full.table("statement_scores", **key, pooling="last_token")
    rows = scores.merge(full.table("statements", dataset="cities")).to_dict("records")
    for alpha in (0.1, 0.4):
        page.set("select_slider", "Allowed error rate (alpha)", alpha)
        covered = sum(row[f"p_value_{row['label']}"] > alpha for row in rows) / len(rows)
        assert f"Coverage {covered:.2f} aims at {1 - alpha:g}" in page.text


def test_steering_pools_the_folder_and_says_what_it_could_not_steer(visit, full, tmp_path):
    for name in ("one", "two"):
        shutil.copy(full.path, tmp_path / f"{name}.duckdb")
    page = visit(tmp_path, "Steering results")
    (reason,) = {
        row["reason"]
        for row in full.records("steering_estimates", direction="ttpd", dataset="cities")
    }
    assert reason in page.notices["warning"][0]
    assert " of 2 [" in page.text  # the two datasets, and not their copies
    assert "4 estimates" in page.text


def test_an_answer_log_alone_gives_its_conflict_counts(visit, tmp_path):
    log = tmp_path / "log.csv"
    rows = [f"q{n},right,1,{0.1 if n < 3 else 0.9}\nq{n},wrong,0,0.8" for n in range(5)]
    log.write_text("\n".join(["question,response,correct,p_judge", *rows]))
    path = run_study(read_study(None, {"answers": [str(log)]}), tmp_path)
    (finding,) = overview.findings(Run(path))
    leaning, counts = (re.findall(r"\d+", sentence.text) for sentence in finding.sentences)
    cells = Run(path).table("quadrant_counts", rule="relative").set_index("quadrant").n
    assert leaning == ["7", "10"]
    assert counts == [str(cells.sum()), "3", str(cells["C"])]
    assert "A has 2, B has 3, C has 5" in visit(path, "Overview").text
    assert len(visit(path, "Quadrant counts").notices["warning"]) == 1


def test_a_run_without_answers_says_how_to_get_them(visit, tiny_run):
    for title in ("Quadrant counts", "Conflict AUC", "Robustness"):
        assert "--questions" in visit(tiny_run, title).text


@pytest.mark.parametrize(
    ("state", "age", "tone"),
    [("running", 0, "info"), ("running", 600, "warning"), ("failed", 0, "error")],
)
def test_every_page_tells_of_unfinished_runs(visit, tmp_path, state, age, tone):
    status = RunStatus(
        run="new", state=state, stage="Probes", error=MARKUP, updated=time.time() - age
    )
    (tmp_path / ".new.status.json").write_text(status.model_dump_json())
    page = visit(tmp_path, "Robustness")
    told = page.notices[tone][0]
    assert told.startswith("new ") and "Probes" in told
    assert (MARKUP in told) == (state == "failed")
    assert "probescope demo" in page.notices["info"][-1]


def test_visitors_are_not_told_why_a_run_failed(visit, tmp_path):
    status = RunStatus(run="new", state="failed", stage="Probes", error="No private/mine.csv here")
    (tmp_path / ".new.status.json").write_text(status.model_dump_json())
    assert "private/mine.csv" in visit(tmp_path, "Overview").text
    shared = visit(tmp_path, "Overview", mode="shared")
    assert "Probes" in shared.notices["error"][0]
    assert "mine.csv" not in shared.text


def test_only_the_owner_is_given_the_command_that_regrades(visit, full):
    own, shared = (visit(full.path, "Quadrant counts", mode).app for mode in ("live", "shared"))
    assert (len(own.code), len(shared.code)) == (1, 0)


def test_stored_mode_has_no_live_pages(visit, full):
    page = visit(full.path, "Overview", mode="stored")
    assert sorted(page.app.session_state["pages"]) == sorted(STORED)


def test_a_visitor_is_told_briefly_of_a_damaged_file_and_of_live_pages(
    visit, full, tmp_path, capsys
):
    shutil.copy(full.path, tmp_path)
    (tmp_path / "bad.duckdb").write_text("no run")
    assert "bad.duckdb" in visit(tmp_path, "Audit").text
    page = visit(tmp_path, "Live probe", mode="stored", run="full", text="Ice is cold.")
    assert list(page.notices) == ["info"] and not page.app.text_input
    assert "bad.duckdb" not in page.text
    assert "bad.duckdb" in capsys.readouterr().err
    (line,) = page.app.sidebar.get("html")
    assert "bad.duckdb" not in line.proto.body


def test_the_relative_rule_is_explained_by_counts_and_not_by_the_stored_advice(visit, full):
    key = {"source": "maths", "target": MARKUP, "rule": "absolute", "layer": None}
    (row,) = full.records("conflict_auc", **key, statistic="delta_cb")
    (told,) = visit(full.path, "Conflict AUC", comparison=f"maths~{MARKUP}").notices["info"]
    assert MARKUP in told and "B has 0" in told
    assert "D has" not in told  # A target's agreements are not used.
    assert row["reason"] not in told


def test_the_dashboard_does_not_import_the_model_libraries():
    code = "import sys, probescope.app.shell; print({'torch', 'transformers'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_runs_are_compared_on_relative_depth_and_their_differences_are_named(visit, full, tmp_path):
    for name in ("one", "copy"):
        shutil.copy(full.path, tmp_path / f"{name}.duckdb")
    altered_copy(full.path, tmp_path / "other.duckdb")
    link = {"run": "one", "rule": "relative", "dataset": "cities", "probe": "mean_difference"}
    alike = visit(tmp_path, "Compare runs", **link, runs=["one", "copy"])
    key = {"dataset": "cities", "target": "cities", "probe": "mean_difference", "metric": "mcc"}
    (row,) = full.records("probe_metrics", **key, polarity="all", chosen=True, own_pooling=True)
    depth = row["layer"] / (full.info.n_layers - 1)
    assert f"copy {row['layer']} ({depth:.0%} deep) {row['n']} {row['value']:.2f} [" in alike.text
    assert "warning" not in alike.notices
    unlike = visit(tmp_path, "Compare runs", **link, runs=["one", "copy", "other"])
    probes, conflicts = unlike.notices["warning"]
    assert "test rows and labels of cities (one, copy against other)" in probes
    assert "0.35 in one, copy against 0.2 in other" in conflicts
    unlike.set("selectbox", "Fitted on → scored in", ("maths", MARKUP))
    assert unlike.notices["info"][-1].endswith(f"maths → {MARKUP}: other.")
