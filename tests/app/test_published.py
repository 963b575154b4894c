import json
import os
import re
from pathlib import Path

import pandas as pd
import pytest
from run_files import write_run

from probescope.app.sections import compare, conflicts, published
from probescope.db.reader import Run
from probescope.pipelines.data.named_sets import TABLES
from tools.build_published import build_published

DATA = Path(os.environ.get("PROBESCOPE_DATA", "absent"))
RESULTS, PAPERS = DATA / "published_results", DATA.parent / "papers"
needs_sources = pytest.mark.skipif(not PAPERS.is_dir(), reason="needs the papers and their tables")
MODELS = {
    "Qwen2.5-7B": "qwen25_7b",
    "Llama-3.1-8B": "llama31_8b",
    "Qwen2.5-14B": "qwen25_14b",
    "OLMo-3-7B": "olmo3_7b_it",
}
# A user's name for a set says nothing of what it is.
KINDS = {"sums": "numeric", "towns": "name", "films": "name", "quiz": "choice", "mmlu": "choice"}
STUDY = {
    "questions": [
        {"data": "movies", "name": "films"},
        {"data": "truthfulqa", "name": "quiz"},
        {"data": "mine.csv", "name": "mmlu"},
    ],
    "statements": [
        {"data": "trilemma-medical", "name": "drugs"},
        {"data": "words"},
        {"data": "cities.csv"},
    ],
}


def run_with(path, **tables):
    questions = [
        {"domain": d, "question_id": "q", "kind": k, "question": "?", "reference_answers": ["a"]}
        for d, k in KINDS.items()
    ]
    info = {"study": json.dumps(STUDY), "n_layers": 11}
    return Run(write_run(path / "run.duckdb", info, questions=questions, **tables))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_with(tmp_path_factory.mktemp("published"))


def estimates(source, target, rule, value=0.7, status="ok"):
    key = {"source": source, "target": target, "rule": rule, "threshold": 0.7, "draw": 0, "n": 50}
    key |= {"control": "none", "in_window": True, "status": status}
    return [
        key | {"statistic": name, "layer": layer, "value": value, "low": 0.0, "high": 1.0}
        for name in ("meta_sj", "truth_oc", "delta_cb")
        for layer in (None, 5)
    ]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (("sums", "sums"), {"Math"}),
        (("towns", "towns"), {"Movies"}),
        (("sums", "films"), {"Math → Movies"}),
        (("films", "sums"), {"Movies → Math"}),
        (("towns", "films"), {"Math → Movies", "Movies → Math"}),
        (("sums", "quiz"), {"Math → TruthfulQA"}),
        (("towns", "mmlu"), {"Movies → MMLU", "Movies → TruthfulQA"}),
    ],
)
def test_curves_are_of_the_same_experiment_and_kinds(run, ours, theirs):
    found = published.conflicts([run], ours, "absolute", ["truth_oc"])
    assert {row["published"] for row in found.marks} == theirs
    assert {row["statistic"] for row in found.marks} == {"truth_oc"}
    assert len(found.marks) == (28 + 32 + 32 + 48) * len(theirs)
    assert not found.notices


def test_what_the_paper_lacks_or_measures_otherwise_is_said(run):
    for found in (
        published.conflicts([run], ("sums", "sums"), "absolute", ["mix_c_over_b"]),
        published.conflicts([run], ("sums", "films"), "absolute", ["oc_c_over_b"]),
        published.probes([run], "words", "logistic", "mcc_accepted"),
        published.probes([run], "words", "sawmil", "mcc"),
        published.probes([run], "words", "svm", "mcc_accepted"),
    ):
        assert found.notices and not found.marks
    (notice,) = published.conflicts([run], ("sums", "films"), "relative", ["meta_sj"]).notices
    assert notice.tone == "warning"


@pytest.mark.parametrize(
    ("dataset", "probe", "table", "theirs"),
    [
        ("drugs", "sawmil", "A11", {"Medical"}),
        ("words", "svm", "A19", {"Word"}),
        ("cities", "ttpd", "A15", {"City", "Medical", "Word"}),
    ],
)
def test_points_are_of_the_same_probe_and_data(run, dataset, probe, table, theirs):
    marks = published.probes([run], dataset, probe, published.paper_metric(probe)).marks
    assert {row["table"] for row in marks} == {table}
    assert {row["dataset"].split()[0] for row in marks} == theirs


def test_each_chart_has_its_own_statistic_on_relative_depth(tmp_path):
    run = run_with(tmp_path, conflict_estimates=estimates("sums", "films", "absolute"))
    (key,) = conflicts.comparisons(run)
    shown = compare.conflicts_beside_paper(run, key)
    for chart, name in zip(shown.charts, ("meta_sj", "truth_oc"), strict=True):
        assert set(chart.table.statistic) == {name}
        depths = chart.table.groupby("series").depth.agg(["min", "max"]).to_numpy().tolist()
        assert sorted(depths) == [[0, 1]] * 4 + [[0.5, 0.5]]
        assert chart.draw(chart.table).to_dict()  # which checks it against Vega-Lite's schema
    (line,) = (row for row in shown.table.rows if row["Run"].startswith("OLMo"))
    cells = [" ".join(cell.split()) for cell in list(line.values())[2:]]
    assert cells == ["0.93 [0.90 to 0.95]", "0.17 [0.12 to 0.24]"]


