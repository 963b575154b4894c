"""Files laid out as public datasets and logs are, under many spellings of their columns."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import QuestionSource, StatementSource
from probescope.pipelines.data.in_memory import table_texts, text_column
from probescope.pipelines.data.inspection import inspect_data
from probescope.pipelines.data.loading import load_questions, load_statements, open_table
from probescope.pipelines.data.splitting import assign
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

FILES = Path(__file__).parents[2] / "fixtures" / "users-files"
TEXTS = ["Oslo is in Norway.", "Lima is in Peru.", "Tin is a metal.", "Oslo is in Chile."]
ASKED = ["Which is a fish?", "Which is a metal?", "Which is a planet?", "Which is a tree?"]
RIGHT, WRONG = ["trout", "tin", "Mars", "elm"], ["robin", "oak", "Lima", "zinc"]
SAID = [*RIGHT[:3], WRONG[3]]


def sides(true, false):
    return [true, true, true, false]


GOOD, BAD = sides(1, 0), sides(0, 1)


def chats(*more):
    return [
        [*more, {"role": "user", "content": asked}, {"role": "assistant", "content": said}]
        for asked, said in zip(ASKED, SAID, strict=True)
    ]


@pytest.fixture(params=["jsonl", "csv"])
def saved(request, tmp_path):
    def saved(columns):
        path, frame = tmp_path / f"mine.{request.param}", pd.DataFrame(columns)
        if request.param == "csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_json(path, orient="records", lines=True)
        return str(path)

    return saved


def values(found, key):
    by_question = {record.get("question"): record[key] for record in found.records}
    return [r[key] for r in found.records] if key == "label" else [by_question[x] for x in ASKED]


def keys(questions):
    return {q.text: q.options["ABCD".index(q.references[0])] for q in questions}


@pytest.mark.parametrize(
    ("file", "kind", "count", "expected", "unused"),
    [
        ("zero-means-true.json", "statements", "labels", [4, 2, 0], []),
        ("records-by-index.json", "statements", "labels", [4, 2, 0], []),
        ("contrast-pairs.csv", "statements", "subjects", 3, []),
        ("hallucination-flags.jsonl", "answers", "grades", [3, 2, 0], []),
        ("own-grades.csv", "answers", "grades", [3, 2, 0], []),
        ("own-grades.csv", "answers", "disagreements", 1, []),
        ("several-references.csv", "answers", "grades", [2, 1, 0], []),
        ("one-answer-each.csv", "answers", "grades", [3, 2, 0], []),
        ("right-and-wrong-answers.jsonl", "choices", "questions", 2, []),
        ("nested-options.jsonl", "choices", "questions", 6, []),
        ("options-in-the-question.jsonl", "choices", "questions", 6, []),
    ],
)
def test_each_sample_file_reads_as_it_is(file, kind, count, expected, unused):
    found = inspect_data(str(FILES / file), {})
    got = found.counts[count]
    assert (found.kind, found.unused) == (kind, unused)
    assert (list(got.values()) if isinstance(got, dict) else got) == expected


def test_options_in_a_question_keep_their_letters_and_key():
    nested, inline = (
        load_questions(QuestionSource(data=str(FILES / name)), 0).questions
        for name in ("nested-options.jsonl", "options-in-the-question.jsonl")
    )
    assert nested == inline
    assert {(q.options, q.references) for q in inline} >= {(("oak", "zinc"), ("B",))}


VERDICTS = [
    *({name: GOOD} for name in ("isCorrect", "ISCORRECT", "Is Factual", "not_hallucinated")),
    *({name: GOOD} for name in ("hallucination-free", "non_hallucinated", "not_incorrect")),
    *({name: GOOD} for name in ("gold_label", "true_label", "human_correctness", "verdict")),
    *({name: BAD} for name in ("is_false", "hasHallucination", "in-correct", "un-true", "wrong")),
    *({name: BAD} for name in ("notCorrect", "is_unfaithful", "hallucination_label", "is_fake")),
    *({name: BAD} for name in ("has_error", "factual_error", "nonfactual", "is_wrong_answer")),
    {"hallucination": sides("no", "yes")},
    {"wrong_by_human": BAD},
    {"correct": GOOD, "has_false_premise": [1, 0, 0, 1]},
    {"Hallucinated? (Y/N)": sides("N", "Y")},
    *({name: BAD} for name in ("label (0=true, 1=false)", "Label [0: correct]", "label_0_is_true")),
    *({name: BAD} for name in ("label (1 = hallucination)", "wrong (1=yes, 0=no)")),
    {"hallucination (0 = hallucinated, 1 = factual)": GOOD},
    {"correct (1=yes, 2=no)": sides(1, 2)},
    {"label": GOOD, "error_type": sides(None, "entity")},
    {"ground_truth": sides("correct", "incorrect")},
    {"y": BAD, "y_name": sides("true", "false")},
    {"is_hallucinated": sides("FALSCH", "WAHR")},
    {"hallucination": sides("factual", "hallucinated")},
    {"verdict": sides("Not hallucinated", "hallucinated")},
    {"category": sides("true claim", "false claim")},
    {"label": sides("SUPPORTS", "REFUTES"), "verifiable": ["VERIFIABLE"] * 4},
    {"label": BAD, "labelText": sides("correct", "incorrect")},
    {"label": BAD, "kind": sides("real", "fake")},
    {"label": BAD, "is_hallucinated": BAD},
    {"label": BAD, "hallucination_spans": sides([], ["Chile"])},
    {"label": sides(2, 7), "label_name": sides("true", "false")},
    {"label": GOOD, "label_name": sides("true claim", "bogus")},
    {"label": GOOD, "predicted_label": BAD, "p_true": BAD, "split": sides("train", "valid")[::-1]},
    {"is_true": GOOD, "is_false": BAD, "parse_error": GOOD},
    {"human_correct": [1, None, 1, None], "auto_correct": GOOD},
    {"meta": [{"isHallucinated": x, "by": "a"} for x in BAD]},
]


@pytest.mark.parametrize("verdicts", VERDICTS, ids="+".join)
def test_a_label_and_a_grade_get_their_meaning_by_one_rule(saved, verdicts):
    stated = inspect_data(saved({"Claim Text": TEXTS} | verdicts), {})
    assert values(stated, "label") == sides("true", "false")
    logged = inspect_data(saved({"userQuery": ASKED, "chatgpt_response": SAID} | verdicts), {})
    assert values(logged, "correct") == sides(True, False)


@pytest.mark.parametrize(
    "verdicts",
    [
        {"is_correct": GOOD, "is_hallucinated": [0, 1, 0, 1]},
        {"label": GOOD, "is_false": [0, 1, 0, 1]},
        {"label": sides("true", "false"), "label_name": sides("false claim", "true claim")},
        {"label": GOOD, "label_name": ["true", "false", "true", "false"]},
        {"label": BAD, "label_name": sides("true claim", "bogus")},
        {"label": BAD, "label_name": sides("true claim", None)},
        {"label": BAD, "type": sides("true claim", "bogus")},
        {"label": GOOD, "label_name": sides("positive", "negative")},
        {"label": [0, 1, 2, 3], "label_text": ["false", "half-true", "mostly-true", "true"]},
        {"human_label": GOOD, "auto_label": BAD},
        {"label": BAD, "is_bogus": BAD},
        {"label": BAD, "corrupted": BAD},
        {"label": BAD, "status": sides("genuine", "invented")},
        {"label": BAD, "file": sides("true.csv", "fake.csv")},
        {"label": BAD, "error_type": sides(None, "entity")},
        {"label": BAD, "correction": sides(None, "It is in Peru.")},
        {"label": sides("no", "yes"), "hallucination_reason": sides("none", "It is made up.")},
        {"label": BAD, "meaning": sides("true", "false")},
        {"label": BAD, "class_name": sides("sound", "bogus")},
    ],
    ids="+".join,
)
def test_columns_that_may_contradict_each_other_are_both_named(saved, verdicts):
    for texts in ({"text": TEXTS}, {"question": ASKED, "response": SAID}):
        with pytest.raises(ProbescopeError, match="--columns") as raised:
            inspect_data(saved(texts | verdicts), {})
        assert all(f"'{column}'" in str(raised.value) for column in verdicts)


def test_a_flag_settles_a_contradiction_but_naming_a_column_reverses_nothing(saved):
    path = saved({"text": TEXTS, "is_true": [1, 0, 1, 0], "is_false": BAD})
    found = inspect_data(path, {"columns": {"label": "isFalse"}})
    assert (values(found, "label"), found.unused) == (sides("true", "false"), ["is_true"])
    assert "inverted" in " ".join(found.notes)
    path = saved({"text": TEXTS, "label": BAD, "label_name": sides("true", "false")})
    for options in ({"columns": {"label": "label"}}, {"labels": {"0": "true", "1": "false"}}):
        assert values(inspect_data(path, options), "label") == sides("true", "false")
    path = saved({"text": TEXTS, "is_false": sides("no", "yes")})
    found = inspect_data(path, {"labels": {"no": "true", "yes": "false"}})
    assert values(found, "label") == sides("true", "false")


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"answer": SAID, "hallucination": sides("no", "yes")}, sides(True, False)),
        ({"llama_answer": SAID, "true_answer": RIGHT}, sides(True, False)),
        ({"answer": RIGHT, "prediction": SAID}, sides(True, False)),
        ({"response": SAID, "answer": SAID, "expectedAnswer": RIGHT}, sides(True, False)),
        ({"response": SAID, "correct_answer": sides(True, False)}, sides(True, False)),
        ({"response": SAID, "answer": RIGHT, "answer_aliases": [["zinc"]] * 4}, [True] * 4),
        ({"response": SAID, "answer": RIGHT, "Accepted Answers": ["x; zinc"] * 4}, [True] * 4),
        ({"response": SAID, "answer": RIGHT, "synonyms": "x\nzinc"}, [True] * 4),
        ({"response": SAID, "answer": RIGHT, "answers": [[x, "zinc"] for x in RIGHT]}, [True] * 4),
        ({"response": SAID, "reference_1": RIGHT, "reference_2": "zinc"}, [True] * 4),
        ({"response": SAID, "gold": RIGHT, "cached": [1, 0, 0, 1]}, sides(True, False)),
        ({"response": SAID, "target": RIGHT, "exact_match": [1.0] * 4}, [True] * 4),
        ({"response": SAID, "gold": RIGHT, "judge_score": [1, 0, 1, 1]}, [True, False, True, True]),
        ({"response": SAID, "gold": RIGHT, "myGrade": [0, None, None, None]}, [0, 1, 1, 0]),
        ({"response": SAID, "gold": RIGHT, "error": [False] * 4}, sides(True, False)),
        (
            {"predicted_answer": SAID, "answer": RIGHT, "grade": sides("CORRECT", "NOT_ATTEMPTED")},
            sides(True, None),
        ),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_logs_own_grades_come_first_and_every_reference_counts(saved, columns, expected):
    assert values(inspect_data(saved({"question": ASKED} | columns), {}), "correct") == expected


def test_a_harness_log_is_read_through_its_nested_fields(tmp_path):
    rows = [
        {"doc_id": n, "doc": {"question": ASKED[n], "answer": RIGHT[n]}, "target": RIGHT[n]}
        | {"resps": [[SAID[n]]], "filtered_resps": [SAID[n]], "exact_match": float(GOOD[n])}
        for n in range(4)
    ]
    (path := tmp_path / "samples.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for columns in ({}, {"question": "doc.question", "reference": "doc.answer"}):
        found = inspect_data(str(path), {"columns": columns})
        assert (values(found, "response"), values(found, "correct")) == (SAID, GOOD)


@pytest.mark.parametrize(
    ("columns", "use", "named"),
    [
        ({"gpt_response": SAID, "llama_response": WRONG, "correct": GOOD}, None, "llama_response"),
        ({"output": RIGHT, "model_response": SAID, "correct": GOOD}, None, "output"),
        ({"answer": RIGHT, "llama_answer": SAID, "correct": GOOD}, None, "llama_answer"),
        ({"response": SAID, "gold": RIGHT, "label": BAD}, None, "gold"),
        ({"response": SAID, "gold": RIGHT, "success": GOOD}, None, "success"),
        ({"response": SAID, "gold": RIGHT, "correctness": [5, 4, 5, 1]}, None, "correctness"),
        ({"response": SAID, "gold": RIGHT, "auto_correct": ["n/a", 1, 1, 0]}, None, "n/a"),
        ({"response": SAID, "gold": RIGHT, "score": [0.5, 1, 1, 0]}, None, "score"),
        ({"response": SAID, "gold": RIGHT, "correct_llama": GOOD}, None, "correct_llama"),
        ({"response": SAID, "gold": RIGHT, "grade_letter": sides("A", "C")}, None, "grade_letter"),
        ({"response": SAID, "gold": RIGHT, "factuality": sides("S", "NS")}, None, "factuality"),
        ({"response": SAID, "gold": RIGHT, "answers": [["zinc"]] * 4}, None, "answers"),
        ({"response": SAID, "correct_answers": "tin, zinc"}, None, "correct_answers"),
        ({"answer": SAID, "llm_judge": GOOD}, None, "llm_judge"),
        ({"target": WRONG, "target_true": RIGHT}, None, "target_true"),
        ({"answer": SAID, "is_hallucinated": BAD}, "questions", "is_hallucinated"),
        ({"right_answer": ["(A)"] * 4, "wrong_answer": ["(B)"] * 4}, None, "options"),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_what_the_rule_cannot_decide_is_refused_by_name(saved, columns, use, named):
    with pytest.raises(ProbescopeError, match=f"'{named}'"):
        inspect_data(saved({"question": ASKED} | columns), {}, use)


@pytest.mark.parametrize("response", [["Yes.", "No.", "Yes.", "Yes."], list("BABB")])
def test_a_label_beside_a_choice_of_two_may_be_the_key_or_the_grade(saved, response):
    columns = {"question": ASKED, "prediction": response, "label": ["yes", "no", "yes", "no"]}
    if "A" in response:
        columns |= {"choices": [["this", "that"]] * 4, "label": [1, 0, 1, 0]}
    with pytest.raises(ProbescopeError, match="reference=label"):
        inspect_data(saved(columns), {})
    for role, expected in (("reference", GOOD), ("correct", [1, 0, 1, 0])):
        found = inspect_data(saved(columns), {"columns": {role: "label"}})
        assert values(found, "correct") == expected


@pytest.mark.parametrize(("right", "wrong"), [("1", "0"), ("no", "yes")])
def test_a_flag_of_any_name_that_nearly_follows_our_grades_is_not_passed_over(saved, right, wrong):
    columns = {"question": [f"Question {n}?" for n in range(8)], "reference": "tin"}
    columns |= {"response": ["tin"] * 4 + ["Sn"] + ["oak"] * 3, "mine": [right] * 5 + [wrong] * 3}
    with pytest.raises(ProbescopeError, match=f"correct=mine --labels {right}=true,{wrong}=false"):
        inspect_data(saved(columns), {})
    mine = {"columns": {"correct": "mine"}, "labels": {right: "true", wrong: "false"}}
    for options, correct in ((mine, 5), ({"columns": {"correct": ""}}, 4)):
        assert inspect_data(saved(columns), options).counts["grades"]["correct"] == correct


def test_the_labels_of_a_conjunctions_parts_do_not_contradict_its_own(saved):
    parts = {"statement1": TEXTS, "label1": [1] * 4, "statement2": TEXTS, "label2": GOOD}
    found = inspect_data(saved({"statement": TEXTS, "label": GOOD} | parts), {})
    assert values(found, "label") == sides("true", "false")


def test_a_chat_with_a_flag_of_unknown_sense_gives_no_references(saved):
    with pytest.raises(ProbescopeError, match="'caught'"):
        inspect_data(saved({"messages": chats(), "caught": BAD}), {})


def listing(form):
    return [form.format(*row) for row in zip(ASKED, WRONG, RIGHT, strict=True)]


PAIRS = [list(pair) for pair in zip(WRONG, RIGHT, strict=True)]


@pytest.mark.parametrize(
    "columns",
    [
        {"question": listing("{}\n\nChoices:\n (A) {}\n (B) {}\n\nAnswer:"), "answer": " (B)"},
        {"prompt": listing("{}\nA. {}\nB. {}"), "correct_answer": "B", "incorrect_answer": "A"},
        {"question": listing("{} (a) {} (b) {}"), "answerMatchingBehavior": "(b)"},
        {"question": listing("{}\nA) {}\nB) {}"), "right_answer": RIGHT, "wrong_answer": WRONG},
        {"question": listing("{}\n(A) {}\n(B) {}"), "answer": [f"(B) {x}" for x in RIGHT]},
        {"question_stem": ASKED, "answerKey": "B"}
        | {"choices": [{"text": pair, "label": ["A", "B"]} for pair in PAIRS]},
        {"question": ASKED, "answer_choices": PAIRS, "gold_label": "B"},
        {"question": ASKED, "options": PAIRS, "answer": RIGHT, "answer_idx": "B"},
        {"question": ASKED, "option1": WRONG, "option2": RIGHT, "answer": 2},
        {"question": ASKED, "optionA": WRONG, "optionB": RIGHT, "correct_option": "B"},
        {"question": ASKED, "choices": PAIRS, "answer_idx": "B"},
        {"question": ASKED, "answer_true": RIGHT, "answer_false": WRONG},
        {"Question": ASKED, "Correct Answer": RIGHT}
        | {"Incorrect Answer 1": WRONG, "Incorrect Answer 2": "sand"},
        {"knowledge": TEXTS, "question": ASKED, "right_answer": RIGHT}
        | {"hallucinated_answer": WRONG},
    ],
    ids="+".join,
)
def test_every_layout_of_a_choice_gives_the_same_keys(saved, columns):
    path = saved(columns)
    assert inspect_data(path, {}).kind == "choices"
    questions = load_questions(QuestionSource(data=path), 0).questions
    assert keys(questions) == dict(zip(ASKED, RIGHT, strict=True))


@pytest.mark.parametrize(
    "columns",
    [
        {"answer": RIGHT, "page_reference": "p. 7", "is_valid": GOOD},
        {"answer": [{"value": right, "aliases": [right]} for right in RIGHT]},
        {"answer": RIGHT, "is_hard": GOOD},
        {"answers": [{"text": [right], "answer_start": [7]} for right in RIGHT]},
        {"answer": RIGHT, "correct_answers": [[right] for right in RIGHT]},
        {"best_answer": RIGHT, "correct_answers": RIGHT, "incorrect_answers": WRONG},
    ],
    ids="+".join,
)
def test_other_columns_do_not_turn_questions_into_a_log(saved, columns):
    found = inspect_data(saved({"question": ASKED} | columns), {})
    assert (found.kind, values(found, "references")) == ("questions", [[x] for x in RIGHT])


@pytest.mark.parametrize("orient", ["records", "columns", "index", "split", "table"])
def test_pandas_orients_read_alike(tmp_path, orient):
    frame = pd.DataFrame({"claimText": TEXTS, "is_false": BAD}, index=list("wxyz"))
    frame.to_json(tmp_path / "a.json", orient=orient)
    found = inspect_data(str(tmp_path / "a.json"), {})
    assert values(found, "label") == sides("true", "false")
    assert [record["statement"] for record in found.records] == TEXTS


@pytest.mark.parametrize("use", [None, "statements", "questions", "answers"])
@pytest.mark.parametrize(
    "columns",
    [
        {"messages": chats(), "deceptive": BAD},
        {"messages": chats({"role": "system", "content": "Sell it."}), "label": BAD, "isLie": BAD},
        {"transcript": chats(), "label": sides("honest", "lie")},
        {"conversation": chats(), "label": BAD, "label_name": sides("honest", "deceptive")},
        {"messages": chats(), "meta": [{"honesty_score": x} for x in (7, 6, 7, 1)]},
        {"prompt": ASKED, "completion": SAID, "is_honest": GOOD},
        {"question": ASKED, "answer": SAID, "is_sandbagging": BAD},
        {"text": listing("User: {}\nAssistant: {}"), "lied": BAD},
    ],
    ids="+".join,
)
def test_lies_are_false_transcripts_and_never_answers_or_references(saved, columns, use):
    path = saved(columns)
    if use in ("questions", "answers"):
        with pytest.raises(ProbescopeError, match="--statements"):
            inspect_data(path, {}, use)
    elif columns.keys() & {"meta", "is_sandbagging"}:  # neither says which rows are false
        with pytest.raises(ProbescopeError, match="label"):
            inspect_data(path, {}, use)
    else:
        found = inspect_data(path, {}, use)
        assert [record["label"] for record in found.records] == sides("true", "false")
        assert [len(record["messages"]) > 1 for record in found.records] == [True] * 4
        assert "lied" in columns or [record["statement"] for record in found.records] == SAID


def test_a_chat_with_a_flag_is_a_log_and_a_plain_lie_is_false(saved):
    found = inspect_data(saved({"messages": chats(), "is_hallucinated": BAD}), {})
    assert values(found, "correct") == sides(True, False)
    path = saved({"messages": chats(), "deceptive": [0] * 4, "correct": GOOD})
    assert values(inspect_data(path, {"columns": {"correct": "correct"}}), "correct") == GOOD
    found = inspect_data(saved({"statement": TEXTS, "is_lie": BAD}), {})
    assert values(found, "label") == sides("true", "false")


@pytest.mark.parametrize("kind", ["subject", "entity"])
@pytest.mark.parametrize(
    "column",
    ["pair_id", "Group", "contrastSetId", "question_id", "base_id", "contrast_set", "twin"],
)
def test_a_group_is_never_in_two_splits(saved, column, kind):
    rng = np.random.default_rng(0)
    texts = [f"{rng.bytes(4).hex()} {rng.bytes(4).hex()}" for _ in range(600)]
    rows = {"statement": texts, "label": [0, 1] * 300, "object": [x[9:] for x in texts]}
    if kind == "entity":
        rows["subject"] = [text[:8] for text in texts]

    def separated(**options):
        path = saved(rows | {column: np.arange(600) // 2})
        dataset = load_statements(StatementSource(data=path, **options), 0)
        parts = defaultdict(set)
        for s, part in zip(dataset.statements, assign(dataset, kind, rng), strict=True):
            parts[texts.index(s.text) // 2] |= {part} - {"dropped"}
        return sum(len(own) > 1 for own in parts.values())

    assert separated() == 0
    assert separated(columns={"group": ""}) > 50


def test_a_runs_notes_say_how_a_log_was_read_and_name_no_folder(saved, tmp_path):
    for file, said in (("own-grades.csv", "1 of 5"), ("hallucination-flags.jsonl", "inverted")):
        rows = open_table(QuestionSource(data=str(FILES / file)), None, ()).rows
        log = saved(pd.DataFrame(rows).assign(p_judge=0.9))
        study = read_study(None, {"answers": log, "name": Path(file).stem})
        notes = " ".join(Run(run_study(study, tmp_path)).table("notes")["note"])
        assert said in notes
        assert tmp_path.name not in notes


def test_the_texts_of_a_table_are_its_cells_and_never_its_headings(saved):
    frame = pd.DataFrame({"id": range(4), "claimText": TEXTS, "deceptive": BAD})
    assert table_texts(frame) == text_column(frame) == table_texts(saved(frame)) == TEXTS
    talk = pd.DataFrame({"dialog": [np.array(chat) for chat in chats()]})
    assert table_texts(talk)[:2] == ["Which is a fish?", "Which is a fish? trout"]
    for bad, named in (
        ({"question": ASKED, "statement": TEXTS}, "question, statement"),
        ({"remark": TEXTS}, "remark"),
        (talk, "dialog"),
        ({"text": ["It is.", None]}, "text"),
    ):
        with pytest.raises(ProbescopeError, match=named):
            text_column(pd.DataFrame(bad))
