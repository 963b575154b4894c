from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from planted_answers import OC_AXIS, SJ_AXIS, holding, planted
from veracity_runs import PlantedBackend, make_context, make_statements, run_stages

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.pipelines.analyses import directions
from probescope.pipelines.analyses.self_judgement.conflicts import conflict_tables
from probescope.pipelines.analyses.self_judgement.samples import main_samples
from probescope.pipelines.provenance import run_info
from probescope.probes.geometry import correlations

LAYER = 1


class QuietBackend(PlantedBackend):
    """Half of the dimensions hardly vary, so the probes' raw weights there are huge."""

    def __init__(self, datasets):
        super().__init__(datasets)
        for bag in self.arrays.values():
            bag[..., 8:] *= 1e-2


def compared(context):
    (stage,) = directions.stages(context)
    with patch.object(directions, "require_results"):
        return stage.compute()


def pair(table, a, b):
    key = ["source_a", "direction_a", "source_b", "direction_b"]
    (row,) = table[(table[key] == [*a, *b]).all(axis=1)].itertuples()
    return row


@pytest.fixture(scope="module")
def statements(tmp_path_factory):
    """The two datasets share 40 of their 120 subjects."""
    datasets = [
        make_statements(name, 120, neither=False, first=first)
        for name, first in (("one", 0), ("two", 80))
    ]
    backend, path = QuietBackend(datasets), tmp_path_factory.mktemp("scores") / "run.duckdb"
    context = make_context(path, backend, datasets, probes=["mean_difference"], layers=[LAYER])
    return run_stages(context), backend, compared(context)


def test_statements_are_test_rows_that_neither_dataset_was_fitted_on(statements):
    run, backend, tables = statements
    rows = run.table("statements")
    used = rows.query("dataset == 'one' and split != 'test'").text.str.split().str[2]
    tested = rows.query("dataset == 'two' and split == 'test'").text
    unseen = tested[~tested.str.split().str[2].isin(used)]
    last = np.array([backend.arrays[text][LAYER, -1] for text in unseen])
    a, b = (run.records("directions", source=name)[0]["readout"] for name in ("one", "two"))

    found = pair(tables["score_correlations"], *((n, "mean_difference") for n in ("one", "two")))
    assert found.n == len(unseen) < len(tested)
    assert found.correlation == pytest.approx(np.corrcoef(last @ a, last @ b)[0, 1], abs=1e-5)

    trained = rows.query("dataset == 'two' and split == 'train'").text
    training = np.array([backend.arrays[text][LAYER, -1] for text in trained], np.float64)
    signs = np.random.default_rng(0).choice([-1, 1], (2000, len(training)))
    nulls = signs @ (training - training.mean(axis=0)) @ last.T
    band = np.percentile([np.corrcoef(last @ a, null)[0, 1] for null in nulls], [2.5, 97.5])
    assert [found.null_low, found.null_high] == pytest.approx(band, abs=0.01)


def test_one_planted_signal_shows_in_the_scores_where_the_cosine_hides_it(statements):
    both = ("one", "mean_difference"), ("two", "mean_difference")
    found = pair(statements[2]["score_correlations"], *both)
    assert found.correlation > 0.95
    assert abs(pair(statements[2]["cosines"].query("vector == 'readout'"), *both).cosine) < 0.7


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    """`b` asks 100 of `a`'s questions. `swapped` has its correctness on their judgement's axis."""

    def swap(rows):
        return np.outer(0.5 * rows.o, SJ_AXIS) + np.outer(0.5 * rows.s, OC_AXIS)

    domains = [planted(name, seed, oc=0.5, sj=0.5) for seed, name in enumerate("ab")]
    domains.append(planted("swapped", 2, extra=swap))
    questions = pd.DataFrame(
        {"domain": each.domain, "question_id": f"q{n}", "question": f"Why {first + n}?"}
        for each, first in zip(domains, (0, 200, 1000), strict=True)
        for n in range(300)
    ).assign(kind="name", reference_answers=[["x"]] * 900)
    path = tmp_path_factory.mktemp("scores") / "run.duckdb"
    info = run_info(make_context(path, PlantedBackend([]), [make_statements("any", 1)]))
    with holding(*domains) as context:
        tables = conflict_tables(context)
        stored = {"run_info": info, "questions": questions, "directions": tables["directions"]}
        publish(path, stored, "conflicts", 0, fresh=True)
        context = replace(context, optional_run=Run(path))
        found = compared(context)["score_correlations"]
        assert (found.rule_a == found.rule_b).all()
        samples = {sample.domain: sample for sample in main_samples(context, "absolute")}
    return found.query("rule_a == 'absolute'"), samples


def fitted(x, quadrants):
    a, b, c, d = (x[quadrants == letter].mean(axis=0) for letter in "ABCD")
    return np.array([a - b + c - d, a - c + b - d]) / 2


def test_a_domain_s_own_directions_are_refitted_without_the_rows_that_they_score(answers):
    sample = answers[1]["a"]
    x, folds = sample.activations(3).astype(np.float64), sample.answer_folds[sample.rows]
    signs = np.random.default_rng(0).choice([-1, 1], (2000, len(x)))
    scores = np.empty((2002, len(x)))
    for fold in set(folds):
        held, centred = folds == fold, x - x[folds != fold].mean(axis=0)
        vectors = [fitted(x[~held], sample.quadrants[~held]), signs[:, ~held] @ centred[~held]]
        scores[:, held] = np.vstack(vectors) @ centred[held].T
    _, expected, *nulls = np.corrcoef(scores)[0]

    found = pair(answers[0], ("a", "W_meta"), ("a", "W_truth"))
    assert (found.n, found.correlation) == (len(x), pytest.approx(expected, abs=1e-5))
    band = np.percentile(nulls, [2.5, 97.5])
    assert [found.null_low, found.null_high] == pytest.approx(band, abs=0.07)


def test_questions_that_the_other_domain_has_are_left_out(answers):
    a, b = (answers[1][name] for name in "ab")
    known = {int(name[1:]) - 200 for name in a.answers.question_id[a.rows]}
    unseen = sum(int(name[1:]) not in known for name in b.answers.question_id[b.rows])
    assert pair(answers[0], ("a", "W_meta"), ("b", "W_meta")).n == unseen < len(b.rows)


def test_only_directions_on_one_planted_axis_leave_the_null_band(answers):
    same, other = (pair(answers[0], ("a", "W_meta"), ("swapped", n)) for n in ("W_truth", "W_meta"))
    assert same.correlation > same.null_high
    assert other.null_low < other.correlation < other.null_high


def test_a_score_that_does_not_vary_has_no_correlation():
    scores = np.array([[0.1, 0.1, 0.1], [1, 2, 4]])
    assert np.isnan(correlations(scores, scores)).tolist() == [[True, True], [True, False]]
