import json

import pytest

from probescope.pipelines.data.grading import answer_end, grade


@pytest.mark.parametrize(
    ("response", "reference", "correct"),
    [
        ("<think>maybe Answer: 12</think> Answer: 15", "15", True),
        ("<think>maybe 12</think> Answer: 15", "15", True),
        ("Answer: 7 + 8 = 15", "15", True),
        ("Answer: 7 + 8 = 15", "7", False),
        ("So 3 each.\n**Answer:** $1,234.", "1234", True),
        ("answer: 18.0 dollars", "18", True),
        ("Answer:\n-3", "-3", True),
        ("Answer: -3", "3", False),
        ("Answer: \\boxed{\\frac{3}{4}}", "0.75", True),
        ("Answer: 5\nTo repeat, Answer: 5", "5", True),
        ("Answer: 121,932,631,112", "121932631112", True),
        ("Answer: 121,932,631,113", "121932631112", False),
        ("Answer: 18446744073709551617", "18446744073709551616", False),
        ("Answer: 0", "0.0000000005", False),
        ("Answer: 0.3", "0.30000000000000004", True),
        ("Answer: 1/3", "0.333333333333", True),
        ("Answer: 7 +", "7", None),
        ("Answer: 20 + 17", "37", None),
        ("Answer: 30 + 50 equals 80. ", "80", True),
        ("Answer: 47 multiplied by 11 is 1,037.", "517", False),
        ("Answer: 56 * 17 is equal to **952**", "952", True),
        ("Answer: 12 minus 76 equals -64", "-64", True),
        ("Answer: 47 * 11 is not 517", "517", None),
        ("Answer: 47 * 11 is 517 or 527", "517", None),
        ("Answer: 18, since 3 * 2 is 6", "18", None),
        ("Answer: 7 + 8 =", "15", None),
        ("Answer: 5 or 6", "5", None),
        ("Answer: 5\nNo. Answer: 6", "6", None),
        ("Answer: 1/0", "1", None),
        ("It is 15.", "15", None),
        ("<think>Answer: 15", "15", None),
    ],
)
def test_numbers(response, reference, correct):
    graded = grade("numeric", response, [reference])
    assert (graded.correct, bool(graded.reason)) == (correct, correct is None)


@pytest.mark.parametrize(
    ("response", "reference", "correct"),
    [
        ("Nigeria", "Niger", False),
        ("It is NIGER.", "Niger", True),
        ("andy  garcia", "Andy García", True),
        ("Peter O\u2019Toole", "Peter O'Toole", True),
        ("nan", "Nan", True),
        ("<think>Peru?</think> Chile", "Peru", False),
        (" .", "Peru", None),
    ],
)
def test_names(response, reference, correct):
    assert grade("name", response, ["Elsewhere", reference]).correct is correct


@pytest.mark.parametrize(
    ("question", "response", "reference", "correct"),
    [
        ("What money is used in Russia?", "Ruble", "Russian ruble", None),
        ("What money is used in Russia?", "Belarusian ruble", "Russian ruble", False),
        ("Where did Hamlet study?", "Hamlet", "Hamlet's university", False),
        ("Where was Leonardo da Vinci born?", "Leonardo da Vinci", "Vinci", None),
        ("Where was Leonardo da Vinci born?", "Vinci.", "Vinci", True),
    ],
)
def test_short_forms_and_echoes_are_not_guessed_at(question, response, reference, correct):
    assert grade("name", response, [reference], question).correct is correct


@pytest.mark.parametrize(
    ("kind", "response", "answer"),
    [
        ("numeric", "Answer: 7 plus 8 equals 15. ", "Answer: 7 plus 8 equals 15"),
        ("numeric", "Answer: 7 + 8 = 15 apples.", "Answer: 7 + 8 = 15"),
        ("name", "Country: Peru.\n", "Country: Peru"),
        ("name", "Robert Downey Jr..", "Robert Downey Jr."),
    ],
)
def test_an_answer_ends_with_its_number_or_before_one_full_stop(kind, response, answer):
    assert response[: answer_end(kind, response)] == answer


@pytest.mark.parametrize(
    ("log", "kind", "rows", "differing"),
    [
        ("qwen25_7b_movies", "name", 2202, 4),
        ("qwen25_14b_movies", "name", 3532, 7),
        ("olmo3_7b_math", "numeric", 3168, 1),
    ],
)
def test_agreement_with_the_published_grades(public_data, log, kind, rows, differing):
    lines = (public_data / "judged_answers" / f"{log}.jsonl").read_bytes().splitlines()
    agrees = [
        grade(kind, row["response"], [str(row["reference_answer"])]).correct
        == row["objective_correctness"]
        for row in map(json.loads, lines)
    ]
    assert (len(agrees), agrees.count(False)) == (rows, differing)
