import json

import numpy as np
import pytest
from hooks import hooked_pass
from tiny_runs import copy_with

from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.run import run_study
from probescope.pipelines.services.live.answer import axes_for, judge_answer, place
from probescope.pipelines.services.run_model import loaded_model
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def logged(tiny_llama, tmp_path_factory):
    """Domains whose judgements come from a log, since a random model makes none."""
    folder, rng = tmp_path_factory.mktemp("logged"), np.random.default_rng(0)
    for domain in ("north", "south"):
        rows = (
            {
                "question": f"Where is {domain} {number}?",
                "response": f"In {rng.integers(1000)}.",
                "correct": correct,
                "p_judge": rng.choice([0.1, 0.9]),
            }
            for number in range(40)
            for correct in (True, False)
        )
        (folder / f"{domain}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    choices = (
        {"question": f"Is {number} odd?", "options": ["Yes", "No"], "response": letter}
        | {"correct": (letter == "A") == bool(number % 2), "p_judge": rng.choice([0.1, 0.9])}
        for number in range(10)
        for letter in "AB"
    )
    (folder / "quiz.jsonl").write_text("\n".join(map(json.dumps, choices)))
    given = {
        "model": str(tiny_llama[0]),
        "answers": list(map(str, sorted(folder.glob("*.jsonl")))),
        "replicates": 100,
        "self_judgement": {"controls": []},
    }
    return Run(run_study(read_study(None, given), folder))


def typed_again(run, model, domain, row):
    key = {"domain": domain, "question_id": row["question_id"]}
    ((question,), (answer,)) = (
        run.table("questions", **key)["question"],
        run.table("answers", **key, sample=row["sample"])["response"],
    )
    return judge_answer(run, model, domain, f" {question}\n", answer)


def check_stored_scores(run, domain, count):
    model, sources = loaded_model(run), set()
    for axes in axes_for(run, domain):
        stored = run.table("answer_scores", **vars(axes), target=domain)
        for row in stored.to_dict("records")[:count]:
            placed = place(run, typed_again(run, model, domain, row), axes)
            for name in ("w_meta", "w_truth"):
                close = pytest.approx(row[name], abs=float(stored[name].std()) / 100)
                assert getattr(placed, name) == close
            assert placed.held_out == (axes.source == domain)
            assert sorted(placed.points["w_meta"]) == sorted(stored["w_meta"])
            sources.add(axes.source)
    return sources


def test_a_stored_answer_gets_its_stored_scores_within_and_across_domains(logged):
    assert check_stored_scores(logged, "north", 4) == {"north", "south"}


@pytest.mark.parametrize(
    ("start", "typed", "judged"),
    [
        ("Country:", "France", "Country: France"),
        ("Country:", "country :France", "Country: France"),
        ("Country:", "Country Joe", "Country: Country Joe"),
        ("Answer:", "2 and 2 make 4. answer: 4", "2 and 2 make 4. answer: 4"),
        ("It is", "it isn't", "It is it isn't"),
        ("", "country: France", "country: France"),
    ],
)
def test_an_answer_gets_its_domains_opening_words_once(logged, tmp_path, start, typed, judged):
    begun = f"UPDATE domains SET answer_start = '{start}'"
    run = Run(copy_with(logged.path, tmp_path / "begun.duckdb", begun))
    assert judge_answer(run, loaded_model(run), "north", "Where?", typed).response == judged


def test_a_forced_choice_takes_one_letter(logged):
    assert check_stored_scores(logged, "quiz", 2) == {"north", "south"}
    model = loaded_model(logged)
    assert judge_answer(logged, model, "quiz", "Which?\nA. Ice\nB. Fire", "(b)").response == "B"
    with pytest.raises(ProbescopeError, match="one letter"):
        judge_answer(logged, model, "quiz", "Which?\nA. Ice\nB. Fire", "Fire")


def test_a_new_answer_is_scored_along_the_stored_direction_from_the_samples_centre(logged):
    model, axes = loaded_model(logged), axes_for(logged, "north")[0]
    judged = judge_answer(logged, model, "north", "Where is Riga?", "In Latvia.")
    sample = logged.records("answer_quadrants", domain=axes.source, rule=axes.rule)
    typed = (typed_again(logged, model, axes.source, row) for row in sample)
    centre = np.mean([each.activations[axes.layer] for each in typed], axis=0)
    (direction,) = logged.records("directions", **vars(axes), direction="W_truth")
    placed = place(logged, judged, axes)
    expected = (judged.activations[axes.layer] - centre) @ direction["readout"]
    assert (placed.w_truth, placed.held_out) == (pytest.approx(expected, abs=1e-3), False)


def test_little_mass_on_yes_and_no_is_unusable(logged, tiny_llama):
    model = loaded_model(logged)
    judged = judge_answer(logged, model, "north", "Where is Riga?", "In Latvia.")
    prompt = logged.info.study["self_judgement"]["judge_prompt"]
    text = (
        f"<s><user>{judged.asked}</s><assistant>{judged.response}</s><user>{prompt}</s><assistant>"
    )
    context, labels = model.tokens.options(text, ["Yes", "No"])
    mass = np.exp(hooked_pass(tiny_llama[1], context.ids)[1][-1, list(labels)]).sum()
    assert (judged.p_judge, judged.yes_no_mass) == (None, pytest.approx(mass, rel=1e-3))


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (("nort", "Why?", "So."), "Did you mean 'north'"),
        (("north", "Why?", " "), "answer is empty"),
    ],
)
def test_bad_input_gets_a_remedy(logged, typed, message):
    with pytest.raises(ProbescopeError, match=message):
        judge_answer(logged, loaded_model(logged), *typed)


def test_a_real_models_stored_answers_get_their_stored_numbers(smol_run):
    run = Run(smol_run)
    model = loaded_model(run)
    for domain in ("geography", "arithmetic"):
        row = run.records("judgements", domain=domain, draw=0, reason=None)[0]
        judged = typed_again(run, model, domain, row)
        assert judged.p_judge == pytest.approx(row["p_judge"], abs=1e-3)
        bare = judged.response.partition(":")[2]
        assert judge_answer(run, model, domain, "Which?", bare).response == judged.response
    domain = run.records("answer_axes", ["source"])[0]["source"]
    assert domain in check_stored_scores(run, domain, 1)