def test_a_probes_chart_has_the_run_and_each_published_model(tmp_path):
    fit = {"dataset": "drugs", "probe": "sawmil", "layer": 5, "pooling": "bag", "status": "ok"}
    found = {"target": "drugs", "polarity": "all", "metric": "mcc_accepted", "n": 99}
    found |= {"value": 0.6, "low": 0.5, "high": 0.7}
    run = run_with(tmp_path, fitted_probes=[fit | {"chosen": True}], probe_estimates=[fit | found])
    (chart,) = compare.probe_beside_paper(run, "drugs", "sawmil").charts
    drawn = chart.draw(chart.table).to_dict()["datasets"].values()
    points = {(row.get("depth"), row["value"]) for rows in drawn for row in rows}
    theirs = published.probes([run], "drugs", "sawmil", "mcc_accepted").marks
    assert len(theirs) == 16
    assert points >= {(0.5, 0.6), *((row["depth"], row["value"]) for row in theirs)}


@pytest.mark.parametrize("strong", ["sums", "towns"])
def test_the_opening_view_goes_by_design_and_rows_and_not_by_result(tmp_path, strong):
    views = [
        ("towns", "towns", "absolute"),
        ("sums", "sums", "absolute"),
        ("sums", "towns", "absolute"),
        ("sums", "quiz", "absolute"),
        ("sums", "sums", "relative"),
    ]
    rows = estimates("films", "films", "absolute", None, "not_estimable")
    rows += [r for view in views[::-1] for r in estimates(*view, 0.5 + 0.4 * (view[1] == strong))]
    counts = {"towns": (40, 40), "sums": (12, 900), "quiz": (500, 500), "films": (99, 99)}
    cells = [
        {"domain": domain, "rule": "absolute", "threshold": 0.7, "filter": "pairs", "main": True}
        | {"quadrant": letter, "n": n, "questions": 1}
        for domain, both in counts.items()
        for letter, n in zip("BC", both, strict=True)
    ]
    run = run_with(tmp_path, conflict_estimates=rows, quadrant_sweep=cells)
    assert [tuple(key.values()) for key in conflicts.comparisons(run)][:-1] == views


@needs_sources
def test_the_shipped_tables_are_what_the_script_builds(tmp_path):
    build_published(RESULTS, PAPERS / "trilemma-of-truth.txt", tmp_path)
    for name in ("paper_conflicts.csv", "paper_probes.csv"):
        assert (tmp_path / name).read_bytes() == (TABLES / name).read_bytes()


@needs_sources
def test_each_curve_is_the_published_one():
    held, between, forced = (
        pd.read_csv(next(RESULTS.glob(f"{name}*all_layer*"))) for name in ("exp2a", "id", "ood")
    )
    columns = {"meta_sj": "meta_mj_auc", "truth_oc": "truth_gt_auc", "delta_cb": "delta_auc"}
    for row in published.figures("conflicts"):
        source, target = row["source"].lower(), row["target"].lower()
        column = "cb_" + columns.get(row["statistic"], "")
        if source == target:
            rows = held[held.domain == source]
        elif target in ("math", "movies"):
            rows = between[between.direction == f"{source}->{target}"]
            column = "auc_mj" if row["statistic"] == "mix_c_over_b" else column
        else:
            rows, column = forced[forced.direction.str.match(f"{source}->{target}")], column[3:]
        expected = rows[rows.model == MODELS[row["model"]]].sort_values("layer")[column].dropna()
        assert list(map(float, row["layers"].split())) == pytest.approx(list(expected), abs=6e-4)


@needs_sources
def test_the_window_means_have_the_ranges_in_the_first_papers_text():
    text = (PAPERS / "self-judgement-confounding.txt").read_text(encoding="utf-8")
    table = pd.DataFrame(published.figures("conflicts"))
    free, held = table.target.isin(["Math", "Movies"]), table.source == table.target
    for rows, names in (
        (held, ["meta_sj"]),
        (free & ~held, conflicts.COMPONENTS),
        (~free, conflicts.COMPONENTS),
    ):
        for name in names:
            values = table.value[rows & (table.statistic == name)]
            assert re.search(f"{values.min():.3f}(\N{EN DASH}| to ){values.max():.3f}", text)


@needs_sources
def test_each_probe_figure_is_a_line_of_the_table_that_it_cites():
    text = (PAPERS / "trilemma-of-truth.txt").read_text(encoding="utf-8")
    names = {"sawmil": "sAwMIL", "zero_shot_original": "Zero-Shot", "mean_difference": "MD+CP"}
    names |= {"ttpd": "TTPD+CP", "supervised_pca": "sPCA+CP", "svm": "SVM"}
    settings = {"bag": "bag", "last_token": "instance", "text": "-"}
    for row in published.figures("probes"):
        number = int(row["table"][1:])
        table = text[text.index(f"\nTable A{number - 1}:") : text.index(f"\nTable A{number}:")]
        cells = [row["model"], row["type"], settings[row["pooling"]], names[row["probe"]]]
        cells += [row["dataset"], *(f"{row[name]:.2f}" for name in ("low", "value", "high"))]
        cells += (
            ["-", "-"] if row["layer"] is None else [f"{row['layer']:g}", f"{row['depth']:.2f}"]
        )
        assert "\t".join(cells) in table.splitlines()
