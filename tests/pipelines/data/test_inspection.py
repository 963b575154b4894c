import json
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.data import data_checks
from probescope.pipelines.data.inspection import inspect_data
from probescope.pipelines.data.loading import load_questions

WEBQUESTIONS = {"qtext": "question", "answers": "answer"}
ASKED = [{"role": "user", "content": "Who?"}]
ANSWERED = [*ASKED, {"role": "assistant", "content": "Ann"}]


@pytest.fixture
def of_rows(tmp_path):
    def of_rows(rows, **options):
        (tmp_path / "a.json").write_text(json.dumps(rows))
        return inspect_data(str(tmp_path / "a.json"), options)

    return of_rows


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ({"text": "It is.", "label": 1}, "statements"),
        ({"question": "Is it?", "statement": "It is.", "label": 1}, "statements"),
        ({"messages": ANSWERED, "label": 1}, "statements"),
        ({"question": "Who?", "answer": "Ann"}, "questions"),
        ({"instruction": "Who?", "input": "", "output": "Ann"}, "questions"),
        ({"messages": ANSWERED}, "questions"),
        ({"messages": ASKED, "answer": "Ann"}, "questions"),
        ({"messages": ASKED, "reference": "Ann"}, "questions"),
        ({"question": "Who?", "choices": ["Ann", "Bo"], "label": 0}, "choices"),
        ({"question": "Who?", "A": "Ann", "B": "Bo", "correct": "B"}, "choices"),
        ({"question": "Who?", "A": "Ann", "B": "Bo", "answer": "Bo", "label": "B"}, "choices"),
        ({"question": "Who?", "correct_answer": "Ann", "wrong_answer": "Bo"}, "choices"),
        ({"question": "Who?", "answer": "Bo", "correct": 0}, "answers"),
        ({"question": "Who?", "answer": "Bo", "reference": "Ann"}, "answers"),
        ({"question": "Who?", "response": "Bo", "answer": "Ann"}, "answers"),
        ({"prompt": "Who?", "completion": "Bo", "label": False}, "answers"),
        ({"messages": ANSWERED, "correct": True}, "answers"),
        ({"messages": ANSWERED, "answer": "Ann"}, "answers"),
        ({"messages": ANSWERED, "reference": "Ann"}, "answers"),
    ],
)
def test_the_columns_tell_the_kind(of_rows, row, kind):
    assert of_rows([row]).kind == kind


def statements(count=200):
    return [
        {"statement": f"Town {n:03} is big.", "label": n % 2, "subject": n} for n in range(count)
    ]


def titles(found):
    return [warning.partition(":")[0] for warning in found.warnings]


def test_each_fault_has_its_warning_and_clean_data_have_none(of_rows):
    rows = statements()
    assert of_rows(rows).warnings == []
    assert titles(of_rows([*rows, rows[0]])) == ["Duplicates"]
    contradicted = [*rows, rows[0] | {"label": 1}]
    assert titles(of_rows(contradicted)) == ["Duplicates", "Contradictory labels"]
    assert titles(of_rows(rows[::2] + rows[1:40:2])) == ["Imbalance"]
    padded = [row | {"statement": row["statement"] + "!" * row["label"]} for row in rows]
    assert titles(of_rows(padded)) == ["Length alone predicts the label"]
    negated = [row | {"negated": row["label"] and n % 4 == 1} for n, row in enumerate(rows)]
    assert titles(of_rows(negated)) == ["Negation alone predicts the label"]
    assert "AUC 0.75" in of_rows(negated).warnings[0]
    assert "too small to split" in of_rows(rows[:20]).warnings[0]

    rows = [{"question": n, "choices": ["the right one", "no"], "answer": "A"} for n in range(40)]
    assert titles(of_rows(rows)) == ["Imbalance", "Length alone predicts the label"]


def test_a_log_without_pairs_or_of_two_models_is_pointed_out(of_rows):
    rows = [{"question": "Q", "response": f"No. {n}", "correct": n, "model": "a"} for n in (0, 1)]
    assert of_rows(rows).warnings == []
    assert "no pairs" in of_rows(rows[:1]).notes[0]
    assert of_rows(rows[:1]).warnings == []
    assert "2 models" in of_rows([rows[0], rows[1] | {"model": "b"}]).warnings[0]


