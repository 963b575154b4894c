import re

import pytest

from probescope.app.serving import VARIABLE, Serving
from probescope.pipelines.services import held_model
from probescope.pipelines.services.live import queue
from probescope.pipelines.services.live.queue import ModelQueue

pytestmark = pytest.mark.slow

RIGA = "The city of Riga is located in Latvia."


def press(page, label):
    (button,) = (button for button in page.app.button if button.label == label)
    button.click()
    page.run()


@pytest.fixture
def no_model_yet(monkeypatch):
    monkeypatch.setattr(held_model, "_held", {})
    return held_model._held


def test_a_link_loads_no_model_but_uses_one_that_is_loaded(visit, tiny_run, no_model_yet):
    page = visit(tiny_run, "Live probe", text=RIGA)
    assert str(tiny_run.parents[1]) not in page.text
    assert (page.headings, no_model_yet) == ([], {})
    press(page, "Probe")
    assert f"“{RIGA}”" in page.text
    assert "“Ice is cold.”" in visit(tiny_run, "Live probe", text="Ice is cold.").text
    assert not visit(tiny_run, "Live probe", text="Ice is cold. " * 30).headings
    assert not visit(tiny_run, "Live steering", text=RIGA).headings


def test_a_verdict_follows_the_menus_without_the_model(visit, tiny_run, monkeypatch):
    page = visit(tiny_run, "Live probe")
    press(page, "Probe")
    monkeypatch.delattr(queue, "_queue")
    page.set("selectbox", "Probe", "mean_difference")
    page.set("selectbox", "Layer", 2)
    assert "Mean difference, places, layer 2" in page.text


@pytest.mark.parametrize(("title", "button"), [("Live probe", "Probe"), ("Live steering", "Steer")])
def test_a_shared_server_states_its_limit_and_refuses_without_the_model(
    visit, tiny_run, monkeypatch, no_model_yet, title, button
):
    page = visit(tiny_run, title, text="Ice is cold. " * 30)
    monkeypatch.setenv(VARIABLE, Serving(shared=True).json())
    press(page, button)
    assert "300 characters" in page.text
    assert re.findall(r"\d{3}", page.notices["error"][0]) == ["390", "300"]
    assert no_model_yet == {}


def test_a_full_queue_asks_to_try_again(visit, tiny_run, monkeypatch):
    monkeypatch.setattr(queue, "_queue", ModelQueue(1, 1))
    someone = queue._queue.run("any", (step for step in range(2)), print)
    next(someone)
    page = visit(tiny_run, "Live steering", count="1")
    press(page, "Steer")
    assert "error" in page.notices and not page.headings
    someone.close()
    press(page, "Steer")
    assert "error" not in page.notices and "95% interval" not in page.text
    assert re.search(r"p = [01]\.\d{3}", page.text)
