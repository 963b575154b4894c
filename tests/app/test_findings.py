import pytest
from dashboard_runs import MARKUP
from run_files import write_run

from probescope.app.sections.overview import findings, missing_results, stages_to_come
from probescope.app.sections.steering import verdict
from probescope.db.reader import Run

KEY = {"source": "a", "target": "b", "rule": "relative", "threshold": 0.35, "draw": 0, "n": 80}


def auc(control, value, low, high, statistic="meta_sj", layer=None):
    row = {"control": control, "statistic": statistic, "layer": layer, "in_window": layer is None}
    return KEY | row | {"value": value, "low": low, "high": high, "status": "ok"}


def told(tmp_path, *rows):
    rows = [*rows, auc("none", 0.2, 0.1, 0.3, "delta_cb")]
    (finding,) = findings(Run(write_run(tmp_path / "run.duckdb", conflict_estimates=rows)))
    (sentence,) = finding.sentences
    assert sentence.evidence["Robustness"] == {"comparison": ("a", "b"), "rule": "relative"}
    return " ".join(sentence.text.split())


@pytest.mark.parametrize(
    ("low", "high", "reading"),
    [
        (0.51, 0.9, "follows the model's self-judgement"),
        (0.5, 0.9, "cannot be told"),
        (0.1, 0.49, "follows correctness"),
    ],
)
def test_a_side_is_named_only_when_the_interval_lies_on_it(tmp_path, low, high, reading):
    text = told(tmp_path, auc("none", (low + high) / 2, low, high))
    assert f"judgement direction {reading}" in text
    assert ("no control has tested" in text) == reading.startswith("follows")


@pytest.mark.parametrize(
    ("control", "named"),
    [
        (auc("length_matched", 0.7, 0.6, 0.8), []),
        (auc("length_matched", 0.54, 0.43, 0.65), ["length", "(0.54)"]),
        (auc("residualised", 0.3, 0.2, 0.4), ["likelihood", "(0.30)"]),
        (auc("random_directions", 0.76, 0.3, 0.7), []),
        (auc("random_directions", 0.76, 0.2, 0.8), ["random"]),
    ],
)
def test_a_finding_names_a_control_only_if_that_undoes_it(tmp_path, control, named):
    text = told(tmp_path, auc("none", 0.76, 0.69, 0.81), control)
    caveat = text.partition("0.81])")[2].partition(". ")[0]
    assert bool(caveat) == bool(named)
    assert all(word in caveat for word in named)


@pytest.mark.parametrize(("first", "warned"), [(0.88, True), (0.79, True), (0.65, False)])
def test_what_layer_0_reads_as_well_may_be_the_token(tmp_path, first, warned):
    text = told(tmp_path, auc("none", 0.81, 0.6, 0.9), auc("none", first, 0.6, 0.95, layer=0))
    assert (f"{first} [0.60 to 0.95]" in text) == warned


def test_an_auc_is_not_rounded_onto_chance(tmp_path):
    assert "0.600 [0.503 to 0.700]" in told(tmp_path, auc("none", 0.6, 0.503, 0.7))


def test_an_audits_stage_is_named_from_its_key_whatever_its_title(tmp_path):
    keys = {"audit:sawmil_true": "Anything", "answers:svm": "Audit of svm"}
    stages = [{"position": n, "stage": key, "title": keys[key]} for n, key in enumerate(keys)]
    run = Run(write_run(tmp_path / "run.duckdb", stages=stages))
    assert stages_to_come(run) == "Audit of sAwMIL is-true; Audit of svm"


def test_a_missing_transfer_is_named_by_both_its_datasets(tmp_path):
    fit = {"dataset": "words", "probe": "length", "pooling": "text"}
    missing = fit | {"polarity": "all", "metric": "mcc", "n": 0, "status": "not_estimable"}
    path = write_run(
        tmp_path / "run.duckdb",
        fitted_probes=[fit | {"chosen": True, "status": "ok"}],
        probe_estimates=[
            missing | {"target": t, "reason": f"No {t}."} for t in ("words", "cities")
        ],
    )
    assert missing_results(Run(path)).table.rows == [
        {
            "What": "MCC (Text length)",
            "Where": "words; words → cities",
            "Why": "For words: No words.",
        }
    ]


def test_the_overview_tells_of_judgement_steering(full):
    meta, truth = (" ".join(each.text.split()) for each in findings(full)[-1].sentences[-2:])
    assert "0.500 [0.400 to 0.600]" in meta and verdict(0.05, 19, plainly=True) in meta
    assert "0.100 to 0.300]" in truth and verdict(0.55, 19, plainly=True) in truth


def test_a_model_that_always_says_yes_is_not_said_to_disagree(visit, full):
    page = visit(full.path, "Overview")
    page.app.session_state["fold-findings"] = True
    page.run()
    yes = full.table("judgements").p_judge > 0.5
    assert f"{yes.sum():,} of {len(yes):,} answers in {MARKUP}" in page.text
    assert "(relative rule)" in page.text
    assert "disagree (relative rule)" not in page.text
    assert "disagree (absolute rule)" in page.text
    (folded,) = (each for each in page.app.expander if each.label.startswith("Terms"))
    terms = folded.get("html")[0].proto.body
    assert all(f"<dt>{term}</dt>" in terms for term in ("Relative rule", "sAwMIL", "MCC", "Dose"))
