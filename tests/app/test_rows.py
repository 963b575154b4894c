"""The rows listed for a number give that number back, by scikit-learn or by counting."""

import shutil
from collections import defaultdict
from html import unescape
from re import findall
from unittest.mock import MagicMock
from urllib.parse import parse_qs

import duckdb
import pytest
from dashboard_runs import MARKUP
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from probescope.app.sections import evidence
from probescope.app.widgets import draw
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


def assert_quadrants_add_up(run, thresholds):
    samples = defaultdict(list)
    for row in run.records("quadrant_sweep"):
        if row["threshold"] in thresholds:
            samples[row["domain"], row["rule"], row["threshold"], row["filter"]].append(row)
    assert len(samples) >= len(thresholds)
    for cells in samples.values():
        rows = evidence.in_quadrants(run, cells)
        assert rows.question_id.nunique() == cells[0]["questions"]
        for cell in cells:
            own = rows[rows.quadrant == cell["quadrant"]]
            assert len(own) == cell["n"]
            assert (own.correct == (cell["quadrant"] in "AB")).all()
            if len(own) and cell["quadrant"] in "AC":
                assert own.p_judge.min() >= cell["high_cut"]
            elif len(own):
                assert own.p_judge.max() <= cell["low_cut"]


def test_a_quadrant_lists_what_it_counts_at_any_threshold(full):
    assert_quadrants_add_up(full, (0.1, 0.35, 0.5, 0.7, 0.95))


def test_a_logs_own_pairs_stand_or_fall_together(tmp_path):
    judged = [(0.9, 0.1), (0.8, 0.6), (0.2, 1), (0.9, ""), (0, 0.75)]
    lines = [
        f"q{question},p{question}-{pair},answer {pair}{side},{1 - side},{p_judge}"
        for question in range(3)
        for pair, both in enumerate(judged)
        for side, p_judge in enumerate(both)
    ]
    log = tmp_path / "log.csv"
    log.write_text("\n".join(["question,pair_id,response,correct,p_judge", *lines]))
    run = Run(run_study(read_study(None, {"answers": [str(log)]}), tmp_path))
    assert_quadrants_add_up(run, (0.2, 0.55, 0.7, 0.85))


def test_a_points_conflicts_give_its_auc(full):
    scores = {"meta_sj": "w_meta", "truth_oc": "w_truth", "mix_c_over_b": "w_mix"}
    scores |= {"oc_c_over_b": "w_oc"}
    points = full.records("conflict_auc", status="ok", layer=1)
    points = [point for point in points if point["statistic"] in scores]
    assert {point["source"] == point["target"] for point in points} == {True, False}
    for point in points:
        rows = evidence.of_point(full, point)
        rows = rows[rows.quadrant.isin(["B", "C"])]
        positive = rows.quadrant == ("B" if point["statistic"] == "truth_oc" else "C")
        assert len(rows) == point["n"]
        auc = roc_auc_score(positive, rows[scores[point["statistic"]]])
        assert auc == pytest.approx(point["value"], abs=1e-4)


@pytest.mark.parametrize("metric", ["mcc", "mcc_accepted", "auc_true_false", "coverage"])
def test_a_probes_rows_give_its_metric(full, metric):
    estimates = full.records("probe_metrics", metric=metric, polarity="all")
    assert {row["dataset"] == row["target"] for row in estimates} == {True, False}
    for estimate in estimates:
        rows = evidence.statements(full, estimate, None if metric == "mcc" else 0.1)
        rows = rows[evidence.counted_by(metric, rows)]
        assert len(rows) == estimate["n"]
        if estimate["status"] != "ok":
            continue
        if metric == "coverage":
            value = sum(r[f"p_value_{r.label}"] > 0.1 for _, r in rows.iterrows()) / len(rows)
            assert value == pytest.approx(estimate["value"])
        elif metric.startswith("mcc"):
            assert matthews_corrcoef(rows.label, rows.call) == pytest.approx(estimate["value"])


def listed(page):
    (body,) = (e.proto.body for e in page.app.get("html") if 'class="ps-rows"' in e.proto.body)
    return body, [unescape(text) for text in findall(r"<tr><td><div>([^<]*)</div>", body)]


