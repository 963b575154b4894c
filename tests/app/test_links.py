import shutil

import pytest
from dashboard_runs import MARKUP

from probescope.app.names import spelt
from probescope.app.sections.overview import findings

pytestmark = pytest.mark.slow

ALPHA = "Allowed error rate (alpha)"


def test_the_address_of_a_view_restores_it(visit, full):
    page = visit(full.path, "Probe quality")
    page.set("selectbox", "Dataset", "words")
    page.set("multiselect", "Probes", ["logistic"])
    page.set("selectbox", "Probe", "logistic")
    page.set("select_slider", ALPHA, 0.27)
    page.set("selectbox", "Point whose statements are listed", ("logistic", 1))
    page.set("text_input", "Search", "a")
    again = visit(full.path, "Probe quality", **page.app.query_params)
    assert again.text == page.text != visit(full.path, "Probe quality").text
    assert (again.app.select_slider[0].value, again.app.text_input[0].value) == (0.27, "a")
    assert again.app.query_params == page.app.query_params


def test_going_back_to_an_address_drops_what_it_leaves_out(visit, full):
    page = visit(full.path, "Quadrant counts")
    before, text = dict(page.app.query_params), page.text
    page.app.button("quadrant-B").click()
    page.run()
    assert page.app.query_params == before | {"quadrant": "B"}
    page.app.query_params = before
    page.run()
    assert page.text == text


def test_each_findings_link_opens_on_its_numbers(visit, full):
    told = [
        (page, sentence.text, selection)
        for finding in findings(full)
        for sentence in finding.sentences
        for page, selection in sentence.evidence.items()
    ]
    assert len({page for page, _, _ in told}) == 6
    for title, sentence, selection in told:
        link = {name: spelt(value) for name, value in selection.items()}
        page = visit(full.path, title, run="full", **link)
        assert "link" not in page.text
        assert link.pop("show", None) in (None, *page.headings)
        assert link.items() <= page.app.query_params.items()
        bounds = sentence.partition("[")[2].partition("]")[0] if MARKUP not in sentence else ""
        assert " ".join(bounds.replace("\N{MINUS SIGN}", "-").split()) in page.text


@pytest.mark.parametrize(
    ("title", "link"),
    [
        ("Probe quality", {"dataset": "gone"}),
        ("Probe quality", {"alpha": "0.999"}),
        ("Conflict AUC", {"point": "meta_sj~99"}),
        ("Quadrant counts", {"domain": MARKUP + "!"}),
    ],
)
def test_a_value_that_the_run_lacks_is_named_until_the_visitor_gives_it_up(
    visit, full, title, link
):
    ((name, value),) = link.items()
    page = visit(full.path, title, run="full", **link)
    page.run()
    assert f"{name} “{value}”" in page.notices["warning"][0]
    assert page.app.query_params[name] == value
    page.set("button", "Show the default instead", True)
    assert page.text == visit(full.path, title).text


def test_part_of_a_link_that_no_menu_takes_is_named(visit, tiny_run):
    page = visit(tiny_run, "Quadrant counts", quadrant="B")
    assert "quadrant “B”" in page.notices["info"][0]


def test_a_run_that_has_gone_is_not_replaced_by_another(visit, full, tmp_path):
    for name in ("one", "two"):
        shutil.copy(full.path, tmp_path / f"{name}.duckdb")
    page = visit(tmp_path, "Overview", run="two")
    assert "Run two" in page.text
    (tmp_path / "two.duckdb").unlink()
    page.run()
    for lost in (page, visit(tmp_path, "Overview", run="two")):
        assert "“two”" in lost.notices["warning"][0]
        assert not lost.headings
    page.set("selectbox", "Run", "one")
    assert "Run one" in page.text
    assert page.app.query_params == {"run": "one"}
