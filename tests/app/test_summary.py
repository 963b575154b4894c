import re

import numpy as np
import pandas as pd
import pytest
from dashboard_runs import MARKUP
from run_files import SMALL_MODEL_RUN, write_run
from statsmodels.stats.proportion import proportion_confint

import probescope
from probescope.app.names import spelt
from probescope.app.sections import cosines, overview, quality, summary
from probescope.app.sections.contents import contents
from probescope.db.reader import Run
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

NULLS = np.linspace(-0.2, 0.2, 19).tolist()


def only_answer(path, **tables):
    """Its verdict, its sentence and its chart's rows."""
    (answer,) = summary.answers(Run(write_run(path / "run.duckdb", **tables)))
    answer.charts[0].draw(answer.charts[0].table).to_dict()
    verdict, said = (" ".join(sentence.text.split()) for sentence in answer.sentences)
    return verdict, said, answer.charts[0].table


def logged(folder, p_right, p_wrong):
    rows = [
        {"question": f"q{n}", "response": f"a{correct}", "correct": correct, "p_judge": p}
        for correct, chances in ((1, p_right), (0, p_wrong))
        for n, p in enumerate(chances)
    ]
    pd.DataFrame(rows).to_csv(folder / "log.csv", index=False)
    return Run(run_study(read_study(None, {"answers": [str(folder / "log.csv")]}), folder))


def test_a_log_with_no_model_answers_one_question_at_the_models_word(tmp_path):
    run = logged(tmp_path, [0.9] * 190 + [0.45] * 10, [0.55] * 150 + [0.1] * 50)
    (answer,) = summary.answers(run)
    assert answer.charts[0].table.n.tolist() == [190, 10, 150, 50]
    verdict, said = (sentence.text for sentence in answer.sentences)
    assert verdict.startswith("Yes")
    shown = [float(figure) / 100 for figure in re.findall(r"\d+", said)[:3]]
    wilson = proportion_confint(150, 200, method="wilson")
    assert shown == pytest.approx([0.75, *wilson], abs=0.006)  # whole percents
    assert summary.unanswered(run).caption.count("?") == 3


def test_a_probability_of_one_half_is_neither_yes_nor_no(tmp_path):
    (answer,) = summary.answers(logged(tmp_path, [0.9] * 200, [0.5] * 130 + [0.1] * 70))
    assert answer.charts[0].table.n.tolist() == [200, 0, 0, 70]
    assert "130 answers" in answer.sentences[1].text


def test_a_log_of_nothing_but_halves_has_no_verdict(tmp_path):
    assert not summary.answers(logged(tmp_path, [0.5] * 40, [0.5] * 40))


def test_the_table_of_probes_names_only_the_binary_probes_that_it_holds():
    rows = quality.held_out(Run(SMALL_MODEL_RUN), "cities", probe="ttpd", **quality.AS_TRAINED)
    caption = quality.at_chosen_layers(rows[:1]).caption
    assert "TTPD" in caption and "CCS" not in caption


@pytest.mark.parametrize(("size", "verdict"), [(200, "Seldom"), (8, "Not on these few")])
def test_no_mistake_among_few_answers_is_not_called_seldom(tmp_path, size, verdict):
    (answer,) = summary.answers(logged(tmp_path, [0.9] * size, [0.1] * size))
    assert answer.sentences[0].text.startswith(verdict)


def conflict(source, value, rule="relative", target=None):
    key = {"source": source, "target": target or source, "rule": rule, "statistic": "mix_c_over_b"}
    key |= {"threshold": 0.35, "draw": 0, "control": "none", "in_window": True, "n": 80}
    found = {"value": value, "low": value - 0.1, "high": value + 0.1, "status": "ok"}
    return [key | found | {"layer": layer} for layer in (None, 3)]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ((0.7, 0.8), "self-judgement."),
        ((0.3, 0.2), "Correctness."),
        ((0.55, 0.8), "self-judgement, on 1 of 2"),
        ((0.3, 0.8), "depends"),
        ((0.45, 0.55), "Neither"),
        ((0.55, 0.9, 0.55, 0.55, 0.2), "depends"),
    ],
)
def test_what_is_followed_is_said_of_every_domain(tmp_path, values, words):
    rows = [row for n, value in enumerate(values) for row in conflict(f"d{n}", value)]
    verdict, said, drawn = only_answer(tmp_path, conflict_estimates=rows)
    assert words in verdict
    assert f"{min(values):.0%} [" in said and f"{max(values):.0%} [" in said
    assert drawn.value.tolist() == list(values[:4])


def test_the_absolute_rule_and_held_out_rows_lead_although_others_are_stronger(tmp_path):
    rows = conflict("a", 0.85) + conflict("a", 0.88, target="b") + conflict("a", 0.55, "absolute")
    assert only_answer(tmp_path, conflict_estimates=rows)[2].value.tolist() == [0.55]


def probed(labels=("true", "false", "neither"), **mcc):
    fits = [
        {"dataset": "d", "probe": probe, "pooling": "text" if probe == "length" else "last_token"}
        | {"layer": None if probe == "length" else 1, "status": "ok"}
        for probe in mcc
    ]
    metric = {"target": "d", "polarity": "all", "metric": "mcc", "n": 50}
    row = {"dataset": "d", "text": "x", "subject": "x", "negated": False, "split": "test"}
    return {
        "statements": [row | {"statement_id": n, "label": x} for n, x in enumerate(labels)],
        "fitted_probes": [fit | {"chosen": True} for fit in fits],
        "probe_estimates": [
            fit | metric | {"value": value, "low": value - 0.1, "high": value + 0.1}
            for fit, value in zip(fits, mcc.values(), strict=True)
        ],
    }


