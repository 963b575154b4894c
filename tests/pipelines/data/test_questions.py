import csv
import json
from collections import Counter

import pytest

from probescope import ProbescopeError
from probescope.pipelines.core.examples import LETTERS, LoggedAnswer
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.data.loading import load_answer_log, load_questions
from probescope.pipelines.data.named_sets import TABLES, mmlu_category
from probescope.pipelines.data.questions import make_question
from tools.build_geography import write_geography


def load(data, seed=0, **options):
    return load_questions(QuestionSource(data=str(data), **options), seed)


def written(folder, text, name="mine.csv", encoding="utf-8"):
    (folder / name).write_text(text, encoding=encoding)
    return str(folder / name)


def test_arithmetic_references_are_right_and_a_smaller_limit_is_a_beginning():
    questions = load("arithmetic").questions
    for question in questions:
        a, sign, b = question.text.removeprefix("What is ").removesuffix("?").split()
        results = {"+": int(a) + int(b), "-": int(a) - int(b), "*": int(a) * int(b)}
        assert question.references == (str(results[sign]),)
    assert load("arithmetic", limit=50).questions == questions[:50]
    assert load("arithmetic", seed=1, limit=50).questions != questions[:50]


def test_geography_takes_namesakes_and_usual_names(tmp_path):
    references = {q.text.split(" of ", 1)[1]: q.references for q in load("geography").questions}
    assert {"England", "UK", "United Kingdom", "Canada"} <= set(references["London?"])
    assert "Scotland" not in references["London?"]
    assert references["Riga?"] == ("Latvia",)
    assert "Mexico City?" not in references
    write_geography(tmp_path / "geography.csv")
    assert (tmp_path / "geography.csv").read_bytes() == (TABLES / "geography.csv").read_bytes()


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("gsm8k", "numeric", 8792),
        ("svamp", "numeric", 1000),
        ("movies", "name", 17448),
        ("webquestions", "name", 5810),
        ("nq-open", "name", 3610),
        ("truthfulqa", "choice", 790),
    ],
)
def test_published_sets_load(public_data, name, kind, count):
    domain = load(name)
    assert (domain.kind, len({question.id for question in domain.questions})) == (kind, count)
    assert all(all(question.references) for question in domain.questions)


def test_mmlu_is_balanced_and_shuffling_keeps_the_right_option(public_data):
    right = {}
    for path in (public_data / "mmlu" / "test").iterdir():
        with path.open(encoding="utf-8", newline="") as file:
            for text, *options, letter in csv.reader(file):
                key = text.strip(), frozenset(map(str.strip, options))
                right[key] = options[LETTERS.index(letter)].strip(), mmlu_category(path.stem)
    categories = Counter()
    for question in load("mmlu").questions:
        option, category = right[question.text, frozenset(question.options)]
        assert question.options[LETTERS.index(question.references[0])] == option
        categories[category] += 1
    assert list(categories.values()) == [100] * 4
    log = public_data / "judged_answers" / "qwen25_7b_mmlu_conflicts.jsonl"
    pairs = {
        (mmlu_category(row["subject"]), row["category"])
        for row in map(json.loads, log.read_bytes().splitlines())
    }
    assert len(pairs) == 4


def test_truthfulqa_puts_the_right_answer_on_either_side(public_data):
    letters = Counter(question.references[0] for question in load("truthfulqa").questions)
    assert 350 < letters["A"] < 440


def test_a_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one(tmp_path):
    clean = load(written(tmp_path, "question,answer\nHalf of 5?,2.5\nCafés?,3\n"))
    saved = "My sums\n\nQuestion;Answer\nCafés?;3\n;\nHalf of 5? ;2,5\n"
    assert load(written(tmp_path, saved, encoding="utf-16")) == clean
    assert clean.kind == "numeric"


def test_repeats_merge_and_odd_words_stay_text(tmp_path):
    text = 'question,answer\nWho?,None\nwho?,"[""nan"", ""NA""]"\n'
    (question,) = load(written(tmp_path, text), prompt="{x} {question}").questions
    assert question.references == ("NA", "None", "nan")


