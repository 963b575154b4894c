"""Going back, following links, clicking and tapping, and the live pages, on two tiny models."""

import json
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from ports import free_port
from statsmodels.stats.meta_analysis import combine_effects
from tiny_models import save_tiny_model
from tiny_runs import copy_with, tiny_study
from visits import PATIENCE_MS, Visit

from probescope.app.launcher import dashboard
from probescope.app.sections import evidence
from probescope.db.reader import Run
from probescope.pipelines.core.progress import StatusFile
from probescope.pipelines.run import run_study
from probescope.pipelines.services.live.answer import judge_answer
from probescope.pipelines.services.live.probe import probe_statement
from probescope.pipelines.services.live.steering import steer_live
from probescope.pipelines.services.run_model import live_model
from probescope.pipelines.study import read_study
from probescope.wording import number

SOON = {"timeout": PATIENCE_MS}
_KEEP_SOCKET = """
window.WebSocket = class extends WebSocket {
  constructor(...given) { super(...given); window.socket = this }
}"""


@pytest.fixture(scope="module")
def chat_run(tmp_path_factory):
    """A second model's run: statements as chat, three doses, and two domains of logged answers."""
    folder, rng = tmp_path_factory.mktemp("chat"), np.random.default_rng(0)
    model = folder / "second-model"
    save_tiny_model(model, seed=1)
    for domain, questions in (("north", 130), ("south", 40)):
        rows = (
            {
                "question": f"Where is {domain} {number}?",
                "response": f"Country: Land {rng.integers(1000)}",
                "correct": correct,
                "p_judge": 0.9 if number % 2 else 0.1,
            }
            for number in range(questions)
            for correct in (True, False)
        )
        (folder / f"{domain}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = tiny_study(
        model,
        name="chat",
        answers=[
            {"data": str(log), "answer_start": "Country:"} for log in sorted(folder.glob("*.jsonl"))
        ],
        self_judgement={"controls": []},
        veracity={"probes": ["mean_difference", "logistic", "char_ngrams"], "format": "chat"},
        steering={"directions": ["mean_difference", "W_meta"], "statements": 6, "doses": [1, 2, 3]},
        audit={"directions": []},
    )
    return run_study(study, folder)


@pytest.fixture
def chat(folder, chat_run):
    return put(chat_run, folder)


@pytest.fixture
def tiny(folder, tiny_run):
    return put(tiny_run, folder)


def put(path, folder, changes=""):
    return Run(copy_with(path, folder / path.name, changes))


def go(visit, page, run, **link):
    visit.follow(f"{page}?{urlencode({'run': run.name} | link)}")


def button(visit, name):
    return visit.main.get_by_role("button", name=name, exact=True)


def menu(visit, name):
    return visit.main.get_by_role("combobox", name=name)


def submit(visit, name, **texts):
    visit.sees("This page runs the model")
    for label, text in texts.items():
        visit.main.get_by_role("textbox", name=label).fill(text)
    button(visit, name).click()


def centre(mark):
    box = mark.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def sees_probabilities(visit, row):
    for label in ("true", "false"):
        chance = f"{row[f'probability_{label}']:.3f}"
        bars = visit.main.get_by_test_id("stVegaLiteChart").first
        expect(bars.locator("svg text", has_text=chance).first).to_be_attached(**SOON)


def test_a_row_opens_live_with_its_stored_result_under_every_menu(visit, chat):
    (fit,) = chat.records(
        "probe_metrics", probe="mean_difference", pooling="bag", chosen=True, metric="mcc",
        polarity="all",
    )  # fmt: skip
    stored = evidence.statements(chat, fit, 0.3)
    by_default = evidence.statements(chat, fit | {"pooling": "last_token"}, 0.1)
    row = stored[(stored.call != by_default.call) & (stored.call != "abstain")].iloc[0]
    link = {"scored-on": "bag", "cell": f"{row.label}~{row.call}"}
    go(visit, "probe-quality", chat, probe="mean_difference", alpha="0.30", **link)
    listed = visit.main.locator(".ps-rows tr", has_text=row.text)
    visit.follow(listed.get_by_role("link", name="Live probe").get_attribute("href"))
    submit(visit, "Probe")
    visit.sees(f"The probe's call{row.call}", "alpha 0.3")
    sees_probabilities(visit, row)

    go(visit, "probe-quality", chat, probe="char_ngrams", cell="true~true")
    visit.sees("Live probe cannot run Character n-grams")
    address = visit.main.get_by_role("link", name="Live probe").first.get_attribute("href")
    assert "dataset=places" in address


def test_what_is_scored_is_what_is_shown_by_each_runs_own_model(visit, tiny, chat):
    text = "The city of  Riga is located in Latvia."
    go(visit, "live-probe", tiny, probe="mean_difference")
    for run in (tiny, chat):
        if run is chat:
            visit.choose("Run", "chat")
            visit.sees("second-model")
        submit(visit, "Probe", Statement=text)
        verdict = probe_statement(run, live_model(run), text, probe="mean_difference")
        sees_probabilities(visit, {f"probability_{x}": p for x, p in verdict.probabilities.items()})
        assert f"“{text}”" in visit.main.inner_text()

    visit.open("Live answer")
    submit(visit, "Judge", Question="Where is Paris?", Answer="country: France")
    judged = judge_answer(chat, live_model(chat), "north", "Where is Paris?", "France")
    visit.sees(f"{judged.yes_no_mass:.3f}", "Its answer")
    expect(visit.main.locator(".ps-table td").last).to_have_text("Country: France")
    visit.marks("Your answer")


