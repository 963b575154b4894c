"""Figures, tables and methods, as `probescope export` writes them."""

import json
import re
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest
from PIL import Image
from run_files import SMALL_MODEL_RUN, write_run

from probescope import ProbescopeError
from probescope.app import latex
from probescope.app.sections import contents, paper
from probescope.app.sections.methods import methods
from probescope.app.sections.section import Chart, TextTable
from probescope.cli.export import export
from probescope.db.reader import Run

pytestmark = pytest.mark.slow

SMALL = Run(SMALL_MODEL_RUN)
SVG = "{http://www.w3.org/2000/svg}"
ODD = r"=1 <b>&\x{'}%$_" + '"'


@pytest.fixture(scope="module")
def renamed(tmp_path_factory):
    """The run, with its domain geography named ODD, and marked as of today's format."""
    path = tmp_path_factory.mktemp("renamed") / "mine.duckdb"
    rows = {name: SMALL.table(name) for name in ("conflict_estimates", "quadrant_sweep")}
    stages = [{"position": 0, "stage": "conflicts", "title": "", "seconds": 1, "format_version": 2}]
    tables = {name: table.replace("geography", ODD) for name, table in rows.items()}
    info = {"study": json.dumps({"seed": 41, "replicates": 250})}
    return write_run(path, info, stages=stages, **tables)


def words(svg):
    return [" ".join(text.itertext()) for text in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def placed(element, x=0.0, y=0.0):
    """Each text that is drawn, with where it is anchored."""
    if moved := re.match(r"translate\(([^,]+),([^)]+)\)", element.get("transform", "")):
        x, y = x + float(moved[1]), y + float(moved[2])
    if element.tag == f"{SVG}text" and element.get("opacity") != "0":
        yield element, x, y
    for child in element:
        yield from placed(child, x, y)


def test_every_figure_fits_a_column_in_letters_that_can_be_read():
    figures = paper.parts([*contents.contents(SMALL), *contents.across([SMALL])], Chart)
    assert len(figures) > 20
    for name, found in figures.items():
        root = ElementTree.fromstring(paper.picture(found.part, ".svg", "column"))
        *_, across, down = map(float, root.get("viewBox").split())
        assert root.get("width") == "3.3in"
        assert float(root.get("height").removesuffix("in")) < 10, name
        texts = list(placed(root))
        assert all(0 <= x <= across and 0 <= y <= down for _, x, y in texts), name
        smallest = min(float(text.get("font-size").removesuffix("px")) for text, _, _ in texts)
        assert smallest * 72 * 3.3 / across >= 6, name


@pytest.mark.parametrize(("width", "inches"), [(None, 3.3), ("full", 6.9)])
def test_pdf_and_png_have_their_size_in_print(tmp_path, width, inches):
    for suffix in ("pdf", "png"):
        export(SMALL_MODEL_RUN, tmp_path / f"f.{suffix}", figure="confusion", width=width)
    pdf = (tmp_path / "f.pdf").read_bytes()
    assert float(re.search(rb"MediaBox ?\[0 0 ([\d.]+)", pdf)[1]) == pytest.approx(72 * inches)
    assert b"/ToUnicode" in pdf
    assert b"/Subtype /Image" not in pdf
    with Image.open(tmp_path / "f.png") as png:
        assert png.info["dpi"][0] == pytest.approx(600, abs=0.1)
        assert png.width == pytest.approx(600 * inches, abs=1)
        assert png.convert("RGBA").getpixel((0, 0)) == (255, 255, 255, 255)


def test_a_figure_comes_with_the_numbers_of_the_chosen_view(tmp_path):
    key = {"source": "arithmetic", "target": "geography", "rule": "relative"}
    view = ["target=geography"]
    export(
        SMALL_MODEL_RUN,
        tmp_path / "f.svg",
        figure="conflict-curves-2",
        source="arithmetic",
        view=view,
    )
    stored = SMALL.table("conflict_auc", **key, statistic="delta_cb").dropna(subset="layer")
    saved = pd.read_csv(tmp_path / "f.data.csv")
    assert saved["value"].tolist() == pytest.approx(stored["value"].tolist(), abs=1e-12)
    caption = (tmp_path / "f.caption.txt").read_text(encoding="utf-8").splitlines()[0]
    assert all(part in caption for part in [*key.values(), f"{stored['n'].iloc[0]:,}"])


def test_nothing_is_overwritten_unasked_nor_half_written(tmp_path):
    (mine := tmp_path / "f.data.csv").write_text("mine")
    with pytest.raises(ProbescopeError, match=r"f\.data\.csv exists"):
        export(SMALL_MODEL_RUN, tmp_path / "f.svg", figure="confusion")
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], "mine")
    export(SMALL_MODEL_RUN, tmp_path / "f.svg", figure="confusion", replace=True)
    assert pd.read_csv(mine)["n"].sum() == 500
    with pytest.raises(ProbescopeError, match=r"f\.svg exists"):
        export(SMALL_MODEL_RUN, tmp_path / "f.svg", figure="confusion")