def test_a_confusion_cell_lists_its_statements_with_links_to_the_live_pages(visit, full):
    (fit,) = full.records("fitted_probes", dataset="cities", probe="logistic", chosen=True)
    key = {"dataset": "cities", "target": "cities", "probe": "logistic", "layer": fit["layer"]}
    rows = full.table("statement_scores", **key, pooling="last_token")
    rows = rows.merge(full.table("statements", dataset="cities"))
    kept = rows[["p_value_true", "p_value_false", "p_value_neither"]] > 0.3
    expected = rows[(rows.label == "true") & (kept.sum(axis=1) != 1)]
    link = {"run": "full", "probe": "logistic", "alpha": "0.3", "cell": "true~abstain"}
    body, texts = listed(visit(full.path, "Probe quality", **link))
    assert texts
    assert sorted(texts) == sorted(expected.text)
    steered = [parse_qs(unescape(query)) for query in findall(r'href="live-steering\?(.*?)"', body)]
    assert {(query["run"][0], query["text"][0]) for query in steered} == {
        ("full", f"{text[:start]}[{text[start:end]}]{text[end:]}")
        for text, start, end in zip(
            expected.text, expected.object_start, expected.object_end, strict=True
        )
    }
    assert "href" not in listed(visit(full.path, "Probe quality", mode="stored", **link))[0]


def linked(page, path):
    query = findall(rf'href="{path}\?(.*?)"', listed(page)[0])[0]
    return {name: value for name, (value,) in parse_qs(unescape(query)).items()}


@pytest.mark.parametrize(
    ("source", "probe", "direction"),
    [("words", "logistic", "logistic_true"), ("cities", "mean_difference", "mean_difference")],
)
def test_a_statement_opens_in_steering_with_its_probe(visit, full, source, probe, direction):
    (fit,) = full.records("fitted_probes", dataset=source, probe=probe, chosen=True)
    view = {"run": "full", "probe": probe, "cell": f"{source}~words"}
    link = linked(visit(full.path, "Generalisation", **view), "live-steering")
    menus = {m.label: m.value for m in visit(full.path, "Live steering", **link).app.selectbox}
    assert (menus["Dataset"], menus["Layer"]) == ("words", fit["layer"])
    assert menus["Direction"] == (source, direction, None)


@pytest.mark.parametrize("layer", [0, 1])
def test_an_answer_opens_live_with_its_directions_at_the_nearest_layer(
    visit, full, tmp_path, layer
):
    path = shutil.copy(full.path, tmp_path)
    with duckdb.connect(path) as run_file:
        run_file.execute("""
            DELETE FROM answer_axes;
            INSERT INTO answer_axes
            SELECT source, rule, layer, NULL, direction, readout, 0 FROM directions
            WHERE direction IN ('W_meta', 'W_truth') AND layer > 0;
            INSERT INTO domains (domain, prompt, answer_start, max_new_tokens)
            SELECT DISTINCT domain, '{question}', '', 8 FROM questions
        """)
    view = {"comparison": f"maths~{MARKUP}", "rule": "relative", "point": f"meta_sj~{layer}"}
    page = visit(path, "Conflict AUC", run="full", **view)
    assert ("nearest" in page.text) == (layer == 0)
    live = visit(path, "Live answer", **linked(page, "live-answer"))
    assert [menu.value for menu in live.app.selectbox] == [MARKUP, "maths", "relative", 1]


def test_search_order_and_pages_lose_no_row(visit, full):
    rows = queries.judged_answers(full, "maths", "absolute").query("quadrant == 'B'")
    link = {"run": "full", "quadrant": "B", "rows-order": "p_judge~highest"}
    assert 100 < len(rows) <= 150
    found = [
        text
        for number in "123"
        for text in listed(visit(full.path, "Quadrant counts", **link, **{"rows-page": number}))[1]
    ]
    ordered = rows.sort_values("p_judge", ascending=False)
    assert found == [f"{r.question_id}? {MARKUP}\n→ {r.response}" for r in ordered.itertuples()]
    page = visit(full.path, "Quadrant counts", **link, **{"rows-search": "Q1 ![x]("})
    assert listed(page)[1] == [text for text in found if text.startswith("q1")]


def test_every_chart_is_valid_vega_lite(visit, full, monkeypatch):
    drawn, spec = [], draw._spec
    monkeypatch.setattr(draw, "_spec", lambda one: drawn.append(one.to_dict()) or spec(one))
    monkeypatch.setattr(draw, "on_demand", lambda title, name: MagicMock(open=True))
    draw._remembered.clear()
    visit(full.path, "Quadrant counts", quadrant="C")
    visit(full.path, "Conflict AUC", point="delta_cb~1")
    visit(full.path, "Probe quality", point="logistic~1", cell="true~abstain")
    for title in (
        "Overview",
        "Robustness",
        "Generalisation",
        "Cosine directions",
        "Steering results",
    ):
        visit(full.path, title)
    assert len(drawn) > 25
