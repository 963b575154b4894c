import numpy as np
from scipy import sparse, stats

from probescope.pipelines.core.cue import answer_cues
from probescope.probes import cues
from probescope.probes.ranks import normal_scores


def test_normal_scores_share_ties():
    values = np.array([3.0, 1, 3, 2, 9])
    assert np.allclose(normal_scores(values), stats.norm.ppf((stats.rankdata(values) - 0.5) / 5))


def test_frequency_counts_other_questions_once_each():
    questions = ["q1", "q1", "q2", "q3", "q3"]
    responses = ["New York", "New York", "new  york ", "Peru", "New York"]
    found = answer_cues(questions, responses)
    assert found["answer frequency"][:, 0].tolist() == [2, 2, 2, 0, 2]
    assert found["length"][:, 0].tolist() == [8, 8, 10, 4, 8]
    assert list(answer_cues([*questions, "q10"], None)) == ["question length"]


def test_an_answers_negation_is_read_from_its_own_text():
    found = answer_cues(["Is it not?", "Is it?", "Is it?"], ["It is.", "No.", "It isn't."])
    assert found["negation"].tolist() == [[0], [1], [1]]


def test_certain_judgements_count_as_the_most_extreme_others():
    columns = cues.judgement_columns(np.array([0, 0.1, 0.5, 1, np.nan]))
    assert np.allclose(columns[:4, 0], [0.25, 0.75, 1.25, 1.75])
    assert np.allclose(columns[:4, 1], [-np.log(9), -np.log(9), 0, 0])
    assert np.isnan(columns[4]).all()
    assert np.isfinite(cues.judgement_columns(np.array([0.0, 1.0]))).all()
    assert np.isfinite(cues.confidence_columns(np.array([-np.inf, -3, 900]))).all()


def test_numbers_with_few_values_are_categories():
    columns = cues.numeric_cue(np.array([7, 2, 7, np.nan, 40]))
    assert columns[[0, 1, 2, 4]].argmax(axis=1).tolist() == [1, 0, 1, 2]
    assert np.isnan(columns[3]).all()
    assert np.isfinite(cues.numeric_cue(np.arange(-50.0, 50))).all()


def test_missing_categories_are_one_and_many_are_sparse():
    columns = cues.categorical_cue(["a", None, float("nan"), 3, "a"])
    assert columns.argmax(axis=1).tolist() == [0, 1, 1, 2, 0]
    many = cues.categorical_cue(range(5000))
    assert sparse.issparse(many)
    assert many.shape == (5000, 5000)