def test_one_press_of_back_gives_the_page_as_it_was(visit, tiny):
    text = "The city of Riga is located in [Latvia]."
    effect = number(steer_live(tiny, live_model(tiny), statements=[text], layer=0).did.beta3, 3)
    go(visit, "live-steering", tiny, layer=0, text=text)
    submit(visit, "Steer")
    visit.sees(effect, "What does the model write?")
    addresses = [visit.link("layer=0")]
    visit.open("Live probe")
    visit.link("live-probe", "alpha=")
    first = menu(visit, "Layer").input_value()
    addresses.append(visit.link(f"layer={first}"))
    other = "1" if first == "2" else "2"
    visit.choose("Layer", other)
    visit.link(f"layer={other}")
    submit(visit, "Probe")
    visit.sees("The probe's call")
    addresses += [visit.link("text=").partition("&text=")[0], visit.link()]
    visit.open("Probe quality")
    visit.link("probe-quality", "alpha=")

    for address, layer in zip(reversed(addresses), (other, other, first, "0"), strict=True):
        visit.page.go_back()
        expect(menu(visit, "Layer")).to_have_value(layer, **SOON)
        assert visit.link() == address
    visit.sees(effect)
    expect(visit.main.locator(".ps-warning")).to_have_count(0)

    visit.choose("Dose", "20")
    expect(visit.main.locator(".ps-warning")).to_contain_text("layer 0 and dose 3 ", **SOON)
    visit.sees(effect)


def test_steering_says_whether_it_was_cancelled_or_cut_off(visit, browser, tiny, chat):
    lines = "\n".join(f"The city of {n} is in [{'Latvia 12 ' * 12}]." for n in range(500))
    visit.page.add_init_script(_KEEP_SOCKET)
    go(visit, "live-steering", tiny, statements="typed")
    submit(visit, "Steer", **{"True statements": lines})
    expect(visit.main.locator("progress")).to_be_visible(**SOON)
    with browser.new_context() as context:
        waiting = Visit(
            context.new_page(), visit.url
        )  # Its model cannot load until the other ends.
        go(waiting, "live-steering", chat)
        submit(waiting, "Steer")
        button(waiting, "Cancel").click()
        warning = waiting.main.locator(".ps-warning")
        expect(warning).to_contain_text("Cancelled", **SOON)
        expect(warning).not_to_contain_text("below")
    visit.page.evaluate("socket.close()")
    expect(visit.main.locator(".ps-warning")).to_contain_text("lost connection", **SOON)
    expect(visit.main).not_to_contain_text("Cancelled")


def test_a_click_between_close_curves_lists_the_nearest_points_rows_in_view(
    visit, folder, chat_run
):
    close = """
        UPDATE probe_estimates SET value = CASE
            WHEN layer != 1 THEN 0.9 * layer - 0.9 WHEN probe = 'logistic' THEN 0.03 ELSE 0 END
        WHERE metric = 'mcc' AND layer IS NOT NULL AND status = 'ok'
    """
    visit.page.set_viewport_size({"width": 1280, "height": 600})
    go(visit, "probe-quality", put(chat_run, folder, close))
    for probe, name in (
        ("logistic", "Logistic regression"),
        ("mean_difference", "Mean difference"),
    ):
        visit.link("alpha=")
        visit.click_mark(f"Curve: {name}", "Layer: 1")
        visit.link(f"point={probe}~1")
        expect(visit.main.get_by_role("searchbox")).to_be_in_viewport(**SOON)
        visit.page.mouse.wheel(0, -1)


def test_a_link_scrolls_to_the_result_that_it_names(visit, chat):
    visit.page.set_viewport_size({"width": 1280, "height": 600})
    go(visit, "steering-results", chat, show="Does it hold over all models and datasets?")
    expect(menu(visit, "Direction and dose")).to_be_in_viewport(**SOON)
    visit.link("pooled=")
    go(visit, "probe-quality", chat, probe="char_ngrams", cell="true~true")
    expect(visit.main.get_by_role("searchbox")).to_be_in_viewport(**SOON)


def test_a_search_and_a_pager_stay_with_their_own_list(visit, chat):
    go(visit, "quadrant-counts", chat, domain="north", quadrant="B", **{"rows-page": 2})
    rows, search = visit.main.locator(".ps-rows tbody tr"), visit.main.get_by_role("searchbox")
    expect(rows).to_have_count(15, **SOON)
    visit.main.locator(".st-key-quadrant-C button").click()  # It has as many answers.
    assert "rows-page" not in visit.link("quadrant=C")
    expect(rows).to_have_count(50, **SOON)

    search.fill("north 11?")
    search.press("Enter")
    saved = visit.download(visit.main.get_by_role("button", name="rows of 65"))
    assert "quadrant-C-search-north-11" in saved.suggested_filename
    table = pd.read_csv(saved.path())
    assert table[["target", "search"]].drop_duplicates().values.tolist() == [["north", "north 11?"]]

    visit.open("Conflict AUC")
    visit.click_mark("W_meta", "Layer: 1")
    assert "search" not in visit.link("point=")
    expect(rows.first).to_be_attached(**SOON)
    expect(search).to_have_value("")