def test_a_user_s_text_stays_text(renamed, tmp_path):
    export(renamed, tmp_path / "f.svg", figure="every-comparison", width="full")
    assert f"{ODD} → arithmetic" in words((tmp_path / "f.svg").read_bytes())
    assert f"'{ODD}" in set(pd.read_csv(tmp_path / "f.data.csv")["source"])
    export(renamed, tmp_path / "t.tex", table="every-comparison")
    escaped = r"=1 \textless{}b\textgreater{}\&\textbackslash{}x\{'\}\%\$\_{\ttfamily\char34}"
    assert escaped + r" $\rightarrow$ arithmetic &" in (tmp_path / "t.tex").read_text("utf-8")


def test_latex_is_given_no_command_comment_or_option():
    assert latex.text("a\n\n\\input ^^41 --~") == (
        r"a \textbackslash{}input \textasciicircum{}\textasciicircum{}41 -{}-\textasciitilde{}"
    )
    assert latex.comments(["one\n\\two"]).count("\n") == 1
    assert "\\\\\n{[}1pt{]} \\\\\n{*} \\\\" in latex.table(
        [{"a": x} for x in (0, "[1pt]", "*")], ""
    )


def test_a_page_s_table_holds_the_stored_estimates(tmp_path):
    export(SMALL_MODEL_RUN, tmp_path / "t.tex", table="chosen-layers", dataset="words")
    key = {"dataset": "words", "target": "words", "probe": "ttpd", "polarity": "all"}
    (row,) = SMALL.records("probe_metrics", **key, metric="mcc", chosen=True, own_pooling=True)
    text = (tmp_path / "t.tex").read_text(encoding="utf-8").replace("\\raggedright ", "")
    cells = next(line for line in text.splitlines() if line.startswith("TTPD")).split(" & ")
    assert cells[1] == str(row["layer"])
    shown = [float(found) for found in re.findall(r"\d\.\d+", cells[2])]
    assert shown == pytest.approx([row["value"], row["low"], row["high"]], abs=0.005)
    assert re.findall(r"\\(\w+)rule", text) == ["top", "mid", "bottom"]


def test_a_stored_table_is_written_whole(tmp_path):
    export(SMALL_MODEL_RUN, tmp_path / "t.tex", table="quadrant_counts")
    lines = re.findall(r"^(.* & .*) \\\\$", (tmp_path / "t.tex").read_text(), re.MULTILINE)
    stored = SMALL.table("quadrant_counts").assign(run=SMALL_MODEL_RUN.stem).astype(str)
    assert [line.split(" & ") for line in lines] == [list(stored), *stored.to_numpy().tolist()]


