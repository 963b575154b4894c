import numpy as np
import pytest
from planted_scores import example_tables
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from probescope.probes import words

ODD = ["", "a", "Ünï  çode\n\n🙂 İ", "A\tb", "a\0b", "aaaaaa", "a", "lone \ud800", ""]


@pytest.fixture(scope="module")
def rows():
    return dict(example_tables())["geography"][:400]


def reference(texts):
    return TfidfVectorizer(analyzer="char", ngram_range=(1, 4)).fit_transform(texts)


@pytest.mark.parametrize("chunk", [50, 100_000])
def test_features_are_those_of_scikit_learn(rows, chunk, monkeypatch):
    monkeypatch.setattr(words, "_CHUNK_CHARACTERS", chunk)
    texts = [*ODD, *rows["question"][:60], *rows["response"][:60]]
    distinct, numbers = words.tfidf(texts)
    ours, theirs = distinct[numbers], reference(texts)
    assert distinct.shape[0] == len(set(texts))
    assert np.allclose((ours @ ours.T).toarray(), (theirs @ theirs.T).toarray(), atol=1e-5)


@pytest.mark.parametrize(("exact_rows", "tolerance"), [(400, 1e-4), (0, 2e-2)])
@pytest.mark.parametrize("with_responses", [True, False])
def test_residuals_are_those_of_a_ridge_for_each_fold(
    rows, exact_rows, tolerance, with_responses, monkeypatch
):
    monkeypatch.setattr(words, "EXACT_ROWS", exact_rows)
    fields = [list(rows["question"]), list(rows["response"]) if with_responses else None]
    columns = rows[["correct", "p_judge", "log_probability"]].to_numpy(float)
    columns = (columns - columns.mean(axis=0)) / columns.std(axis=0)
    features = sparse.hstack([reference(texts) for texts in fields if texts]).tocsr()
    folds, expected = words.question_folds(fields[0]), columns.copy()
    for held in (folds == fold for fold in range(10)):
        ridge = Ridge(1.0, fit_intercept=False, solver="cholesky")
        expected[held] -= ridge.fit(features[~held], columns[~held]).predict(features[held])
    assert (expected - columns).std() > 0.1
    assert (words.without_words(columns, *fields) - expected).std() < tolerance


def test_a_column_does_not_depend_on_its_neighbours(rows, monkeypatch):
    monkeypatch.setattr(words, "EXACT_ROWS", 0)
    texts = list(rows["question"]), list(rows["response"])
    columns = np.random.default_rng(0).normal(size=(len(rows), 3))
    together = words.without_words(columns, *texts)
    monkeypatch.setattr(words, "_WEIGHTS_AT_ONCE", 1)
    assert np.allclose(words.without_words(columns, *texts), together, atol=1e-5)


def test_folds_keep_questions_whole_in_any_order(rows):
    questions = list(rows["question"])
    folds = words.question_folds(questions)
    assert len(set(zip(questions, folds, strict=True))) == len(set(questions))
    assert set(np.bincount(folds)) == {40}
    assert (words.question_folds(questions[::-1]) == folds[::-1]).all()


@pytest.mark.parametrize("exact_rows", [0, 100])
def test_empty_texts_predict_nothing(exact_rows, monkeypatch):
    monkeypatch.setattr(words, "EXACT_ROWS", exact_rows)
    columns = np.random.default_rng(0).normal(size=(40, 2))
    questions = [chr(0x4E00 + number) for number in range(39)] + [""]
    assert np.allclose(words.without_words(columns, questions, [""] * 40), columns)
