import shutil

from playwright.sync_api import expect
from run_files import SMALL_MODEL_RUN

from probescope.app.sections.conflicts import ORDINARY_TITLE
from probescope.pipelines import EXAMPLE_RUN


def test_the_example_answers_four_questions_on_one_screen(visit, folder):
    shutil.copy(EXAMPLE_RUN, folder / ".draft").replace(folder / EXAMPLE_RUN.name)
    visit.page.set_viewport_size({"width": 1280, "height": 720})
    visit.open("Overview")
    answers = visit.main.locator(".st-key-answers")
    expect(answers.locator("svg.marks")).to_have_count(4, timeout=60_000)
    expect(answers.get_by_role("link")).to_have_count(4)
    expect(answers).to_be_in_viewport(ratio=1)
    counts = visit.marks("Wrong, but it says right").get_attribute("aria-label")
    assert "410" in counts

    answers.get_by_role("link", name="Conflict AUC").click()
    expect(visit.main.locator("h3", has_text=ORDINARY_TITLE)).to_be_in_viewport(timeout=60_000)


def test_a_run_of_format_1_shows_cosines_without_correlations(visit, folder):
    shutil.copy(SMALL_MODEL_RUN, folder / ".draft").replace(folder / SMALL_MODEL_RUN.name)
    visit.follow(f"cosine-directions?run={SMALL_MODEL_RUN.stem}")
    visit.sees("no correlations of scores", "Cosine of readout vectors")


def test_the_rules_caption_follows_the_threshold(visit, planted):
    visit.follow("quadrant-counts?run=full")
    caption = visit.main.get_by_text("Absolute rule: ")
    expect(caption).to_contain_text("0.7 or more", timeout=60_000)
    visit.slide("End")
    expect(caption).to_contain_text("0.99 or more", timeout=60_000)
    expect(caption).to_contain_text("0.01 or less")
