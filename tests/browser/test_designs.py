"""Studies unlike the example: the absolute rule, forced choices, and data of two classes."""

import json
from unittest.mock import patch
from urllib.parse import urlencode

import numpy as np
import pytest
from answering_models import model_that_says, study_of
from playwright.sync_api import expect
from tiny_runs import copy_with
from transcript_runs import records, write_transcripts
from visits import PATIENCE_MS

from probescope.app.sections.section import estimate
from probescope.db.reader import Run
from probescope.pipelines.analyses.self_judgement import judging
from probescope.pipelines.run import run_study

SOON = {"timeout": PATIENCE_MS}
LABEL = r"sa\"id"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run of logged answers, forced choices and two classes, and one of the choices alone."""
    folder, rng = tmp_path_factory.mktemp("designs"), np.random.default_rng(0)
    model_that_says(folder / "model", Yes=12, No=12)
    logged = (
        {"question": f"Where is {n}?", "response": f"In {rng.integers(1000)}", "correct": correct}
        | {"p_judge": rng.choice([0.1, 0.25, 0.5, 0.75, 0.9])}
        for n in range(120)
        for correct in (True, False)
    )
    (folder / "towns.jsonl").write_text("\n".join(map(json.dumps, logged)))
    picks = (f"Pick {n},x,y,{'AB'[n % 2]}" for n in range(70))
    (folder / "quiz.csv").write_text("\n".join(["question,A,B,answer", *picks]))
    chats = [row | {"label": row["label"].replace("honest", LABEL)} for row in records()]
    labels = {LABEL: "true", "lie": "false"}
    choices = {"questions": [str(folder / "quiz.csv")], "layers": [1]}
    choices |= {"self_judgement": {"controls": []}, "audit": {"directions": []}}
    mixed = choices | {
        "answers": [str(folder / "towns.jsonl")],
        "statements": [
            {"data": write_transcripts(folder / "chats.jsonl", chats), "labels": labels}
        ],
        "veracity": {"probes": ["mean_logistic"]},
    }
    # The random model says Yes to nearly every letter, so its log-odds are scrambled.
    with patch.object(judging, "label_log_odds", lambda p: (4 * np.sin(1e3 * (p[0] - p[1])), 1.0)):
        return {
            name: run_study(study_of(folder / "model", name=name, **given), folder)
            for name, given in {"mixed": mixed, "choices": choices}.items()
        }


@pytest.fixture
def mixed(made, folder):
    return Run(copy_with(made["mixed"], folder / "mixed.duckdb"))


def go(visit, page, **link):
    visit.follow(f"{page}?{urlencode(link)}")


def sees_quadrants(visit, run, domain):
    """As they come out of the stored judgements, where a pair passes only as a whole."""
    rows = run.table("judgements", domain=domain, draw=0)
    rows["firm"] = (rows.p_judge - 0.5).abs() >= 0.2
    if domain == "towns":
        rows["firm"] = rows.groupby("question_id").firm.transform("all")
    counts = rows[rows.firm].groupby(["correct", rows.p_judge > 0.5]).size()
    cells = {"A": (True, True), "B": (True, False), "C": (False, True), "D": (False, False)}
    for letter, cell in cells.items():
        shown = visit.main.locator(f".st-key-quadrant-{letter} strong").first
        expect(shown).to_have_text(str(counts[cell]), **SOON)
    visit.link("rule=absolute", f"domain={domain}")


def sees_conflicts(visit, run, target):
    key = {"source": "towns", "target": target, "rule": "absolute"}
    for statistic in ("meta_sj", "truth_oc", "delta_cb"):
        (window,) = run.records("conflict_auc", **key, statistic=statistic, layer=None, status="ok")
        visit.sees(estimate(window))
    (point,) = run.records("conflict_auc", **key, statistic="meta_sj", layer=1)
    visit.link("rule=absolute")
    visit.click_mark("W_meta", f"Value: {point['value']:.3f}")
    cells = run.table("quadrant_counts", domain=target, rule="absolute").set_index("quadrant").n
    visit.sees(f"{cells['B'] + cells['C']} answers in conflict")
    assert "endorsed" not in visit.main.inner_text()  # the relative rule's word


def test_the_absolute_rule_leads_where_it_is_estimable(visit, mixed):
    visit.open("Overview")
    key = {"source": "towns", "target": "towns", "statistic": "mix_c_over_b", "layer": None}
    (ordinary,) = mixed.records("conflict_auc", **key, rule="absolute")
    visit.sees(f"at a rate of {ordinary['value']:.0%}", "(absolute rule)")
    visit.open("Quadrant counts")
    visit.choose("Domain", "towns")
    sees_quadrants(visit, mixed, "towns")
    visit.open("Conflict AUC")
    sees_conflicts(visit, mixed, "towns")


def test_forced_choices_are_a_target_and_never_a_source(visit, mixed):
    go(visit, "quadrant-counts", domain="quiz")
    sees_quadrants(visit, mixed, "quiz")
    visit.open("Conflict AUC")
    visit.main.get_by_role("combobox", name="Directions fitted on").click()
    offered = ["towns → towns · held out", "towns → quiz · forced choice"]
    expect(visit.page.get_by_role("option")).to_have_count(2, **SOON)
    assert sorted(visit.page.get_by_role("option").all_inner_texts()) == sorted(offered)
    visit.page.get_by_role("option", name="forced choice").click()
    sees_conflicts(visit, mixed, "quiz")


def test_a_run_of_forced_choices_alone_has_counts_and_no_directions(visit, made, folder):
    run = Run(copy_with(made["choices"], folder / "choices.duckdb"))
    visit.open("Overview")
    rows = run.table("judgements", draw=0)
    visit.marks(
        "Wrong, but it says right", f"Answers: {(~rows.correct & (rows.p_judge > 0.5)).sum()}"
    )
    expect(visit.main.locator(".st-key-answers").get_by_role("link")).to_have_count(1)
    visit.sees("fitted on forced choices")
    visit.open("Quadrant counts")
    sees_quadrants(visit, run, "quiz")
    for title in ("Conflict AUC", "Robustness"):
        visit.open(title)
        visit.sees("forced choice")
        expect(visit.main.get_by_test_id("stVegaLiteChart")).to_have_count(0)


def test_two_classes_keep_their_names_and_gain_no_third(visit, mixed):
    visit.open("Overview")
    key = {"metric": "mcc", "polarity": "all", "chosen": True, "own_pooling": True}
    (mcc,) = mixed.records("probe_metrics", **key)
    visit.sees("tell true from false", estimate(mcc))
    visit.open("Probe quality")
    visit.marks("Label: Lie")
    cells = visit.main.locator("[role=graphics-symbol][aria-label*='Label: ']")
    assert "Neither" not in " ".join(cell.get_attribute("aria-label") for cell in cells.all())
    visit.click_mark("Layer: 1", f"Value: {mcc['value']:.3f}")
    tested = mixed.table("statements", split="test").label.value_counts()
    drawn = visit.main.get_by_test_id("stVegaLiteChart").filter(has_text=f"P({LABEL})")
    for name, label in ((LABEL, "true"), ("lie", "false")):
        expect(drawn).to_contain_text(f"{name.capitalize()} ({tested[label]})", **SOON)