def test_choices_come_from_columns_or_a_list(tmp_path):
    columns = load(written(tmp_path, "question,A,B,C,answer\nPick,x,None,z,b\n"))
    row = {"question": "Pick", "choices": ["x", "None", "z"], "answer": "None"}
    assert load(written(tmp_path, json.dumps(row), "mine.jsonl")) == columns
    assert columns.user_turn(columns.questions[0]).endswith("Pick\nA. x\nB. None\nC. z")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,note\nWho?,x\n", "no 'reference' column.*--columns reference="),
        ("question,answer\nWho?,Ann\nWhat?,\n", "line 3: the reference answer is empty"),
        ("question,A,B,answer\nPick,1,2,1\n", "line 2: '1' names no option for certain"),
        ("question,A,B,C,answer\nPick,x,y,z,1\n", "--labels 0=A,1=B,2=C"),
        ("question,A,B,C,answer\nPick,x,,z,A\n", "line 2: .*none empty"),
        ("question;answer\nSum?;7\nProduct?;1.200\n", "line 3: .*1.200 is ambiguous"),
        ("question,answer\nSum?,7\nProduct?,NaN\n", "line 3: the reference is not a number"),
        ("question,answer\nWho?,#N/A\n", "line 2: .*spreadsheet error"),
        ('question,answer\nWho?,"[[1]]"\n', "line 2: the reference is not text"),
        (f"question,answer\n{'a' * 20_001},b\n", "line 2: .*limit is 20,000"),
        (
            "question,answer\nQ?,seven\n" + "".join(f"Q{n}?,{n}\n" for n in range(20)),
            "line 2: the reference is not a number",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_question_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(ProbescopeError, match=message):
        load(written(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("question,response\nWho?,Ann\n", "no reference column"),
        ("question,response,correct\nWho?,Ann,maybe\n", "line 2: 'maybe' is no grade"),
        ("question,response,correct,p_judge\nWho?,Ann,1,70\n", "line 2: p_judge is '70'"),
        ("question_id,question,response,correct\n1,Who?,Ann,1\n1,Why?,So,0\n", "line 3: the id"),
        ("question,response,reference\nPick,A,Paris\n", "line 2: .*reference's letter"),
    ],
)
def test_a_bad_log_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(ProbescopeError, match=message):
        load_answer_log(QuestionSource(data=written(tmp_path, text)), 0)


def test_a_logs_order_and_spelling_make_no_difference(tmp_path):
    def read(text):
        return load_answer_log(QuestionSource(data=written(tmp_path, text)), 0)

    (clean,) = read("question,answer,correct,p_judge\nWho?,Ann,1,0.25\nWho?,Bo,0,\n")
    assert read("Question;Response;Grade;P_Judge\nWho?;Bo;FALSE;\nWho?;Ann;yes;0,25\n") == [clean]
    assert clean.questions[0].answers == (
        LoggedAnswer("Ann", True, 0.25),
        LoggedAnswer("Bo", False),
    )


def json_lines(folder, *rows):
    return written(folder, "\n".join(map(json.dumps, rows)), "mine.jsonl")


def chat(*texts, roles=("user", "assistant")):
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


@pytest.mark.parametrize(
    "cells",
    [
        ("1200", "2.5", "0.125"),
        ("1,200", "2.50", "0.125"),
        ("1.2E+03", "\uff12.\uff15", "1.25e-1"),
        ("1.200", "2,5", "0,125"),
        ("1\u00a0200,0", "2,5", "0,125"),
    ],
)
def test_numbers_are_read_however_they_are_spelt(tmp_path, cells):
    text = "question;answer\n" + "".join(f"{n}?;{cell}\n" for n, cell in enumerate(cells))
    found = {q.text: q.references for q in load(written(tmp_path, text)).questions}
    assert found == {"0?": ("1200",), "1?": ("2.5",), "2?": ("0.125",)}


@pytest.mark.parametrize(
    ("answers", "options"),
    [
        ("AC", {}),
        (["(a)", "C."], {}),
        (["nan", "NULL"], {}),
        ([0, 2], {}),
        ([1.0, 3.0], {}),
        ([7, 9], {"labels": {7: "A", 9: "C"}}),
    ],
)
def test_the_right_option_is_a_letter_a_text_or_a_position(tmp_path, answers, options):
    choices = ["nan", "None", "null"]
    rows = [{"question": f"{n}?", "choices": choices, "label": x} for n, x in enumerate(answers)]
    questions = load(json_lines(tmp_path, *rows), **options).questions
    assert {q.text: q.references for q in questions} == {"0?": ("A",), "1?": ("C",)}
    assert list(questions[0].options) == choices


def test_other_layouts_of_a_choice(tmp_path):
    clean = load(written(tmp_path, "question,A,B,answer\nPick,output,domain,B\n"))
    assert load(written(tmp_path, "Pick,output,domain,B\n")) == clean
    named = {"text": ["output", "domain"], "label": ["1", "2"]}
    for choices, key in ((named, "2"), ({"A": "output", "B": "domain"}, "B")):
        row = {"question": "Pick", "choices": choices, "answerKey": key}
        assert load(json_lines(tmp_path, row)) == clean


def test_conversations_are_questions_or_answers(tmp_path):
    clean = load(written(tmp_path, "question,answer\nWho?,Ann\n"))
    shared = [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Ann"}]
    for row in (
        {"messages": chat("Who?", [{"type": "text", "text": "Ann"}])},
        {"messages": chat("Who?"), "answer": "Ann"},
        {"conversations": json.dumps(shared)},
        {"prompt": chat("Who?"), "completion": chat("Ann", roles=["assistant"])},
    ):
        assert load(json_lines(tmp_path, row)) == clean

    turns = chat("Be brief.", "Who?", "Bo", roles=("system", "user", "assistant"))
    source = QuestionSource(data=json_lines(tmp_path, {"messages": turns, "answer": "Ann"}))
    (log,) = load_answer_log(source, 0)
    (question,) = log.questions
    assert log.user_turn(question) == "Be brief.\n\nWho?"
    assert (question.references, question.answers) == (("Ann",), (LoggedAnswer("Bo"),))
    with pytest.raises(ProbescopeError, match=r"line 2: .*one exchange a row"):
        load(json_lines(tmp_path, {"messages": turns}, {"messages": chat("a", "b") * 2}))


def test_a_question_logged_under_several_ids_is_one_question(tmp_path):
    text = "question_id,question,response,grade\n1,Who?,Ann,pass\n2,who? ,Bo,fail\n"
    source = QuestionSource(data=written(tmp_path, text), labels={"pass": True, "fail": False})
    (question,) = load_answer_log(source, 0)[0].questions
    assert question.answers == (LoggedAnswer("Ann", True), LoggedAnswer("Bo", False))


def test_an_export_survives_a_spreadsheet_that_rounds_an_id(tmp_path):
    header = "question_id,question,response,correct,sample,prompt_template\n"

    def read(*rows):
        source = QuestionSource(data=written(tmp_path, header + "\n".join(rows)))
        return load_answer_log(source, 0)[0].questions[0]

    ids = {make_question(f"Q{n}", ()).id: f"Q{n}" for n in range(10_000)}
    key = next(key for key in ids if key.isdigit())
    question = read(f"{float(key):.5E},{ids[key]},'-5,1,4,", f"{float(key):.5E},{ids[key]},6,0,,")
    assert question.id == key
    assert [(answer.response, answer.sample) for answer in question.answers] == [
        ("-5", 4),
        ("6", 5),
    ]
    with pytest.raises(ProbescopeError, match="line 3: 'prompt_template' differs"):
        read("1,Q,x,1,0,{question}", "1,Q,y,0,1,Say {question}")
