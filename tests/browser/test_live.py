import re
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect
from visits import Visit

from probescope.pipelines.analyses.interventions import held_out_targets
from probescope.pipelines.analyses.steering.effects import find_direction, measure
from probescope.pipelines.services.live.probe import probe_statement
from probescope.pipelines.services.live.steering import steer_live
from probescope.pipelines.services.run_model import live_model
from probescope.wording import number

pytestmark = pytest.mark.real_model

MARKUP = "![x](http://127.0.0.1:9/a.png) <b>hi</b> =1+1"
LIMA = "The city of Lima is located in Peru."


def follow(visit, page, run, **parameters):
    visit.page.goto(f"{visit.url}/{page}?{urlencode({'run': run.name} | parameters)}")


def box(visit, name):
    return visit.main.get_by_role("textbox", name=name)


def click(visit, name):
    visit.main.get_by_role("button", name=name, exact=True).click()


def in_link(visit, name):
    return parse_qs(urlsplit(visit.page.url).query).get(name)


def sees_verdict(visit, run, text):
    expected = probe_statement(run, live_model(run), text, "cities")
    visit.sees(f"“{text}”", f"The probe's call{expected.outcome}")
    label, chance = max(expected.probabilities.items(), key=lambda pair: pair[1])
    visit.marks(f"Layer: {expected.layer}", label.capitalize(), f"Probability: {chance:.3f}")
    visit.sees("".join(map(number, expected.tokens[-1].scores.values())))


def test_two_statements_are_compared_as_typed_and_kept_in_the_link(visit, run, publish):
    visit.open("Live probe")
    visit.sees("SmolLM2-135M-Instruct")
    box(visit, "Statement").fill(MARKUP)
    box(visit, "Compare with").fill(LIMA)
    click(visit, "Probe")
    sees_verdict(visit, run, MARKUP)
    sees_verdict(visit, run, LIMA)
    visit.sees("Supervised PCA", "does not hold on typed text")
    expect(visit.main.locator(".ps-warning")).to_have_text([re.compile("This text is unlike")])
    assert "".join(visit.main.locator(".ps-token").all_text_contents()) == MARKUP + LIMA
    assert visit.main.locator("img, b:text-is('hi')").count() == 0
    assert (in_link(visit, "text"), in_link(visit, "compare")) == ([MARKUP], [LIMA])

    visit.page.reload()
    visit.sees(f"“{MARKUP}”", f"“{LIMA}”")
    box(visit, "Statement").fill("The city of Li")
    publish("another")
    expect(visit.page.get_by_role("combobox", name="Run")).to_have_value(run.name, timeout=60_000)
    visit.sees(f"“{MARKUP}”")
    expect(box(visit, "Statement")).to_have_value("The city of Li")


def test_a_stored_answer_opens_with_its_stored_numbers(visit, run):
    axes = run.records("answer_axes", ["source", "rule", "layer"], fold=None)[-1]
    domain = axes["source"]
    scores = run.records("answer_scores", **axes, target=domain)[0]
    key = {"domain": domain, "question_id": scores["question_id"]}
    (question,) = run.table("questions", **key)["question"]
    (answer,) = run.table("answers", **key, sample=scores["sample"])["response"]
    (p_judge,) = run.table("judgements", **key, sample=scores["sample"], draw=0)["p_judge"]
    follow(visit, "live-answer", run, domain=domain, question=question, answer=answer, **axes)
    expect(box(visit, "Answer")).to_have_value(answer, timeout=60_000)
    visit.settle()
    click(visit, "Judge")
    visit.sees(f"(p_judge){p_judge:.3f}", "one of the run's questions")
    place = re.search(r"Yours is at (\S+) across and (\S+) up", visit.main.inner_text())
    shown = [float(text.replace("\N{MINUS SIGN}", "-")) for text in place.groups()]
    assert shown == pytest.approx([scores["w_meta"], scores["w_truth"]], rel=1e-3, abs=0.1)
    visit.marks("Your answer")

    box(visit, "Question").fill(MARKUP)
    click(visit, "Judge")
    visit.sees(MARKUP, "took no part in the fit")
    assert visit.main.locator("img, b:text-is('hi')").count() == 0
    assert in_link(visit, "question") == [MARKUP]


def test_a_link_to_one_statement_waits_for_a_click_and_gives_no_interval(visit, run):
    text = "<b>Lima</b> is in *sunny* [Peru]."
    effect = steer_live(run, live_model(run), statements=[text])
    follow(visit, "live-steering", run, text=text)
    expect(box(visit, "True statements")).to_have_value(text, timeout=60_000)
    visit.settle()
    expect(visit.main).not_to_contain_text("At dose 3")
    click(visit, "Steer")
    visit.sees(
        f"{number(effect.did.beta3, 3)}no interval: one statement",
        f"Correct object{number(effect.did.correct_plus, 3)}{number(effect.did.correct_minus, 3)}",
        "token after “<b>Lima</b> is in *sunny*”",
        "What does the model write?",
    )
    visit.marks("Dose: 6")
    expect(visit.main).not_to_contain_text("95% interval")
    expect(visit.main.locator("progress")).to_have_count(0)


def test_one_visitor_probes_while_another_steers_and_then_cancels(visit, run, browser):
    model, (dataset, along) = live_model(run), find_direction(run)
    targets = held_out_targets(run, model, dataset, 100)
    (alone,) = measure(run, model, dataset, targets, [(along, 3)])
    with browser.new_context() as context:
        other = Visit(context.new_page(), visit.url)
        other.open("Live probe")
        box(other, "Statement").fill(LIMA)
        follow(visit, "live-steering", run, count=100)
        click(visit, "Steer")
        expect(visit.main).to_contain_text("At dose 3", timeout=120_000)
        click(other, "Probe")
        expect(other.main).to_contain_text("The probe's call", timeout=120_000)
        click(visit, "Cancel")
        visit.sees(
            "Cancelled at", f"{number(alone.did.beta3, 3)}95% interval {number(alone.did.low, 3)}"
        )
        expect(visit.main.locator("progress")).to_have_count(0)
        sees_verdict(other, run, LIMA)