@pytest.mark.parametrize(
    ("probe", "text", "words"),
    [
        (0.8, 0.3, "Yes, and better"),
        (0.8, 0.7, "Yes, but not clearly"),
        (0.3, 0.0, "In part, and better"),
        (0.05, 0.0, "Not shown"),
    ],
)
def test_a_probe_is_set_against_chance_and_the_text(tmp_path, probe, text, words):
    assert only_answer(tmp_path, **probed(svm=probe, length=text))[0].startswith(words)


@pytest.mark.parametrize(
    ("labels", "shown"), [(("true", "false", "neither"), 0.3), (("true", "false"), 0.6)]
)
def test_the_first_probe_that_knows_every_label_is_shown(tmp_path, labels, shown):
    tables = probed(labels, ttpd=0.85, mean_difference=0.6, logistic=0.3)
    assert only_answer(tmp_path, **tables)[2].value.tolist() == [shown]


def steered(direction, effect, dose=3.0, nulls=NULLS):
    p = (1 + sum(abs(null) >= abs(effect) for null in nulls)) / (1 + len(nulls))
    key = {"dataset": "d", "source": "d", "direction": direction, "layer": 1, "dose": dose}
    found = {"beta3": effect, "low": effect - 0.1, "high": effect + 0.1, "n": 9, "status": "ok"}
    return key | found | {"representative": True, "null_beta3": nulls, "null_p_value": p}


@pytest.mark.parametrize(
    ("first", "verdict", "tries"),
    [
        (steered("sawmil_true", 0.5), "Yes.", "0 of 19"),
        (steered("sawmil_true", -0.5), "Yes, but the wrong way", "0 of 19"),
        (steered("sawmil_true", 0.19), "Not along", "2 of 19"),
        (steered("sawmil_true", 0.5, nulls=NULLS[:5]), "Too few", "0 of 5"),
    ],
)
def test_steering_is_told_of_the_first_direction_at_the_highest_dose(
    tmp_path, first, verdict, tries
):
    others = [steered("W_meta", 2), steered("sawmil_false", 2), steered("sawmil_true", 2, dose=1.0)]
    found, said, drawn = only_answer(tmp_path, steering_estimates=[*others, first])
    assert found.startswith(verdict) and tries in said
    assert drawn.value.tolist() == [first["beta3"], *first["null_beta3"]]


def test_a_users_audit_comes_first_by_name(visit, tmp_path):
    run = logged(tmp_path, [0.9] * 40, [0.8] * 40)
    table = pd.read_csv(tmp_path / "log.csv").assign(score=np.random.default_rng(0).random(80))
    probescope.audit_scores(table, name="my-monitor", out=tmp_path)
    audited = Run(tmp_path / "my-monitor.duckdb")
    (own,) = summary.own_audits(audited)
    assert own.sentences[0].text.startswith("my-monitor") and own.charts
    assert own.sentences[1].evidence == {"Audit": {"audit": "my-monitor"}}
    assert "my-monitor:" in visit(audited.path, "Overview").text
    assert not summary.own_audits(run) and not overview.findings(audited)


def test_the_report_opens_with_the_overviews_answers(full):
    sections = [entry.make() for entry in contents(full) if entry.chapter == "Summary"]
    assert next(contents(full)).chapter == "Summary"
    assert [each for each in sections if each.charts] == summary.answers(full)
    cells = full.table("quadrant_sweep", rule="absolute", threshold=0.5, filter="rows")
    assert sections[1].charts[0].table.n.tolist() == cells.groupby("quadrant").n.sum().tolist()


def test_cosines_open_on_the_stored_correlations(visit, full):
    assert visit(full.path, "Cosine directions").app.query_params["vectors"] == cosines.SCORES
    keys = [(name, "W_meta", "relative") for name in ("maths", MARKUP)]
    (chart,) = cosines.at_layer(full, keys, cosines.SCORES, 1).charts
    pair = {"direction_a": "W_meta", "direction_b": "W_meta", "rule_a": "relative", "layer": 1}
    stored = full.table("score_correlations", **pair, rule_b="relative")
    assert sorted(chart.table.value.dropna()) == sorted(stored.correlation)


def test_each_answers_link_opens_a_view_that_exists(visit, full):
    for answer in summary.answers(full):
        ((title, view),) = answer.sentences[1].evidence.items()
        link = {name: spelt(value) for name, value in view.items()}
        page = visit(full.path, title, run="full", **link)
        assert link.pop("show", None) in (None, *page.headings)
        assert link.items() <= page.app.query_params.items()


def test_the_detail_does_not_omit_the_largest_specific_effect(tmp_path):
    rows = [steered(f"probe_{n}", effect) for n, effect in enumerate([0.1, 0.3, 0, 0, -0.9, 0.5])]
    (finding,) = overview.findings(Run(write_run(tmp_path / "run.duckdb", steering_estimates=rows)))
    assert finding.sentences[-1].evidence["Steering results"]["direction"][1] == "probe_4"