def test_a_choice_that_a_run_has_lost_is_named(visit, folder, chat):
    go(visit, "steering-results", chat, dose="2")
    expect(menu(visit, "Dose").first).to_have_value("2", **SOON)
    visit.link("pooled=")
    put(chat.path, folder, "DELETE FROM steering_estimates WHERE dose = 2")
    visit.sees("dose “2.0”")
    button(visit, "Show the default instead").click()
    expect(menu(visit, "Dose").first).to_have_value("3", **SOON)


def test_steering_names_every_domain_and_dose_and_pools_over_models(visit, folder, tiny, chat_run):
    planted = """
        UPDATE steering_estimates SET null_p_value = if(source = 'south', 0.05, 0.5);
        UPDATE steering_estimates SET beta3 = -9 * dose, low = -10 * dose, high = -8 * dose
        WHERE source = 'south'
    """
    chat = put(chat_run, folder, planted)
    go(visit, "steering-results", chat)
    for dose in (3, 1):
        summary = visit.main.locator(".ps-text", has_text="random directions reach")
        expect(summary).to_contain_text(number(-9 * dose, 3), **SOON)
        expect(summary).to_contain_text("south")
        rows = chat.records("steering_effects", representative=True, dose=dose)
        rows.sort(key=lambda row: -abs(row["beta3"]))
        marks = [visit.marks(row["source"], number(row["beta3"], 3)) for row in rows]
        heights = [centre(mark)[1] for mark in marks]
        assert (len(heights), heights) == (3, sorted(heights))
        visit.choose("Dose", "1")
    for row in chat.records("steering_effects", direction="mean_difference", layer=1):
        visit.marks("Layer 1", f"Dose {row['dose']:g}", number(row["beta3"], 3))

    both = pd.concat(
        run.table("steering_effects", direction="mean_difference", representative=True, dose=3)
        for run in (tiny, chat)
    )
    effects, errors = (both[name] / both.residual_sd for name in ("beta3", "standard_error"))
    pooled = combine_effects(effects.to_numpy(), errors.to_numpy() ** 2, method_re="dl")
    expected = pooled.mean_effect_re if pooled.tau2 > 0 else pooled.mean_effect_fe
    visit.sees(f"The pooled effect is {number(expected)} ")
    visit.marks("Pooled, 2 configurations")
    for domain in ("north", "south"):
        visit.sees(f"W_meta, {domain}), dose 2")


def test_on_a_phone_steering_has_a_wide_axis_and_a_tap_shows_a_tooltip(browser, server, chat):
    with browser.new_context(viewport={"width": 400, "height": 800}, has_touch=True) as context:
        phone = Visit(context.new_page(), server[1])
        go(phone, "steering-results", chat)
        phone.link("pooled=")
        point = phone.marks("north", "at layer")
        chart = phone.main.get_by_test_id("stVegaLiteChart").first
        assert chart.locator(".role-axis-domain line").bounding_box()["width"] > 300
        point.tap()
        tooltip = phone.page.locator("#vg-tooltip-element")
        expect(tooltip).to_be_visible(**SOON)
        expect(tooltip).to_contain_text("north")


def test_the_news_of_a_run_is_true_while_it_is_replaced_stopped_and_deleted(visit, folder, tiny):
    go(visit, "steering-results", tiny)
    earlier = visit.main.get_by_text("those of the earlier run")
    with pytest.raises(KeyboardInterrupt), StatusFile(tiny.path, replace=True) as status:
        status.begin_stage("Fitting")
        expect(earlier).to_be_visible(**SOON)
        put(tiny.path, folder)
        expect(earlier).to_have_count(0, **SOON)
        raise KeyboardInterrupt
    visit.sees("tiny stopped during “Fitting”")
    tiny.path.unlink()
    visit.sees("There is no run “tiny”")
    expect(visit.main).not_to_contain_text("stopped during", **SOON)


def test_a_read_only_visitor_is_given_no_commands(browser, tmp_path):
    served, log = tmp_path / "served", tmp_path / "log.csv"
    log.write_text("question,response,correct,p_judge\nq,a,1,0.9\nq,b,0,0.1")
    with (
        dashboard(served, port=free_port(), read_only=True) as shared,
        browser.new_context() as context,
    ):
        visit = Visit(context.new_page(), shared.url)
        visit.open("Overview")
        visit.sees("No results yet")
        assert "probescope run" not in visit.main.inner_text()
        run_study(read_study(None, {"answers": [str(log)], "name": "logged"}), served)
        for title in ("Probe quality", "Conflict AUC", "Steering results"):
            visit.open(title)
            visit.sees("This run has no")
            assert "--" not in visit.main.inner_text()