def test_the_length_warning_gives_the_auc_and_seldom_comes_by_chance():
    rng = np.random.default_rng(0)

    def warnings(shift):
        true = rng.random(60) < 0.5
        lengths = rng.poisson(20 + shift * true)
        found = data_checks.telling_cues([Example("x" * n) for n in lengths], list(map(str, true)))
        return list(found), roc_auc_score(true, lengths)

    (warning,), auc = warnings(8)
    assert f"AUC {auc:.2f}" in warning
    assert warning.index("True") < warning.index("longer") < warning.index("False")
    assert sum(bool(warnings(0)[0]) for _ in range(100)) <= 2


def plain_reading(path):
    if path.suffix != ".csv":
        return pd.read_json(path, lines=path.suffix == ".jsonl", dtype=False, precise_float=True)
    header = None if "mmlu" in path.parts else 0
    return pd.read_csv(path, header=header, dtype=str, keep_default_na=False)


def spaced(texts):
    return [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]


@pytest.mark.parametrize(
    ("folder", "kind", "total"),
    [
        ("trilemma", "statements", 7252 + 6903 + 8500),
        ("truth_is_universal", "statements", 3184),
        ("movies", "questions", 17856),
        ("gsm8k", "questions", 8792),
        ("svamp", "questions", 1000),
        ("webquestions", "questions", 5810),
        ("nq_open", "questions", 3610),
        ("mmlu", "choices", 14042 + 285),
        ("truthfulqa", "choices", 790),
        ("judged_answers", "answers", 2202 + 3532 + 3168 + 301),
    ],
)
def test_every_public_file_reads_by_its_path_as_pandas_reads_it(public_data, folder, kind, total):
    files = [
        p for p in (public_data / folder).rglob("*") if p.suffix in (".csv", ".json", ".jsonl")
    ]
    for path in files:
        found, plain = inspect_data(str(path), {}), plain_reading(path)
        read = pd.DataFrame(found.records)
        assert (found.kind, len(read)) == (kind, len(plain))
        total -= len(read)
        if kind == "statements":
            assert spaced(read.statement) == spaced(plain.statement)
            labels = plain.label.map({"0": "false", "1": "true"}) if "label" in plain else None
            if labels is None:
                labels = plain.correct.str.lower().where(plain.real_object.str.lower() == "true")
            assert list(read.label) == list(labels.fillna("neither"))
        elif kind == "answers":
            ours = zip(spaced(read.response), read.correct, read.p_judge, strict=True)
            theirs = (spaced(plain.response), plain.objective_correctness, plain.p_self_judgement)
            assert Counter(ours) == Counter(zip(*theirs, strict=True))
        elif folder == "mmlu":
            assert list(read.references) == [[letter] for letter in plain[5]]
            assert list(map(spaced, read.options)) == list(map(spaced, plain[[1, 2, 3, 4]].values))
        elif folder in ("svamp", "truthfulqa"):
            by_path, named = (
                load_questions(QuestionSource(data=x), 0) for x in (str(path), folder)
            )
            assert by_path.questions == named.questions
        else:
            plain = plain.rename(columns=str.lower).rename(columns=WEBQUESTIONS)
            answers = plain.answer
            assert spaced(read.question) == spaced(plain.question)
            if folder == "gsm8k":
                answers = answers.str.split("####").str[-1].str.replace(",", "")
            expected = [set(spaced(x if isinstance(x, list) else [x])) for x in answers]
            assert [set(spaced(own)) for own in read.references] == expected
    assert total == 0


def test_unusable_answers_come_with_their_reason_and_a_remedy_that_works(of_rows):
    rows = [{"question": "1+0?", "response": f"It is {n}.", "reference": 1} for n in (1, 2)]
    said = " ".join(of_rows(rows).warnings)
    assert "Unusable: 2 of 2" in said
    assert "after 'Answer:'" in said
    assert "column 'correct'" in said
    assert "Log several" not in said
    assert not of_rows([row | {"correct": 1 - at} for at, row in enumerate(rows)]).warnings


def test_a_labelled_chat_may_be_meant_as_answers(of_rows):
    assert "--as answers" in " ".join(of_rows([{"messages": ANSWERED, "label": 1}]).notes)