def test_what_is_listed_can_be_found_and_a_folder_compares_its_runs(tmp_path, capsys):
    export(SMALL_MODEL_RUN, list_names=True, as_json=True)
    listed, entries = json.loads(capsys.readouterr().out), list(contents.contents(SMALL))
    entries += contents.across([SMALL])
    for kind, names in ((Chart, listed["figures"]), (TextTable, listed["tables"])):
        for name, about in names.items():
            assert paper.find(entries, kind, name, about["view"]).view == about["view"]
    assert not set(listed["tables"]) & set(listed["stored_tables"])
    for name in ("one", "two"):
        shutil.copy(SMALL_MODEL_RUN, tmp_path / f"{name}.duckdb")
    export(tmp_path, tmp_path / "f.svg", figure="compare-probes")
    assert {"one", "two"} <= set(words((tmp_path / "f.svg").read_bytes()))


@pytest.mark.parametrize(
    ("name", "options", "said"),
    [
        ("f.svg", {"figure": "confusoin"}, "'confusion'"),
        ("f.svg", {"figure": "confusion", "dataset": "word"}, "'words'"),
        ("f.svg", {"figure": "confusion", "rule": "relative"}, "alpha"),
        ("f.svg", {"figure": "confusion", "view": ["alpha"]}, "pair"),
        ("f.svg", {"figure": "conflict-curves", "rule": "absolute"}, "Not estimable"),
        ("f.jpg", {"figure": "confusion"}, ".png"),
        ("f.pdf", {"table": "heads"}, "--figure"),
        ("f.tex", {"table": "heads", "width": "full"}, "--width"),
        ("f.tex", {"table": "notes", "dataset": "words"}, "whole"),
        ("f.csv", {"methods": True}, ".bib"),
    ],
)
def test_bad_choices_are_refused_with_a_remedy(tmp_path, name, options, said):
    with pytest.raises(ProbescopeError, match=re.escape(said)):
        export(SMALL_MODEL_RUN, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_the_methods_cite_exactly_what_their_bibliography_holds(tmp_path):
    export(SMALL_MODEL_RUN, tmp_path / "m.tex", methods=True)
    cited = set(re.findall(r"\\cite\{(.+?)\}", (tmp_path / "m.tex").read_text(encoding="utf-8")))
    assert cited == set(re.findall(r"@\w+\{(.+),", (tmp_path / "m.bib").read_text("ascii")))
    assert {"marks2024geometry", "burger2024truth"} < cited
    assert "burns2023discovering" not in cited  # The run fits no CCS.


def test_the_methods_tell_of_filling_and_the_opinion_check_only_if_they_were_used(tmp_path):
    names = ("questions", "answers", "judgements", "answer_quadrants", "quadrant_sweep")
    tables = {name: SMALL.table(name, domain="geography") for name in names}

    def told(name, **changes):
        text = methods(Run(write_run(tmp_path / name, **tables | changes))).plain().decode()
        return [mark in text for mark in ("held 37 answers", "opinion", "two orders")]

    unswapped = tables["judgements"].drop(columns="xy_log_odds")
    assert told("plain.duckdb", judgements=unswapped) == [False, False, False]
    assert told("swapped.duckdb") == [False, True, False]
    key = {"domain": "geography"}
    domain = key | {"prompt": "", "answer_start": "", "max_new_tokens": 1, "fill": 37}
    orders = key | {"value": 0.6, "low": 0.5, "high": 0.7, "n": 99, "status": "ok"}
    assert told("all.duckdb", domains=[domain], label_orders=[orders]) == [True, True, True]


def test_the_methods_tell_only_of_what_a_run_did_and_by_its_own_release(renamed, tiny_run):
    earlier, later, probes = (
        methods(Run(path)).plain().decode() for path in (SMALL_MODEL_RUN, renamed, tiny_run)
    )
    for mark in ("Newcombe", "20 deals", "seed 41", "250 bootstrap"):
        assert (mark in earlier, mark in later) == (False, True), mark
    for mark in ("percentiles of 1,000", "99%", "sAwMIL", "19 random"):
        assert (mark in earlier, mark in later) == (True, False), mark
    assert ("W_meta" in later, "W_meta" in probes) == (True, False)
    sizes = Run(tiny_run).table("statements").groupby(["dataset", "split"]).size()
    assert all(f"{n} {split}" in probes for (_, split), n in sizes.items())
    assert str(tiny_run.parent.parent) not in probes
